"""Rewrites that change what a model computes."""
