"""Comparing every output of two models, whatever it means (docs/methods.md, "The noise ratio")."""
