"""The tree of queues: shares, admission and order."""
