"""The queue objects of berth and of other schedulers, one module a dialect."""
