"""The command `adequacy`."""
