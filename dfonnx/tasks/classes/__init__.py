"""The tasks whose answers are classes."""
