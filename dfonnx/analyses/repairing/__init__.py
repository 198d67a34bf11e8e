"""The same graph with more robust weights."""
