"""The command `fuzz`."""
