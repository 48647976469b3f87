"""What can be computed from a finished fit."""
