"""Correlated subjects, items and marginal likelihoods, against a linear mixed model.

With only the drift free, the DDM's log-likelihood is exactly quadratic in it. Given the covariance,
subjects, items and group means then integrate out in closed form.
"""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ddmx
from ddmx import Free, Prior, Spec
from ddmx.inference.describe import describe
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.hierarchical.approximation import approximate
from ddmx.inference.estimators.hierarchical.covariance import Chart, precision_at
from ddmx.inference.estimators.hierarchical.modes import find_modes
from ddmx.inference.estimators.hierarchical.population import Population
from ddmx.inference.estimators.hierarchical.posterior import Target
from ddmx.inference.fitting import build_design
from ddmx.inference.likelihood import Likelihood
from ddmx.parallel import Workers

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "forstmann.py"))
DDM = ddmx.get_model("ddm")
FIXED = {"a": 1.6, "t0": 0.3, "p_outlier": 0}
PRIOR = Prior(1, 1, 0.8, effect_sd=1.2, effect_spread=0.8, item_spread=0.5)
SUBJECTS, ITEMS, SAMPLES = 7, 6, 30_000


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(3), np.arange(SUBJECTS * 36)
    table = pd.DataFrame({"subject": n // 36, "level": np.array(list("pqr"))[n % 3]})
    table["item"], table["pupil"] = rng.integers(ITEMS, size=len(n)), rng.normal(size=len(n))
    own = rng.normal(size=(SUBJECTS, 1)) * [0.3, 0.6, 0.9] + [0.6, 1.0, 1.6]
    v = own[table.subject, n % 3] + rng.normal(0, 0.4, ITEMS)[table["item"]]
    answers = DDM.simulate(len(n), seed=1, v=v, a=1.6, t0=0.3).to_dataframe()
    return table.join(answers)


def covariances(blocks, linked, scales, rng, shape=1.0):
    """Draws from the documented prior, made with SciPy's inverse Wishart distribution."""
    size, blocks = len(blocks), np.array(blocks)
    sigma = np.tile(np.eye(size), (SAMPLES, 1, 1))
    if linked:
        sigma = stats.invwishart(size - 1 + 2 * shape, np.eye(size)).rvs(SAMPLES, rng)
    same = blocks[:, None] == blocks
    rms = np.sqrt(np.diagonal(sigma, 0, 1, 2) @ (same / same.sum(axis=0)))
    factor = np.abs(rng.normal(0, scales, (SAMPLES, len(scales))))[:, blocks] / rms
    return sigma * factor[:, :, None] * factor[:, None]


def integrate(frame, x, mean, sd, sigma, tau):
    """The log marginal likelihood at each covariance of subjects and SD of items."""
    own = (np.eye(SUBJECTS)[frame.subject][:, :, None] * x[:, None]).reshape(len(x), -1)
    design, size = np.c_[x, own, np.eye(ITEMS)[frame["item"]]], x.shape[1]
    time, centre = frame.rt.to_numpy() - 0.3, x @ mean
    pull = design.T @ (0.8 * frame.response - centre * time)
    curvature = design.T @ (time[:, None] * design)
    prior = np.zeros((SAMPLES, *curvature.shape))
    prior[:, :size, :size] = np.diag(sd) ** 2
    for s in range(1, SUBJECTS + 1):
        prior[:, s * size : (s + 1) * size, s * size : (s + 1) * size] = sigma
    prior[:, -ITEMS:, -ITEMS:] = tau[:, None, None] ** 2 * np.eye(ITEMS)
    inner = np.eye(len(pull)) + prior @ curvature
    gain = np.linalg.solve(inner, (prior @ pull)[..., None])[..., 0] @ pull
    base = DDM.logpdf(frame.rt, frame.response, v=centre, a=1.6, t0=0.3).sum()
    return base + (gain - np.linalg.slogdet(inner)[1]) / 2


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("~ level", {}),
        ("~ level + (1 | item)", {"correlation_shape": 2.0}),
        ("~ 0 + level", {}),
        ("~ level", {"population": "independent"}),
    ],
)
def test_the_posterior_and_its_normalising_constant(frame, formula, options):
    spec = Spec(v=Free(formula, prior=PRIOR), **FIXED, **options)
    fits = ddmx.fit(frame, {"m": spec}, "hierarchical", seed=1)
    node, level = fits["models/m"], pd.factorize(frame.level, sort=True)[0]
    assert fits["converged"].all()
    # Any two contrasts that put the levels 2 apart will do, since the prior ignores their rotation.
    angles = 0.3 + 2 * np.pi * np.arange(3) / 3
    coding = np.c_[np.ones(3), np.c_[np.cos(angles), np.sin(angles)] * 2 / np.sqrt(3)]
    for scale in node["prior_scale"].values[[0, 2, 1]]:
        rng, linked = np.random.default_rng(0), "population" not in options
        mean, sd, blocks, scales = [1, 0, 0], [1, *[0.6 * scale] * 2], [0, 1, 1], [0.8, 0.4 * scale]
        if "0 +" in formula:
            coding, mean, sd, blocks, scales = np.eye(3), [1] * 3, [1] * 3, [0, 1, 2], [0.8] * 3
        sigma = covariances(blocks, linked, scales, rng, options.get("correlation_shape", 1.0))
        tau = np.abs(rng.normal(0, 0.5, SAMPLES)) * ("item" in formula)
        logs = integrate(frame, coding[level], np.array(mean), sd, sigma, tau)
        found = node.dataset.sel(prior_scale=scale)
        assert found["log_marginal"] == pytest.approx(
            special.logsumexp(logs, b=1 / SAMPLES), abs=0.1
        )
        assert found["log_marginal_se"] < 0.06

    def summary(by_level):
        sd = np.sqrt(np.diagonal(by_level, 0, 1, 2))
        return np.c_[sd, by_level[:, 0, 2] / sd[:, 0] / sd[:, 2]]

    to_levels = np.eye(3) if "0 +" in formula else np.c_[np.ones(3), np.eye(3)[:, 1:]]
    sampled = to_levels @ np.concatenate(node["posterior"]["group_cov"].values) @ to_levels.T
    expected = special.softmax(logs) @ summary(coding @ sigma @ coding.T)
    assert_allclose(summary(sampled).mean(axis=0), expected, atol=0.035)
    if "item" in formula:
        item_sd = node["posterior"]["item_sd"].mean()
        assert item_sd == pytest.approx(special.softmax(logs) @ tau, abs=0.015)


def test_the_marginal_likelihood_with_two_modes_and_a_wall():
    table = DDM.simulate(150, seed=2, v=1, a=1, t0=0.4).to_dataframe()
    table.loc[:5, "rt"] = 0.37
    table["x"] = np.tile([0.0, 1.0, 2.0], 50)
    t0, slope = np.linspace(0.2, 0.5, 601)[:, None, None], np.linspace(-0.2, 1.2, 141)[:, None]
    density = DDM.pdf(
        table.rt, table.response, v=np.clip(slope * table.x.values, -0.1, 1.5), a=1, t0=t0
    )
    loglik = np.log(0.95 * density + 0.005).sum(axis=2)
    # The wall is soft: on each trial, 2% of the typical range beyond a bound costs half a log unit.
    beyond = slope * table.x.values - np.clip(slope * table.x.values, -0.1, 1.5)
    drift = Free("~ 0 + x", (-0.1, 1.5), Prior(effect_sd=1), shared=True)
    spec = Spec(v=drift, a=1, t0=Free(prior=Prior(-1, 0.2), shared=True), p_outlier=0.05)
    depth = (
        Space(build_design(spec, ddmx.read_trials(table), "hierarchical"), True).terms["v"].wall[3]
    )
    on_slope = stats.norm.pdf(slope[:, 0]) * np.exp(-depth * (beyond**2).sum(axis=1) / 2)
    on_t0 = stats.lognorm.pdf(t0[:, 0], 0.2, 0, np.exp(-1)) * 0.0005
    expected = special.logsumexp(loglik, b=on_t0 * on_slope / on_slope.sum())
    node = ddmx.fit(table, {"m": spec}, "hierarchical")["models/m"]
    assert node["log_marginal"].sel(prior_scale=1) == pytest.approx(expected, abs=0.1)


def space_of(frame, spec):
    return Space(build_design(spec, ddmx.read_trials(frame, quiet=True), "hierarchical"), True)


@pytest.mark.parametrize("population", ["parameter", "full"])
def test_gradient_with_correlations_and_items(frame, population):
    frame = frame.assign(kind=frame["item"] % 2, block=np.arange(len(frame)) % 5)
    drift = "~ level + kind + (1 | item) + (1 | block)"
    spec = Spec(v=drift, a="~ pupil + (1 | item)", sv="shared", population=population)
    likelihood = Likelihood.of_trials(space_of(frame, spec))
    fit = approximate(likelihood, 0, Workers())
    target = Target(likelihood, fit, find_modes(fit, Workers()))
    x = 0.7 * np.random.default_rng(0).normal(size=target.size)
    slopes = [(target(x + h)[0] - target(x - h)[0]) / 2e-6 for h in 1e-6 * np.eye(len(x))]
    assert_allclose(target(x)[1], slopes, atol=2e-5)
    group, subjects = target.log_terms(target.folded(x[None]))
    assert group + subjects.sum() == pytest.approx(target(x)[0] + target.constant)


@pytest.mark.parametrize("shape", [1.0, 3.0])
def test_each_correlation_has_its_stated_prior_however_many_there_are(frame, shape):
    spec = Spec(v="~ 0 + level", z="free", population="full", correlation_shape=shape)
    population, rng = Population.of(space_of(frame, spec)), np.random.default_rng(0)
    drawn = np.array([population.sample(1, rng).covariance for _ in range(1500)])
    for i, j in ((0, 1), (2, 6), (5, 6)):
        r = drawn[:, i, j] / np.sqrt(drawn[:, i, i] * drawn[:, j, j])
        assert stats.kstest((1 + r) / 2, stats.beta(shape, shape).cdf).pvalue > 0.005
    chart = Chart.of(population, np.ones(len(population.spread_scale)))
    precision = precision_at(chart, chart.locate(population, drawn[0])).matrix
    assert_allclose(np.linalg.inv(precision), drawn[0], atol=1e-8)


def test_prior_predictive_trials_have_the_stated_spread():
    plan = pd.DataFrame({"subject": np.repeat([1, 2], 400), "item": np.tile(np.arange(4), 200)})
    prior = Prior(mean=0.5, sd=0.4, spread=0.5, item_spread=0.6)
    spec = Spec(v=Free("~ 1 + (1 | item)", prior=prior), a=1, t0=0.3, p_outlier=0)
    trials = ddmx.simulate_prior(spec, plan, repeats=1500, seed=0)
    # The log odds of the upper bound are v times a.
    upper = (trials["response"].values > 0).reshape(1500, 2, 100, 4).sum(axis=2)
    v = np.log((upper + 0.5) / (100.5 - upper))
    assert v.mean() == pytest.approx(0.5, abs=0.05)
    assert np.cov(v[:, 0, 0], v[:, 1, 1])[0, 1] == pytest.approx(0.4**2, abs=0.06)
    assert np.cov(v[:, 0, 0], v[:, 0, 1])[0, 1] == pytest.approx(0.4**2 + 0.5**2, abs=0.07)
    assert np.cov(v[:, 0, 0], v[:, 1, 0])[0, 1] == pytest.approx(0.4**2 + 0.6**2, abs=0.08)


def test_the_priors_on_correlations_and_items_are_shown(frame):
    spec = Spec(v="~ level + (1 | item)", z="free", correlation_shape=2)
    table = describe(spec, frame, "hierarchical").set_index("parameter")["prior"]
    assert "items HalfNormal(1)" in table["v"] and "correlations Beta(2, 2)" in table["v"]
    assert "correlations" not in table["z"]


def test_the_forstmann_data_agree_with_emc2_under_like_priors(published, reference):
    trials = BENCHMARK["read"](published / "forstmann2008/forstmann.rda")
    fits = ddmx.fit(trials, {"m": BENCHMARK["LIKE_EMC2"]}, "hierarchical")
    assert fits["converged"].all()
    assert BENCHMARK["gaps"](fits, reference("emc2_forstmann.csv")).abs().max() < 0.5
