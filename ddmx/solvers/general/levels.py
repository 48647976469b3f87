"""What each accuracy level asks of the solver. The last two levels serve only to refine.

The values are tuned; ``benchmarks/general_solver.py`` prints the time and the error that they give.
"""

ELEMENTS_PER_RADIAN = (0.15, 0.22, 0.33, 0.5, 0.75, 1.1)
STEP_ERROR = (8e-4, 4e-5, 4e-6, 4e-7, 4e-8, 4e-9)
STEP_SHARE = (0.65, 0.5, 0.33, 0.22, 0.15, 0.1)
"""The longest time step, as a share of the time so far."""
EARLIEST = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)
"""Seconds before which a start range that touches a bound follows its short-time limit."""
DEEPEST_DIP = (2e-2, 1e-3, 3e-4, 1e-4, 1e-4, 1e-4)
"""How far flux × time may fall below zero before a solution is refused; a judgement."""
LEVELS = len(STEP_ERROR)
