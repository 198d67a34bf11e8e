"""Measures of a model on a data set, with their intervals. table.py lists them."""
