"""The API server, as sync reads it and as the arbiter and the brakes write to it."""
