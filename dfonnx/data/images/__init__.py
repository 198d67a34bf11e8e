"""Decoding images, and fitting them to an input."""
