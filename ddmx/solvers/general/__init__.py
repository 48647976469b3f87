"""First-passage probabilities of any one-dimensional diffusion between two bounds.

`tabulation` turns a model's NumPy methods into piecewise polynomials. Compiled code does the rest:
`pde` follows the probability through time, `density` interpolates the log density, and `events`
integrates it over observations.

Every number in the kernels is a vector. Lane 0 holds the parameters themselves and takes all
decisions; each other lane has one parameter nudged, so one pass yields value and gradient.

A time or state is *rough* where the dynamics have a step or a kink. A threshold that gives no
reason is a judgement, which the tests check by holding the CDF to 5e-5 of independent answers.
"""
