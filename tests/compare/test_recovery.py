import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import ddmx
from ddmx import DdmxError, Spec, compare
from ddmx.experiments import Simulation

pytestmark = pytest.mark.filterwarnings("ignore::ddmx.FitWarning")
SHIFT = "v_bias shift with prevresp"
RIVALS = {"none": Spec("ddm", v_bias="free"), "drift": Spec("ddm", v_bias="~ prevresp")}


@pytest.fixture(scope="module")
def frame():
    truth = {
        "v": {"mean": 1, "sd": 0.5},
        "a": {"mean": 1.6, "sd": 0.3},
        "t0": 0.3,
        "v_bias": {"effects": {"prevresp": {"mean": 0.8, "sd": 0.2}}},
    }
    frame = Simulation(subjects=8, trials=250, parameters=truth).draw(np.random.default_rng(0))
    return frame.assign(pupil=np.random.default_rng(1).normal(5, 1, len(frame)))


@pytest.fixture(scope="module")
def fits(frame):
    return ddmx.fit(frame, RIVALS)


@pytest.fixture(scope="module")
def recovery(fits):
    return compare.parameter_recovery(fits, "drift", repeats=12, n_jobs=1)


def test_the_truth_is_the_fit_and_is_recovered(fits, recovery):
    true = recovery["true"].isel(repeat=3)
    assert_allclose(true.sel(quantity="a"), fits["a"].sel(model="drift")[:, 0])
    shift = compare.contrast(fits, "v_bias", "prevresp").sel(model="drift")
    assert_allclose(true.sel(quantity=SHIFT), shift)
    assert (recovery["n"] == 96).all()
    assert (recovery["correlation"].sel(quantity=["v", "a", SHIFT]) > 0.8).all()
    assert (abs(recovery["bias"]) < 0.5 * recovery["rmse"]).all()
    assert recovery["n_no_interval"].sel(quantity=SHIFT) == 96


def test_summaries_follow_their_definitions(recovery):
    one = recovery.sel(quantity="v")
    true, estimate, lower, upper = (one[n].values for n in ("true", "estimate", "lower", "upper"))
    error = estimate - true
    expected = {
        "bias": error.mean(),
        "bias_se": error.std(ddof=1) / np.sqrt(error.size),
        "rmse": np.sqrt((error**2).mean()),
        "correlation": np.mean([np.corrcoef(*p)[0, 1] for p in zip(true, estimate, strict=True)]),
        "coverage": ((lower <= true) & (true <= upper)).mean(),
    }
    assert {name: one[name].item() for name in expected} == pytest.approx(expected)


def test_seeding(fits, recovery):
    fewer = compare.parameter_recovery(fits, "drift", repeats=3, n_jobs=2)
    xr.testing.assert_identical(fewer["estimate"], recovery["estimate"][:3])
    other = compare.parameter_recovery(fits, "drift", repeats=1, seed=1)
    # Any two fits without lapses put p_outlier at the same limit.
    estimates = recovery["estimate"].drop_sel(quantity="p_outlier")
    assert (other["estimate"].drop_sel(quantity="p_outlier") != estimates[:1]).all()
    assert (estimates[0] != estimates[1]).all()


def test_slopes_shared_values_and_missing_levels(frame):
    frame = frame[(frame["subject"] <= 3) & ~((frame["subject"] == 1) & (frame["prevresp"] == 1))]
    fits = ddmx.fit(frame, Spec("ddm", v="~ pupil", v_bias="~ prevresp", t0="shared"))
    result = compare.parameter_recovery(fits, repeats=4)
    counts = result["n"].to_series()
    assert counts[["t0", "v", "v:pupil", "v_bias[prevresp=1]", SHIFT]].tolist() == [4, 12, 12, 8, 8]
    assert not result["n_unconverged"].any()
    slope = result.sel(quantity="v:pupil")
    assert_allclose(slope["true"][0], fits["models/ddm"]["coef"].sel(coefficient="v:pupil"))
    assert (abs(slope["estimate"] - slope["true"]) < slope["upper"] - slope["lower"]).all()
    assert np.isnan(result["correlation"].sel(quantity="t0"))
    # A refit has as many trials as the fit, and so about its standard errors.
    se = fits["models/ddm"]["coef_se"].sel(coefficient="v:pupil")
    assert_allclose((slope["upper"] - slope["lower"]).mean("repeat"), 2 * 1.96 * se, rtol=0.12)


def test_a_column_between_subjects_has_levels_but_no_shift(frame):
    frame = frame[frame["subject"] <= 4].assign(
        group=lambda f: np.where(f["subject"] > 2, "y", "x")
    )
    fits = ddmx.fit(frame, Spec("ddm", a=ddmx.Free("~ group", shared=True), p_outlier=0))
    result = compare.parameter_recovery(fits, repeats=1)
    assert result["n"].to_series().to_dict() == {"t0": 4, "a[group=x]": 1, "a[group=y]": 1, "v": 4}
    assert_allclose(result["true"].sel(quantity="a[group=y]").max(), fits["a"][0, 3, 1])


def test_unconverged_refits_are_counted(frame):
    fits = ddmx.fit(frame.iloc[:504], RIVALS)
    result = compare.parameter_recovery(fits, "none", repeats=2)
    assert (result["n_unconverged"] == 2).all()
    assert (result["n"] == 4).all()
    confusion = compare.model_recovery(fits, "bic", repeats=2)
    assert_allclose(confusion["by_subject_undecided"], 1 / 3)
    assert_allclose(confusion["by_subject"].sum("selected"), 2 / 3)
    assert_allclose(confusion["group_score"], confusion["score"][..., :2].sum("subject"))
    assert "Not converged" in str(
        ddmx.plot.model_recovery(confusion).axes[1].get_xticklabels()
    ).replace("\\n", " ")


def test_confusion_matches_the_chi_squared_error_rate(fits):
    result = compare.model_recovery(fits, repeats=15, n_jobs=1)
    assert_allclose(result["by_group"].sel(criterion="bic"), np.eye(2))
    # AIC prefers one needless parameter when chi-squared exceeds 2: for 15.7% of 120 subjects.
    wrong = result["by_subject"].sel(criterion="aic", generating="none", selected="drift")
    assert wrong == pytest.approx(0.157, abs=3 * np.sqrt(0.157 * 0.843 / 120))
    assert (result["by_subject"].sel(generating="drift", selected="drift") > 0.95).all()
    fewer = compare.model_recovery(fits, repeats=2, n_jobs=2)
    xr.testing.assert_identical(fewer["score"], result["score"].isel(repeat=[0, 1]))


def test_twins_split_the_wins(frame):
    twins = ddmx.fit(frame.iloc[:500], {"one": "ddm", "two": "ddm"}, "gsquare")
    result = compare.model_recovery(twins, repeats=1)
    assert_allclose(result["by_group"], 0.5)
    assert_allclose(result["by_subject"], 0.5)


def test_hierarchical_fits(frame):
    options = {"chains": 2, "draws": 60, "tune": 60, "n_jobs": 1}
    small = frame[frame["subject"] <= 3].groupby("subject").head(100)
    fits = ddmx.fit(small, RIVALS, "hierarchical", **options)
    result = compare.parameter_recovery(fits, "drift", repeats=2, **options)
    truth, shift = result["true"].sel(quantity="a"), result.sel(quantity=SHIFT)
    draws = fits["models/drift/posterior"]["a"].values.reshape(-1, 3)
    assert all(np.isclose(draws, row, rtol=1e-5).all(axis=1).any() for row in truth.values)
    assert ((shift["lower"] < shift["estimate"]) & (shift["estimate"] < shift["upper"])).all()
    # Chains this short cannot pass the convergence checks, so no model may be declared the winner.
    assert (result["n_unconverged"] == 6).all()
    confusion = compare.model_recovery(fits, repeats=1, **options)
    assert (confusion["by_group_undecided"] == 1).all()
    waic = confusion["score"].sel(criterion="waic", generating="drift").sum(["repeat", "subject"])
    assert waic.sel(selected="drift") < waic.sel(selected="none")
    assert confusion["by_subject"].sel(criterion="dic").isnull().all()
    assert len(ddmx.plot.model_recovery(confusion).axes) == 3


def test_general_solver(frame):
    spec = Spec("ou", leak=1, t0=0.3)
    result = compare.parameter_recovery(ddmx.fit(frame.iloc[:500], spec), repeats=2)
    assert result["quantity"].values.tolist() == ["p_outlier", "a", "v"]
    assert (result["n"] == 4).all()
    assert (result["rmse"] < 0.25).all()


def test_refusals(fits, frame):
    with pytest.raises(DdmxError, match="Say which model"):
        compare.parameter_recovery(fits)
    with pytest.raises(DdmxError, match="repeats must be"):
        compare.model_recovery(fits, repeats=0)
    with pytest.raises(DdmxError, match="criterion for mle fits 'dic'"):
        compare.model_recovery(fits, "dic")
    with pytest.raises(DdmxError, match="Unknown option 'repeat'"):
        compare.parameter_recovery(fits, "none", repeat=3)
    with pytest.raises(DdmxError, match="two or more"):
        compare.model_recovery(ddmx.fit(frame.iloc[:250]))


def test_plots_show_the_results(recovery):
    figure = ddmx.plot.parameter_recovery(recovery)
    assert len(figure.axes) == recovery.sizes["quantity"]
    one = recovery.sel(quantity="v")
    (ax,) = ddmx.plot.parameter_recovery(recovery, "v").axes
    assert_allclose(
        ax.lines[0].get_xydata().T, [one[n].values.ravel() for n in ("true", "estimate")]
    )
    assert f"r = {one['correlation'].item():.2f}" in ax.get_title()
    with pytest.raises(DdmxError, match="Unknown quantity"):
        ddmx.plot.parameter_recovery(recovery, "w")
