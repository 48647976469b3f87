import numpy as np
import pytest

import ddmx
from ddmx.experiments import Simulation

BASE = {"v": 1, "a": 1.5, "t0": 0.3}


def draw(**options):
    return Simulation(**{"subjects": 2, "trials": 20} | options).draw(np.random.default_rng(1))


def test_choices_follow_the_stimulus_the_group_and_the_previous_choice():
    effects = {"prevresp": 0.2, "prevresp:drug=yes": 0.4}
    frame = draw(
        subjects=10,
        trials=2000,
        between={"drug": ["no", "yes"]},
        parameters=BASE | {"v_bias": {"effects": effects}},
    )
    previous = frame.groupby("subject")["response"].shift()
    assert (frame["prevresp"] == previous)[previous.notna()].all()
    assert (frame.groupby("subject")["stimulus"].sum() == 0).all()
    for (drug, stimulus, last), rows in frame.groupby(["drug", "stimulus", "prevresp"]):
        drift = stimulus + last * (0.6 if drug == "yes" else 0.2)
        exact = 1 / (1 + np.exp(-1.5 * drift))
        error = np.sqrt(exact * (1 - exact) / len(rows))
        assert (rows["response"] == 1).mean() == pytest.approx(exact, abs=4 * error)


def test_subjects_differ_by_the_given_sd():
    frame = draw(
        subjects=300, trials=5, parameters={"v": 0, "a": 0.05, "t0": {"mean": 1, "sd": 0.1}}
    )
    assert frame.groupby("subject")["rt"].mean().std() == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"vv": 1}, "Unknown parameter 'vv'"),
        ({"v": {"effects": {"dose": 1}}}, "Unknown column 'dose'"),
        ({"v": {"effects": {"drug": 1}}}, "Name a level: 'drug=no'"),
        ({"v": {"effects": {"drug=maybe": 1}}}, "Unknown level of drug 'maybe'"),
    ],
)
def test_faults_are_named(parameters, message):
    with pytest.raises(ddmx.DdmxError, match=message):
        draw(between={"drug": ["no", "yes"]}, parameters=BASE | parameters)
