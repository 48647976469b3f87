"""What the filters did to the RTs and to unanswered trials is on record."""

import tomllib
from math import inf

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddmx import DdmxError, read_trials
from ddmx.data import add_history, rt_range, select, to_frame
from ddmx.data.row_counts import dropped_unanswered

TABLE = pd.DataFrame(
    {
        "block": [1, 1, 1, 2, 2, 2],
        "response": [0, 1, 1, None, 0, 1],
        "rt": [0.5, 0.1, 0.6, None, 0.7, 3.0],
    }
)


def both_ways(toml, frame=TABLE, **options):
    rules = tomllib.loads(toml)
    return read_trials(frame, **rules, **options), select(read_trials(frame, **options), **rules)


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        ("keep.block = 1", None),
        ("drop.rt.missing = true", None),
        ("drop.rt = [0, 999]", None),
        ("keep.rt.gt = 0.25", (0.25, inf)),
        ("keep = {RT = {ge = 0.2, le = 2}, block = 1}", (0.2, 2)),
        ("drop.rt.ge = 2", (0, 2)),
        ("drop = [{rt.lt = 0.2}, {rt.gt = 2}, {block = 2}]", (0.2, 2)),
        ("drop.rt = {gt = 0, le = 0.2}", (0.2, inf)),
        ("keep.rt.lt = 2\ndrop = {rt.gt = 2.5, block = 1}", (0, 2)),
    ],
)
def test_the_range_that_filters_leave(toml, expected):
    assert [rt_range(trials) for trials in both_ways(toml)] == [expected] * 2


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("drop = {rt.gt = 2, block = 2}", "drop rt > 2 and block = 2"),
        ("drop.rt = {gt = 0.55, lt = 0.65}", "drop rt > 0.55 and rt < 0.65"),
        ("keep.rt = [0.5, 0.6]", "keep rt = 0.5 or 0.6"),
        ("keep.rt.ne = 3", "keep rt != 3"),
        ("drop.rt = 3", "drop rt = 3"),
        ("keep.log_rt.lt = 0", "keep log_rt < 0"),
        ("keep.bin = 1", "keep bin = 1"),
    ],
)
def test_other_cuts_are_read_but_give_no_range(toml, words, stored):
    recode = {"log_rt": {"from": "rt", "apply": "log"}, "bin": {"from": "log_rt", "bins": [0]}}
    for trials in both_ways(toml, recode=recode):
        with pytest.raises(DdmxError, match=f"`{words}`.*`rt_range` in the Spec.*pair.*False"):
            rt_range(stored(trials))


def test_cuts_add_up_and_survive(stored):
    trials = read_trials(TABLE, trial_rows={"rt": {"lt": 5}}, keep={"rt": {"gt": 0.2}})
    assert rt_range(trials) == (0.2, 5)
    later = select(read_trials(add_history(stored(trials), "rt")), rt={"gt": 0.1, "le": 2})
    assert rt_range(select(later, drop={"prevrt": {"gt": 0.55}})) == (0.2, 2)


def test_the_rt_is_known_under_other_names_and_units():
    frame = TABLE.assign(latency=TABLE["rt"] * 1000).drop(columns="rt")
    options = {"rt": "latency", "rt_unit": "ms"}
    assert rt_range(read_trials(frame, keep={"latency": {"lt": 2}}, **options)) == (0, 2)
    copied = both_ways("keep.ms.lt = 2000", frame, recode={"ms": {"from": "latency"}}, **options)
    made = both_ways(
        "keep.latency.lt = 2000", frame, recode={"rt": {"from": "latency", "times": 0.001}}
    )
    own = both_ways("drop.latency.gt = 2000", TABLE.assign(latency=frame["latency"]))
    assert [rt_range(trials) for trials in (*copied, *made, *own)] == [(0, 2)] * 6


@given(
    st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(1, 19)), min_size=1, max_size=4)
)
def test_the_range_holds_exactly_the_rts_that_are_left(cuts):
    times = np.arange(40) / 10 + 0.05
    trials = read_trials(pd.DataFrame({"rt": times, "response": 1}))
    for keep, above, tenths in cuts:
        rule = {"rt": {"gt" if above else "lt": tenths / 10 + 2 * (keep != above)}}
        trials = select(trials, **{"keep" if keep else "drop": rule})
    low, high = rt_range(trials)
    assert to_frame(trials)["rt"].tolist() == times[(times > low) & (times < high)].tolist()


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        ("keep.omitted = false", True),
        ("drop.omitted = 1", True),
        ("drop.rt.missing = true", True),
        ("keep.response.missing = false", True),
        ("keep.response = [-1, 0, 1]", True),
        ("keep.rt.lt = 2", False),
        ("drop.response = 1", False),
        ("keep.block = 1", False),
    ],
)
def test_removing_unanswered_trials_is_on_record(toml, expected, stored):
    for trials in both_ways(toml):
        assert dropped_unanswered(select(read_trials(stored(trials)), block=1)) is expected


def test_the_option_to_drop_unanswered_trials_is_on_record():
    assert dropped_unanswered(read_trials(TABLE, unanswered="drop"))
    assert not dropped_unanswered(read_trials(TABLE))
