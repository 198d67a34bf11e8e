"""A vector whose direction stands for the image."""
