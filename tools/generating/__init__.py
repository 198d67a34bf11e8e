"""Writes the type stub, the reference and the schema from the code. tools/make_docs.py calls it."""
