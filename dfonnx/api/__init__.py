"""The Python API. `functions` is generated from the settings, and the rest is what those functions share."""
