"""The likelihood of coefficients, for single trials or for bins of them."""
