"""The census of default limits."""
