import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import ddmx
from ddmx import Spec
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.gathering import combine
from ddmx.inference.results.tree import detail, trials_of

MODEL = ddmx.get_model("ddm")
labels = st.text(st.characters(exclude_categories=("C", "Z")), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def fits(study):
    return ddmx.fit(study(2, 300, st0=0.1), Spec(v="~ level", z="free", st0=0.1))


@settings(max_examples=5)
@given(st.lists(labels, min_size=2, max_size=2, unique=True))
def test_save_and_load_round_trip(study, tmp_path_factory, names):
    trials = ddmx.read_trials(study(2, 60)).assign_coords(subject=names)
    fits = ddmx.fit(trials, dict(zip(names, [Spec(), Spec(v="~ level")], strict=True)))
    path = tmp_path_factory.mktemp("fits") / "fits.nc"
    ddmx.save(fits, path)
    loaded = ddmx.load(path)
    assert loaded.identical(fits) and trials_of(loaded).identical(trials)
    assert detail(loaded, names[1]).sizes["coefficient"] == 5


def test_omissions_survive_saving(study, tmp_path):
    frame = study(1, 10).assign(rt=lambda f: f.rt.clip(upper=1.4))
    frame.loc[8:, ["rt", "response"]] = np.nan
    trials, spec = ddmx.read_trials(frame), Spec(v=1, a=2, t0=0.3, deadline=1.5)
    ddmx.save(trials, tmp_path / "trials.nc")
    again = ddmx.fit(ddmx.load(tmp_path / "trials.nc"), spec)
    assert again["n_trials"] == 10 and again["loglik"] == ddmx.fit(trials, spec)["loglik"]


def test_a_new_process_predicts_the_same_numbers(fits, tmp_path):
    ddmx.save(fits, tmp_path / "fits.nc")
    script = "import ddmx; ddmx.save(ddmx.predict(ddmx.load('fits.nc'), by='level'), 'p.nc')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert ddmx.load(tmp_path / "p.nc").identical(ddmx.predict(fits, by="level"))


def test_other_files_get_a_clear_message(fits, tmp_path):
    newer = fits.copy()
    newer.attrs["format_version"] = 99
    newer.to_netcdf(tmp_path / "newer.nc", engine="h5netcdf")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    (tmp_path / "text.nc").write_text("rt,response")
    messages = {
        "newer": "Upgrade ddmx",
        "foreign": "not written",
        "text": "damaged",
        "no": "no file",
    }
    for name, message in messages.items():
        with pytest.raises(ddmx.DdmxError, match=message):
            ddmx.load(tmp_path / f"{name}.nc")


def test_combining_equals_fitting_together(study):
    frame, specs = study(2, 100), {"a": Spec(v="~ level"), "b": Spec(z="~ prevresp")}
    apart = [ddmx.fit(frame, {n: s}, require=["level", "prevresp"]) for n, s in specs.items()]
    assert combine(apart).identical(ddmx.fit(frame, specs))
    with pytest.raises(ddmx.DdmxError, match="different trials"):
        combine([apart[0], ddmx.fit(frame[1:])])


def test_pointwise_loglik_is_the_models_density_with_lapses(study):
    frame = study(2, 200, v=lambda f: 1.2 + 0.5 * f.pupil)
    frame.loc[0, "rt"] = 0.05
    fits = ddmx.fit(frame, Spec(v="~ pupil", p_outlier=0.05))
    v, a, t0 = (fits[name].values[0, frame.subject, 0] for name in ("v", "a", "t0"))
    slope = detail(fits)["coef"].sel(coefficient="v:pupil").values[frame.subject]
    v = v + slope * (frame.pupil - frame.groupby("subject").pupil.transform("mean"))
    density = MODEL.pdf(frame.rt, frame.response, v=v * frame.stimulus, a=a, t0=t0)
    expected = np.log(0.95 * np.asarray(density) + 0.005).reshape(2, 200)
    pointwise = ddmx.pointwise_loglik(fits)
    assert pointwise[0, 0] == pytest.approx(np.log(0.005))
    np.testing.assert_allclose(pointwise, expected, atol=1e-7)
    np.testing.assert_allclose(fits["loglik"][0], expected.sum(axis=1))


@pytest.mark.parametrize("method", ["mle", "gsquare"])
def test_selected_subjects_compare_with_a_fit_of_them_alone(study, method):
    frame = study(3, 200)
    fits = ddmx.fit(frame, {"plain": Spec(), "level": Spec(v="~ level")}, method)
    part = FittedModel.of(fits, "plain").select([0, 2])
    alone = ddmx.fit(frame.query("subject != 1"), {"alone": Spec()}, method, bin_by="level")
    table = ddmx.compare.information_criteria([part, alone])
    assert table["model"].values.tolist() == ["plain", "alone"]
    np.testing.assert_allclose(table["delta_bic"], 0, atol=0.01)


def test_predictions_match_the_model(fits):
    predicted = ddmx.predict(fits, by=["level", "stimulus"], lapses=False).isel(
        subject=1, condition=2
    )
    assert (predicted["level"], predicted["stimulus"]) == ("hard", -1)
    p = {name: fits[name][0, 1, 1].item() for name in ("v", "a", "z", "t0", "st0")}
    p["v"] *= -1
    response = predicted["response"].values[:, None]
    np.testing.assert_allclose(
        predicted["density"], MODEL.pdf(predicted["time"], response, **p), rtol=1e-6
    )
    np.testing.assert_allclose(
        predicted["cdf"], MODEL.cdf(predicted["time"], response, **p), atol=1e-7
    )
    levels = MODEL.cdf(predicted["rt_quantile"], response, **p) / MODEL.cdf(np.inf, response, **p)
    np.testing.assert_allclose(levels, [predicted["quantile"]] * 2, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"coding": "accuracy"}, {"deadline": 0.9}])
def test_simulation_agrees_with_prediction(study, options):
    fits = ddmx.fit(study(1, 200), Spec(v="~ pupil", z="free", **options))
    predicted = ddmx.predict(fits, by="stimulus").isel(subject=0, condition=1)
    simulated = ddmx.simulate(fits, repeats=1000, seed=1)
    assert simulated.identical(ddmx.simulate(fits, repeats=1000, seed=1))
    shown = simulated["stimulus"].broadcast_like(simulated["rt"]) == 1
    omitted = float(simulated["omitted"].where(shown).mean())
    assert predicted["probability"].sum() + omitted == pytest.approx(
        1, abs=0.005 if omitted else 1e-7
    )
    for response in (-1, 1):
        rt, expected = (
            simulated["rt"].where(shown & (simulated["response"] == response)),
            predicted.sel(response=response),
        )
        assert rt.count() / shown.sum() == pytest.approx(expected["probability"].item(), abs=0.005)
        assert rt.mean() == pytest.approx(expected["mean_rt"].item(), rel=0.02)


def test_posterior_simulation_carries_the_uncertainty(study):
    fits = ddmx.fit(study(2, 100), Spec(p_outlier=0), "hierarchical")
    point, drawn = (
        ddmx.simulate(fits, repeats=500, seed=0, posterior=flag)["rt"].mean("trial").var("repeat")
        for flag in (False, True)
    )
    assert (drawn > 1.3 * point).all()
    with pytest.raises(ddmx.DdmxError, match="hierarchical"):
        ddmx.simulate(ddmx.fit(study(1, 50)), posterior=True)
