"""Codes are decided once, for every column that carries them, and apply to later tables."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from ddmx import DdmxError, behavior, read_trials
from ddmx.behavior.pooling import pool
from ddmx.data import add_history, as_trials, data_hash, response_mapping, select, to_frame
from ddmx.data.trials import mark_coded

NAN = np.nan
RNG = np.random.default_rng(0)
SIGNS = pd.DataFrame(RNG.choice([-1, 1], (60, 2)), columns=["response", "stimulus"])
SIGNS = SIGNS.assign(
    prevresp=SIGNS["response"].shift(),
    prev2resp=SIGNS["response"].shift(2),
    prevstim=SIGNS["stimulus"].shift(),
)
REPEATS = (SIGNS["response"] == SIGNS["prevresp"])[1:].mean()
CODES = [(1, 0), (0, 1), (2, 1), (-1, 1), (1, -1), ("right", "left")]


def spelt(upper, lower, frame=SIGNS):
    return frame.apply(lambda column: column.map({1: upper, -1: lower})).assign(rt=0.5)


def stimuli(values, **columns):
    return pd.DataFrame({"stimulus": values, "rt": 0.5, "response": 1} | columns)


@pytest.mark.parametrize("values", [[-1, 0, 1], [-9, 0, 1, 9], [-0.31, 0.12, 0.77]])
def test_a_filter_does_not_change_what_a_stimulus_means(values, stored):
    rule, whole = {"stimulus": {"ge": 0}}, read_trials(stimuli(values))
    for part in (read_trials(stimuli(values), keep=rule), select(whole, rule)):
        for later in (part, stored(part), read_trials(part), read_trials(to_frame(part))):
            assert to_frame(later)["stimulus"].tolist() == values[1:]
        assert behavior.descriptives(part)["accuracy"].item() == 1
        assert pool(part, "stimulus")["stimulus"].values.tolist() == values[1:]


@pytest.mark.parametrize("other", [2, -999])
def test_zero_and_one_among_other_numbers_need_a_word(other):
    frame, rule = stimuli([0, 1, other]), {"stimulus": other}
    with pytest.raises(DdmxError, match=r"`stimulus_upper`.*stimulus_signed"):
        read_trials(frame, drop=rule)
    assert_array_equal(read_trials(frame, drop=rule, stimulus_upper=1)["stimulus"], [[-1, 1]])
    assert_array_equal(read_trials(frame, drop=rule, stimulus_signed=True)["stimulus"], [[0, 1]])


@pytest.mark.parametrize(("upper", "lower"), CODES)
@pytest.mark.parametrize("role", ["response", "stimulus"])
def test_history_knows_the_side_that_a_filter_removed(upper, lower, role):
    frame = spelt(upper, lower)[["rt", "response", "stimulus"]]
    found = to_frame(read_trials(frame, upper=upper, history=True, keep={role: upper}))
    names = ["prevresp", "prevstim"]
    assert_array_equal(found[names], SIGNS.loc[SIGNS[role] == 1, names])


def test_a_table_that_was_given_other_codes_is_coded_again():
    trials = read_trials(spelt(1, -1))
    frame = to_frame(trials).drop(columns="trial")
    frame[["stimulus", "prevresp"]] = (frame[["stimulus", "prevresp"]] + 1) / 2
    assert data_hash(read_trials(frame)) == data_hash(trials)


def test_a_hand_made_dataset_is_coded_once():
    columns = {"rt": [0.5] * 3, "response": [1, -1, 1], "stimulus": [1, 0, 1]}
    columns["prevresp"] = [NAN, 1, 0]
    made = xr.Dataset({name: ("trial", values) for name, values in columns.items()})
    for trials in (as_trials(made), as_trials(as_trials(made)), read_trials(made)):
        assert_array_equal(trials["stimulus"], [[1, -1, 1]])
        assert_array_equal(trials["prevresp"], [[NAN, 1, -1]])
    assert pool(made, "stimulus")["stimulus"].values.tolist() == [-1, 1]
    released = made.assign_attrs(response_mapping='{"1": 1, "0": -1}')
    for coded in (mark_coded(made), released):
        assert_array_equal(as_trials(coded)["stimulus"], [[1, 0, 1]])
        assert_array_equal(read_trials(coded)["stimulus"], [[1, 0, 1]])
    assert behavior.p_repeat(released).item() == 0
    declared = read_trials(released, coded_like={"prevresp": "response"})
    assert_array_equal(declared["prevresp"], [[NAN, 1, -1]])
    assert made["stimulus"].values.tolist() == [1, 0, 1]


@pytest.mark.parametrize(("upper", "lower"), CODES)
def test_a_files_history_is_coded_like_its_responses_and_stimuli(upper, lower, stored):
    frame = spelt(upper, lower).assign(last=lambda f: f["prevresp"])
    trials = read_trials(frame, upper=upper, coded_like={"last": "response"})
    for later in (trials, read_trials(stored(trials))):
        assert_array_equal(to_frame(later)[[*SIGNS, "last"]], SIGNS[[*SIGNS, "prevresp"]])
        assert response_mapping(later) == {str(upper): 1, str(lower): -1}
        assert_allclose(behavior.p_repeat(later, "last"), REPEATS)


@pytest.mark.parametrize(("upper", "lower"), CODES)
def test_an_undeclared_column_is_measured_by_the_responses_codes_or_refused(upper, lower):
    trials = read_trials(spelt(upper, lower).rename(columns={"prevresp": "last"}), upper=upper)
    if upper == -1:
        with pytest.raises(DdmxError, match="coded_like"):
            behavior.p_repeat(trials, "last")
        return
    assert_allclose(behavior.p_repeat(trials, "last"), REPEATS)
    expected = behavior.conditional_bias(read_trials(spelt(1, -1)))
    xr.testing.assert_allclose(behavior.conditional_bias(trials, "last"), expected)


@pytest.mark.parametrize(
    ("values", "previous", "expected"),
    [
        ([-9, 0, 9], [NAN, -9, 0], [NAN, -9, 0]),
        ([-1, 1, 1], [NAN, 0, 1], [NAN, -1, 1]),
        ([-1, 0, 1], [NAN, 0, 1], [NAN, 0, 1]),
    ],
)
def test_a_previous_stimulus_of_zero_is_a_side_only_if_none_is_blank(values, previous, expected):
    assert_array_equal(read_trials(stimuli(values, prevstim=previous))["prevstim"], [expected])


def test_zero_and_one_name_no_side_beside_words(capsys):
    trials = read_trials(spelt("r", "l").assign(prevresp=spelt(1, 0)["prevresp"]), upper="r")
    assert "'prevresp' is not coded like the response" in capsys.readouterr().err
    with pytest.raises(DdmxError, match="must be signed or r/l"):
        behavior.p_repeat(trials)


@pytest.mark.parametrize("name", ["prevresp", "last"])
def test_no_previous_response_never_becomes_the_lower_one(name):
    frame = pd.DataFrame({"rt": 0.5, "response": [0, 0, 1, 1, 1], name: [0, -1, -1, 1, 1]})
    part = select(read_trials(frame), {name: {"ge": 0}}).assign(response=lambda t: t["rt"] * 0 + 1)
    assert behavior.p_repeat(read_trials(part), name).item() == 1
    assert behavior.p_repeat(add_history(part, name), f"prev_{name}").item() == 1


def test_signed_history_beside_zero_and_one_stays_unless_it_opposes_the_responses():
    frame = spelt(1, 0)[["rt", "response"]].assign(prevresp=SIGNS["prevresp"])
    assert_array_equal(read_trials(frame)["prevresp"][0], SIGNS["prevresp"])
    with pytest.raises(DdmxError, match=r"opposite .* 59 of 59 trials.*times = -1"):
        read_trials(frame, upper=0)
    mended = read_trials(frame, upper=0, recode={"prevresp": {"times": -1}})
    assert_allclose(behavior.p_repeat(mended), REPEATS)


@pytest.mark.parametrize(("upper", "lower", "stray"), [(2, 1, 0), (1, 0, -1), ("r", "l", "late")])
def test_a_stray_code_in_the_history_is_named(upper, lower, stray):
    frame = spelt(upper, lower).fillna({"prevresp": stray})
    with pytest.raises(DdmxError, match=f"'prevresp' has '{stray}' in row 1.*`missing`"):
        read_trials(frame, upper=upper)
    trials = read_trials(frame, upper=upper, missing={"prevresp": stray})
    assert_array_equal(trials["prevresp"][0], SIGNS["prevresp"])
    left = read_trials(frame, upper=upper, coded_like={"prevresp": False})
    assert left["prevresp"].values[0].tolist() == frame["prevresp"].tolist()


@pytest.mark.parametrize(("upper", "lower"), CODES)
def test_a_later_table_takes_the_same_codes_in_silence(upper, lower, stored, capsys):
    frame = spelt(upper, lower)
    like = stored(read_trials(frame, upper=upper, quiet=True))
    for rows in (SIGNS["response"] == 1, SIGNS["stimulus"] == -1, SIGNS["prevresp"] == 1):
        for table in (frame[rows], to_frame(like)[rows]):
            assert_array_equal(to_frame(as_trials(table, like))[[*SIGNS]], SIGNS[rows])
    assert capsys.readouterr().err == ""


def test_a_later_file_takes_the_same_names_unit_levels_and_ids(tmp_path):
    header = "who,key,latency,side,dose,item\n"
    (tmp_path / "a.csv").write_text(header + "007,m,500,car,low,x\n7,z,600,face,high,1\n")
    (tmp_path / "b.csv").write_text(header + "7,z,700,face,high,1\n")
    like = read_trials(
        tmp_path / "a.csv",
        **{"subject": "who", "response": "key", "rt": "latency", "stimulus": "side"},
        **{"upper": "m", "stimulus_upper": "car", "rt_unit": "ms"},
        levels={"dose": ["low", "high"]},
    )
    found = to_frame(as_trials(tmp_path / "b.csv", like))
    names = ["subject", "rt", "response", "stimulus", "dose", "item"]
    assert found[names].values.tolist() == [["7", 0.7, -1, -1, "high", "1"]]
    assert found["dose"].cat.categories.tolist() == ["low", "high"]
    for change, message in [({"dose": "mid"}, "'mid' in row 1"), ({"key": "q"}, "'q' in row 1")]:
        with pytest.raises(DdmxError, match=message):
            as_trials(pd.read_csv(tmp_path / "b.csv").assign(**change), like)


def test_zero_stays_no_signal_in_a_later_table_or_dataset():
    like = read_trials(stimuli([-1, 0, 1], dose=list("bab")), levels={"dose": ["b", "a"]})
    table = stimuli([0, 1], dose="a")
    for source in (table, table.rename_axis("trial").to_xarray()):
        found = to_frame(as_trials(source, like))
        assert found["stimulus"].tolist() == [0, 1]
        assert found["dose"].cat.categories.tolist() == ["b", "a"]


def test_a_design_needs_a_placeholder_and_is_given_to_every_subject():
    like = read_trials(spelt(0, 1).assign(subject=["a", "b"] * 30), upper=0)
    design = pd.DataFrame({"stimulus": [0, 1]})
    with pytest.raises(DdmxError, match="no column 'rt'"):
        as_trials(design.assign(subject="a"), like)
    found = to_frame(as_trials(design, like, placeholder_rt=30.0))
    expected = [[subject, 30, 1, side] for subject in "ab" for side in (1, -1)]
    assert found[["subject", "rt", "response", "stimulus"]].values.tolist() == expected


def test_later_trials_whose_codes_are_unclear_are_refused():
    frame = stimuli([1, 2], response=[0, 1])
    like = read_trials(frame, recode={"stimulus": {"map": {1: -1, 2: 1}}})
    with pytest.raises(DdmxError, match="stimulus of the earlier trials was recoded"):
        as_trials(frame, like)
    with pytest.raises(DdmxError, match="same `upper`"):
        as_trials(read_trials(frame, upper=0), like)


@pytest.mark.parametrize(("upper", "lower"), CODES)
def test_the_long_form_reads_back_although_it_keeps_the_files_stimulus_column(upper, lower):
    frame = spelt(upper, lower).rename(columns={"stimulus": "side"})
    like = read_trials(frame, upper=upper, stimulus="side")
    assert_array_equal(as_trials(to_frame(like), like)["stimulus"][0], SIGNS["stimulus"])
