"""The command `expose`."""
