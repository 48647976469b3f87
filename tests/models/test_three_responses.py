"""A race among three responses, written as a plug-in, goes through all of the package."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import log_ndtr

import ddmx
from ddmx import DdmxError, Spec
from ddmx.inference.estimators.registry import get_estimator, list_estimators


class ThreeWay(ddmx.DensityModel):
    """Three lognormal finishing times, of which the first is the response."""

    n_responses = 3
    m0 = m1 = m2 = ddmx.Parameter((-4, 3), domain=(-np.inf, np.inf), typical=(-1.5, 0.5))
    s = ddmx.Parameter((0.1, 3), domain=(0, np.inf), typical=(0.25, 1))

    def scores(self, t, p):
        return [(np.log(t) - m) / p.s for m in (p.m0, p.m1, p.m2)]

    def log_survival(self, t, p):
        return sum(log_ndtr(-x) for x in self.scores(t, p))

    def log_density(self, t, response, p):
        x = np.choose(response, self.scores(t, p))
        own = -x * x / 2 - np.log(np.sqrt(2 * np.pi) * p.s * t)
        return own + self.log_survival(t, p) - log_ndtr(-x)

    def sample_decisions(self, p, rng):
        times = rng.lognormal([p.m0, p.m1, p.m2], p.s)
        return times.min(axis=0), times.argmin(axis=0)


TRUTH = {"m0": -0.9, "m1": -0.6, "m2": -0.3, "s": 0.6, "t0": 0.25}
MEANS = [TRUTH[name] for name in ("m0", "m1", "m2")]


@pytest.fixture
def race(own_registries):
    return ddmx.register("three_way")(ThreeWay)()


def study(subjects, trials, seed=0):
    """Simulated without the package."""
    times = np.random.default_rng(seed).lognormal(MEANS, TRUTH["s"], (subjects * trials, 3))
    answers = np.array(["red", "green", "blue"])[times.argmin(axis=1)]
    subject = np.repeat(np.arange(subjects), trials)
    return pd.DataFrame({"subject": subject, "rt": times.min(axis=1) + 0.25, "response": answers})


def read(frame, **options):
    return ddmx.read_trials(frame, responses=["red", "green", "blue"], quiet=True, **options)


def density(t, k):
    each = [stats.lognorm(TRUTH["s"], TRUTH["t0"], np.exp(m)) for m in MEANS]
    return np.prod([one.pdf(t) if j == k else one.sf(t) for j, one in enumerate(each)], axis=0)


def chance(low, high, k):
    return integrate.quad(density, low, high, args=(k,), epsabs=1e-11)[0]


@pytest.mark.parametrize("k", range(3))
def test_its_distribution(race, k):
    times = np.array([0.2, 0.3, 0.5, 2.0])
    assert_allclose(race.pdf(times, k, **TRUTH), density(times, k), rtol=1e-10)
    expected = [chance(0.25, max(t, 0.25), k) for t in (*times, np.inf)]
    assert_allclose(race.cdf([*times, np.inf], k, **TRUTH), expected, atol=1e-9)
    averaged = [chance(t - 0.1, t + 0.1, k) / 0.2 for t in times]
    assert_allclose(race.pdf(times, k, st0=0.2, **TRUTH), averaged, atol=1e-8)
    share = (race.simulate(40_000, seed=0, **TRUTH)["response"] == k).mean()
    assert share == pytest.approx(expected[-1], abs=0.01)


def test_lapses_deadline_and_cutoff_follow_their_definitions(race):
    frame = study(1, 60).query("rt > 0.4")
    spec = Spec("three_way", **TRUTH, p_outlier=0.1, deadline=0.7, rt_range=(0.4, np.inf))
    trials = read(frame)

    def later_than(t):
        return 0.9 * sum(chance(t, np.inf, k) for k in range(3)) + 0.1 * (1 - t / 5)

    expected = [
        (0.9 * density(t, k) + 0.1 / 15 if t <= 0.7 else later_than(0.7)) / later_than(0.4)
        for t, k in zip(trials["rt"].values[0], trials["response"].values[0], strict=True)
    ]
    found = ddmx.pointwise_loglik(ddmx.fit(trials, spec))
    assert_allclose(np.exp(found.values[0]), expected, rtol=1e-7)


@pytest.mark.parametrize("method", list_estimators())
def test_it_fits_predicts_simulates_saves_and_loads(race, method, tmp_path):
    trials = read(study(*(16, 50) if get_estimator(method).sampled else (3, 500)))
    fits = ddmx.fit(trials, "three_way", method)
    assert fits["converged"].all()
    for name, value in TRUTH.items():
        assert (abs(fits[name] - value) < 4 * fits[f"{name}_se"]).all(), name
        assert float(fits[name].mean()) == pytest.approx(value, abs=0.12), name

    ddmx.save(fits, tmp_path / "race.nc")
    loaded = ddmx.load(tmp_path / "race.nc")
    predicted = ddmx.predict(loaded)
    xr.testing.assert_identical(predicted, ddmx.predict(fits))
    assert predicted["response"].values.tolist() == [0, 1, 2]
    probability = predicted["probability"].squeeze("condition")
    assert_allclose(probability.sum("response"), 1, atol=1e-6)
    shares = [(trials["response"] == k).mean() for k in range(3)]
    assert_allclose(probability.mean("subject"), shares, atol=0.02)

    simulated = ddmx.simulate(loaded, repeats=60_000 // trials.sizes["trial"], seed=1)
    assert ddmx.data.response_labels(simulated) == ["red", "green", "blue"]
    for k in range(3):
        chosen = simulated["rt"].where(simulated["response"] == k)
        assert_allclose(chosen.notnull().mean(["repeat", "trial"]), probability[:, k], atol=0.015)
        median = predicted["rt_quantile"].sel(response=k, quantile=0.5).squeeze("condition")
        assert_allclose(chosen.median(["repeat", "trial"]), median, atol=0.01)
    if not get_estimator(method).binned:
        assert_allclose(ddmx.pointwise_loglik(loaded).sum("trial"), fits["loglik"][0], atol=1e-6)
    if get_estimator(method).sampled:
        loo = ddmx.compare.loo(loaded)
        assert 0 < float(fits["loglik"].sum() - loo["elpd"].sum()) < 40


def test_a_formula_on_the_stimulus_finds_its_effect(race):
    rng = np.random.default_rng(1)
    ink, names = rng.integers(3, size=1500), np.array(["red", "green", "blue"])
    times = rng.lognormal(-0.8 * (ink[:, None] == np.arange(3)), 0.5)
    frame = pd.DataFrame({"rt": times.min(axis=1) + 0.2, "response": names[times.argmin(axis=1)]})
    trials = read(frame.assign(ink=names[ink]), stimulus="ink")
    by_ink = dict.fromkeys(("m0", "m1", "m2"), "~ stimulus")
    fits = ddmx.fit(trials, {"ink": Spec("three_way", **by_ink), "flat": Spec("three_way")})
    found = [fits[name].sel(model="ink").values.ravel() for name in by_ink]
    assert_allclose(found, -0.8 * np.eye(3), atol=0.15)
    assert fits["status"].sel(model="ink").item() == "ok"
    assert ddmx.compare.information_criteria(fits)["bic"].idxmin("model").item() == "ink"
    with pytest.raises(DdmxError, match="restates each trial's response"):
        ddmx.fit(trials.assign(key=trials["response"] * 2), Spec("three_way", s="~ key"))


def test_trials_and_model_must_have_the_same_responses(race):
    with pytest.raises(DdmxError, match="has 2 responses, and these trials have 3"):
        ddmx.fit(read(study(1, 50)), "ddm")
    with pytest.raises(DdmxError, match="has 3 responses, and these trials have 2"):
        ddmx.fit(ddmx.get_model("ddm").simulate(50, seed=0, v=1, a=1, t0=0.3), "three_way")
    with pytest.raises(DdmxError, match="needs two responses"):
        Spec("three_way", coding="accuracy")
    with pytest.raises(DdmxError, match="response must be 0 to 2; got -1"):
        race.pdf(1, -1, **TRUTH)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"log_survival": lambda self, t, p: -t}, "but log_survival"),
        ({"n_responses": 2}, "but log_survival"),
        ({"n_responses": 1}, "n_responses of 2 or more"),
        (
            {"sample_decisions": lambda self, p, rng: (rng.lognormal(p.m0, p.s), 0 * p.s)},
            r"sample_decisions\(\) gives response 1 by .* in 0% of trials",
        ),
        ({"sample_decisions": lambda self, p, rng: (1.0, 0)}, "for each element"),
        ({"sample_decisions": ddmx.DensityModel.sample_decisions}, "has no sample_decisions"),
        ({"scores": lambda self, t, p: [t / t.max() + p.m0] * 3}, "element by element"),
    ],
)
def test_a_race_that_contradicts_itself_is_refused(own_registries, members, message):
    with pytest.raises(DdmxError, match=message):
        ddmx.register("faulty")(type("Faulty", (ThreeWay,), {"name": "faulty", **members}))


def test_a_peak_too_narrow_to_integrate_is_refused_or_right(race):
    for s in np.geomspace(0.003, 0.2, 25):
        try:
            total = race.cdf(np.inf, [0, 1, 2], **TRUTH | {"s": s}).sum()
        except ddmx.UnresolvedError:
            assert s < 0.045
        else:
            assert total == pytest.approx(1, abs=1e-5), s


def test_an_edited_race_is_not_taken_for_the_fitted_one(race, monkeypatch):
    fits = ddmx.fit(read(study(1, 100)), Spec("three_way", **TRUTH | {"s": "free"}))
    monkeypatch.setattr(ThreeWay, "scores", lambda self, t, p: [np.log(t) / p.s] * 3)
    monkeypatch.setattr(ThreeWay, "sample_decisions", lambda self, p, rng: sample_even(p, rng))
    with pytest.raises(DdmxError, match="is not the model that was fitted: log_density"):
        ddmx.predict(fits)


def sample_even(p, rng):
    times = rng.lognormal(np.zeros((3, 1)), p.s)
    return times.min(axis=0), times.argmin(axis=0)
