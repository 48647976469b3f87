import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from ddmx import DdmxError, compare
from ddmx.compare.contrasts import summarise_draws
from ddmx.compare.recovery.studies import _accuracy

seeds = st.integers(0, 10**6)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def test_dependent_correlations(reference):
    table = reference("dependent_correlations.csv")
    inputs = [table[name].to_numpy() for name in ("r_xy", "r_xz", "r_yz", "n")]
    assert_allclose(compare.steiger(*inputs), table[["williams_t", "williams_p"]].T, rtol=1e-9)
    pooled = compare.steiger(*inputs, test="steiger")
    assert_allclose(pooled, table[["steiger_z", "steiger_p"]].T, rtol=1e-9)
    assert compare.steiger(0.8, 0.1, -0.2, 26).statistic == pytest.approx(3.20463002290706)


def test_bayes_factors(reference):
    table = reference("jzs_correlation_bf.csv")
    found = compare.log_bayes_factor(table["r"].to_numpy(), table["n"].to_numpy())
    assert_allclose(found, table["log_bf10"], rtol=1e-12, atol=1e-12)
    total = compare.combined_log_bayes_factor(list(table["r"]), list(table["n"]))
    assert total == pytest.approx(table["log_bf10"].sum())
    assert isinstance(compare.log_bayes_factor(0.5, 20), float)
    assert compare.log_bayes_factor(-1, 20) == np.inf


@given(st.floats(0, 0.98), st.integers(3, 5000))
def test_bayes_factor_is_even_and_rises_with_r(r, n):
    mirrored, value, higher = compare.log_bayes_factor([-r, r, r + 0.01], n)
    assert mirrored == value < higher


def test_intervals(reference):
    table = reference("pearson_intervals.csv")
    found = compare.correlation_interval(table["r"].to_numpy(), table["n"].to_numpy())
    assert_allclose(found.to_dataarray(), table[["ci_low", "ci_high", "p_two_sided"]].T, rtol=1e-9)


@given(seeds, st.integers(5, 40))
def test_correlations_match_scipy(seed, n):
    x, y = normal(seed, 2, n).round(1)
    found, expected = compare.correlate(x, y), stats.pearsonr(x, y)
    values = [found[name] for name in ("r", "pvalue", "lower", "upper")]
    assert_allclose(values, [*expected, *expected.confidence_interval()], atol=1e-7)
    ranked = compare.correlate(x, y, "spearman")
    assert_allclose([ranked["r"], ranked["pvalue"]], tuple(stats.spearmanr(x, y)), atol=1e-7)


def test_partial_correlation_matches_regression():
    from statsmodels.regression.linear_model import OLS

    x, y, u, w = normal(1, 4, 30) + normal(2, 30)
    found = compare.correlate(x, y, given=[u, w])
    assert_allclose(found["pvalue"], OLS(y, np.c_[x, u, w, np.ones(30)]).fit().pvalues[0])
    precision = np.linalg.inv(np.cov([x, y, u, w]))
    assert_allclose(found["r"], -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]))


def test_samples_are_matched_by_subject_and_degenerate_ones_give_nan():
    x = xr.DataArray(normal(0, 8), {"subject": np.arange(8)})
    y = xr.concat([2 * x, 0 * x + 0.1, x.where(x["subject"] < 2)], "model").isel(
        subject=slice(None, 0, -1)
    )
    found = compare.correlate(x, y)
    assert_allclose(found["r"], [1, np.nan, np.nan])
    assert found["n"].values.tolist() == [7, 7, 1]


@given(seeds)
def test_swapping_dependent_correlations_flips_the_sign(seed):
    x, y, z = normal(seed, 3, 12)
    z[0] = np.nan
    one, other = compare.compare_correlations(x, y, z), compare.compare_correlations(x, z, y)
    assert_allclose([one["statistic"], one["pvalue"]], [-other["statistic"], other["pvalue"]])
    assert_allclose(one["r_xy"], np.corrcoef(x[1:], y[1:])[0, 1])


@given(seeds, st.sampled_from(["greater", "less", "two-sided"]))
def test_paired_test_matches_scipy(seed, alternative):
    x, y = normal(seed, 2, 9)
    found = compare.paired_test(x, y, alternative, comparisons=3)
    expected = stats.ttest_rel(x, y, alternative=alternative)
    assert_allclose([found["statistic"], found["pvalue"]], tuple(expected))
    assert_allclose(found["pvalue_bonferroni"], min(1, 3 * expected.pvalue))


@pytest.mark.filterwarnings("error")
def test_paired_tests_with_gaps_match_the_closed_forms():
    """On one degree of freedom t is Cauchy; on two, its tail is (1 - t / √(2 + t²)) / 2."""
    rows = [[1, 3, np.nan], [1, 2, 3], [1, np.nan, np.nan], [2, 2, 2], [0, 0, 0]]
    found = compare.paired_test(xr.DataArray(rows, dims=("loss", "subject")), [0, 0, 0])
    pvalue = np.array([0.5 - np.arctan(2) / np.pi, (1 - np.sqrt(12 / 14)) / 2, np.nan, 0, np.nan])
    assert_allclose(found["df"], [1, 2, np.nan, 2, 2])
    assert_allclose(found["cohen_d"], [np.sqrt(2), 2, np.nan, np.inf, np.nan])
    assert_allclose(found["pvalue"], pvalue)
    assert_allclose(found["pvalue_bonferroni"], np.minimum(5 * pvalue, 1))


def test_a_fit_must_be_under_every_models_threshold():
    """The first model's mean is 2, with a sample SD of 2 and a population SD of √3."""
    loss = xr.DataArray([[1, 1, 1, 5, np.nan], [9, 1, 1, 1, 1]], dims=("model", "subject"))
    assert compare.keep_fits(loss).values.tolist() == [False, True, True, False, False]
    assert compare.keep_fits(loss[0], 1.6).values.tolist() == [True] * 4 + [False]
    assert not compare.keep_fits(loss[0], 1.6, ddof=0)[3]


def test_draws_of_a_normal_posterior_are_summarised_over_all_chains():
    draws = stats.norm.ppf((np.arange(40_000) + 0.5) / 40_000, 1, 2).reshape(4, -1)
    found = summarise_draws(np.stack([draws, -draws], axis=-1))
    lower, upper, below = *stats.norm.interval(0.95, 1, 2), stats.norm.cdf(-0.5)
    expected = {"mean": [1, -1], "sd": 2, "lower": [lower, -upper], "upper": [upper, -lower]}
    expected |= {"p_below": [below, 1 - below], "p_above": [1 - below, below]}
    for name, value in (expected | {"p_two_sided": 2 * below}).items():
        assert_allclose(found[name], value, atol=1e-3, err_msg=name)


def test_spearmans_interval_keeps_its_coverage_for_a_strong_correlation():
    x, noise = (xr.DataArray(a, dims=("study", "subject")) for a in normal(0, 2, 4000, 60))
    found = compare.correlate(x, 0.9 * x + np.sqrt(1 - 0.9**2) * noise, "spearman")
    true = 6 / np.pi * np.arcsin(0.9 / 2)
    covered = (found["lower"] < true) & (true < found["upper"])
    assert covered.mean() == pytest.approx(0.95, abs=0.015)


def test_varimax_finds_the_rotation_that_statsmodels_does():
    from statsmodels.multivariate.factor_rotation import rotate_factors

    loading = compare.pca(pd.DataFrame(normal(0, 40, 7)), 3, "none")["loading"].values
    length = np.linalg.norm(loading, axis=1, keepdims=True)
    expected = length * rotate_factors(loading / length, "varimax", tol=1e-8)[0]
    assert_allclose(compare.varimax(loading), expected, atol=1e-6)


@given(seeds)
def test_rotation_keeps_what_the_components_explain(seed):
    table = pd.DataFrame(normal(seed, 30, 5))
    plain, rotated = (compare.pca(table, 3, name)["loading"].values for name in ("none", "varimax"))
    assert_allclose(rotated @ rotated.T, plain @ plain.T, atol=1e-10)
    whole = compare.pca(table, 5)["loading"].values
    assert_allclose(whole @ whole.T, table.corr(), atol=1e-10)


def evidence(values):
    return xr.DataArray(values, dims=("model", "subject"))


def test_selection_is_exact_when_each_subject_is_certain():
    found = compare.model_selection(evidence(1000 * np.eye(2)[:, [0] * 9 + [1] * 3]))
    assert_allclose(found["alpha"], [10, 4])
    assert_allclose(found["exceedance"][0], stats.beta.sf(0.5, 10, 4))
    risk = 0.5**12 / (0.5**12 + special.beta(10, 4))
    assert_allclose(found["omnibus_risk"], risk)
    assert_allclose(
        found["protected_exceedance"][1], (1 - risk) * stats.beta.cdf(0.5, 10, 4) + risk / 2
    )


def test_selection_is_near_the_exact_posterior():
    logs = 6 * normal(3, 2, 20) + [[4], [0]]
    share = special.softmax(logs, axis=0)[0]

    def moment(power):
        return integrate.quad(
            lambda f: f**power * np.prod(2 * (f * share + (1 - f) * (1 - share))), 0, 1
        )[0]

    found = compare.model_selection(evidence(logs))
    assert_allclose(found["frequency"][0], moment(1) / moment(0), atol=0.01)
    assert 1 / (1 + moment(0)) <= found["omnibus_risk"] < 1.25 / (1 + moment(0))


def test_exceedance_matches_dirichlet_draws():
    found = compare.model_selection(evidence(3 * normal(4, 4, 25)))
    winners = np.random.default_rng(0).dirichlet(found["alpha"], 200_000).argmax(axis=1)
    assert_allclose(found["exceedance"], np.bincount(winners) / len(winners), atol=0.004)


@given(seeds)
def test_selection_ignores_the_order_of_models_and_each_subjects_level(seed):
    logs = 3 * normal(seed, 3, 10)
    one = compare.model_selection(evidence(logs))["protected_exceedance"]
    other = compare.model_selection(evidence(logs[::-1] + 1e4 * normal(1, 10)))
    assert_allclose(one[::-1], other["protected_exceedance"], atol=1e-8)
    assert_allclose(one.sum(), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compare.steiger(0.9, -0.9, 0.9, 20), "No sample has"),
        (lambda: compare.steiger(0.5, 0.1, 0.1, 3), "at least 4"),
        (lambda: compare.log_bayes_factor(1.2, 20), "between -1 and 1"),
        (lambda: compare.correlate([1, 2, 3], [1, 2]), "cannot be paired"),
        (lambda: compare.correlate([1, 2, 3], [1, 2, 4], "kendall"), "pearson, spearman"),
        (lambda: compare.pca({"a": [1, 2, 3], "b": [1, 1, 1]}), "do not vary"),
        (lambda: compare.model_selection(evidence([[1.0, 2.0]])), "two models"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(DdmxError, match=message):
        call()


def test_a_recovered_value_that_all_subjects_have_alike_has_no_correlation():
    """The mean of seven times 0.1 is not 0.1, and that rounding error must not be correlated."""
    true = xr.DataArray(np.full((1, 7), 0.1), dims=("repeat", "subject"))
    table = xr.Dataset({"true": true, "estimate": 1.1 * true, "lower": 0, "upper": 1})
    assert _accuracy(table.assign(converged=True))["correlation"].isnull()
