"""The search for the coefficients that maximise a likelihood."""
