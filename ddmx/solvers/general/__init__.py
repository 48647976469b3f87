"""First-passage probabilities of any one-dimensional diffusion between two bounds.

`panels` and `tabulate` turn a model's NumPy methods into piecewise polynomials. Compiled code does
the rest: `mesh` places spectral elements, `stepping` follows the probability through time, `curve`
interpolates the log density, and `events` integrates it over observations.

Every number in the kernels is a vector. Lane 0 holds the parameters themselves and takes all
decisions; each other lane has one parameter nudged, so one pass yields value and gradient.
"""

from ddmx.solvers.general.solver import GeneralSolver

__all__ = ["GeneralSolver"]
