from pathlib import Path

import numpy as np
import pooch
import pytest

import ddmx
from ddmx.experiments import check, load_experiment, run

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@pytest.fixture
def offline(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(pooch, "retrieve", refuse)


@pytest.fixture
def bound_models(own_registries):
    load_experiment(EXPERIMENTS / "urai2018_simulated.toml")


@pytest.mark.parametrize("name", ["urai2018", "urai2018_sz"])
def test_the_files_are_valid(name, published, offline):
    study = check(EXPERIMENTS / f"{name}.toml")
    assert study.data[:3] == ["motion", "contrast", "auditory"]
    assert study.trials("contrast", "both")["rt"].count() == 14_296


def test_the_simulated_file_is_valid(own_registries):
    study = check(EXPERIMENTS / "urai2018_simulated.toml")
    assert study.models("repeaters") == ["drift", "sliding", "collapsing"]


def test_the_motion_data_give_the_papers_result(published, offline, reference):
    declared = load_experiment(EXPERIMENTS / "urai2018.toml")
    wanted = "repetition", "conditional_bias", "shift_correlations"
    analyses = [
        next(a for a in declared.analyses if a.kind == kind).model_copy(
            update={"data": None, "models": None}
        )
        for kind in wanted
    ]
    valid = next(a for a in declared.analyses if a.name == "history_test")
    analyses.append(valid.model_copy(update={"data": None}))
    models = {
        name: declared.resolve(name, "motion").declared() for name in ("start", "drift", "both")
    }
    experiment = ddmx.experiments.Experiment(
        data={"motion": declared.data["motion"]},
        models={name: keys | {"like": None, "per_data": {}} for name, keys in models.items()},
        analyses=[
            a.model_copy(update={"within": None}) if a.kind == wanted[1] else a for a in analyses
        ],
        seed=declared.seed,
    )
    outcome = run(experiment, n_jobs=1, quiet=True)
    assert outcome.problems == []

    subjects = reference("urai_subjects.csv").query("dataset == 'motion'")
    np.testing.assert_allclose(
        outcome.tables["repetition"]["p_repeat"], subjects["p_repeat_adjacent"]
    )
    np.testing.assert_allclose(outcome.tables["repetition"]["dprime"], subjects["dprime"])
    bins = reference("urai_cbf.csv").query("dataset == 'motion' and variant == 'all_trials_hazen'")
    observed = outcome.tables["conditional_bias"].query("source == '(observed)'")
    np.testing.assert_allclose(observed[["mean", "sem"]], bins[["mean", "sem"]][:5])

    # HDDM gives r = -0.011 and 0.875.
    r = outcome.tables["shift_correlations"].set_index("parameter")["r"]
    assert r["z"] == pytest.approx(-0.011, abs=0.08)
    assert r["v_bias"] == pytest.approx(0.875, abs=0.02)
    valid = outcome.tables["history_test"].set_index("parameter")
    assert valid.loc["v_bias", "pvalue"] < 0.001 < 0.05 < valid.loc["z", "pvalue"]
    assert 0.6 < valid.loc["v_bias", "r"] < r["v_bias"] - 0.05
    summary = outcome.tables["conditional_bias-summary"].set_index("source")
    observed = summary.loc["(observed)"]
    shortfall = (observed["slow_mean"] - summary["slow_mean"]) / observed["slow_sem"]
    assert abs(shortfall["drift"]) < 1.96 < shortfall["start"]


@pytest.mark.parametrize("tilt", [-0.5, 0.4])
def test_sliding_bounds_equal_a_drift_bias(bound_models, tilt):
    events, values = (
        (np.linspace(0.35, 3, 30), [[-1], [1]]),
        {"v": 0.7, "a": 1.8, "t0": 0.3, "z": 0.4},
    )
    exact = ddmx.get_model("ddm").cdf(*events, v_bias=tilt, **values)
    sliding = ddmx.get_model("sliding_bounds").cdf(*events, tilt=tilt, **values)
    np.testing.assert_allclose(sliding, exact, atol=1e-4)


@pytest.mark.parametrize("side", [-1, 1])
def test_one_collapsing_bound_is_a_symmetric_collapse_plus_half_the_bias(bound_models, side):
    events, values = (np.linspace(0.35, 3, 30), [[-1], [1]]), {"v": 0.7, "a": 2, "t0": 0.3}
    symmetric = ddmx.get_model("linear_bound").cdf(*events, v_bias=0.2 * side, rate=0.2, **values)
    one = ddmx.get_model("one_collapsing_bound").cdf(*events, tilt=0.4 * side, **values)
    np.testing.assert_allclose(one, symmetric, atol=1e-4)
