"""Replays jobs through the core on a virtual clock. Only `readers` does IO."""
