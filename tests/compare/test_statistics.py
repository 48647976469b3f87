import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from ddmx import DdmxError, compare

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
