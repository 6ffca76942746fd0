"""How the services and their clients talk through NATS. docs/bus.md describes the wire."""
