import io

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import ddmx


def test_lines_means_and_intervals_use_complete_pairs_only():
    rows = np.array([[1.0, 2.0], [3.0, 7.0], [4.0, 5.0], [90.0, np.nan]])
    values = xr.DataArray(rows.T, {"model": ["$x^$", "b"]}, ("model", "subject"), name="loss")
    figure = ddmx.plot.paired(values)
    figure.savefig(io.BytesIO())
    (ax,) = figure.axes
    assert [line[:, 1].tolist() for line in ax.collections[0].get_segments()] == rows[:3].tolist()
    for bar, sample in zip(ax.containers, rows[:3].T, strict=True):
        interval = stats.ttest_1samp(sample, 0).confidence_interval()
        assert bar.lines[2][0].get_segments()[0][:, 1] == pytest.approx(interval)
    assert ax.get_ylabel() == "loss"


def test_values_need_a_model_dimension():
    with pytest.raises(ddmx.DdmxError, match="on model and one more"):
        ddmx.plot.paired(xr.DataArray(np.ones((2, 2))))
