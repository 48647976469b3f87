"""The general solver on the built-in models, against independent answers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial import chebyshev
from numpy.testing import assert_allclose
from scipy import linalg, stats

import ddmx
from ddmx.models.base import resolve
from ddmx.responses import NO_RESPONSE
from ddmx.solvers.contract import COARSE, DEFAULT, FINE, ST0, T0, Cells, Observations

SIDES = np.array([1, -1])
DDM, OU, NLDDM = map(ddmx.get_model, ("ddm", "ou", "nlddm"))


def column(model, p_outlier=0.0, **p):
    return np.array([[p_outlier], *([float(v)] for v in resolve(model, p).values())])


def events(low, high, response, weight=1.0, lapse=0.0):
    """A response is -1, +1, or 0 for none."""
    index = np.where(response, np.greater(response, 0), NO_RESPONSE)
    arrays = np.broadcast_arrays(low, high, index, weight, lapse)
    return Observations(*(np.array(array, dtype=float).ravel() for array in arrays))


def whole(observations, cells=1):
    return Cells(np.zeros(cells, dtype=np.int64), np.full(cells, len(observations.low)))


def unverified_cdf(model, times, **p):
    """The CDF as a fit sees it, without the refinement that ``model.cdf`` applies."""
    observations = events(-np.inf, times[:, None], SIDES)
    index, values = np.arange(2 * len(times)), column(model, **p)
    values, nothing = np.repeat(values, index.size, axis=1), np.zeros(len(values), dtype=bool)
    log, _ = model.solver().loglik(values, observations, Cells(index, index + 1), nothing)
    return np.exp(log).reshape(-1, 2)


@st.composite
def starts(draw):
    z = draw(st.floats(0.05, 0.95))
    return {"z": z, "sz": 2 * min(z, 1 - z) * draw(st.sampled_from([0, 0.05, 0.6, 1]))}


def test_reference_cdfs(reference):
    for _, case in reference("general_cdf.csv").groupby("case"):
        model, times = ddmx.get_model(case.model.iloc[0]), case.t.to_numpy()
        p = case.iloc[0].drop(["case", "model", "t", "upper", "lower"]).dropna().to_dict()
        expected = case[["upper", "lower"]]
        assert_allclose(model.cdf(times[:, None], SIDES, t0=0, **p), expected, atol=2.5e-5)
        assert_allclose(unverified_cdf(model, times, t0=0, **p), expected, atol=5e-5)


def collocation_cdf(a, k, repeller, noise, z, sz, first, doublings, n=330):
    """Chebyshev collocation of the backward equation, at times that double."""
    nodes = np.cos(np.pi * np.arange(n + 1) / n)
    signs = np.r_[2, np.ones(n - 1), 2] * (-1.0) ** np.arange(n + 1)
    d = np.outer(signs, 1 / signs) / (nodes[:, None] - nodes + np.eye(n + 1))
    d = (d - np.diag(d.sum(axis=1))) * 2 / a
    x = nodes * a / 2
    drift = -k * (x - repeller * a / 2) * (x**2 - a**2 / 4)
    generator = noise**2 / 2 * d @ d + drift[:, None] * d
    generator[[0, -1]] = 0
    points, weights = np.polynomial.legendre.leggauss(n // 2 + 1)
    row = weights / 2 @ chebyshev.chebvander(2 * z - 1 + sz * points, n)
    row = np.linalg.solve(chebyshev.chebvander(nodes, n).T, row)
    step, result = linalg.expm(generator * first), []
    for _ in range(doublings):
        result.append(row @ step[:, [0, -1]])
        step = step @ step
    return np.array(result)


@settings(max_examples=25)
@given(
    st.floats(0.5, 7), st.floats(0.1, 5), st.floats(-1, 1), st.sampled_from([0.3, 0.5, 1]), starts()
)
def test_random_nlddms(a, k, repeller, noise, start):
    p = {"a": a, "k": k, "repeller": repeller, "noise": noise, **start}
    times = 0.004 * 2.0 ** np.arange(11)
    expected = collocation_cdf(**p, first=times[0], doublings=len(times))
    assert_allclose(NLDDM.cdf(times[:, None], SIDES, t0=0, **p), expected, atol=5e-5)


@given(st.floats(0.3, 4), st.floats(-8, 8), st.sampled_from([0, 0.01, 0.3]), starts())
def test_constant_drift_matches_the_series(a, v, st0, start):
    p = {"a": a, "v": v, "t0": 0.2, "st0": st0, **start}
    times = np.r_[0.06, 0.2 + np.geomspace(2e-3, 6, 25)][:, None]
    expected = DDM.pdf(times, SIDES, **p)
    assert_allclose(OU.pdf(times, SIDES, leak=0, **p), expected, rtol=2e-3, atol=5e-4)
    times[-1] = np.inf
    assert_allclose(OU.cdf(times, SIDES, leak=0, **p), DDM.cdf(times, SIDES, **p), atol=3e-5)


@pytest.mark.parametrize(
    "p", [{"a": 0.4, "v": 8, "z": 0.98}, {"a": 2, "v": 1}, {"a": 1, "v": -3, "z": 1e-4}]
)
def test_far_tails_stay_near_the_series(p):
    times = np.geomspace(1e-5, 300, 60)[:, None]
    expected = DDM.logpdf(times, SIDES, t0=0, **p)
    result, likely = OU.logpdf(times, SIDES, t0=0, leak=0, **p), expected > -8
    assert_allclose(result[likely], expected[likely], atol=1e-2)
    # Beyond that the density is extrapolated, and only its order of magnitude is promised.
    assert_allclose(result[~likely], expected[~likely], rtol=0.05)


def test_a_response_below_the_noise_keeps_a_finite_density():
    times = np.geomspace(1e-3, 5, 20)
    log = NLDDM.logpdf(times, -1, a=6, k=4, repeller=-0.8, noise=0.3, t0=0)
    assert np.isfinite(log).all()
    assert log.max() < -15


@pytest.mark.parametrize("st0", [0, 0.0004, 0.2])
@pytest.mark.parametrize("sz", [0, 1])
def test_every_kind_of_event_matches_the_series(st0, sz):
    low = np.array([-np.inf, 0.2995, 0.3, 0.31, 0.5, 0.5, 0.9, 2.0, 0.1, 0.35, 1.0])
    high = np.array([0.6, 0.3005, 0.301, 0.311, 0.501, 0.8, np.inf, 9.0, np.inf, np.inf, np.inf])
    response = np.array([1, -1, 1, 1, -1, 1, -1, 1, 0, 0, 0])
    observations = events(low, high, response, weight=np.arange(11.0), lapse=1e-3)
    p = {"p_outlier": 0.05, "a": 2, "v": 1, "t0": 0.3, "st0": st0, "sz": sz}
    expected = DDM.solver().pointwise(column(DDM, **p), observations, whole(observations))
    values, solver = column(OU, leak=0, **p), OU.solver()
    result = solver.pointwise(values, observations, whole(observations))
    assert_allclose(result, expected, atol=3e-3)
    total, _ = solver.loglik(values, observations, whole(observations), np.zeros(10, dtype=bool))
    assert total[0] == pytest.approx(result @ observations.weight, abs=1e-2)


@pytest.mark.parametrize(("p_outlier", "expected"), [(0, 0.41523), (0.05, 0.43446)])
def test_an_omission(p_outlier, expected):
    omission = events(1.0, np.inf, 0, lapse=0.8)
    values = column(OU, p_outlier, v=1, a=2, t0=0.3, leak=0)
    log = OU.solver().pointwise(values, omission, whole(omission))
    assert np.exp(log[0]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("z", "sz", "st0"), [(0.1, 0, 0), (0.6, 0.3, 0.1), (0.9, 0.1, 0)])
@pytest.mark.parametrize("width", [0, 1e-3])
def test_gradients_match_the_series(z, sz, st0, width):
    p = {"a": 1.4, "v": 1.2, "t0": 0.3, "z": z, "sz": sz, "st0": st0, "noise": 0.9}
    data = DDM.simulate(300, seed=1, **p)
    observations = events(data.rt, data.rt + width, data.response, lapse=0.1 * (width or 1))
    cells, wanted = whole(observations), np.arange(10) < 9
    exact = DDM.solver().loglik(column(DDM, 0.03, **p), observations, cells, wanted)
    for level, tolerance in ((COARSE, 0.05), (DEFAULT, 5e-3), (FINE, 1e-3)):
        found = OU.solver(level).loglik(column(OU, 0.03, leak=0, **p), observations, cells, wanted)
        assert_allclose(found[0], exact[0], atol=tolerance)
        assert_allclose(found[1][:9], exact[1][:9], rtol=2 * tolerance, atol=50 * tolerance)


def test_an_interval_exactly_as_wide_as_st0_gives_the_right_slope():
    p, interval = {"a": 2, "v": 1, "t0": 0.25}, events(0.5, 0.75, 1)
    below, above = (np.diff(DDM.cdf([0.5, 0.75], 1, st0=s, **p))[0] for s in (0.249, 0.251))
    values = column(OU, leak=0, st0=0.25, **p)
    _, gradient = OU.solver().loglik(values, interval, whole(interval), np.arange(10) == ST0)
    assert gradient[ST0, 0] == pytest.approx(np.log(above / below) / 0.002, abs=1e-3)


def test_a_trial_far_too_fast_gives_the_right_slope():
    fast, wanted = events([0.302, 0.3002], [0.302, 0.3002], 1), np.arange(10) < 9
    p = {"a": 2, "v": 1, "t0": 0.3}
    exact = DDM.solver().loglik(column(DDM, **p), fast, whole(fast), wanted)
    found = OU.solver().loglik(column(OU, leak=0, **p), fast, whole(fast), wanted)
    assert_allclose(found[1][[1, 3, 5]], exact[1][[1, 3, 5]], rtol=1e-2)


def test_published_optima(published, reference):
    table = np.loadtxt(published / "hoxha2022" / "RT_data.csv", delimiter=",", skiprows=1)
    for fit in reference("hoxha_best_fits.csv").itertuples():
        total = 0.0
        for stimulus, kind in enumerate(("face", "number")):
            rows = table[(table[:, 0] == fit.subject) & (table[:, 3] == stimulus)]
            rt, correct = rows[:, 5] / 1000, np.where(rows[:, 4] == stimulus, 1, -1)
            observations = events(rt[rt < 2] - 5e-4, rt[rt < 2] + 5e-4, correct[rt < 2], 1, 2.5e-4)
            own = {name: getattr(fit, f"{name}_{kind}") for name in ("repeller", "t0")}
            values = column(NLDDM, 0.02, a=fit.a, k=fit.k, sz=1, noise=0.3, **own).repeat(41, 1)
            # The table rounds t0 to 1 ms, and the likelihood has cusps at that scale.
            values[T0] += np.linspace(-5e-4, 5e-4, 41)
            log = NLDDM.solver().pointwise(values, observations, whole(observations, 41))
            total += (log - np.log(1e-3)).reshape(41, -1).sum(axis=1).max()
        assert total == pytest.approx(fit.loglik, abs=0.05)


@pytest.mark.parametrize("v", [0, 20])
def test_all_is_absorbed_when_the_bounds_meet(v):
    model, p = ddmx.get_model("linear_bound"), {"a": 1, "rate": 6, "noise": 1.34, "t0": 0, "v": v}
    for time in (1 / 6, 1.0, np.inf):
        assert model.cdf(time, SIDES, **p).sum() == pytest.approx(1, abs=3e-5)
    assert model.simulate(2000, seed=1, **p).rt.max() < 1 / 6


def test_draws_from_a_range_that_touches_the_bounds():
    p = {"a": 0.5, "v": 2, "sz": 1, "t0": 0}
    data = OU.simulate(50_000, seed=1, leak=0, **p)
    ranks = DDM.cdf(data.rt, data.response, **p) + (data.response > 0) * DDM.cdf(np.inf, -1, **p)
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_what_cannot_be_resolved_says_so():
    with pytest.raises(ddmx.UnresolvedError):
        OU.cdf(1.0, 1, a=15, v=20, leak=0.01, noise=1e-4, t0=0)
    trapped = {"a": 4, "v": 0.5, "leak": 20, "t0": 0}
    assert OU.cdf(2.0, 1, **trapped) < 1e-8
    with pytest.raises(ddmx.UnresolvedError):
        OU.simulate(5, **trapped)
