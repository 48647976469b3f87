"""Codes, units, missing values and the Dataset that results."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ddmx import DdmxError, limits, read_trials
from ddmx.data import as_trials, data_hash, exclusions, response_mapping, to_frame

RT = [0.412, 0.655, 1.02, 0.5]


def table(**columns):
    return pd.DataFrame({"rt": RT, "response": [1, 0, 0, 1]} | columns)


@pytest.mark.parametrize(
    ("upper", "lower"), [(1, -1), (True, False), ("TRUE", "false"), ("1.0", "0")]
)
def test_conventional_responses(upper, lower):
    trials = read_trials(table(response=[upper, lower, lower, upper]))
    assert_array_equal(trials["response"], [[1, -1, -1, 1]])


@pytest.mark.parametrize(("upper", "lower"), [(2, 1), (1, 2), ("right", "left"), (0, -1)])
def test_other_responses_need_a_mapping_which_is_printed(upper, lower, capsys):
    frame = table(response=[upper, lower, lower, upper], stimulus=[upper, upper, lower, lower])
    with pytest.raises(DdmxError, match="upper="):
        read_trials(frame)
    trials = read_trials(frame, upper=upper)
    assert f"{upper} -> upper (+1), {lower} -> lower (-1)" in capsys.readouterr().err
    assert response_mapping(trials) == {str(upper): 1, str(lower): -1}
    assert data_hash(trials) == data_hash(read_trials(table(stimulus=[1, 1, 0, 0])))
    read_trials(frame, upper=upper, quiet=True)
    assert capsys.readouterr().err == ""


def test_milliseconds_must_be_declared():
    frame = table(rt=[412, 655, 1020, 500]).rename(columns={"rt": "latency"})
    with pytest.raises(DdmxError, match=r"'latency'.*rt_unit"):
        read_trials(frame, rt="latency")
    assert_array_equal(read_trials(frame, rt="latency", rt_unit="ms")["rt"], [RT])


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"response": [1, 0, 2, 0]}, {}, "'2' in row 3"),
        ({"response": [2, 0, 1, 1]}, {}, "'2' in row 1"),
        ({"response": [1, 0, 0, -1]}, {}, "'-1' in row 4"),
        ({"response": list("aabc")}, {"upper": "a"}, "'c' in row 4"),
        ({"response": list("aabb")}, {"upper": "A"}, "its codes are 'a', 'b'"),
        ({}, {"upper": 1, "lower": 1}, "must differ"),
        ({}, {"rt_unit": "ms"}, "rt_unit"),
        ({"rt": [0.4, 0.5, 400, 500], "subject": [1, 1, 2, 2]}, {}, "subject 2.*same unit"),
        ({"rt": [0.4, 0, 1, 1]}, {}, "row 2.*negative_rt"),
        ({"response": [1, None, 0, 0]}, {"unanswered": "error"}, "no value in row 2"),
        ({"side": list("abab")}, {"stimulus": "side"}, "stimulus_upper"),
        ({"stimulus": [-1, 1, "#REF!", 1]}, {}, "'#REF!' in row 3"),
        ({}, {"rt_units": "ms"}, "Did you mean 'rt_unit'.*negative_rt"),
        ({}, {"rt_unit": "min"}, "'s' or 'ms'"),
        ({}, {"subject": "who"}, "Choose from: rt, response"),
        ({}, {"history": {"lag": 2}}, "Did you mean 'lags'"),
        ({}, {"recode": {"x": {"form": "rt"}}}, "Did you mean 'from'"),
    ],
)
def test_refusals(columns, options, message):
    with pytest.raises(DdmxError, match=message):
        read_trials(table(**columns), **options)


@pytest.mark.parametrize(
    ("stimulus", "options", "expected"),
    [
        ([0, 1, 1, 0], {}, [-1, 1, 1, -1]),
        ([-27, 0, 9, None], {}, [-27, 0, 9, np.nan]),
        ([-1, 0, 1, 1], {}, [-1, 0, 1, 1]),
        (["face", "car", "car", "face"], {"stimulus_upper": "car"}, [-1, 1, 1, -1]),
    ],
)
def test_stimuli_are_signed(stimulus, options, expected):
    assert_array_equal(read_trials(table(stimulus=stimulus), **options)["stimulus"], [expected])


def test_signed_stimuli_do_not_silently_oppose_reversed_responses():
    frame = table(response=[1, -1, -1, 1], stimulus=[9, -3, -9, 3])
    assert_array_equal(read_trials(frame, upper=-1)["stimulus"], [[-9, 3, 9, -3]])


def test_subjects_keep_their_spelling(tmp_path, stored):
    table(subject=["007", "7", "P10", "7"], note=["a/b", "", "é" * 99, "x"]).to_csv(
        tmp_path / "t.csv"
    )
    trials = read_trials(tmp_path / "t.csv")
    assert stored(trials)["subject"].values.tolist() == ["007", "7", "P10"]
    assert data_hash(stored(trials)) == data_hash(trials)
    assert read_trials(table(subject=["10", "2", "2", "10"]))["subject"].values.tolist() == [2, 10]


def test_incomplete_rows_are_counted_printed_and_stored(stored, capsys):
    frame = pd.DataFrame(
        {
            "subject": [1, 1, 1, 1, 1, None],
            "rt": [0.4, None, 2.0, None, 0.5, 0.6],
            "response": [1, 0, None, None, 0, 1],
            "level": ["a", "a", "a", "b", None, "b"],
        }
    )
    trials = stored(read_trials(frame))
    assert exclusions(trials) == {"no subject": 1, "a response without an RT": 1}
    assert trials["omitted"].values.tolist() == [[False, True, True, False]]
    assert trials["level"].values.tolist() == [["a", "a", "b", ""]]
    printed = capsys.readouterr().err
    assert all(part in printed for part in ("1: no subject", "Kept 2 without", "level (1)"))
    assert exclusions(read_trials(frame, unanswered="drop"))["no response"] == 2


@pytest.mark.parametrize("kind", ["frame", "file", "pattern"])
def test_unanswered_trials_stay_in_a_table_without_other_columns(tmp_path, kind):
    (tmp_path / "1.csv").write_text("rt,response\n0.5,1\n,\n\nNA,NA\n0.6,0\n")
    sources = {"file": tmp_path / "1.csv", "pattern": tmp_path / "*.csv"}
    trials = read_trials(sources.get(kind) or pd.read_csv(sources["file"]))
    assert trials["omitted"].values.tolist() == [[False, True, True, False]]


def test_stimuli_that_oppose_the_responses_are_pointed_out(capsys):
    read_trials(pd.concat([table(stimulus=[-1, 1, 1, -1])] * 20))
    assert "0% of responses agree with the stimulus" in capsys.readouterr().err


def test_a_column_that_one_cell_turns_into_text_is_pointed_out(capsys):
    read_trials(table(pupil=[1.5, 2, "blink", 3]))
    assert "'pupil' is text, not numbers, for 'blink'" in capsys.readouterr().err


def test_rules_tell_similar_subject_ids_apart():
    frame = table(subject=["007", "7", "8", "9"])
    trials = read_trials(frame, drop={"subject": 7}, recode={"subject": {"map": {"9": "09"}}})
    assert trials["subject"].values.tolist() == ["007", "8", "09"]


def test_names_with_a_meaning_of_their_own_are_set_aside(stored):
    frame = table(trial=[5, 6, 7, 8], key=[0, 1, 1, 0], omitted=3, **{"a/b": True, "(x)": 1})
    trials = stored(read_trials(frame, response="key"))
    assert trials["trial_number"].values.tolist() == [[5, 6, 7, 8]]
    assert {"response_original", "omitted_original", "a_b", "(x)"} < set(trials)


def test_the_callers_frame_is_left_alone():
    frame = table(subject=pd.Categorical(list("abab")), n=pd.array([1, None, 2, 3], "Int64"))
    before = frame.copy()
    assert_array_equal(read_trials(frame, missing=[3])["n"], [[1, 2], [np.nan, np.nan]])
    pd.testing.assert_frame_equal(frame, before)


rows = st.lists(
    st.tuples(
        st.sampled_from(["a", "b", "07"]),
        st.floats(0.1, 5) | st.none(),
        st.sampled_from([0, 1, None]),
        st.sampled_from(["x", "y", None]),
    ),
    max_size=12,
)


@given(rows)
def test_every_row_is_a_trial_or_is_counted_and_the_long_form_reads_back(rows):
    frame = pd.DataFrame([("a", 0.5, 1, "x"), *rows], columns=["subject", "rt", "response", "c"])
    trials = read_trials(frame, quiet=True)
    assert len(to_frame(trials)) + sum(exclusions(trials).values()) == len(frame)
    again = read_trials(to_frame(trials), quiet=True).drop_vars("trial_number")
    assert data_hash(again) == data_hash(trials)


def test_the_digest_follows_the_content():
    changes = [{}, {"rt": RT[::-1]}, {"subject": 2}, {"c": 1}, {"c": "x"}, {"d": 1}]
    assert len({data_hash(read_trials(table(**change))) for change in changes}) == len(changes)
    trials = read_trials(table())
    assert data_hash(trials.reindex(trial=range(9))) == data_hash(trials)


def test_datasets_are_validated():
    plain = xr.Dataset({"rt": ("trial", RT), "response": ("trial", [1, -1, -1, 1])})
    assert data_hash(as_trials(plain)) == data_hash(read_trials(table()))
    assert data_hash(read_trials(plain)) == data_hash(plain)
    with pytest.raises(DdmxError, match=r"trial 1 .* must be \+1 or -1"):
        as_trials(plain.assign(response=("trial", [1, 0, 0, 1])))
    with pytest.raises(DdmxError, match="positive"):
        as_trials(plain.assign(rt=-plain["rt"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop_vars("rt"), "Unknown column 'rt'"),
        (lambda t: t.assign(rt=t["rt"].astype(str)), "must be numbers"),
        (lambda t: t.assign(rt=t["rt"].isel(subject=0, drop=True)), "rt must lie on"),
        (lambda t: t.assign_coords(subject=[1, 1]), "same id"),
        (lambda t: t.assign(rt=t["rt"] * np.nan), "both rt and response"),
        (lambda t: t.assign(omitted=~t["omitted"]), "omitted trial cannot"),
    ],
)
def test_a_faulty_dataset_is_refused(change, message):
    with pytest.raises(DdmxError, match=message):
        as_trials(change(read_trials(table(subject=[1, 1, 2, 2]))))


def test_too_many_subjects_are_refused(monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "subjects", 3)
    with pytest.raises(DdmxError, match="4 subjects"):
        read_trials(table(subject=range(4)))
