"""The command `attack`."""
