"""The declared order of a factor's levels."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ddmx import DdmxError, behavior, plot, read_trials
from ddmx.behavior.pooling import pool
from ddmx.data import add_history, data_hash, select, to_frame
from ddmx.experiments import Simulation
from ddmx.experiments.schema.data import Data

ORDER = ["low", "mid", "high"]
TABLE = pd.DataFrame(
    {
        "subject": [1, 1, 1, 2, 2, 2],
        "dose": ["mid", "high", "low", "high", "low", "mid"],
        "size": [8, 2, 4, 2, 4, 8],
        "rt": [0.5, 0.9, 0.3, 0.7, 0.1, 0.5],
        "response": [1, 0, 1, 0, 1, 1],
    }
)


def order(trials, name="dose"):
    column = to_frame(trials)[name]
    assert column.cat.ordered
    return column.cat.categories.tolist()


def test_the_order_survives_every_step(stored):
    trials = read_trials(TABLE, levels={"dose": ORDER})
    assert json.loads(trials["dose"].attrs["levels"]) == ORDER
    assert to_frame(trials)["dose"].tolist() == TABLE["dose"].tolist()
    steps = [select(trials, dose="mid"), trials.isel(subject=[1]), stored(trials)]
    for later in [*steps, read_trials(trials), read_trials(to_frame(trials)), add_history(trials)]:
        assert order(later) == ORDER
    lagged = add_history(trials, "dose")
    assert order(lagged, "prev_dose") == ORDER
    assert lagged["prev_dose"].values.tolist() == [["", "mid", "high"], ["", "high", "low"]]


def test_numbers_declared_in_toml_stay_numbers():
    trials = read_trials(TABLE, **tomllib.loads("levels.size = [8, 4, 2, 1]"))
    assert order(trials, "size") == [8, 4, 2, 1]
    assert trials["size"].values.tolist() == [[8, 2, 4], [2, 4, 8]]
    for rule in ({"gt": 2}, [4, "8"]):
        assert to_frame(select(trials, size=rule))["size"].tolist() == [8, 4, 4, 8]


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize(("name", "levels"), [("dose", ORDER), ("size", [8, 2, 4])])
def test_a_categorical_keeps_its_order(tmp_path, ordered, name, levels):
    frame = TABLE.astype({name: pd.CategoricalDtype(levels, ordered)})
    assert order(read_trials(frame), name) == levels
    assert order(read_trials(frame, levels={name: levels[::-1]}), name) == levels[::-1]
    if name == "dose":  # Parquet does not store categories that are numbers.
        frame.to_parquet(tmp_path / "t.parquet")
        assert order(read_trials(tmp_path / "t.parquet")) == levels


def test_files_must_agree_on_the_order(tmp_path):
    def write(name, levels):
        rows = TABLE[TABLE["dose"].isin(levels)]
        rows.astype({"dose": pd.CategoricalDtype(levels)}).to_parquet(tmp_path / name)

    write("a.parquet", ["low", "high"])
    write("b.parquet", ORDER)
    assert order(read_trials(tmp_path / "*.parquet")) == ORDER
    write("c.parquet", ["high", "low"])
    with pytest.raises(DdmxError, match="order the levels of 'dose' differently"):
        read_trials(tmp_path / "*.parquet")
    assert order(read_trials(tmp_path / "*.parquet", levels={"dose": ORDER})) == ORDER


def test_a_relabelled_categorical_keeps_its_order():
    frame = TABLE.astype({"dose": pd.CategoricalDtype(ORDER)})
    trials = read_trials(frame, recode={"dose": {"map": {"low": "weak", "mid": "weak"}}})
    assert order(trials) == ["weak", "high"]


@pytest.mark.parametrize("levels", [["None", "low"], ["02", "1"]])
def test_declared_text_is_neither_missing_nor_a_number(tmp_path, levels):
    frame = TABLE.assign(dose=levels * 3)
    frame.to_csv(tmp_path / "t.csv", index=False)
    read = read_trials(tmp_path / "t.csv", levels={"dose": levels}, keep={"subject": 1})
    for trials in (read, read_trials(read), read_trials(frame.astype({"dose": "category"}))):
        assert trials["dose"].values[0].tolist() == [*levels, levels[0]]


def test_only_a_kept_trial_needs_a_listed_level():
    levels = {"dose": ["low", "mid"]}
    with pytest.raises(DdmxError, match=r"'high' in row 2 .*Add the value to `levels`"):
        read_trials(TABLE, levels=levels)
    trials = read_trials(TABLE, levels=levels, drop={"dose": "high"}, history={"columns": "dose"})
    assert order(trials) == ["low", "mid"]
    assert order(trials, "prev_dose") == ORDER
    assert trials["prev_dose"].values.tolist() == [["", "high"], ["high", "low"]]


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ({"response": [1, 0]}, "`upper`"),
        ({"stimulus": [1, -1]}, "`stimulus_upper`"),
        ({"subject": [2, 1]}, r"sel\(subject"),
        ({"rt": [0.5]}, "`bins`"),
        ({"doze": ORDER}, "Did you mean 'dose'"),
        ({"dose": ["low", "low"]}, "twice"),
        ({"dose": [1, 2]}, "'mid' in row 1"),
    ],
)
def test_faulty_levels(levels, message):
    with pytest.raises(DdmxError, match=message):
        read_trials(TABLE.assign(stimulus=[1, -1] * 3), levels=levels)


def test_categorical_roles_are_coded_as_usual():
    frame = TABLE.assign(stimulus=[1, -1] * 3)
    typed = frame.astype(dict.fromkeys(["subject", "response", "stimulus"], "category"))
    assert data_hash(read_trials(typed)) == data_hash(read_trials(frame))


def test_values_that_left_their_levels_are_refused():
    trials = read_trials(TABLE, levels={"size": [2, 4, 8]})
    with pytest.raises(DdmxError, match="'size' holds '9'"):
        to_frame(trials.assign(size=trials["size"].copy(data=trials["size"].values + 1)))


def test_only_a_declared_order_changes_the_digest():
    declared = [{}, {"dose": ORDER}, {"dose": ORDER[::-1]}, {"size": [2, 4, 8]}]
    digests = [data_hash(read_trials(TABLE, levels=levels)) for levels in declared]
    assert len(set(digests)) == 4
    assert digests[0] == "c5feaaf73ebb6b6023214be90ecc1c41d3cd65d0dca3e2d6295dd2b7e824cd81"


@pytest.mark.parametrize(("name", "levels"), [("dose", ORDER), ("size", [4, 8, 2])])
def test_measures_and_plots_follow_the_order(name, levels):
    trials = read_trials(TABLE, levels={name: levels})
    labels, means = [f"{name}={level}" for level in levels], [0.2, 0.5, 0.8]
    described = behavior.descriptives(trials, name)
    for found in (described, pool(trials, name)):
        assert found[name].values.tolist() == levels
        assert found["condition"].values.tolist() == labels
    assert_allclose(described["mean_rt"].mean("subject"), means)
    ax = plot.chronometric(trials, x=name).axes[0]
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [str(level) for level in levels]
    assert_allclose(ax.lines[0].get_ydata(), means)
    for figure in (
        plot.chronometric(trials, x="subject", by=name),
        plot.rt_distributions(trials, by=name),
    ):
        assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == labels


def test_an_experiment_may_order_trials_that_were_already_read(tmp_path):
    data = Data(trials=read_trials(TABLE), levels={"dose": ORDER})
    assert order(data.read("study", tmp_path, 0)) == ORDER


def test_simulated_text_levels_keep_the_order_written(tmp_path):
    simulation = Simulation(
        subjects=2,
        trials=12,
        within={"dose": ["low", "low", "mid", "high"], "stimulus": [0, 1]},
        between={"age": ["young", "old"]},
        parameters={"v": {"effects": {"dose=mid": 1}}, "a": 1, "t0": 0.2},
    )
    trials = Data(simulate=simulation).read("study", tmp_path, 0)
    assert (order(trials), order(trials, "age")) == (ORDER, ["young", "old"])
    assert np.unique(trials["stimulus"]).tolist() == [0, 1]
