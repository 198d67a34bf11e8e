"""From a detector's outputs to boxes. One file for each family of heads."""
