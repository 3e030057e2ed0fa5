"""Writing what a model finds."""
