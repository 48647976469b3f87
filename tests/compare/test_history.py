import warnings

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import ddmx
from ddmx import DdmxError, FitWarning, Free, Given, Spec, compare
from ddmx.compare.history.folds import BLOCK, UNUSED, deal_blocks, repetition_in_folds
from ddmx.compare.statistics.cross_fitted import cross_fitted_correlations
from ddmx.experiments import Simulation

BOTH = {"z": "~ prevresp", "v_bias": "~ prevresp"}
PLAIN = {"v": {"mean": 1.1, "sd": 0.2}, "a": {"mean": 1.5, "sd": 0.15}, "t0": 0.3}
SIDES = {"v_bias": {"mean": 0.2, "sd": 0.6}}
DRIFT = {"v_bias": {"effects": {"prevresp": {"sd": 0.5}}}}
# The correlations of the errors in a start shift, a drift shift and P(repeat).
ERRORS = np.array([[1, -0.72, 0.12], [-0.72, 1, 0.55], [0.12, 0.55, 1]])


def study(subjects, trials, truth, seed=0, **design):
    simulation = Simulation(subjects=subjects, trials=trials, parameters=PLAIN | truth, **design)
    return simulation.draw(np.random.default_rng(seed))


def fit(frame, method="mle", options=None, **roles):
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        trials = ddmx.read_trials(frame, quiet=True)
        return ddmx.fit(trials, {"m": Spec("ddm", **roles)}, method, n_jobs=1, **options or {})


def history(fits, **options):
    return compare.history_test(fits, "m", n_jobs=1, **options)


def circular(fits):
    shift = compare.contrast(fits, "v_bias", "prevresp").sel(model="m")
    return compare.correlate(shift, ddmx.behavior.p_repeat(fits["trials"].to_dataset()))


@pytest.fixture(scope="module")
def frame():
    study_of = study(6, 300, DRIFT, between={"group": ["a", "b"]})
    return study_of.assign(age=20 + 3.5 * study_of["subject"])


@pytest.fixture(scope="module")
def fits(frame):
    return fit(frame, **BOTH)


@pytest.fixture(scope="module")
def result(fits):
    return history(fits)


@pytest.fixture(scope="module")
def sampled(frame):
    return fit(frame, "hierarchical", **BOTH)


@pytest.mark.parametrize(
    ("truth", "roles"),
    [
        ({}, BOTH),
        (SIDES, {"v_bias": "~ 0 + prevresp"}),
        ({"z": {"mean": 0.5, "effects": {"prevresp": {"sd": 0.03}}}}, BOTH),
    ],
    ids=["no history", "preferred sides", "start alone"],
)
def test_no_drift_shift_is_found_where_the_circular_method_finds_one(truth, roles):
    fits = fit(study(150, 240, truth), **roles)
    assert circular(fits)["pvalue"] < 0.001
    assert history(fits)["pvalue"].sel(parameter="v_bias") > 0.05


def test_a_drift_shift_is_found_and_told_from_the_start(result):
    drift = result.sel(parameter="v_bias", versus="z")
    assert drift["pvalue"] < 0.001 and drift["log_bf"] > 3 and drift["n"] == 12
    assert 0 < drift["lower"] < drift["r"] < drift["upper"] < 1
    assert drift["steiger_statistic"] > 0 and drift["steiger_pvalue"] < 0.05
    assert stats.pearsonr(drift["shift"], drift["p_repeat"]).statistic > 0.7


def test_the_fits_method_and_the_order_of_subjects_change_nothing(frame, result, sampled):
    xr.testing.assert_allclose(history(sampled), result)
    backwards = frame.sort_values("subject", ascending=False, kind="stable")
    np.testing.assert_allclose(history(fit(backwards, **BOTH))["r"], result["r"], atol=1e-3)


def test_the_seed_matters_little(fits, result):
    change = abs(history(fits, seed=1)["r"] - result["r"]).sel(parameter="v_bias")
    assert 0 < change < 0.05


def test_every_shift_is_refitted_for_each_subject_with_an_intercept(frame, fits, result):
    for start in (Free("~ prevresp", shared=True), Given.from_fits(fits, "m", "z")):
        found = history(fit(frame, z=start, v_bias="~ 0 + prevresp"))
        np.testing.assert_allclose(found["r"], result["r"], atol=1e-3)


@pytest.mark.parametrize(
    "roles",
    [{"v": "~ 0 + group", "v_bias": "~ prevresp * group"}, {"a": "~ scale(age)"}],
    ids=["factor", "covariate"],
)
def test_between_subject_terms_are_absorbed_by_each_subjects_own(frame, result, roles):
    options = {"chains": 1, "draws": 20, "tune": 50}
    fits = fit(frame, "hierarchical", options, **BOTH | roles)
    np.testing.assert_allclose(history(fits)["r"], result["r"], atol=1e-3)


def test_subjects_without_a_refit_are_named_and_left_out(frame):
    position = frame.groupby("subject").cumcount()
    frame = frame.assign(prevresp=frame["prevresp"].where(position % 50 > 0))
    given = Given({"subject": list(range(1, 13)), "value": [0.3, None, *[0.3] * 10]})
    fits = fit(frame[(frame["subject"] > 1) | (position < 30)], t0=given, sv="shared", **BOTH)
    with pytest.warns(FitWarning, match=r"leaves out 2 of 12 subjects.*: 1, 2\."):
        found = history(fits)
    assert found["n"].values.tolist() == [10, 10]
    assert found["p_repeat"].isnull().values.tolist() == [True] * 2 + [False] * 10


def test_what_cannot_be_tested_is_refused(frame, fits):
    with pytest.raises(DdmxError, match="No parameter of 'm' depends on 'stimulus'"):
        history(fits, previous="stimulus")
    with pytest.raises(DdmxError, match=r"at least 4 subjects .* 3 of 3 do"):
        history(fit(frame.query("subject <= 3"), **BOTH))
    with pytest.raises(DdmxError, match="0 of 12 do"):
        history(fit(frame.groupby("subject").head(30), **BOTH))
    with pytest.raises(DdmxError, match="folds must be"):
        history(fits, folds=1)


def test_folds_are_interleaved_and_share_no_response(frame):
    fold = deal_blocks(ddmx.read_trials(frame, quiet=True), 4, seed=0)
    before, after = fold[:, :-1], fold[:, 1:]
    assert ((before == after) | (before == UNUSED) | (after == UNUSED)).all()
    assert (fold == UNUSED).mean() < 1 / BLOCK
    for run in fold.reshape(-1, 4 * BLOCK):
        assert set(run) == {UNUSED, 0, 1, 2, 3}


def test_balanced_repetition_is_the_slope_of_a_regression(frame):
    trials = ddmx.read_trials(frame, quiet=True)
    fold = deal_blocks(trials, 4, seed=0)
    rows = frame.query("subject == 3")[fold[2] == 1]
    matrix = rows[["prevresp", "stimulus"]].assign(one=1.0)
    slope = np.linalg.lstsq(matrix, rows["response"])[0][0]
    found = repetition_in_folds(trials, "prevresp", fold, 4)[0]
    assert found[1, 2] == pytest.approx((1 + slope) / 2)


def correlations_of(values, variance, method="pearson"):
    """Test measures by (fold, subject, measure), of which the last is the one held out."""
    without = (values.sum(axis=0) - values)[..., :2] / (len(values) - 1)
    return cross_fitted_correlations(
        without, values[..., 2], variance, ["z", "v_bias"], method, "williams"
    )


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_without_errors_the_statistics_are_the_ordinary_ones(method):
    z, v_bias, y = (true := np.random.default_rng(0).multivariate_normal([0] * 3, ERRORS, 20)).T
    found = correlations_of(np.array([true] * 4), np.ones(20), method)
    expected = compare.correlate(v_bias, y, method)
    expected["log_bf"] = compare.log_bayes_factor(expected["r"], 20)
    for name, value in expected.items():
        assert found[name][1] == pytest.approx(value.item(), rel=1e-6)
    pair = compare.compare_correlations(y, z, v_bias, method)
    assert found["steiger_statistic"][0, 1] == pytest.approx(pair["statistic"].item(), rel=1e-6)


def test_p_values_are_uniform_when_only_the_errors_correlate():
    rng, results = np.random.default_rng(0), []
    for _ in range(300):
        sd = rng.lognormal(0, 0.3, (26, 1))
        values = sd * rng.multivariate_normal([0] * 3, ERRORS, (4, 26))
        found = correlations_of(values, sd[:, 0] ** 2)
        results.append([*found["pvalue"].values, found["steiger_pvalue"].values[0, 1]])
    assert (stats.kstest(results, "uniform", axis=0).pvalue > 0.01).all()


def test_r_is_the_covariance_between_folds_over_the_spread_of_their_means():
    values = np.random.default_rng(0).multivariate_normal([0] * 3, ERRORS, (4, 26))
    x, y = values[..., 1], values[..., 2]
    between = np.cov(x, y)[:4, 4:][~np.eye(4, dtype=bool)].mean()
    expected = between / x.mean(axis=0).std(ddof=1) / y.mean(axis=0).std(ddof=1)
    assert correlations_of(values, np.ones(26))["r"][1] == pytest.approx(expected)


def test_two_estimates_of_one_hierarchical_fit_are_refused(sampled):
    z, drift = (compare.contrast(sampled, name, "prevresp") for name in ("z", "v_bias"))
    age = xr.DataArray(np.arange(12.0) ** 2, {"subject": sampled["subject"].values})
    table = compare.parameter_table(sampled, {"v": ("m", "v"), "a": ("m", "a")}, average=True)
    for call in (
        lambda: compare.correlate(z, drift),
        lambda: compare.correlate(2 * z.sel(model="m"), sampled["a"].mean("condition")),
        lambda: compare.correlate(age, z, given=drift),
        lambda: compare.compare_correlations(age, z, drift),
        lambda: compare.correlation_matrix(table),
        lambda: compare.correlation_matrix({"z": z[0], "drift": drift[0]}),
        lambda: compare.correlation_matrix(sampled.to_dataset()[["v", "a"]].isel(condition=0)),
        lambda: compare.pca(table.assign(age=age.values)),
        lambda: compare.correlate(table["v"], table["a"]),
        lambda: compare.correlate(table["v"], z),
    ):
        with pytest.raises(DdmxError, match=r"population_correlation"):
            call()


def test_the_draws_of_a_hierarchical_fit_may_be_correlated(sampled):
    draws = sampled["models/m/posterior"].to_dataset().stack(sample=["chain", "draw"])
    v, a = draws["v_group"], draws["a_group"]
    found = compare.correlate(v, a, dim="sample")["r"]
    assert found == pytest.approx(stats.pearsonr(v, a).statistic)
