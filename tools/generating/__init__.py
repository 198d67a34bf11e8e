"""Writes the public functions and their reference from dfonnx/settings. tools/make_docs.py calls it."""
