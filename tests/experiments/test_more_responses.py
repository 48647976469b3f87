import sys

import numpy as np
import pandas as pd
import pytest

import ddmx
from ddmx.cli import main
from ddmx.experiments import Experiment, Simulation, check, run
from ddmx.experiments.schema.plugins import load_plugin

RACE = '''
import numpy as np
import ddmx

@ddmx.register("rates")
class Rates(ddmx.DensityModel):
    """Three Rayleigh finishing times. Each wins in proportion to its rate."""

    n_responses = 3
    r0 = r1 = r2 = ddmx.Parameter((0.01, 50), domain=(0, np.inf), typical=(1, 10))

    def log_survival(self, t, p):
        return -(p.r0 + p.r1 + p.r2) * t**2

    def log_density(self, t, response, p):
        return np.log(2 * t * np.choose(response, [p.r0, p.r1, p.r2])) + self.log_survival(t, p)

    def sample_decisions(self, p, rng):
        times = np.sqrt(rng.exponential(1 / np.array([p.r0, p.r1, p.r2])))
        return times.min(axis=0), times.argmin(axis=0)
'''
TRUTH = {"r0": 1, "r1": 2, "r2": 5, "t0": 0.3}
SIMULATED = {"model": "rates", "subjects": 2, "trials": 600, "parameters": TRUTH}


@pytest.fixture(autouse=True)
def race(tmp_path, monkeypatch, own_registries):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "race.py").write_text(RACE)
    load_plugin("race.py")


def experiment(**declared):
    models = {"m": {"model": ddmx.get_model("rates")}}
    return Experiment(data={"d": {"simulate": SIMULATED}}, models=models, **declared)


def test_a_simulated_response_follows_the_previous_one():
    truth = TRUTH | {"r0": {"mean": 1, "effects": {"prevresp=2": 6}}}
    simulation = Simulation(**SIMULATED | {"trials": 6000, "parameters": truth})
    frame = simulation.draw(np.random.default_rng(0))
    previous = frame.groupby("subject")["response"].shift()
    assert (frame["prevresp"] == previous)[previous.notna()].all()
    assert frame["stimulus"].value_counts().to_dict() == {0: 4000, 1: 4000, 2: 4000}
    shares = pd.crosstab(frame["prevresp"], frame["response"], normalize="index")
    rates = np.array([[1, 2, 5], [1, 2, 5], [7, 2, 5]])
    np.testing.assert_allclose(shares, rates / rates.sum(axis=1, keepdims=True), atol=0.03)


def test_the_default_analyses_work(tmp_path):
    outcome = run(experiment(), "out", n_jobs=1, quiet=True)
    assert outcome.problems == []
    means = outcome.tables["estimates-summary"].set_index("parameter")["mean"]
    assert means[list(TRUTH)].to_dict() == pytest.approx(TRUTH, rel=0.2)
    shares = outcome.tables["goodness_of_fit"].groupby("response")[["p_observed", "p_predicted"]]
    np.testing.assert_allclose(shares.mean().T, [[1 / 8, 2 / 8, 5 / 8]] * 2, atol=0.04)
    assert [p.name for p in (tmp_path / "out/figures").iterdir()] == [
        "goodness_of_fit-quantiles.svg"
    ]


def test_the_command_takes_the_responses(monkeypatch):
    frame = Simulation(**SIMULATED).draw(np.random.default_rng(0))[["rt", "response"]]
    frame.assign(response=frame["response"].map({0: "z", 1: "x", 2: "y"})).to_csv("keys.csv")
    command = "ddmx fit keys.csv --responses z,x,y --model rates --plugin race.py -o out"
    monkeypatch.setattr(sys, "argv", command.split())
    with pytest.raises(SystemExit, match="0"):
        main()
    fit = ddmx.load("out/results.nc")
    assert {name: fit[name].item() for name in TRUTH} == pytest.approx(TRUTH, rel=0.2)


@pytest.mark.parametrize(
    "kind",
    ["psychometric", "drift_sensitivity", "repetition", "conditional_bias", "shift_correlations"],
)
def test_an_analysis_of_sides_is_refused_before_fitting(kind):
    with pytest.raises(ddmx.DdmxError, match=rf"{kind}\): On d, it needs two responses"):
        check(experiment(analyses=[{"kind": kind}]))


@pytest.mark.parametrize(
    "declared",
    [
        {"kind": "dynamics", "model": "rates", "parameters": TRUTH},
        {"kind": "schematics", "reference": {"model": "rates", **TRUTH}, "variants": {"x": {}}},
    ],
)
def test_a_picture_of_a_diffusion_is_refused_for_another_model(declared):
    with pytest.raises(ddmx.DdmxError, match="'rates' has no single state"):
        check(experiment(analyses=[declared]))


def test_descriptives_without_a_stimulus_give_the_mean_rt():
    frame = pd.DataFrame({"subject": [1, 1, 2], "rt": [0.4, 0.6, 0.9], "response": list("xyz")})
    data = {"d": {"trials": frame, "responses": list("xyz")}}
    outcome = run(Experiment(data=data, analyses=[{"kind": "descriptives"}]), quiet=True)
    means = outcome.tables["descriptives"].set_index("measure")["mean"]
    assert means.to_dict() == pytest.approx({"mean_rt": 0.7})
