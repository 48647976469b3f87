"""Comparisons of models with three responses."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ddmx
from ddmx import DdmxError, Spec, compare

pytestmark = pytest.mark.filterwarnings("ignore::ddmx.FitWarning")
NAMES = np.array(["red", "green", "blue"])
BY_INK = dict.fromkeys(("m0", "m1", "m2"), "~ stimulus")


@pytest.fixture(scope="module")
def race():
    script = Path(__file__).parents[1] / "models" / "test_three_responses.py"
    return runpy.run_path(str(script))["ThreeWay"]


@pytest.fixture
def specs(race, own_registries):
    ddmx.register("three_way")(race)
    return {
        "flat": Spec("three_way", p_outlier=0.01),
        "ink": Spec("three_way", p_outlier=0.01, **BY_INK),
    }


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(0)
    ink = rng.integers(3, size=400)
    times = rng.lognormal(-0.8 * (ink[:, None] == np.arange(3)), 0.5)
    frame = pd.DataFrame({"rt": times.min(axis=1) + 0.2, "response": NAMES[times.argmin(axis=1)]})
    frame = frame.assign(ink=NAMES[ink], subject=np.arange(400) // 200)
    return ddmx.read_trials(frame, responses=list(NAMES), stimulus="ink", quiet=True)


def test_point_fits_are_compared_and_recovered(specs, trials):
    fits = ddmx.fit(trials, specs)
    assert compare.likelihood_ratio(fits, "flat", "ink")["df"] == 12
    held_out = compare.cross_validate(fits, "flat", folds=2).sel(model="ink")
    assert held_out["delta_elpd"] > 5 * held_out["delta_se"]
    assert_allclose(compare.model_recovery(fits, "bic", repeats=1)["by_group"][0], np.eye(2))
    recovery = compare.parameter_recovery(fits, "ink", repeats=2)
    assert recovery.sizes["quantity"] == 11 and recovery["coverage"].mean() > 0.8
    with pytest.raises(DdmxError, match="The history test needs two responses"):
        compare.history_test(fits, "ink", previous="stimulus")


def test_sampled_fits_are_compared(specs, trials):
    fits = ddmx.fit(trials, specs, "hierarchical", chains=1, draws=100, tune=80)
    for table in (compare.loo(fits, "flat"), compare.waic(fits, "flat")):
        assert_allclose(table["elpd"], -fits["dic"] / 2, atol=5)
    data = compare.to_arviz(fits, "ink")
    total = data["log_likelihood"]["loglik"].sum("observation")
    assert_allclose(total, data["sample_stats"]["loglik"], atol=0.01)


def test_performance_loss_takes_the_stimulus_for_the_correct_response(specs, trials):
    roles = {"m0": -0.5, "m1": 0.0, "m2": 0.5, "s": 0.5, "t0": 0.2, "p_outlier": 0}
    times = np.random.default_rng(1).lognormal([-0.5, 0.0, 0.5], 0.5, (400_000, 3))
    drawn = pd.Series(times.min(axis=1) + 0.2).groupby(times.argmin(axis=1))
    frame = (
        ddmx.data.to_frame(trials).astype({"stimulus": int}).eval("correct = response == stimulus")
    )
    accuracy = frame.pivot_table("correct", "subject", "stimulus") - drawn.size() / len(times)
    rt = frame[frame["correct"]].pivot_table("rt", "subject", "stimulus") - drawn.mean()
    found = compare.performance_loss(ddmx.fit(trials, Spec("three_way", **roles)), "three_way")
    assert_allclose(found, (accuracy**2 + rt**2).sum(axis=1), rtol=0.02)
