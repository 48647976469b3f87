"""Turn a model's NumPy methods into piecewise polynomials that kernels can read."""
