"""Conditions: the combinations of levels that occur."""

import pandas as pd
import xarray as xr

from ddmx.data.conditions import combinations, condition_labels, labelled, positions

ROWS = pd.DataFrame(
    {
        "dose": pd.Categorical(["high", "low", "high", "low"], ["low", "high"], ordered=True),
        "v": [0.5, 2.0, 0.5, 1.0],
    }
)


def test_conditions_follow_the_declared_order_and_then_the_numbers():
    condition, table = combinations(ROWS, ["dose", "v"])
    assert table.index.tolist() == ["dose=low, v=1", "dose=low, v=2", "dose=high, v=0.5"]
    assert condition.tolist() == [2, 1, 2, 0]
    assert positions(ROWS.assign(v=[0.5, 1.0, 1.0, 3.0]), table).tolist() == [2, 0, -1, -1]


def test_a_column_with_the_name_of_a_parameter_is_found_under_another():
    labels = condition_labels(combinations(ROWS, ["v"])[1], taken=["v"])
    estimates = xr.Dataset({"v": ("condition", [7, 8, 9])}, labels)
    assert labelled(estimates, "v").values.tolist() == [0.5, 1, 2]
