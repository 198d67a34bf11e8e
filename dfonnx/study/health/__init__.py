"""Health checks of an export: faults that no threshold on accuracy is sure to notice."""
