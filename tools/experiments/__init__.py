"""The experiments that tools/evaluate.py runs, one a file."""
