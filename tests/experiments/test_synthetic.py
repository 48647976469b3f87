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


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("dose", [1, 4, 1, 4]),
        ("dose=4", [0, 1, 0, 1]),
        ("dose:dose", [1, 16, 1, 16]),
        ("sqrt(dose) : my drug = it's A=1", [0, 0, 1, 2]),
        ("dose >= 4", [0, 1, 0, 1]),
        ("`my drug` != 'none'", [0, 0, 1, 1]),
    ],
)
def test_an_effect_multiplies_its_term(key, expected):
    # With bounds this close, the RT is the non-decision time.
    frame = draw(
        between={"my drug": ["none", "it's A=1"]},
        within={"dose": [1, 4]},
        parameters={"v": 0, "a": 0.01, "t0": {"mean": 1, "effects": {key: 0.1}}},
    )
    means = frame.groupby(["my drug", "dose"], observed=True)["rt"].mean()
    np.testing.assert_allclose(means, 1 + 0.1 * np.array(expected), atol=1e-3)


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
        ({"v": {"effects": {"dose=1": 1}}}, "Unknown column 'dose'"),
        ({"v": {"effects": {"print(drug)": 1}}}, "Unknown formula function 'print'"),
        ({"v": {"effects": {"C(drug)": 1}}}, "one number for each trial"),
        ({"v": {"effects": {"2": 1}}}, "one number for each trial"),
    ],
)
def test_faults_are_named(parameters, message):
    with pytest.raises(ddmx.DdmxError, match=message):
        draw(between={"drug": ["no", "yes"]}, parameters=BASE | parameters)
