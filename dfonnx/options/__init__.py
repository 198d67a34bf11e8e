"""The shared options, and the tables of techniques. Nothing here imports a heavy library."""
