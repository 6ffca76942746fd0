"""The frozen values that the core decides on. Times are seconds since the epoch."""
