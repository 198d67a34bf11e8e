"""One folder a command. table.py lists them, and says what a folder holds."""
