"""The web page: its files, and the JSON routes that it reads."""
