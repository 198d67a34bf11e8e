"""What counts as a changed answer, for each kind of model."""
