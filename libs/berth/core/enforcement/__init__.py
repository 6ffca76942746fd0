"""What to do to a cluster next, as a function of its state, the stored decisions and the time."""
