"""Ordinary data under the defaults give the truth, a refusal, or a status that says why not."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddmx
from ddmx import FitWarning, Free, Given, Spec
from ddmx.experiments import Experiment, run

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "defaults.py"))


@pytest.fixture
def plugins(own_registries):
    @ddmx.register("plain")
    class Plain(ddmx.Diffusion):
        v = ddmx.Parameter(bounds=(-10, 10), signed=True)

        def drift(self, x, t, p):
            return p.v

    @ddmx.register("unsigned")
    class Unsigned(Plain):
        v = ddmx.Parameter(bounds=(-10, 10))


@pytest.fixture(scope="module")
def graded(study):
    strength = np.tile([0, 0.05, 0.1, 0.2, 0.4], 400)
    return study(1, 2000, v=lambda frame: 10 * strength).assign(coh=strength)


@pytest.mark.parametrize("scenario", BENCHMARK["SCENARIOS"])
def test_estimates_are_unbiased_and_intervals_cover(scenario):
    row = BENCHMARK["calibrate"](scenario, "mle", studies=8)
    assert row["ok"] > 0.9 and (row.filter(like="bias").abs() < 0.025).all()
    assert (row.filter(like="coverage") >= 0.9).all()


@pytest.mark.parametrize("method", ["mle", "hierarchical"])
def test_a_stray_rt_moves_no_one_else(study, method):
    frame = study(6, 300)
    frame.loc[::25, "rt"] = np.linspace(0.05, 4.9, 72)
    clean = ddmx.fit(frame, method=method)
    frame.loc[5, "rt"] = 200.0
    stray = ddmx.fit(frame, method=method)
    for name in ("v", "a", "t0"):
        moved = abs(stray[name] - clean[name]) / clean[f"{name}_se"]
        assert moved[0, 0] < 0.5 and (moved[0, 1:] <= (0 if method == "mle" else 0.15)).all()


def test_a_slow_subject_beside_fast_ones_is_fitted_as_if_alone(study):
    fast, slow = study(2, 300), study(1, 600, v=0.1, a=20.0, t0=12.0).assign(subject=2)
    together = ddmx.fit(ddmx.read_trials(pd.concat([fast, slow]), rt_unit="s"))
    np.testing.assert_array_equal(together["a"][:, :2], ddmx.fit(fast)["a"])
    last = together.dataset.isel(model=0, subject=2, condition=0)
    assert last["status"] == "ok" and abs(last["a"] - 20) < 3 * last["a_se"]
    assert abs(last["t0"] - 12) < 3 * last["t0_se"]


def test_priors_follow_the_noise_that_is_fixed(study):
    specs = {"one": Spec(), "tenth": Spec(noise=0.1)}
    fits = ddmx.fit(study(4, 60), specs, "hierarchical")
    for name in ("v", "a"):
        assert (abs(10 * fits[name][1] - fits[name][0]) < 0.15 * fits[f"{name}_se"][0]).all()


def test_a_status_names_a_limit_and_errors_that_only_lapses_explain(study):
    assert "a is at a limit" in ddmx.fit(study(1), Spec(a=Free(bounds=(0.5, 1.2))))["status"].item()
    frame = study(12, 48, v=5.0, a=3.0)
    frame.loc[::48, "response"] *= -1
    fits = ddmx.fit(frame).dataset.isel(model=0, condition=0)
    assert (fits["v"] * fits["a"] > 20).any()
    assert (fits["status"][fits["v"] * fits["a"] > 20] != "ok").all()


def test_bounds_do_not_bend_a_formula(graded, plugins):
    specs = {
        "ddm": Spec(v="~ 0 + coh"),
        "plugin": Spec("plain", v="~ 0 + coh"),
        "wide": Spec(v=Free("~ 0 + coh", bounds=(0, 20)), conditions="coh"),
        "tight": Spec(v=Free("~ 0 + coh", bounds=(0, 3))),
        "fixed": Spec(
            v=Given(
                {
                    "subject": [0] * 5,
                    "coh": [0, 0.05, 0.1, 0.2, 0.4],
                    "value": [0, 0.375, 0.75, 1.5, 3],
                }
            )
        ),
    }
    fits = ddmx.fit(graded, specs)
    slope = {
        m: fits[f"models/{m}"]["coef"].sel(coefficient="v:coh").item() for m in list(specs)[:4]
    }
    assert slope["ddm"] == pytest.approx(10, abs=0.7) and fits["converged"].all()
    assert slope["plugin"] == pytest.approx(slope["ddm"], abs=0.02) == slope["wide"]
    np.testing.assert_allclose(fits["v"].sel(model="wide")[0], slope["wide"] * fits["coh"])
    assert slope["tight"] == pytest.approx(7.5, abs=0.002)
    assert fits["loglik"][3].item() == pytest.approx(fits["loglik"][4].item(), abs=0.05)
    assert "v is at a limit" in fits["status"].sel(model="tight").item()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"v": "~ 0 + stimulus"}, "already follows the sign"),
        ({"v": "~ signed_coh"}, "already follows the sign"),
        ({"v": "~ 0 + stimulus:coh"}, "already follows the sign"),
        ({"model": "unsigned"}, "no signed parameter"),
        ({"v_bias": "~ response"}, "cannot depend on response"),
        ({"v_bias": "~ key"}, "restates each trial's response"),
        ({"a": "~ correct"}, "restates each trial's accuracy"),
        ({"a": "~ log_rt"}, "restates each trial's RT"),
        ({"v": "~ group"}, "hierarchical"),
        ({"v": "~ level * group"}, "hierarchical"),
        ({"v": "~ pupil + age"}, "hierarchical"),
    ],
)
def test_what_cannot_be_meant_is_refused(study, plugins, options, message):
    frame = study(2, 100).assign(
        coh=np.tile([0.1, 0.2, 0.4, 0.8], 50),
        signed_coh=lambda f: f.coh * f.stimulus,
        key=lambda f: np.where(f.response > 0, "j", "f"),
        correct=lambda f: 1 * (f.response == f.stimulus),
        log_rt=lambda f: np.log(f.rt),
        group=lambda f: np.where(f.subject, "patient", "control"),
        age=lambda f: 30 + 7 * f.subject,
    )
    with pytest.raises(ddmx.DdmxError, match=message):
        ddmx.fit(frame, Spec(**options))


def test_a_drift_for_each_stimulus_is_no_slip(study):
    fits = ddmx.fit(study(1, 1000), Spec(v="~ stimulus"))
    assert (abs(fits["v"] - 1.2) < 3 * fits["v_se"]).all()


def test_correct_and_wrong_beside_a_stimulus_get_a_warning(study):
    frame = study(1, 400).assign(response=lambda f: 1 * (f.response == f.stimulus))
    with pytest.warns(FitWarning, match="coding='response'"):
        assert ddmx.fit(frame)["status"] != "ok"
    assert abs(ddmx.fit(frame, Spec(coding="response"))["v"] - 1.2) < 0.25


def test_a_stimulus_of_zero_stays_no_signal_and_trial_is_the_files_column(study):
    frame = study(1, 3000).assign(stimulus=np.tile([-1, 0, 1], 1000), trial=np.arange(3000) % 100)
    drift = frame["stimulus"] * (1 + 0.01 * frame["trial"])
    drawn = ddmx.get_model("ddm").simulate(3000, seed=1, v=drift, a=1.5, t0=0.3)
    trials = ddmx.read_trials(
        frame.assign(rt=drawn["rt"].values, response=drawn["response"].values)
    )
    fits = ddmx.fit(ddmx.data.select(trials, keep={"stimulus": {"ge": 0}}), Spec(v="~ trial"))
    table = fits["models/ddm"].dataset.sel(coefficient=["v", "v:trial"])
    assert (abs(table["coef"] - [1, 0.01]) < 3 * table["coef_se"]).all()


def test_a_given_parameter_never_drops_a_slope(graded):
    with pytest.raises(ddmx.DdmxError, match="slope on coh"):
        Given.from_fits(ddmx.fit(graded, Spec(v="~ coh")), "ddm", "v")
    first = ddmx.fit(graded, Spec(v="~ coh", conditions="coh"))
    second = ddmx.fit(graded, Spec(v=Given.from_fits(first, "ddm", "v")))
    np.testing.assert_allclose(second["loglik"], first["loglik"], atol=1e-4)


def test_rivals_in_an_experiment_share_their_bins(graded):
    specs = {"plain": Spec(), "level": Spec(v="~ level"), "coh": Spec(v="~ coh")}
    experiment = Experiment(data={"d": graded}, models=specs, estimator="gsquare", analyses=[])
    fits = run(experiment, n_jobs=1, quiet=True).study.fits("d")
    np.testing.assert_array_equal(
        fits["g_squared"], ddmx.fit(graded, specs, "gsquare")["g_squared"]
    )
    assert ddmx.compare.information_criteria(fits)["delta_bic"].idxmin() == "coh"


def test_an_edited_or_unregistered_model_does_not_predict_as_another(study, plugins):
    class Doubled(type(ddmx.get_model("plain"))):
        def drift(self, x, t, p):
            return 2 * p.v

    fits = ddmx.fit(study(1, 100), Spec(Doubled()))
    with pytest.raises(ddmx.DdmxError, match="not the model that was fitted"):
        ddmx.predict(fits)
