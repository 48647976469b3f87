"""A small run of benchmarks/calibration.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ddmx import Spec


@pytest.fixture(scope="module")
def calibration():
    script = Path(__file__).parents[2] / "benchmarks" / "calibration.py"
    return SimpleNamespace(**runpy.run_path(str(script)))


def test_hierarchical_ranks_are_uniform(calibration):
    ranks = calibration.simulate_ranks(60, subjects=3, trials=40, chains=1, draws=300, tune=100)
    table = calibration.uniformity(ranks)
    assert {"group sv", "spread of t0", "subject's v_bias:prevresp"} <= set(table.index)
    assert table["p_adjusted"].min() > 0.01
    assert table["in_95"].mean() == pytest.approx(0.95, abs=0.03)


def test_ranks_are_uniform_with_correlations_and_items(calibration):
    options = {"chains": 1, "draws": 200, "tune": 100}
    table = calibration.uniformity(
        calibration.simulate_ranks(30, 4, 40, 0, calibration.MIXED, **options)
    )
    assert {"correlation of v and a", "spread of items", "item's effect"} <= set(table.index)
    assert table["p_adjusted"].min() > 0.01


def test_a_fit_that_ignores_lapses_is_caught(calibration):
    wrong = Spec.from_dict(calibration.SPEC.to_dict() | {"p_outlier": 0})
    ranks = calibration.simulate_ranks(20, 2, 200, fitted=wrong, chains=1, draws=100, tune=100)
    assert calibration.uniformity(ranks).loc["hastiest subject's t0", "p_adjusted"] < 0.01


@pytest.mark.parametrize(
    ("shift", "scale", "uniform"),
    [(0, 1, True), (0.4, 1, False), (0, 1.25, False), (0, 0.8, False)],
)
def test_the_uniformity_test_sees_a_shifted_narrow_or_wide_posterior(
    calibration, shift, scale, uniform
):
    scores = np.random.default_rng(0).normal(size=(400, 20))
    scores[:, 0] = shift + scale * scores[:, 0]
    table = calibration.uniformity(pd.DataFrame(stats.norm.cdf(scores)))
    assert (table["p_adjusted"].min() > 0.05) == uniform


def test_mle_intervals_cover(calibration):
    table = calibration.mle_coverage(12, subjects=10)
    assert not table["n_unconverged"].any()
    own = table.drop("sv")
    assert (abs(own["coverage"] - 0.95) < 3.5 * np.sqrt(0.95 * 0.05 / own["n"])).all()
    assert own["coverage"].mean() == pytest.approx(0.95, abs=0.03)
