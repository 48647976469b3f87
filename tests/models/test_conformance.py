"""One contract for every registered model, and for a plug-in with many parameters."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ddmx
from ddmx.models.inspection.checks import check_model
from ddmx.solvers.contract import FINEST, ST0, SZ, T0, A, Cells, Observations, Z


class Everything(ddmx.Diffusion):
    v = ddmx.Parameter((-3, 3), signed=True)
    leak = ddmx.Parameter((0, 4))
    urgency = ddmx.Parameter((0, 2))
    rough = ddmx.Parameter((0, 1))
    rate = ddmx.Parameter((0, 1))

    def drift(self, x, t, p):
        return p.v * (1 + p.urgency * t) - p.leak * np.tanh(2 * x)

    def diffusion(self, x, t, p):
        return p.noise * (1 + p.rough * x**2)

    def upper_bound(self, t, p):
        return p.a / 2 / (1 + p.rate * t)


@pytest.fixture(params=[*ddmx.list_models(), None])
def model(request):
    return ddmx.get_model(request.param) if request.param else Everything()


@pytest.fixture
def p(model):
    ranges = {name: q.typical or q.bounds for name, q in model.parameters.items()}
    typical = {name: low + 0.45 * (high - low) for name, (low, high) in ranges.items()}
    return typical | {"a": 1.5, "t0": 0.3, "st0": 0.1, "z": 0.45, "sz": 0.2}


@pytest.fixture
def observations(model, p):
    data, ones = model.simulate(100, seed=1, **p), np.ones(100)
    return Observations(
        data.rt.values, data.rt.values, (data.response.values + 1) / 2, ones, 0.1 * ones
    )


def cells_of(model, p, count):
    values = np.array([0.04, *(p[name] for name in model.parameters)])
    return np.tile(values[:, None], count), Cells(np.zeros(count, int), np.full(count, 100))


def test_declarations(model):
    check_model(model.name, type(model))
    for parameter in model.parameters.values():
        low, high = parameter.typical or parameter.bounds
        assert parameter.bounds[0] <= low < high <= parameter.bounds[1]


def test_the_density_integrates_to_the_cdf(model, p):
    times = np.linspace(0, 2, 4001)
    density = model.pdf(times[:, None], [1, -1], **p)
    assert (density >= 0).all()
    assert (density[times < 0.25] == 0).all()
    assert_allclose(np.trapezoid(density, times, axis=0), model.cdf(2, [1, -1], **p), atol=1e-5)
    assert model.cdf(np.inf, [1, -1], **p).sum() == pytest.approx(1, abs=4e-5)


def test_draws_follow_the_cdf(model, p):
    data = model.simulate(5000, seed=2, **p)
    assert data.identical(model.simulate(5000, seed=2, **p))
    ranks = model.cdf(data.rt, data.response, **p)
    ranks += (data.response.values > 0) * model.cdf(np.inf, -1, **p)
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3


def test_gradients_match_differences(model, p, observations):
    rows, solver = len(model.parameters) + 1, model.solver(FINEST)
    values, cells = cells_of(model, p, 1 + 2 * rows)
    values[:, 1:] += 2e-4 * np.hstack([np.eye(rows), -np.eye(rows)])
    total, gradient = solver.loglik(values, observations, cells, np.ones(rows, dtype=bool))
    expected = (total[1 : rows + 1] - total[rows + 1 :]) / 4e-4
    assert_allclose(gradient[:, 0], expected, rtol=2e-3, atol=5e-2)


def test_cells_are_independent_and_pointwise_sums_up(model, p, observations):
    values, cells = cells_of(model, p, 4)
    values[T0, 1], values[ST0, 1], values[A, 2], values[[Z, SZ], 3] = 0.35, 0, 1.2, (0.5, 1)
    solver, wanted, one = model.solver(), np.ones(len(values), dtype=bool), cells_of(model, p, 1)[1]
    total, gradient = solver.loglik(values, observations, cells, wanted)

    def alone(c):
        return solver.loglik(values[:, [c]].copy(), observations, one, wanted)

    with ThreadPoolExecutor(2) as pool:
        totals, gradients = zip(*pool.map(alone, range(4)), strict=True)
    assert_array_equal(total, np.hstack(totals))
    assert_array_equal(gradient, np.hstack(gradients))
    pointwise = solver.pointwise(values, observations, cells).reshape(4, 100)
    assert_allclose(pointwise.sum(axis=1), total, atol=1e-8)


def test_stimulus_coding_mirrors_the_model(model, p):
    if isinstance(model, Everything):
        pytest.skip("its bounds are asymmetric")
    p = p | dict.fromkeys(p.keys() & {"v_bias"}, 0)
    flipped = {name: -p[name] for name, q in model.parameters.items() if q.signed}
    mirrored = model.cdf([0.5, 1], -1, **p | flipped | {"z": 1 - p["z"]})
    assert_allclose(model.cdf([0.5, 1], 1, **p), mirrored, atol=3e-5)


def test_no_trials(model, p):
    assert model.pdf([], 1, **p).shape == (0,)
    assert model.simulate(0, **p).sizes["trial"] == 0
