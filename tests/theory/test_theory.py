from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ddmx import DdmxError, theory

nlddms = st.fixed_dictionaries(
    {"a": st.floats(0.3, 7), "k": st.floats(0.1, 10), "repeller": st.floats(-1, 1)}
)


@pytest.mark.parametrize(
    ("definition", "column"), [("uniform", "prose_uniform_start"), ("equation4", "eq4_as_printed")]
)
def test_mean_drift_matches_the_reference(reference, definition, column):
    table = reference("hoxha_mean_drift.csv")
    result = theory.mean_drift(2 * table.a, table.k, table.z_relative, definition)
    assert_allclose(result, table[column], rtol=1e-10, atol=1e-13)


@given(nlddms)
def test_mean_drift_is_the_mean_of_the_peaks(p):
    starts = (np.arange(100_000) + 0.5) / 100_000 * p["a"] - p["a"] / 2
    peaks = theory.peak_drift(starts, **p)
    assert theory.mean_drift(**p) == pytest.approx(peaks.mean(), abs=2e-5 * np.abs(peaks).max())


def test_mean_drift_keeps_labels_and_gaps():
    repeller = xr.DataArray([-1, np.nan], {"subject": ["a", "b"]})
    result = theory.mean_drift(2, 1, repeller, "equation4")
    assert result.sel(subject="a") > 0
    assert result.sel(subject="b").isnull()


def test_peak_drift_is_the_steepest_slope_of_a_noiseless_path():
    p, starts = {"a": 2, "k": 3, "repeller": -0.3}, [-0.9, -0.4, -0.2, 0.8]
    paths = theory.trajectories("nlddm", starts, noisy=False, duration=1.5, dt=2e-4, **p)
    slopes = paths.x.differentiate("time")
    steepest = slopes.isel(time=abs(slopes).argmax("time"))
    assert_allclose(steepest, theory.peak_drift(starts, **p), rtol=1e-3)


@given(nlddms)
def test_potential_is_equation_3(p):
    result = theory.potential("nlddm", **p)
    x, a = result.x.values, p["a"] / 2
    z = p["repeller"] * a
    expected = p["k"] * (x**4 / 4 - z * x**3 / 3 - a**2 * x**2 / 2 + a**2 * z * x)
    assert_allclose(result, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "p", "states", "stable"),
    [
        ("nlddm", {"a": 3, "k": 2, "repeller": 1 / 3}, [-1.5, 0.5, 1.5], [True, False, True]),
        ("nlddm", {"a": 3, "k": 2, "repeller": -1}, [-1.5, 1.5], [False, True]),
        ("double_well", {"a": 3, "mu": 0, "alpha": 2}, [-1, 0, 1], [True, False, True]),
        ("ou", {"a": 2, "v": 1, "leak": -3}, [-1 / 3], [False]),
        ("ddm", {"a": 2, "v": 1}, [], []),
    ],
)
def test_fixed_points(model, p, states, stable):
    points = theory.fixed_points(model, **p)
    assert_allclose(points.x, states, atol=1e-12)
    assert points.stable.values.tolist() == stable


def test_noiseless_path_follows_the_exact_solution():
    path = theory.trajectories("ou", [0.0], noisy=False, a=2, v=3, leak=2).isel(path=0)
    early = path.sel(time=slice(0, 0.5))
    assert_allclose(early.x, 1.5 * (1 - np.exp(-2 * early.time)), atol=1e-6)
    assert path.response == 1
    assert path.decision_time.item() == pytest.approx(np.log(3) / 2, abs=1e-3)


def test_halving_the_step_quarters_the_error_of_a_noiseless_path():
    def error(dt):
        path = theory.trajectories("ou", [0.0], noisy=False, duration=1, dt=dt, a=9, v=3, leak=2)
        return path.x[0, -1].item() - 1.5 * (1 - np.exp(-2))

    assert error(0.02) / error(0.01) == pytest.approx(4, rel=0.02)


def test_noisy_paths_spread_as_a_wiener_process_from_the_start_range():
    p = {"a": 40, "v": 0, "noise": 2, "z": 0.55, "sz": 0.03}
    x = theory.trajectories("ddm", 5000, seed=0, duration=0.5, dt=0.05, **p).x
    assert_allclose([x[:, 0].min(), x[:, 0].max()], [1.4, 2.6], atol=0.002)
    assert (x[:, -1] - x[:, 0]).var() == pytest.approx(2**2 * 0.5, rel=0.06)


def test_noisy_paths_end_as_often_as_theory_says():
    paths = theory.trajectories("ddm", 4000, seed=1, duration=3, a=1, v=1)
    assert (paths.response == 1).mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.025)
    assert paths.identical(theory.trajectories("ddm", 4000, seed=1, duration=3, a=1, v=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.mean_drift(2, 1, 0, "prose"), "uniform, equation4"),
        (lambda: theory.mean_drift(2, 1, -1.5), "repeller must be between"),
        (lambda: theory.potential("ou", a=[1, 2], v=1, leak=1), "one number"),
        (lambda: theory.fixed_points("ddm", a=1, v=0), "whole range"),
        (lambda: theory.trajectories("ddm", [3.0], a=1, v=0), "between the bounds"),
        (lambda: theory.trajectories("ddm", dt=0, a=1, v=0), "dt"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(DdmxError, match=message):
        call()


@pytest.mark.parametrize("function", [theory.potential, theory.fixed_points, theory.trajectories])
def test_a_model_that_is_no_diffusion_is_refused(function, monkeypatch):
    race = SimpleNamespace(name="race")
    monkeypatch.setattr(theory, "get_model", {"race": race}.get)
    for model in (race, "race"):
        with pytest.raises(DdmxError, match=r"'race' has no single state.*ddmx\.Diffusion"):
            function(model, v=1)
