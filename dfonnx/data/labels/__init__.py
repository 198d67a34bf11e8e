"""Labels, and matching them to a model's outputs."""
