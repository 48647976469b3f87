"""Trials with three or more responses."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ddmx
from ddmx.data import (
    add_history,
    as_trials,
    data_hash,
    require_two_responses,
    response_codes,
    response_labels,
    select,
    to_frame,
    with_responses,
)
from ddmx.data.trials import from_frame

COLOURS = ["red", "green", "blue"]


def made(response=(0, 1, 2, 1), stimulus=(0, 1, 1, 0)):
    columns = {"rt": [0.5, 0.6, 0.7, 0.8], "response": response, "stimulus": stimulus}
    return xr.Dataset({name: ("trial", list(values)) for name, values in columns.items()})


@pytest.fixture
def three():
    return as_trials(with_responses(made(), COLOURS))


def test_zero_and_one_among_three_responses_are_not_signs(three):
    assert three["stimulus"].values.tolist() == [[0, 1, 1, 0]]
    assert response_codes(three).tolist() == [0, 1, 2]
    assert as_trials(made([-1, 1, 1, 1]))["stimulus"].values.tolist() == [[-1, 1, 1, -1]]


@pytest.mark.parametrize("labels", [None, ["left", "right"]])
def test_two_responses_are_ordinary_trials(labels):
    two = as_trials(with_responses(made([-1, 1, 1, 1]), labels))
    assert response_labels(two) is None
    assert response_codes(two).tolist() == [-1, 1]
    require_two_responses(two, "d'")


@pytest.mark.parametrize(
    ("trials", "words"),
    [
        (made(), r"response 0, but response must be \+1 or -1"),
        (with_responses(made([0, 1, 3, 1]), COLOURS), "response 3, but .* from 0 to 2"),
        (with_responses(made([0, 1, -1, 1]), COLOURS), "response -1, but .* from 0 to 2"),
        (with_responses(made(stimulus=[0, -1, 1, 1]), COLOURS), "stimulus holds -1.* 0 to 2"),
        (made([-1, 1, 1, 1]).assign_attrs(responses='["a", "b"]'), "code two as -1"),
    ],
)
def test_values_outside_the_codes_are_refused(trials, words):
    with pytest.raises(ddmx.DdmxError, match=words):
        as_trials(trials)


def test_the_labels_survive(three, tmp_path):
    ddmx.save(three, tmp_path / "three.nc")
    for same in (from_frame(to_frame(three)), ddmx.load(tmp_path / "three.nc")):
        assert response_labels(same) == COLOURS
    assert response_labels(select(three, response=[0, 1])) == COLOURS
    assert response_labels(add_history(three)) == COLOURS
    assert data_hash(as_trials(made(), like=three)) == data_hash(three)


def test_other_labels_are_other_trials(three):
    other = with_responses(three, COLOURS[::-1])
    assert data_hash(other) != data_hash(three)
    with pytest.raises(ddmx.DdmxError, match="same `responses`"):
        as_trials(other, like=three)


def test_the_stimulus_and_the_history_are_factors(three):
    frame = to_frame(add_history(three))
    for name in ("stimulus", "prevresp", "prevstim"):
        assert frame[name].dtype == pd.CategoricalDtype([0.0, 1.0, 2.0], ordered=True)
    np.testing.assert_array_equal(frame["prevresp"], [np.nan, 0, 1, 2])


def test_what_needs_two_responses_says_so(three):
    with pytest.raises(ddmx.DdmxError, match="d' needs two responses, but these trials have 3"):
        require_two_responses(three, "d'")


STROOP = pd.DataFrame(
    {
        "rt": [0.5, 0.6, 0.7, None, 0.9],
        "key": ["blue", "red", "green", None, "red"],
        "ink": ["blue", "green", "green", "red", "red"],
    }
)
NAMES = {"response": "key", "stimulus": "ink"}
CODED = {
    "response": [2, 0, 1, np.nan, 0],
    "stimulus": [2, 1, 1, 0, 0],
    "prevresp": [np.nan, 2, 0, 1, np.nan],
    "last": [np.nan, 2, 0, 1, np.nan],
}
LABELS = [COLOURS, [1, 2, 3], [2, 1, 0], [-1, 0, 1], ["z", ".", "None"], ["03", "2", "1"]]


def stroop(labels=COLOURS):
    spelt = dict(zip(COLOURS, labels, strict=True))
    frame = STROOP.assign(key=STROOP["key"].map(spelt), ink=STROOP["ink"].map(spelt))
    return frame.assign(prevresp=frame["key"].shift(), last=frame["key"].shift())


def read(source, labels=COLOURS, **options):
    return ddmx.read_trials(source, responses=labels, **NAMES | options)


def assert_coded(trials, labels, rows=slice(None)):
    frame = to_frame(trials)
    assert response_labels(trials) == labels
    np.testing.assert_array_equal(frame[list(CODED)].astype(float), pd.DataFrame(CODED)[rows])
    for name in ("stimulus", "prevresp", "last"):
        assert frame[name].cat.categories.tolist() == [0, 1, 2]


@pytest.mark.parametrize("labels", LABELS)
def test_responses_are_coded_in_the_order_listed_and_stay_so(labels, tmp_path, stored):
    stroop(labels).to_csv(tmp_path / "t.csv", index=False)
    trials = read(tmp_path / "t.csv", labels, coded_like={"last": "response"})
    to_frame(trials).to_parquet(tmp_path / "t.parquet")
    assert_coded(trials, labels)
    for again in (stored(trials), to_frame(trials), tmp_path / "t.parquet"):
        assert_coded(ddmx.read_trials(again), labels)
    assert_coded(as_trials(tmp_path / "t.csv", like=ddmx.read_trials(trials)), labels)
    for rows in (slice(0, 1), slice(1, 3), slice(2, 5)):
        for table in (stroop(labels), to_frame(trials)):
            assert_coded(as_trials(table[rows], like=stored(trials)), labels, rows)


def test_the_reader_says_how_it_coded_the_responses(capsys):
    read(STROOP)
    assert "Responses: red -> 0, green -> 1, blue -> 2" in capsys.readouterr().err


def test_history_knows_a_response_that_a_filter_removed():
    frame = to_frame(read(STROOP, history={"lags": [1, 2]}, drop={"key": "blue"}))
    np.testing.assert_array_equal(frame["prevresp"], [2, 0, 1, np.nan])
    np.testing.assert_array_equal(frame["prev2stim"], [np.nan, 2, 1, 1])
    assert frame["prev2stim"].cat.categories.tolist() == [0, 1, 2]


def test_two_listed_responses_are_lower_and_upper():
    two = read(STROOP[1:], ["red", "green"])
    assert data_hash(two) == data_hash(ddmx.read_trials(STROOP[1:], upper="green", **NAMES))
    np.testing.assert_array_equal(two["response"], [[-1, 1, np.nan, -1]])


def test_trials_can_be_read_again_in_another_order_or_as_two_sides():
    trials = read(STROOP, history=True)
    other = ddmx.read_trials(trials, responses=COLOURS[::-1])
    np.testing.assert_array_equal(other["prevresp"], [[np.nan, 0, 2, 1, np.nan]])
    sides = ddmx.read_trials(trials, upper="red", lower=["green", "blue"])
    assert response_labels(sides) is None
    assert sides["stimulus"].values.tolist() == [[-1, -1, -1, 1, 1]]
    np.testing.assert_array_equal(to_frame(sides)["prevresp"], [np.nan, -1, 1, -1, np.nan])


def test_a_design_takes_the_labels():
    planned = as_trials(pd.DataFrame({"ink": ["green", "red"]}), read(STROOP), placeholder_rt=1.0)
    assert planned["stimulus"].values.tolist() == [[1, 0]]
    with pytest.raises(ddmx.DdmxError, match="'ink' has '1' in row 1"):
        as_trials(pd.DataFrame({"ink": [1, -1]}), read(STROOP), placeholder_rt=1.0)


def test_a_stimulus_column_that_names_no_response_is_set_aside(capsys):
    trials = ddmx.read_trials(STROOP.assign(stimulus="<p>"), response="key", responses=COLOURS)
    assert "stimulus" not in trials
    assert "'stimulus' is not coded like the responses" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"key": ["red", "red", "space", "red", "red"]}, {}, "'space' in row 3.*`missing`"),
        ({"ink": ["red", "pink", "red", "red", "red"]}, {}, "'ink' has 'pink' in row 2"),
        ({"prevresp": ["red", "red", "red", "x", "red"]}, {}, "'prevresp' has 'x' in row 4"),
        ({}, {"labels": ["red"]}, "two or more"),
        ({}, {"labels": [1, "1", 2]}, "each once"),
        ({}, {"labels": ["red", "green"]}, "'blue' in row 1"),
        ({}, {"upper": "red"}, "`responses` and `upper`"),
        ({}, {"lower": "red"}, "`responses` and `lower`"),
        ({}, {"stimulus_upper": "red"}, "`responses` and `stimulus_upper`"),
        ({}, {"stimulus_signed": True}, "`responses` and `stimulus_signed`"),
        ({}, {"negative_rt": "lower"}, "`responses` and `negative_rt`"),
    ],
)
def test_what_does_not_agree_with_the_responses_is_refused(change, options, words):
    with pytest.raises(ddmx.DdmxError, match=words):
        read(STROOP.assign(**change), **options)


@pytest.mark.parametrize("labels", [COLOURS, [0, 1, 2], [1, 2, 3]])
def test_three_codes_without_the_option_point_to_it(labels):
    with pytest.raises(ddmx.DdmxError, match="in `responses`"):
        ddmx.read_trials(stroop(labels), **NAMES)


def test_a_formula_takes_the_stimulus_as_a_factor():
    from formulaic import model_matrix

    frame = to_frame(read(STROOP))
    np.testing.assert_array_equal(model_matrix("0 + stimulus", frame), np.eye(3)[CODED["stimulus"]])
