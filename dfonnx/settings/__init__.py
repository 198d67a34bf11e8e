"""Options, defaults and the tables of techniques. Nothing here imports NumPy, so that --help is instant."""
