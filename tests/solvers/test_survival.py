import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

import ddmx
from ddmx.solvers.contract import DIFFUSION_ROWS
from ddmx.solvers.wiener.survival import survivals

ROWS = [*DIFFUSION_ROWS, "v", "v_bias", "sv"]
DEFAULTS = dict.fromkeys(ROWS, 0.0) | {"z": 0.5, "noise": 1.0}
usual = st.fixed_dictionaries(
    {
        "v": st.floats(-8, 8),
        "v_bias": st.floats(-1, 1),
        "a": st.floats(0.3, 4),
        "z": st.floats(0.02, 0.98),
        "sv": st.one_of(st.just(0.0), st.floats(0.01, 4)),
        "noise": st.floats(0.5, 2),
        "t0": st.just(0.3),
    }
)
shares = st.floats(-2.7, 0.5).map(lambda x: 10**x)


@njit(error_model="numpy")
def fill(values, times, count, out, gradient):
    survivals(values, times, count, out, gradient)


def table(rt, **p):
    times, *rows = np.broadcast_arrays(np.atleast_1d(rt), *(DEFAULTS | p).values())
    return np.array(rows, float), np.array(times, float)


def survival(rt, **p):
    values, times = table(rt, **p)
    out, gradient = np.empty(times.size), np.empty(values.shape)
    fill(values, times, times.size, out, gradient)
    return out, gradient


def exact(t, z, a, v, sv):
    """Sum the images' normal integrals in full, at the working precision."""
    t, z, a, v, sv = map(mpmath.mpf, (t, z, a, v, sv))
    sd, reach, result = mpmath.sqrt(t + (sv * t) ** 2), 2 + int(7 * mpmath.sqrt(t) / a), 0
    for k in range(-reach, reach + 1):
        for sign, c in ((1, 2 * k * a), (-1, 2 * (k - z) * a)):
            mean = z * a + c + (v + sv**2 * c) * t
            mean = min(mean, a - mean)  # the mirror image keeps both tails small
            inside = mpmath.ncdf(mean / sd) - mpmath.ncdf((mean - a) / sd)
            result += sign * mpmath.exp(v * c + (sv * c) ** 2 / 2) * inside
    return result


def extremes(size, seed):
    """Draw from the whole range, with many times and drifts where the methods are weakest."""
    rng = np.random.default_rng(seed)

    def spread(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), size))

    def either(x, y):
        return np.where(rng.random(size) < 0.5, x, y)

    a, gap = spread(0.05, 100), either(spread(1e-6, 0.5), rng.uniform(1e-6, 0.5, size))
    u = either(spread(0.002, 4), either(0.14, 0.008) * spread(0.98, 1.02))
    t = np.minimum(either(u * a * a, either(u * a * a, spread(1e-9, 1e3))), 1e3)
    v = either(spread(1e-3, 100) * either(1, -1), rng.uniform(-2, 2, size) * a / t)
    sv = either(0, spread(1e-3, 20))
    return t, {"z": either(gap, 1 - gap), "a": a, "v": v.clip(-100, 100), "sv": sv}


def test_values_match_long_sums_over_the_whole_range():
    t, p = extremes(600, seed=1)
    result, late = survival(t, **p)[0], t > 10 * p["a"] ** 2
    with mpmath.workdps(40):
        expected = np.array([float(exact(*row)) for row in np.c_[t, *p.values()][~late]])
    error = np.abs(result[~late] - expected)
    assert error.max() < 1e-12
    assert np.all((error < 1e-6 * expected)[expected > 1e-9])
    assert result[late].max() < 1e-20


def test_gradients_match_long_sums_over_the_whole_range():
    t, p = extremes(60, seed=2)
    rows = [ROWS.index(name) for name in ("t0", *p)]
    slopes = survival(t, **p)[1][rows].T * [-1, 1, 1, 1, 1]
    early = t < 10 * p["a"] ** 2
    for point, result in zip(np.c_[t, *p.values()][early], slopes[early], strict=True):
        with mpmath.workdps(40):
            expected = [float(mpmath.diff(exact, point, order)) for order in np.eye(5, dtype=int)]
        assert result == pytest.approx(expected, rel=1e-8, abs=1e-9)


def test_results_are_finite_probabilities_over_the_whole_range():
    t, p = extremes(200_000, seed=3)
    result, gradient = survival(t, **p)
    assert np.all((result >= 0) & (result <= 1)) and np.isfinite(gradient).all()


@given(usual, shares)
def test_survival_is_what_the_cdfs_leave(p, u):
    rt = p["t0"] + u * (p["a"] / p["noise"]) ** 2
    expected = 1 - ddmx.get_model("ddm").cdf(rt, [1, -1], **p).sum()
    assert survival(rt, **p)[0][0] == pytest.approx(expected, abs=2e-7)


@given(usual, shares)
def test_gradients_match_central_differences(p, u):
    rt, p = p["t0"] + u * (p["a"] / p["noise"]) ** 2, DEFAULTS | p | {"p_outlier": 0.1}
    step, gradient = 1e-8, survival(rt, **p)[1][:, 0]
    for name, slope in zip(ROWS, gradient, strict=True):
        below, above = survival(rt, **p | {name: p[name] + np.array([-step, step])})[0]
        assert slope == pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-5), name


@pytest.mark.parametrize("company", [[], [0.31, 0.8]])
def test_survival_is_exact_before_t0_and_at_infinity(company):
    rt = [-np.inf, 0, 0.3, np.inf, *company]
    result, gradient = survival(rt, v=1, a=1, sv=1, t0=0.3)
    assert result[:4].tolist() == [1, 1, 1, 0] and not gradient[:, :4].any()


@pytest.mark.parametrize("name", ["rt", "t0", "z", "a", "noise", "v", "sv"])
@pytest.mark.parametrize("rt", [0.001, 0.05, 1])
def test_a_missing_value_spoils_only_its_own_cell(name, rt):
    p = DEFAULTS | {"rt": rt, "v": 1, "a": 1}
    result = survival(**p | {name: [np.nan, p[name]]})[0]
    assert np.isnan(result[0]) and result[1] == survival(**p)[0][0]


def test_cells_do_not_depend_on_each_other():
    t, p = extremes(500, seed=4)
    together = np.vstack(survival(t, **p))
    alone = [np.vstack(survival(t[i], **{k: x[i] for k, x in p.items()})) for i in range(t.size)]
    np.testing.assert_allclose(together, np.hstack(alone), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("count", [0, 3, 16, 21])
def test_spare_columns_are_left_alone(count):
    t, p = extremes(40, seed=5)
    values, times = table(t, **p)
    values[:, count:] = times[count:] = np.nan
    written = np.full((1 + len(ROWS), 40), 7.0)
    fill(values, times, count, written[0], written[1:])
    expected = np.vstack(survival(t, **p))[:, :count]
    np.testing.assert_allclose(written[:, :count], expected, rtol=1e-12, atol=1e-13)
    assert np.all(written[:, count:] == 7)
