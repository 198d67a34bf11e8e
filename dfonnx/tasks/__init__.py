"""What a model's outputs mean. One file for each task; nothing outside this package asks which task it has."""
