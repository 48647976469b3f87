import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ddmx
from ddmx import plot

V, A, T0 = 1.2, 1.6, 0.3


@pytest.fixture(scope="module")
def trials():
    """Two subjects with very different numbers of trials, and three signed strengths."""
    rng = np.random.default_rng(0)
    stimulus = rng.choice([-2.0, -1.0, 1.0], 6000)
    drawn = ddmx.get_model("ddm").simulate(6000, rng, v=V * np.sign(stimulus), a=A, t0=T0)
    frame = drawn.to_dataframe().assign(stimulus=stimulus, subject=np.arange(6000) // 5000)
    return ddmx.read_trials(frame.reset_index(drop=True), quiet=True)


@pytest.fixture(scope="module")
def fits(trials):
    return ddmx.fit(trials, ddmx.Spec("ddm", v=V, a="shared", t0=T0, p_outlier=0), n_jobs=1)


@pytest.fixture(scope="module")
def prediction(fits):
    return ddmx.predict(fits, by="stimulus", times=np.linspace(0, 5, 1000))


@pytest.fixture(scope="module")
def a(fits):
    return fits["a"].values.flat[0]


def test_pooled_trials_match_pandas(trials):
    groups = ddmx.data.to_frame(trials).groupby(["stimulus", "response"])["rt"]
    pooled = plot.pool(trials, "stimulus")
    np.testing.assert_array_equal(pooled["n"].values.ravel(), groups.size())
    np.testing.assert_allclose(pooled["mean_rt"].values.ravel(), groups.mean())
    medians = pooled["rt_quantile"].sel(quantile=0.5).values.ravel()
    np.testing.assert_allclose(medians, groups.median())


def test_pooled_prediction_matches_the_closed_forms(prediction, a):
    pooled = plot.pool(prediction, "stimulus", sign=True)
    assert pooled["stimulus"].values.tolist() == [-1, 1]
    upper = 1 / (1 + np.exp(-a * V * np.array([-1, 1])))
    np.testing.assert_allclose(pooled["probability"].sel(response=1), upper, atol=1e-6)
    np.testing.assert_allclose(pooled["mean_rt"], T0 + a / (2 * V) * np.tanh(a * V / 2), rtol=1e-4)
    np.testing.assert_allclose(
        pooled["density"].integrate("time"), pooled["probability"], atol=1e-3
    )


def test_subjects_are_weighted_by_their_trials(trials):
    fits = ddmx.fit(
        trials, ddmx.Spec("ddm", v=V, t0=ddmx.Given({"subject": [0, 1], "value": [0.1, 0.25]}))
    )
    solved = plot.pool(ddmx.predict(fits, times=np.linspace(0, 6, 1000)))
    sampled = plot.pool(ddmx.simulate(fits, repeats=100, seed=1))
    xr.testing.assert_allclose(solved["rt_quantile"], sampled["rt_quantile"], rtol=0.01)


def test_histograms_put_the_lower_response_below_zero(trials, prediction, a):
    ax = plot.rt_distributions(trials, prediction).axes[0]
    assert [t.get_text() for t in ax.get_legend().get_texts()] == ["stimulus=-1", "stimulus=1"]
    upper, edges, lower = ax.patches[1].get_data()
    areas = np.array([-lower, upper]) @ np.diff(edges)
    accuracy = 1 / (1 + np.exp(-A * V))
    np.testing.assert_allclose(areas, [1 - accuracy, accuracy], atol=0.02)
    time, density = ax.lines[3].get_data()
    np.testing.assert_allclose(
        density, ddmx.get_model("ddm").pdf(time, 1, v=V, a=a, t0=T0), atol=1e-9
    )


def test_quantiles_of_the_true_model_lie_on_its_predictions(trials, prediction):
    lines = plot.quantile_probability(trials, prediction, quantiles=[0.5]).axes[0].lines
    observed, predicted = lines[1].get_xydata(), lines[2].get_xydata()
    assert len(observed) == 6
    np.testing.assert_allclose(observed, predicted, atol=0.06)


def test_curves_show_the_means_at_each_level(trials, prediction):
    groups = ddmx.data.to_frame(trials).groupby("stimulus")
    _, data, model = plot.psychometric(trials, prediction).axes[0].lines
    np.testing.assert_allclose(data.get_ydata(), (groups["response"].mean() + 1) / 2)
    assert model.get_xdata().tolist() == [-2, -1, 1]
    data, _ = plot.chronometric(trials, prediction).axes[0].lines
    np.testing.assert_allclose(data.get_ydata(), groups["rt"].mean())


def test_a_prediction_must_be_split_by_the_columns_drawn(trials, fits):
    with pytest.raises(ddmx.DdmxError, match="Pass by="):
        plot.psychometric(trials, ddmx.predict(fits))
    with pytest.raises(ddmx.DdmxError, match="Pass by="):
        plot.psychometric(trials, ddmx.predict(fits), x="subject")
    with pytest.raises(ddmx.DdmxError, match="Did you mean 'stimulus'"):
        plot.psychometric(trials, x="stimulis")


def test_trials_with_one_response_and_no_stimulus_can_be_drawn():
    lone = ddmx.read_trials(pd.DataFrame({"rt": np.linspace(0.4, 1, 9), "response": 1}), quiet=True)
    assert len(plot.rt_distributions(lone).axes[0].patches) == 1
    np.testing.assert_allclose(
        plot.quantile_probability(lone).axes[0].lines[2].get_xydata(), [[1, 0.7]]
    )


def test_three_responses_are_drawn_or_refused():
    rt = np.r_[np.linspace(0.3, 0.5, 5), np.linspace(0.5, 0.7, 5), np.linspace(0.8, 1, 10)]
    columns = {"rt": rt, "response": np.repeat([0, 1, 2], [5, 5, 10]), "load": np.ones(20)}
    made = xr.Dataset({name: ("trial", values) for name, values in columns.items()})
    colours = ddmx.data.with_responses(made, ["red", "green", "blue"])
    (medians,) = plot.quantile_probability(colours, quantiles=[0.5]).axes[0].lines
    np.testing.assert_allclose(medians.get_xydata(), [[0.25, 0.4], [0.25, 0.6], [0.5, 0.9]])
    (means,) = plot.chronometric(colours, x="load").axes[0].lines
    np.testing.assert_allclose(means.get_ydata(), [0.7])
    for draw in (plot.rt_distributions, plot.psychometric):
        with pytest.raises(ddmx.DdmxError, match="needs two responses"):
            draw(colours)
