"""Parameter and model recovery."""
