"""Designs in which a cell, a level or a parameter's room is not what it usually is."""

import numpy as np
import pandas as pd
import pytest

import ddmx
from ddmx import FitWarning, Free, Given, Spec
from ddmx.experiments import Experiment, run


def test_bounds_on_z_or_sz_apply_to_their_real_values(study):
    frame = study(1, 2500, z=0.62, sz=0.5, v=1.0)
    free = {"sz": "free", "z": "free"}
    specs = {
        "free": Spec(**free),
        "z": Spec(**free | {"z": Free(bounds=(0.35, 0.7))}),
        "both": Spec(**free | {"z": Free(bounds=(0.35, 0.7)), "sz": Free(bounds=(0, 0.8))}),
        "binding": Spec(**free | {"z": Free(bounds=(0.7, 0.9)), "sz": Free(bounds=(0.5, 0.9))}),
    }
    fits = ddmx.fit(frame, specs)
    for name in ("z", "sz", "loglik"):
        np.testing.assert_allclose(fits[name][1:3].values.ravel(), fits[name][0].item(), atol=0.01)
    assert fits["z"][3] == pytest.approx(0.7) and 0.5 <= fits["sz"][3] <= 0.6


def test_a_formula_keeps_its_shape_beside_a_free_sz_or_a_fixed_st0(study):
    x = np.random.default_rng(0).uniform(-1, 1, 2500)
    frame = study(1, 2500, z=0.5 + 0.15 * x, sz=0.4, t0=0.3 * np.exp(0.3 * x), st0=0.2).assign(x=x)
    spec = Spec(z=Free("~ x", link="identity"), sz="free", t0="~ x", st0=0.2, p_outlier=0)
    fits = ddmx.fit(frame, spec)
    for name, truth in {"z:x": 0.15, "t0:x": 0.3, "t0": np.log(0.3)}.items():
        found = fits["models/ddm"].dataset.sel(coefficient=name)
        assert abs(found["coef"] - truth) < 3 * found["coef_se"] < 0.12


def test_a_level_without_a_signal_has_no_drift_and_costs_no_parameter(study):
    coh = np.tile([0, 0.1, 0.2, 0.4], 400)
    frame = study(2, 800, v=lambda _: 5 * coh).assign(coh=coh)
    frame["stimulus"] *= np.sign(coh)
    fits = ddmx.fit(frame, {"slope": Spec(v="~ 0 + coh"), "levels": Spec(v="~ C(coh)")})
    assert fits["v"].sel(model="levels").isnull().values.tolist() == [[True] + [False] * 3] * 2
    assert (fits["status"] == "ok").all()
    assert ddmx.compare.likelihood_ratio(fits, "slope", "levels")["df"] == 4


@pytest.mark.parametrize("method", ["mle", "hierarchical"])
def test_a_cell_that_no_one_has_is_left_out(study, method):
    frame = study(3, 300).assign(side=lambda f: np.where(f.prevresp > 0, "l", "r"))
    whole, frame = frame, frame.query("level == 'easy' or side == 'l'")
    fits = ddmx.fit(frame, {"a": Spec(v="~ level * side"), "b": Spec(v="~ 0 + level:side")}, method)
    assert fits["converged"].all() and fits.sizes["condition"] == 3
    assert (
        abs(fits["v"][0] - fits["v"][1]) <= fits["v_se"][0] * (1 if method != "mle" else 0.01)
    ).all()
    assert ddmx.pointwise_loglik(fits, "a", trials=whole).count() == len(frame)


def test_time_outs_that_a_file_lacks_are_noticed_and_can_be_declared(study):
    frame = study(2, 2500, v=0.8, a=1.8).assign(limit=np.resize([0.8, 1.2, 3], 5000))
    late = frame["rt"] > frame["limit"]
    frame.loc[late, ["rt", "response"]] = np.nan
    frame = frame[~late | (frame["subject"] == 0)]
    with pytest.warns(FitWarning, match="unanswered='drop'"):
        assert (ddmx.fit(frame, Spec(deadline="limit"))["status"][0] == "ok").values.tolist() == [
            True,
            False,
        ]
    declared = ddmx.read_trials(frame.dropna(), unanswered="drop", quiet=True)
    fits = ddmx.fit(declared, Spec(deadline="limit"))
    assert (abs(fits["a"] - 1.8) < 3 * fits["a_se"]).all() and (fits["status"] == "ok").all()


def test_new_trials_keep_their_numbers_and_the_cut_offs(study):
    frame = study(1, 400, v=lambda f: 0.005 * f.index.to_numpy())
    trials = ddmx.read_trials(frame, keep={"rt": {"lt": 2.5}}, quiet=True)
    fits = ddmx.fit(trials, Spec(v="~ trial"))
    table = pd.DataFrame({"trial": [0, 399], "stimulus": 1, "late": [0, 1]})
    upper = ddmx.predict(fits, by="late", trials=table)["probability"].sel(response=1)[0]
    assert upper[0] < 0.65 and upper[1] > 0.9
    assert ddmx.data.rt_range(ddmx.simulate(fits, trials=table, seed=1)) == (0, 2.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Trial Type", "time", "density", "repeat", "value"])
def test_odd_column_names_pass_through_saving_plots_and_staged_fits(study, name, tmp_path):
    trials = ddmx.read_trials(study(1, 200)).rename(level=name)
    ddmx.save(ddmx.fit(trials, Spec(v=f"~ `{name}`")), tmp_path / "fits.nc")
    fits = ddmx.load(tmp_path / "fits.nc")
    assert ddmx.compare.contrast(fits, "v", name).item() == pytest.approx(np.diff(fits["v"]).item())
    pooled = ddmx.plot.pool(ddmx.predict(fits, by=name), name)
    np.testing.assert_allclose(
        pooled["n"].sum("response"), ddmx.plot.pool(trials, name)["n"].sum("response"), 1e-4
    )
    assert ddmx.simulate(fits, repeats=2).sizes["repeat"] == 2
    staged = ddmx.fit(trials, Spec(v=Given.from_fits(fits, "ddm", "v")))
    np.testing.assert_allclose(staged["loglik"], fits["loglik"], atol=1e-4)


def test_one_subject_of_a_result_can_be_compared(study):
    fits = ddmx.fit(study(2, 200), {"plain": Spec(), "level": Spec(v="~ level")})
    whole = ddmx.compare.information_criteria(fits, per_subject=True)["bic"].sel(subject=1)
    np.testing.assert_allclose(ddmx.compare.information_criteria(fits.sel(subject=1))["bic"], whole)


def test_a_split_compares_a_pooled_model_with_an_unpooled_one(study):
    frame = study(4, 150).assign(group=lambda f: np.where(f.subject < 2, "a", "b"))
    specs = {"own": Spec(), "shared": Spec(a="shared")}
    analyses = [{"kind": "information_criteria", "split": "group"}]
    outcome = run(
        Experiment(data={"d": frame}, models=specs, analyses=analyses), quiet=True, n_jobs=1
    )
    alone = ddmx.compare.information_criteria(ddmx.fit(frame.query("group == 'b'"), specs))
    table = outcome.tables["information_criteria"].query("group == 'b'")
    np.testing.assert_allclose(table["bic"], alone["bic"], atol=1e-3)


def test_a_between_subject_factor_of_numbers_is_refused_and_a_slow_value_is_nested(study):
    with pytest.raises(ddmx.DdmxError, match="hierarchical"):
        ddmx.fit(study(3, 50).assign(dose=lambda f: 10 * f.subject), Spec(v="~ C(dose)"))
    slow = ddmx.read_trials(study(1, 300, v=0.2, a=8.0, t0=7.0), rt_unit="s")
    fits = ddmx.fit(slow, {"fixed": Spec(t0=7), "free": Spec()})
    test = ddmx.compare.likelihood_ratio(fits, "fixed", "free")
    assert (test["df"], test["df_boundary"]) == (1, 0) and test["pvalue"] > 0.01
