"""One module a command. tools/make_docs.py writes them from dfonnx/settings."""
