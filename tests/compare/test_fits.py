"""Comparisons of fitted models."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import ddmx
from ddmx import DdmxError, FitWarning, Spec, compare
from ddmx.data import select
from ddmx.inference.results.tree import detail

SIZES = np.array([200, 300, 400])


@pytest.fixture(scope="module")
def trials():
    rng, rows = np.random.default_rng(0), []
    for subject, n in enumerate(SIZES):
        stimulus, previous = rng.choice([-1, 1], (2, n))
        drift = stimulus + 0.4 * previous
        drawn = ddmx.get_model("ddm").simulate(n, seed=subject + 1, v=drift, a=1.5, t0=0.3)
        design = {"stimulus": stimulus, "prevresp": previous, "level": rng.choice(list("abc"), n)}
        rows.append(drawn[["rt", "response"]].to_dataframe().assign(subject=subject, **design))
    return ddmx.read_trials(pd.concat(rows))


@pytest.fixture(scope="module")
def fits(trials):
    specs = {
        "plain": Spec("ddm"),
        "bias": Spec("ddm", v_bias="~ prevresp"),
        "cells": Spec("ddm", v_bias="~ prevresp * level"),
        "start": Spec("ddm", z="~ prevresp"),
        "sv": Spec("ddm", sv="shared"),
        "own_sv": Spec("ddm", sv="free"),
    }
    return ddmx.fit(trials, specs, n_jobs=1, progress=False)


def edited(fits, name, place, value):
    changed = fits.copy(deep=True)
    changed[name].loc[place] = value
    return changed


def test_aic_and_bic(fits):
    table = compare.information_criteria(fits, baseline="plain")
    deviance = -2 * fits["loglik"].sum("subject")
    assert_allclose(table["aic"] - deviance, 2 * np.array([12, 18, 30, 18, 13, 15]))
    penalty = np.array([4, 6, 10, 6, 4, 5]) * np.log(SIZES).sum()
    penalty[4] += np.log(SIZES.sum())
    assert_allclose(table["bic"] - deviance, penalty)
    assert_allclose(table["delta_bic"], table["bic"] - table["bic"][0])
    each = compare.information_criteria(fits, per_subject=True)
    assert_allclose(each["bic"].sum("subject"), table["bic"])
    assert compare.information_criteria(fits)["delta_bic"].sel(model="bias") == 0


def test_a_subject_without_trials_does_not_change_the_criteria(trials):
    frame = ddmx.data.to_frame(trials)[["subject", "rt", "response", "stimulus", "prevresp"]]
    spec = Spec("ddm", v_bias="~ prevresp", t0="shared")
    with pytest.warns(FitWarning):
        empty = ddmx.fit(frame.assign(prevresp=frame["prevresp"].where(frame["subject"] > 0)), spec)
    table = compare.information_criteria(empty)
    deviance = -2 * ddmx.fit(frame.query("subject > 0"), spec)["loglik"].sum().item()
    penalty = 5 * np.log(SIZES[1:]).sum() + np.log(SIZES[1:].sum())
    assert table["converged"].item()
    assert_allclose(
        [table["aic"][0], table["bic"][0]], [deviance + 22, deviance + penalty], atol=0.05
    )


def test_an_unconverged_model_is_flagged_and_is_not_the_best(fits):
    broken = edited(fits, "converged", ("bias", 1), False)
    table = compare.information_criteria(broken, models=["plain", "bias"])
    assert table["converged"].values.tolist() == [True, False]
    assert table["delta_bic"][0] == 0
    with pytest.warns(FitWarning, match="bias"):
        assert not compare.contrast(broken, "v_bias", "prevresp")["converged"].loc["bias", 1]
    with pytest.warns(FitWarning, match="no p-value"):
        assert np.isnan(compare.likelihood_ratio(broken, "plain", "bias")["pvalue"])
    with pytest.warns(FitWarning, match="left out"):
        assert compare.model_selection(broken)["n"] == 2


def test_a_failed_subject_does_not_lower_the_total(fits):
    table = compare.information_criteria(edited(fits, "loglik", ("plain", 0), np.nan))
    assert np.isnan(table["aic"].sel(model="plain"))


def test_incomparable_fits_are_refused(fits, trials):
    other = ddmx.fit(select(trials, level="a"), {"other": Spec("ddm")}, n_jobs=1, progress=False)
    with pytest.raises(DdmxError, match="different trials"):
        compare.information_criteria([fits, other])
    with pytest.raises(DdmxError, match="'plain' and 'sv' were fitted to different trials"):
        compare.information_criteria(edited(fits, "observations", "sv", "0"))
    with pytest.raises(DdmxError, match="different methods"):
        compare.information_criteria(edited(fits, "method", "sv", "gsq"))


def test_contrast(fits):
    shift = compare.contrast(fits, "v_bias", "prevresp")
    assert shift.dims == ("model", "subject")
    assert (shift.sel(model="plain") == 0).all()
    assert shift.sel(model="bias").mean() == pytest.approx(0.8, abs=0.2)
    means = fits["v_bias"].groupby("prevresp").mean()
    assert_allclose(shift, means.sel(prevresp=1) - means.sel(prevresp=-1), atol=1e-12)
    assert_allclose(compare.contrast(fits, "v_bias", "prevresp", (1, -1)), -shift)
    with pytest.raises(DdmxError, match="Choose two"):
        compare.contrast(fits, "v_bias", "level")


def test_a_missing_cell_does_not_leak_into_a_contrast(fits):
    values = 10.0 * (fits["level"] == "c") + (fits["prevresp"] == 1)
    values = values.where((fits["level"] != "c") | (fits["prevresp"] == 1))
    shift = compare.contrast(edited(fits, "v_bias", "cells", values.values), "v_bias", "prevresp")
    assert_allclose(shift.sel(model="cells"), 1)


def test_posterior_summaries(fits):
    sampled = edited(fits, "dic", slice(None), [10, 4, 7, 8, 9, 12])
    sampled["method"] = xr.DataArray(["hierarchical"] * 6, dims="model")
    assert compare.information_criteria(sampled)["delta_dic"].values.tolist() == [6, 0, 3, 4, 5, 8]
    draws = np.stack([np.ones((2, 50)), np.arange(100).reshape(2, 50) - 8.5], axis=-1)
    detail(sampled, "bias")["posterior"] = xr.Dataset(
        {"v_bias_group": (("chain", "draw", "v_bias_condition"), draws)},
        {"v_bias_condition": ["prevresp=-1", "prevresp=1"]},
    )
    found = compare.group_contrast(sampled, "v_bias", "prevresp", "bias")
    assert_allclose([found[name] for name in ("mean", "p_below", "p_two_sided")], [40, 0.1, 0.2])
    # The differences are -9.5, -8.5, …, 89.5.
    spread = [found[name] for name in ("lower", "upper", "sd", "p_above")]
    assert_allclose(spread, [-9.5 + 2.475, 89.5 - 2.475, np.sqrt(100 * 101 / 12), 0.9])
    with pytest.raises(DdmxError, match="no posterior"):
        compare.group_contrast(fits, "v_bias", "prevresp", "bias")


def gain(fits, null, full):
    return 2 * (fits["loglik"].sel(model=full) - fits["loglik"].sel(model=null)).values


def test_likelihood_ratio(fits):
    found = compare.likelihood_ratio(fits, "bias", "cells")
    assert_allclose(found["pvalue"], stats.chi2.sf(gain(fits, "bias", "cells").sum(), 12))
    each = compare.likelihood_ratio(fits, "plain", "bias", per_subject=True)
    assert_allclose(each["pvalue"], stats.chi2.sf(gain(fits, "plain", "bias"), 2))


def test_likelihood_ratio_on_a_boundary(fits):
    raised = fits["loglik"].sel(model="plain").values + 0.5
    fits = edited(edited(fits, "loglik", "sv", raised), "loglik", "own_sv", raised)
    assert_allclose(
        compare.likelihood_ratio(fits, "plain", "sv")["pvalue"], stats.chi2.sf(3, 1) / 2
    )
    halves = np.maximum(np.random.default_rng(0).normal(size=(400_000, 3)), 0)
    found = compare.likelihood_ratio(fits, "plain", "own_sv")
    assert_allclose(found["pvalue"], ((halves**2).sum(axis=1) > 3).mean(), atol=0.002)


@pytest.mark.parametrize("pair", [("start", "cells"), ("cells", "bias"), ("own_sv", "sv")])
def test_models_that_are_not_nested_are_refused(fits, pair):
    with pytest.raises(DdmxError, match="not a special case"):
        compare.likelihood_ratio(fits, *pair)


def test_parameter_table(fits):
    columns = {"a": ("plain", "a"), "z": ("start", "z")}
    table = compare.parameter_table(fits, columns)
    assert table.index.names == ["subject", "prevresp"]
    assert_allclose(table["a"], np.repeat(fits["a"].sel(model="plain")[:, 0], 2))
    averaged = compare.parameter_table(fits, columns, average=True)
    assert_allclose(averaged["z"], fits["z"].sel(model="start").mean("condition"))


@pytest.mark.parametrize("observed_rt", ["correct", "all"])
def test_performance_loss_matches_the_closed_form(trials, observed_rt):
    v, t0 = 1.0, 0.1
    fit = ddmx.fit(trials, {"m": Spec("ddm", v=v, t0=t0, p_outlier=0)}, n_jobs=1, progress=False)
    a = fit["a"].values[0]
    frame = ddmx.data.to_frame(trials).eval("correct = response == stimulus")
    timed = frame[frame["correct"]] if observed_rt == "correct" else frame
    accuracy = frame.pivot_table("correct", "subject", "stimulus") - 1 / (1 + np.exp(-v * a))
    rt = timed.pivot_table("rt", "subject", "stimulus") - t0 - a / (2 * v) * np.tanh(v * a / 2)
    found = compare.performance_loss(fit, "m", observed_rt=observed_rt)
    assert_allclose(found, (accuracy**2 + rt**2).sum(axis=1), rtol=5e-3)
