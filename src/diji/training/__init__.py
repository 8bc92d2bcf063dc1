"""Training a model on the user's own files."""
