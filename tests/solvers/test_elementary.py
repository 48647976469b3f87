import numpy as np
import pytest
from numba import njit
from scipy.special import erfcx

from ddmx.solvers.compiled.exp_log import exp, expm1, log, normal_tail, sin_cos_pi
from ddmx.solvers.compiled.vectors import LANES, load, store


@njit
def table(x):
    out = np.full((6, x.size), np.nan)
    for i in range(0, x.size, LANES):
        n, lanes = x.size - i, load(x, i, x.size - i)
        results = exp(lanes), expm1(lanes), log(abs(lanes)), *sin_cos_pi(lanes), normal_tail(lanes)
        for row in range(6):
            store(out, row * x.size + i, n, results[row])
    return out


@pytest.mark.parametrize(
    ("row", "function", "x"),
    [
        (0, np.exp, np.linspace(-699, 700, 10_001)),
        (1, np.expm1, -np.geomspace(1e-200, 600, 10_001)),
        (2, np.log, np.geomspace(1e-300, 1e300, 10_000)),
        (2, np.log, 1 + np.linspace(-0.3, 0.5, 1_003)),
        (3, lambda x: np.sin(np.pi * x), np.geomspace(1e-100, 0.5, 1_001)),
        (4, lambda x: np.cos(np.pi * x), np.r_[np.linspace(0, 0.45, 50), np.linspace(0.55, 1, 51)]),
        (5, lambda x: erfcx(x / np.sqrt(2)) / 2, np.r_[0, np.geomspace(1e-3, 1e12, 10_000)]),
    ],
)
def test_vector_functions_match_numpy(row, function, x):
    np.testing.assert_allclose(table(x)[row], function(x), rtol=1e-13)
