import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import ddmx
from ddmx import DdmxError, Spec, compare
from ddmx.experiments import Simulation

pytestmark = pytest.mark.filterwarnings("ignore::ddmx.FitWarning")
DDM = ddmx.get_model("ddm")


@pytest.fixture(scope="module")
def frame():
    truth = {"v": {"mean": 0.7, "effects": {"level=easy": 1.2}}, "a": 1.5, "t0": 0.3}
    within = {"stimulus": [-1, 1], "level": ["easy", "hard"]}
    simulation = Simulation(subjects=2, trials=200, within=within, parameters=truth)
    frame = simulation.draw(np.random.default_rng(0))
    return frame.assign(pupil=np.random.default_rng(1).normal(10, 2, len(frame)))


@pytest.fixture(scope="module")
def fits(frame):
    return ddmx.fit(frame, {"plain": Spec("ddm"), "level": Spec("ddm", v="~ level")})


def test_scores_equal_separate_fits_with_an_uncentred_covariate(frame):
    # Each subject's slow trial sets their lapse window, also in the fold that lacks it.
    frame = frame.assign(rt=frame["rt"].mask(frame.groupby("subject").cumcount() == 3, 5.5))
    roles = {"v": "~ scale(pupil)", "a": "shared", "p_outlier": 0.05}
    table = compare.cross_validate(ddmx.fit(frame, Spec("ddm", **roles)), folds=3)
    fold, scores = table["fold"].values.ravel(), table["elpd_trial"].values.ravel()
    for k in range(3):
        training, held = frame[fold != k], frame[fold == k]
        own = ddmx.fit(training, Spec(v="~ pupil", a="shared", p_outlier=0.05, outlier_window=5.5))
        s = held["subject"].to_numpy() - 1
        v, a, t0 = (own[name].values[0, s, 0] for name in ("v", "a", "t0"))
        slope = own["models/ddm"]["coef"].sel(coefficient="v:pupil").values[s]
        v = v + slope * (held["pupil"] - training.groupby("subject")["pupil"].mean().values[s])
        density = DDM.pdf(held["rt"], held["response"], v=v * held["stimulus"], a=a, t0=t0)
        assert_allclose(scores[fold == k], np.log(0.95 * density + 0.05 / 11), atol=0.01)


def test_folds_are_balanced_and_the_true_model_wins(fits, frame):
    table = compare.cross_validate(fits, "plain", folds=4, n_jobs=1)
    keys = [frame[name] for name in ("subject", "level", "stimulus")]
    counts = pd.crosstab(keys, table["fold"].values.ravel())
    assert counts.shape == (8, 4)
    assert set(counts.to_numpy().ravel()) == {12, 13}
    assert table["delta_elpd"].sel(model="level") > 2 * table["delta_se"].sel(model="level")
    assert (table["elpd"] < fits["loglik"].sum("subject")).all()
    assert table["reliable"].all()
    assert (table["n_trials"] == 400).all()
    xr.testing.assert_identical(table, compare.cross_validate(fits, "plain", folds=4, n_jobs=2))
    assert not table["fold"].equals(compare.cross_validate(fits, folds=4, seed=1)["fold"])


def test_a_lone_level_is_scored_by_no_model(frame):
    frame = frame.astype({"level": str})
    frame.loc[[7, 250, 251], "level"] = "rare"
    frame.loc[9, "level"] = None
    specs = {"plain": Spec("ddm"), "level": Spec("ddm", v="~ level")}
    table = compare.cross_validate(ddmx.fit(frame, specs))
    assert table["fold"][0, 7] == -1
    assert (table["fold"][1, 50:52] >= 0).all()
    assert np.argwhere(table["elpd_trial"].isnull().values[0]).tolist() == [[0, 7], [0, 9]]
    assert table["n_unscored"].values.tolist() == [1, 1]
    assert table["n_trials"].values.tolist() == [398, 398]


def test_failures_are_counted(frame):
    frame = frame.iloc[:204].assign(rt=frame["rt"].mask(frame.index == 0, 0.05))
    specs = {"lapses": Spec("ddm"), "strict": Spec("ddm", p_outlier=0)}
    table = compare.cross_validate(ddmx.fit(frame, specs), folds=2)
    assert table["n_unconverged"].values.tolist() == [2, 2]
    assert np.isfinite(table["elpd"][0])
    assert table["elpd"][1] == -np.inf
    assert table["n_impossible"][1] >= 1
    assert not table["reliable"].any()


def test_general_solver_with_a_deadline_and_given_values(frame, fits):
    t0 = ddmx.Given.from_fits(fits, "level", "t0")
    specs = {
        "ddm": Spec("ddm", t0=t0, deadline=1.2),
        "ou": Spec("ou", leak=0, t0=t0, deadline=1.2),
    }
    table = compare.cross_validate(ddmx.fit(frame, specs), folds=2)
    assert_allclose(*table["elpd_trial"], atol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be a whole number, at least 2"),
        ({"folds": 2.5}, "folds must be"),
        ({"folds": 201}, "at most 200 folds"),
        ({"seed": -1}, "seed must be"),
        ({"baseline": "plane"}, "Did you mean 'plain'"),
    ],
)
def test_bad_options(fits, options, message):
    with pytest.raises(DdmxError, match=message):
        compare.cross_validate(fits, **options)


def test_other_estimators_are_refused(frame):
    with pytest.raises(DdmxError, match="needs method='mle'"):
        compare.cross_validate(ddmx.fit(frame, method="gsquare"))
