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
