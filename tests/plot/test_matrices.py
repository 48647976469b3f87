import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import ddmx
from ddmx import plot


@pytest.fixture
def table():
    first, second, *noise = np.random.default_rng(0).normal(size=(6, 60))
    columns = [first, second, -first + 0.3 * noise[0], second + 0.5 * noise[1], first + noise[2]]
    return pd.DataFrame(dict(zip(["p", "q", r"$\bad$", "s", "t"], columns, strict=True)))


def written(ax):
    """Map each (row label, column label) to the text in its cell."""
    rows, columns = ([t.get_text() for t in a.get_ticklabels()] for a in (ax.yaxis, ax.xaxis))
    cells = ((text.get_position(), text.get_text()) for text in ax.texts)
    return {(rows[int(y)], columns[int(x)]): text.replace("−", "-") for (x, y), text in cells}


def test_each_pair_is_written_once_with_its_stars(table):
    figure = plot.correlation_matrix(ddmx.compare.correlation_matrix(table))
    figure.savefig(io.BytesIO())
    cells = written(figure.axes[0])
    assert len({frozenset(pair) for pair in cells}) == len(cells) == 10
    for pair, text in cells.items():
        r, p = stats.pearsonr(*(table[name.replace(r"\$", "$")] for name in pair))
        stars = "***" if p < 0.001 else "**" if p < 0.01 else "*" if p < 0.05 else ""
        assert text.split() == f"{r:.2f} {stars}".split()


def test_a_large_matrix_is_colour_alone():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 20)))
    ax = plot.correlation_matrix(ddmx.compare.correlation_matrix(wide)).axes[0]
    assert not ax.texts
    assert ax.collections[0].get_array().count() == 190


def test_loadings_are_grouped_by_component_and_small_ones_are_not_written(table):
    components = ddmx.compare.pca(table)
    figure, (ax,) = plot.panels(1)
    assert plot.loadings(components, ax=ax) is figure
    cells = {(row, column[:3]): text for (row, column), text in written(ax).items()}
    assert [column for _, column in cells] == ["PC1"] * 3 + ["PC2"] * 2
    assert {row for row, column in cells if column == "PC2"} == {"q", "s"}
    assert cells["t", "PC1"] == f"{components['loading'].sel(variable='t').values[0]:.2f}"


def test_a_confusion_matrix_has_a_row_for_each_generating_model():
    dims = ("criterion", "generating", "selected")
    shares = {"by_group": (dims, [[[0.9, 0.1], [0.3, 0.5]]])}
    shares["by_group_undecided"] = dims[:2], [[0, 0.2]]
    recovery = xr.Dataset(shares, dict(zip(dims, (["bic"], ["p", "q"], ["p", "q"]), strict=True)))
    found = written(plot.confusion_matrix(recovery).axes[0])
    assert [found["q", name] for name in ("p", "q", "Not converged")] == ["30%", "50%", "20%"]


@pytest.mark.parametrize("draw", [plot.correlation_matrix, plot.loadings])
def test_other_results_are_refused(draw):
    with pytest.raises(ddmx.DdmxError, match="Expected the result of"):
        draw(xr.Dataset({"r": 0.5}))
