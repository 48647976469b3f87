"""Measures of the published trials against independently computed tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ddmx import behavior
from ddmx.data import fetch, read_trials, select

FILES = {
    "motion": "urai2018/visual_motion_2afc",
    "contrast": "urai2018/visual_contrast_yesno",
    "auditory": "urai2018/auditory_yesno",
}


@pytest.fixture(scope="module", params=FILES)
def study(request, published):
    return request.param, read_trials(fetch(FILES[request.param]))


@pytest.fixture(scope="module")
def faces(published):
    return read_trials(fetch("hoxha2022/RT_data"), rt_unit="ms")


def test_subject_measures(study, reference):
    name, trials = study
    expected = reference("urai_subjects.csv").set_index("dataset").loc[name]
    assert_array_equal(trials["subject"], expected["subject"])
    found = dict(behavior.signal_detection(trials)) | {
        "n": behavior.descriptives(trials)["n_trials"],
        "p_response_1": behavior.descriptives(trials)["p_upper"],
        "p_repeat_prevresp": behavior.p_repeat(trials),
        "p_repeat_adjacent": behavior.p_repeat_adjacent(trials),
        "p_repeat_previous_row": behavior.p_repeat_adjacent(trials, None),
        "p_repeat_prevresp_rt_over_250ms": behavior.p_repeat(select(trials, rt={"gt": 0.25})),
    }
    for column, values in found.items():
        assert_allclose(values, expected[column], atol=1e-12, rtol=0, err_msg=column)


@pytest.mark.parametrize(
    ("variant", "cut"), [("all_trials_hazen", 0), ("rt_over_250ms_hazen", 0.25)]
)
def test_conditional_bias(study, reference, variant, cut):
    name, trials = study
    table = reference("urai_cbf.csv")
    expected = table[(table["dataset"] == name) & (table["variant"] == variant)]
    found = behavior.conditional_bias(select(trials, rt={"gt": cut}))
    assert_array_equal(found["n_trials"].sum("subject"), expected["n_trials"])
    assert_allclose(found["mean"], expected["mean"], rtol=1e-12)
    assert_allclose(found["sem"], expected["sem"], rtol=1e-12)


def test_fast_and_slow_bias(study, reference):
    name, trials = study
    expected = reference("urai_cbf_fast_slow.csv").set_index("dataset").loc[name]
    caption = behavior.conditional_bias(trials, drop_slowest=True)
    code = behavior.conditional_bias(trials, drop_slowest=True, slow=[2, 3, 4, 5])
    found = caption["fast_mean"], code["slow_mean"], caption["slow_mean"], caption["chance"]
    assert_allclose(found, expected.to_numpy(), rtol=1e-10)


def test_descriptives(faces, reference):
    expected = reference("hoxha_descriptives.csv").set_index("quantity")
    subsets = {
        "all": {},
        "face": {"stimulus": -1},
        "number": {"stimulus": 1},
        "face_left": {"S-R mapping": 0},
        "face_right": {"S-R mapping": 1},
    }
    for name, keep in subsets.items():
        table = behavior.across_subjects(behavior.descriptives(select(faces, keep)), ddof=0)
        table = table.sel(statistic=["mean", "sd"])
        rows = expected[["mean", "sd_population"]]
        assert_allclose(1000 * table["mean_rt"], rows.loc[f"rt_{name}"], rtol=1e-11)
        assert_allclose(100 * table["accuracy"], rows.loc[f"accuracy_{name}"], rtol=1e-11)
    share = 100 * behavior.descriptives(faces)["p_stimulus_upper"].mean()
    assert_allclose(share, expected.loc["percent_number_stimuli", "mean"])


@pytest.mark.parametrize(
    ("measure", "name", "unit"), [("accuracy",) * 2 + (1,), ("rt", "rt_ms", 1e3)]
)
def test_mixed_anova(faces, reference, measure, name, unit):
    table = reference("hoxha_anova.csv")
    expected = table[(table["measure"] == name) & (table["ss_type"] == 3)].set_index("effect")
    expected = expected.loc[["stimulus", "mapping", "interaction"]]
    found = behavior.mixed_anova(faces, measure, "stimulus", "S-R mapping")
    assert_allclose(found["ss"] * unit**2, expected["ss"], rtol=1e-9)
    assert_allclose(found["ss_error"] * unit**2, expected["ss_error"], rtol=1e-9)
    assert_allclose(np.c_[found["F"], found["pvalue"]], expected[["F", "p"]], rtol=1e-9)
