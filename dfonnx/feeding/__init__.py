"""How images become a model's input, and how each part of that is known (docs/methods.md, "Preprocessing")."""
