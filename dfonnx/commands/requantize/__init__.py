"""The command `requantize`."""
