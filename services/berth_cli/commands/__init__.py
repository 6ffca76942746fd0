"""One module a command, with an `EXAMPLE`, `configure(parser)` and `run(args)`. `main.py` lists them."""
