"""The general solver on users' models whose answers are known by other routes."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import ddmx
from ddmx import Parameter
from ddmx.models.base import resolve
from ddmx.solvers.contract import Cells, Observations

SIDES = np.array([1, -1])
TIMES = np.array([0.03, 0.1, 0.249, 0.2503, 0.252, 0.27, 0.31, 0.5, 0.9, 1.7, 5.0])[:, None]
DDM = ddmx.get_model("ddm")
BASE = {"a": 1.6, "v": 0.8, "z": 0.4, "t0": 0}


def model_with(**methods):
    members = {name: Parameter((-50, 50), default=0.25) for name in ("v", "c")}
    members["drift"] = lambda self, x, t, p: p.v
    members |= {key: lambda self, *args, f=f: f(*args) for key, f in methods.items()}
    return type("Custom", (ddmx.Diffusion,), members)()


def pulse(t, begin, length):
    return (t >= begin) & (t < begin + length)


CLOCKS = {
    "step": (lambda t, c: 1 + 2 * (t > c), lambda t, c: t + 2 * np.maximum(t - c, 0)),
    "pulse": (
        lambda t, c: 1 + 9 * pulse(t, c, 0.004),
        lambda t, c: t + 9 * np.clip(t - c, 0, 0.004),
    ),
    "ramp": (
        lambda t, c: 1 + 8 * np.maximum(t - c, 0),
        lambda t, c: t + 4 * np.maximum(t - c, 0) ** 2,
    ),
    "root": (lambda t, c: 1 + 3 * c * np.sqrt(t), lambda t, c: t + 2 * c * t**1.5),
    "wave": (lambda t, c: 1 + 2 * c * np.cos(40 * t), lambda t, c: t + c * np.sin(40 * t) / 20),
    "slow": (lambda t, c: c * np.ones_like(t) / 20, lambda t, c: c * t / 20),
}


@pytest.mark.parametrize("kind", CLOCKS)
def test_a_change_of_clock(kind):
    """Scaling drift and variance by one function of time only relabels the times of the DDM."""
    rate, clock = CLOCKS[kind]
    model = model_with(
        drift=lambda x, t, p: p.v * rate(t, p.c), diffusion=lambda x, t, p: np.sqrt(rate(t, p.c))
    )
    times = TIMES * (100 if kind == "slow" else 1)
    expected = DDM.cdf(clock(times, 0.25), SIDES, **BASE)
    assert_allclose(model.cdf(times, SIDES, **BASE), expected, atol=3e-5)

    def exact(c):
        return (DDM.logpdf(clock(rt, c), 1, **BASE) + np.log(rate(rt, c))).sum()

    rt = times[[1, 5, 6, 7, 8], 0]
    values = np.array([[0.0], *([float(v)] for v in resolve(model, BASE).values())])
    observations = Observations(rt, rt, np.ones(5), np.ones(5), np.zeros(5))
    cells, wanted = Cells(np.array([0]), np.array([5])), np.arange(9) == 8
    total, gradient = model.solver().loglik(values, observations, cells, wanted)
    assert total[0] == pytest.approx(exact(0.25), abs=5e-3)
    slope = (exact(0.25 + 1e-6) - exact(0.25 - 1e-6)) / 2e-6
    assert gradient[8, 0] == pytest.approx(slope, rel=1e-2, abs=1e-2)


def chain_cdf(drift, breaks, n):
    """A birth-death chain on n cells, advanced exactly between changes of the drift."""
    x, dx = np.linspace(-0.8, 0.8, n + 1, retstep=True)
    state, result = np.eye(n + 1)[round(0.4 * n)], {}
    stops = np.union1d(TIMES, [0, *breaks])
    for begin, end in pairwise(stops):
        flow = (drift(x - dx / 2, (begin + end) / 2), drift(x + dx / 2, (begin + end) / 2))
        down, up = (0.5 / dx**2 * np.exp(s * dx * f) for s, f in zip((-1, 1), flow, strict=True))
        generator = np.diag(up[:-1], 1) + np.diag(down[1:], -1) - np.diag(up + down)
        generator[[0, -1]] = 0
        state = state @ linalg.expm(generator * (end - begin))
        result[end] = state[[-1, 0]]
    return np.array([result[t] for t in TIMES[:, 0]])


ROUGH = {
    "onset": (lambda x, t: 0 * x + 3.0 * (t > 0.25), [0.25]),
    "pulse": (lambda x, t: 0.5 - x - 20.0 * pulse(t, 0.25, 0.01), [0.25, 0.26]),
    "frames": (
        lambda x, t: 0 * x + 2 * np.cos(7 * np.floor(np.minimum(t, 0.5) * 10)),
        np.r_[1:6] / 10,
    ),
    "kink": (lambda x, t: 1 - 6 * np.maximum(x - 0.16, 0), []),
    "step": (lambda x, t: np.where(x > 0, 4.0, -2.0), []),
    "gated": (lambda x, t: 1 - 5 * np.abs(x) * (t > 0.25), [0.25]),
    "bump": (lambda x, t: 6 * np.exp(-(((x - 0.3) / 0.06) ** 2)), []),
}


@pytest.mark.parametrize("kind", ROUGH)
def test_steps_pulses_and_kinks(kind):
    drift, breaks = ROUGH[kind]
    expected = (4 * chain_cdf(drift, breaks, 200) - chain_cdf(drift, breaks, 100)) / 3
    model = model_with(drift=lambda x, t, p: drift(x, t))
    assert_allclose(model.cdf(TIMES, SIDES, **BASE), expected, atol=4e-5)


def test_the_position_of_a_step_in_state_has_a_gradient():
    def log_upper(c):
        scale = lambda x: np.exp(-2 * (3 * max(x - c, 0) - min(x - c, 0)))  # noqa: E731
        parts = [integrate.quad(scale, -0.8, end, points=[min(c, end)])[0] for end in (-0.16, 0.8)]
        return np.log(parts[0] / parts[1])

    model = model_with(drift=lambda x, t, p: np.where(x > p.c, 3.0, -1.0))
    values = np.array([[0.0], *([float(v)] for v in resolve(model, BASE).values())])
    ever = Observations(*np.array([[-np.inf], [np.inf], [1.0], [1.0], [0.0]]))
    cells = Cells(np.array([0]), np.array([1]))
    total, gradient = model.solver().loglik(values, ever, cells, np.arange(9) == 8)
    assert total[0] == pytest.approx(log_upper(0.25), abs=1e-4)
    assert gradient[8, 0] == pytest.approx((log_upper(0.251) - log_upper(0.249)) / 2e-3, rel=1e-3)


def test_noise_that_depends_on_the_state():
    """``exp(w)`` is such a diffusion if ``w`` is the DDM's."""
    model = model_with(
        drift=lambda x, t, p: (p.v + 0.5) * x,
        diffusion=lambda x, t, p: x,
        upper_bound=lambda t, p: np.exp(p.a / 2),
        lower_bound=lambda t, p: np.exp(-p.a / 2),
    )
    z = np.expm1(0.4 * 1.6) / np.expm1(1.6)
    assert_allclose(
        model.cdf(TIMES, SIDES, **BASE | {"z": z}), DDM.cdf(TIMES, SIDES, **BASE), atol=3e-5
    )


def test_bounds_that_slide_together_act_as_a_drift():
    model = model_with(
        drift=lambda x, t, p: p.v + 1.5 * np.cos(3 * t),
        upper_bound=lambda t, p: 0.3 + p.a + np.sin(3 * t) / 2,
        lower_bound=lambda t, p: 0.3 + np.sin(3 * t) / 2,
    )
    p = BASE | {"sz": 0.5}
    assert_allclose(model.cdf(TIMES, SIDES, **p), DDM.cdf(TIMES, SIDES, **p), atol=3e-5)


def test_receding_bounds_may_never_be_reached():
    model, p = model_with(bound=lambda t, p: p.a / 2 + t), {"a": 2, "v": 0, "t0": 0}
    k = np.arange(1, 6)
    expected = ((-1.0) ** (k + 1) * np.exp(-2.0 * k**2)).sum()
    assert_allclose(model.cdf(np.inf, SIDES, **p), expected, atol=3e-5)
    with pytest.raises(ddmx.UnresolvedError):
        model.simulate(10, **p)


@pytest.mark.parametrize(
    "bound",
    [
        lambda t, p: np.maximum(p.a / 2 - t, 0),
        lambda t, p: np.maximum(p.a / 2 - t, 0.3),
        lambda t, p: p.a / 2 * np.sqrt(1 - t),
        lambda t, p: p.a / 2 * (0.2 + 0.8 * np.exp(-((t / 0.5) ** 0.7))),
        lambda t, p: p.a / 2 * (1 - t / (t + 0.3)),
    ],
)
def test_choices_between_symmetric_bounds_obey_girsanov(bound):
    """Whatever the shape, the densities differ by the factor ``exp(2 v bound(t))``."""
    model, p = model_with(bound=bound), BASE | {"z": 0.5}
    times = np.array([0.15, 0.3, 0.45, 0.55])
    odds = model.logpdf(times, 1, **p) - model.logpdf(times, -1, **p)
    assert_allclose(odds, 1.6 * bound(times, type("P", (), p)), atol=2e-3)
    assert model.cdf(np.inf, SIDES, **p).sum() == pytest.approx(1, abs=4e-5)


@pytest.mark.parametrize(
    "methods",
    [
        {"bound": lambda t, p: np.where(t < 0.3, 0.8, 0.4)},
        {"drift": lambda x, t, p: 5 * np.sign(x - t)},
        {"drift": lambda x, t, p: np.where(t < 0.3, 1, np.nan)},
        {"drift": lambda x, t, p: np.log(x)},
        {"diffusion": lambda x, t, p: 0.0},
        {"bound": lambda t, p: -1.0},
    ],
)
def test_beyond_the_solver_is_an_error_and_not_a_number(methods):
    with pytest.raises(ddmx.UnresolvedError):
        model_with(**methods).cdf(0.8, 1, **BASE)


def test_draws_of_a_leaky_collapsing_model():
    model = model_with(
        drift=lambda x, t, p: 1.2 - 10 * x, bound=lambda t, p: p.a / 2 * np.exp(-0.8 * t)
    )
    data = model.simulate(50_000, seed=1, a=1.6, t0=0)
    ranks = model.cdf(data.rt, data.response, a=1.6, t0=0)
    ranks += (data.response.values > 0) * model.cdf(np.inf, -1, a=1.6, t0=0)
    assert stats.kstest(ranks, "uniform").pvalue > 0.01
