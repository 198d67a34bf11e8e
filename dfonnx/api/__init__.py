"""The Python API: each command's function, and saving and opening its runs."""
