import io
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import _pylab_helpers
from scipy import stats

import ddmx
from ddmx import plot

HOSTILE = r"_a $\frac$ <b>"
RNG = np.random.default_rng(0)
VALUES = xr.DataArray(RNG.normal(size=(2, 12)), {"k": [HOSTILE, "b"]}, ("k", "subject"), name="v")
DRAWS = xr.DataArray(RNG.normal(size=(2, 4, 2000)), {"k": [HOSTILE, "b"]}, ("k", "chain", "draw"))
CRITERIA = xr.Dataset({"delta_bic": ("model", [0.0, -12.4])}, {"model": [HOSTILE, "b"]})
INTERVALS = xr.Dataset(
    {"r": ("k", [0.2, 0.6]), "lower": ("k", [0, 0.4]), "upper": ("k", [0.4, 0.7])},
    {"k": [HOSTILE, "b"]},
)
TRIALS = ddmx.read_trials(
    pd.DataFrame(
        {
            "subject": np.arange(300) // 100,
            "rt": RNG.uniform(0.3, 1, 300),
            "response": RNG.choice([-1, 1], 300),
            "prevresp": RNG.choice([-1, 1], 300),
            "kind": RNG.choice([HOSTILE, "b"], 300),
        }
    ),
    quiet=True,
)
BIAS = ddmx.behavior.conditional_bias(TRIALS)
PLOTS = {
    "criteria_bars": (CRITERIA,),
    "scatter": (VALUES, VALUES**2),
    "forest": (INTERVALS,),
    "strip": (VALUES,),
    "posterior": (DRAWS,),
    "trace": (DRAWS.rename(HOSTILE),),
    "conditional_bias": (BIAS, {HOSTILE: BIAS}),
    "bias_summary": (BIAS, {HOSTILE: BIAS}),
    "rt_distributions": (TRIALS, None, "kind"),
    "psychometric": (TRIALS, None, "kind"),
    "chronometric": (TRIALS, None, "prevresp", "kind"),
}


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_uses_its_axes_shows_labels_literally_and_leaves_no_trace(name):
    before, windows = dict.copy(matplotlib.rcParams), _pylab_helpers.Gcf.get_num_fig_managers()
    figure, (spare, ax) = plot.panels(2)
    assert getattr(plot, name)(*PLOTS[name], ax=ax) is figure
    assert ax.has_data() and not spare.has_data()
    assert dict.copy(matplotlib.rcParams) == before
    assert _pylab_helpers.Gcf.get_num_fig_managers() == windows
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    assert r"_a $\frac$ &lt;b&gt;</text>" in svg.getvalue()


def test_bars_show_the_differences_and_outline_the_best():
    bars = plot.criteria_bars(CRITERIA).axes[0].patches
    assert [(bar.get_width(), bar.get_linewidth() > 0) for bar in bars] == [
        (0, False),
        (-12.4, True),
    ]
    with pytest.raises(ddmx.DdmxError, match="bic"):
        plot.criteria_bars(CRITERIA, "dic")


def test_scatter_pairs_subjects_by_label_and_fits_least_squares():
    x, y = (VALUES[i].assign_coords(subject=np.arange(12)) for i in range(2))
    ends, heights = plot.scatter(x, y[::-1]).axes[0].lines[1].get_data()
    line = stats.linregress(x, y)
    np.testing.assert_allclose(heights, line.intercept + line.slope * np.array(ends))


def test_forest_marks_the_unweighted_mean():
    np.testing.assert_allclose(plot.forest(INTERVALS).axes[0].lines[-1].get_xydata(), [[0.4, 2]])


def test_each_row_of_a_strip_has_its_name_its_dots_and_its_mean():
    values = xr.DataArray([[1, 2, 6], [0, 4, np.nan]], {"k": ["p", "q"]}, ("k", "subject"))
    ax = plot.strip(values.T).axes[0]
    names = {tick.get_position()[1]: tick.get_text() for tick in ax.get_yticklabels()}
    drawn = [(names[round(line.get_ydata()[0])], list(line.get_xdata())) for line in ax.lines]
    assert drawn == [("p", [1, 2, 6]), ("p", [3]), ("q", [0, 4]), ("q", [2])]
    assert ax.yaxis_inverted()


def test_bias_bars_run_from_a_half_and_the_data_have_a_normal_interval():
    observed = xr.Dataset({"slow_mean": 0.6, "slow_sem": 0.01, "chance": 0.52})
    ax = plot.bias_summary(observed, {"m": xr.Dataset({"slow_mean": 0.45})}).axes[0]
    assert ax.patches[0].get_bbox().intervalx == pytest.approx([0.5, 0.45])
    interval = ax.collections[0].get_segments()[0][:, 0]
    assert interval == pytest.approx(stats.norm.interval(0.95, 0.6, 0.01), abs=1e-6)


def test_posteriors_with_one_label_each_keep_their_curve():
    ax = plot.posterior(DRAWS.assign_coords(k=["same", "same"])).axes[0]
    assert len(ax.lines) == len(ax.get_legend().get_texts()) == 2


def test_posterior_density_is_that_of_the_draws():
    x, density = plot.posterior(DRAWS[0]).axes[0].lines[0].get_data()
    np.testing.assert_allclose(density, stats.norm.pdf(x), atol=0.03)
    with pytest.raises(ddmx.DdmxError, match="sel"):
        plot.posterior(DRAWS.expand_dims(subject=2))


def test_schematic_runs_from_the_start_to_the_bound_at_the_drift():
    ax = plot.schematic("ddm", {"v": 1, "a": 2, "z": 0.75}, seed=None).axes[0]
    time, path = ax.lines[2].get_data()
    drawn = np.isfinite(path)
    np.testing.assert_allclose(path[drawn], np.minimum(0.5 + time[drawn], 1))
    assert time[drawn][-1] == pytest.approx(0.5, abs=time[1])


@pytest.mark.parametrize("draw", [plot.schematic, plot.response_function])
def test_a_model_that_is_no_diffusion_has_no_schematic(draw):
    race, ddm = (SimpleNamespace(name="race"), {}), ("ddm", {"v": 1, "a": 2})
    for model, reference in ((race, None), (ddm, race)):
        with pytest.raises(ddmx.DdmxError, match="'race' has no single state"):
            draw(*model, reference)


def test_a_drift_bias_is_flat_over_rt_and_a_start_bias_fades():
    def shares(**values):
        return plot.response_function("ddm", {"v": 0, "a": 2} | values).axes[0].lines[0].get_ydata()

    np.testing.assert_allclose(shares(v_bias=0.4), 1 / (1 + np.exp(-0.8)), atol=1e-6)
    fading = shares(z=0.7)
    assert fading.mean() == pytest.approx(0.7, abs=1e-6)
    assert (np.diff(fading) < 0).all() and fading[-1] < 0.51
