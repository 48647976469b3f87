"""The density at each bound as a curve, and its integrals."""
