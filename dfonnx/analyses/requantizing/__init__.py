"""Mending a quantized or float16 file."""
