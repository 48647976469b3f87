"""Filters, recodes and history columns."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ddmx import DdmxError, read_trials
from ddmx.data import add_history, exclusions, select, to_frame

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "id": [1, 2, 3, 4, 5, 6],
        "block": [1, 1, 1, 2, 2, 2],
        "kind": ["word_1", "word_2", "other", None, "other", "word_1"],
        "stimulus": [-3, 9, 3, -9, 3, 9],
        "response": [0, 1, 1, None, 0, 1],
        "rt": [0.5, 0.1, 0.6, None, 0.7, 3.0],
    }
)


@pytest.mark.parametrize(
    ("toml", "kept"),
    [
        ("keep.rt = {gt = 0.25, le = 0.7}", [1, 3, 4, 5]),
        ("drop.rt = {lt = 0.25}", [1, 3, 4, 5, 6]),
        ("drop.rt.missing = true", [1, 2, 3, 5, 6]),
        ("keep = {block = 2, kind = 'other'}", [5]),
        ("keep.id = [1, '3']", [1, 3]),
        ("keep.kind.contains = 'word'", [1, 2, 6]),
        ("keep.kind.not_in = ['other', 'word_1']", [2, 4]),
        ("drop = {block = 2, kind = 'other'}", [1, 2, 3, 4, 6]),
        ("drop = [{block = 2}, {kind = 'other'}]", [1, 2]),
    ],
)
def test_filters_mean_the_same_when_reading_and_selecting(toml, kept):
    rules = tomllib.loads(toml)
    for trials in (read_trials(TABLE, **rules), select(read_trials(TABLE), **rules)):
        assert to_frame(trials)["id"].tolist() == kept
        assert sum(exclusions(trials).values()) == 6 - len(kept)


def test_counts_add_up_over_selections_and_empty_subjects_go():
    trials = select(read_trials(TABLE, subject="block", keep={"rt": {"gt": 0.25}}), subject=2)
    assert exclusions(trials) == {"failed rt > 0.25": 1, "failed subject = 2": 2}
    assert trials["subject"].values.tolist() == [2]


@pytest.mark.parametrize("name", ["rt", "latency"])
def test_rt_filters_are_in_seconds_under_either_name(name):
    frame = TABLE.assign(latency=TABLE["rt"] * 1000).drop(columns="rt")
    trials = read_trials(frame, rt="latency", rt_unit="ms", keep={name: {"gt": 0.25}})
    assert to_frame(trials)["id"].tolist() == [1, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ({"rt": {"over": 1}}, "gt, ge"),
        ({"rt": {"lt": 2500}}, "in seconds"),
        ({"rt": "> 0.25"}, "Write a comparison as"),
        ({"rt": {"gt": "0.25"}}, "needs a number"),
        ({"blok": 1}, "Did you mean 'block'"),
        ({"block": 3}, "No trials are left .failed block = 3: 6"),
        ("rt > 0.25", "keep"),
    ],
)
def test_faulty_filters(keep, message):
    with pytest.raises(DdmxError, match=message):
        read_trials(TABLE, keep=keep)


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        ("from = 'stimulus', apply = 'abs'", [3, 9, 3, 9, 3, 9]),
        ("from = 'response'", [0, 1, 1, NAN, 0, 1]),
        ("from = 'id', map = {1 = 2, 2 = 1}", [2, 1, 3, 4, 5, 6]),
        ("from = 'kind', map = {other = -1}, default = 1", [1, 1, -1, NAN, -1, 1]),
        ("from = 'kind', extract = '_(.)'", [1, 2, NAN, NAN, NAN, 1]),
        ("from = 'id', equals = 'block'", [1, 0, 0, 0, 0, 0]),
        ("from = 'id', times = 'block', plus = -1", [0, 1, 2, 7, 9, 11]),
        ("from = 'rt', bins = [0.5, 1]", [2, 1, 2, NAN, 2, 3]),
    ],
)
def test_recodes(toml, expected):
    assert_allclose(read_trials(TABLE, **tomllib.loads(f"recode.x = {{{toml}}}"))["x"], [expected])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"from": "stimulus", "apply": "log"}, "log of -9"),
        ({"from": "kind", "plus": 1}, "'kind' holds text"),
        ({"from": "kind", "extract": "word"}, "with a group"),
    ],
)
def test_faulty_recodes(rule, message):
    with pytest.raises(DdmxError, match=message):
        read_trials(TABLE, recode={"x": rule})


def test_history_is_made_before_filters_and_stops_at_blocks():
    history = {"columns": ["response", "kind"], "lags": [1, 2]}
    trials = read_trials(TABLE, history=history, keep={"rt": {"gt": 0.25}})
    assert_array_equal(trials["prevresp"], [[NAN, 1, NAN, NAN, -1]])
    assert_array_equal(trials["prev2resp"], [[NAN, -1, NAN, NAN, NAN]])
    assert trials["prev_kind"].values.tolist() == [["", "word_2", "", "", "other"]]


def test_a_filter_may_remove_every_upper_response():
    trials = read_trials(TABLE, upper=1, keep={"id": [1, 5]})
    assert trials["response"].values.tolist() == [[-1, -1]]


def test_filters_can_use_history():
    trials = read_trials(TABLE, history=True, drop={"prevresp": {"missing": True}})
    assert to_frame(trials)["id"].tolist() == [2, 3, 6]


def test_history_is_not_overwritten_unasked():
    trials = read_trials(TABLE, history=True)
    with pytest.raises(DdmxError, match="already have 'prevresp'"):
        add_history(trials)
    assert add_history(trials, within=[], overwrite=True)["prevresp"][0, 3] == 1


@given(st.lists(st.booleans(), min_size=24, max_size=24), st.integers(1, 4))
def test_lags_follow_the_trial_counter_across_gaps(present, lag):
    index = pd.MultiIndex.from_product(
        [[1, 2], range(6), [1, 2]], names=["block", "trial", "subject"]
    )
    frame = index.to_frame(index=False).assign(response=1, rt=0.3 + np.arange(24) / 10)
    frame = frame[[True, *present[1:]]]
    found = to_frame(add_history(read_trials(frame), "rt", lag, counter="trial_number"))
    keys = ["subject", "block", "trial_number"]
    earlier = found.assign(trial_number=found["trial_number"] + lag)
    expected = found[keys].merge(earlier, "left", keys)["rt"]
    assert_array_equal(found["prevrt" if lag == 1 else f"prev{lag}rt"], expected)
