"""A mutant is a source image and a row of numbers. This package draws the rows and renders them."""
