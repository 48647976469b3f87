import io

import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex

import ddmx
from ddmx import plot, theory


def test_each_potential_is_drawn_between_its_own_bounds_under_its_label():
    curves = {f"_$a={a}": theory.potential("ddm", a=a, v=2) for a in (1, 3)}
    figure = plot.potentials(curves)
    figure.savefig(io.BytesIO())
    (ax,) = figure.axes
    for line, a in zip(ax.lines[1:], (1, 3), strict=True):
        assert line.get_xydata()[[0, -1]] == pytest.approx(np.array([[-a / 2, a], [a / 2, -a]]))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"_\$a=1", r"_\$a=3"]


def test_one_curve_has_no_legend_and_its_dimension_names_the_axis():
    k = xr.DataArray([1.0, 2.0], {"k": [1.0, 2.0]})
    (ax,) = plot.mean_drift(theory.mean_drift(2, k, -0.5)).axes
    assert (ax.get_xlabel(), ax.get_legend()) == ("k", None)
    assert ax.lines[-1].get_ydata() == pytest.approx([0.4780005, 0.9560010])


def test_paths_are_coloured_by_the_bound_that_they_reach():
    paths = theory.trajectories("ou", [-0.5, 0, 0.5], noisy=False, a=2, v=0, leak=-2)
    lines = plot.trajectories(paths).axes[0].collections[0]
    expected = plot.style.VERMILION, plot.style.GREY, plot.style.BLUE
    assert [to_hex(colour) for colour in lines.get_colors()] == [c.lower() for c in expected]


@pytest.mark.parametrize(
    ("draw", "given"),
    [(plot.potentials, {}), (plot.peak_drift, np.ones(3)), (plot.trajectories, xr.Dataset())],
)
def test_other_values_are_refused(draw, given):
    with pytest.raises(ddmx.DdmxError, match="Expected"):
        draw(given)
