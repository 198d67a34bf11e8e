"""Which preprocessing does a model need? Try the common recipes."""
