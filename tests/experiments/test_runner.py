import html

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure as Canvas

import ddmx
from ddmx.experiments import Analysis, Data, Experiment, Figure, FromFit, Model, Table, run
from ddmx.experiments.analyses import Estimates, InformationCriteria

PLAIN = ddmx.Spec("ddm")
TABLES = [InformationCriteria(), Estimates()]


@pytest.fixture
def go(tmp_path, pilot):
    def go(**declared):
        experiment = Experiment(
            **{"data": {"pilot": pilot}, "models": {"m": PLAIN}, "analyses": TABLES} | declared
        )
        return run(experiment, tmp_path, n_jobs=1, quiet=True)

    return go


def page(outcome):
    return html.unescape(outcome.report.read_text(encoding="utf-8"))


class Counts(Analysis):
    """Trial counts."""

    uses_fits = False

    def run(self, study):
        yield Table(
            "Counts", study.stack(lambda d: study.trials(d)["rt"].count("trial").to_dataframe())
        )
        figure = Canvas()
        figure.subplots().plot([0, 1])
        yield Figure("A line", figure)


def test_a_run_gives_what_fit_gives(go, pilot, tmp_path):
    specs = {"m": PLAIN, "blocks": ddmx.Spec("ddm", v="~ C(block)", z="~ prevresp")}
    outcome = go(models=specs, seed=3)
    direct, saved = (
        ddmx.fit(ddmx.read_trials(pilot), specs, seed=3),
        ddmx.load(tmp_path / "results.nc"),
    )
    assert outcome.ok
    xr.testing.assert_equal(saved.to_dataset(), direct.to_dataset())

    criteria = pd.read_csv(tmp_path / "tables/information_criteria.csv").set_index("model")
    for name, per_subject in {"m": 4, "blocks": 7}.items():
        aic = 2 * 4 * per_subject - 2 * direct["loglik"].sel(model=name).sum().item()
        assert criteria.loc[name, "aic"] == pytest.approx(aic)

    estimates = outcome.tables["estimates"].query("model == 'blocks'")
    assert estimates.groupby("parameter")["condition"].agg(set).to_dict() == {
        "a": {"all"},
        "p_outlier": {"all"},
        "t0": {"all"},
        "v": {"block=1", "block=2"},
        "z": {"prevresp=-1", "prevresp=1"},
    }
    drift = direct["v"].sel(model="blocks")
    expected = drift.isel(condition=drift["block"] == 2).mean("condition")
    np.testing.assert_allclose(estimates.query("condition == 'block=2'")["estimate"], expected)
    assert "4 subjects, 960 trials" in page(outcome)
    assert "All fits maximised the likelihood" in page(outcome)


def test_a_row_filter_is_for_its_fit_alone(go, pilot, tmp_path):
    models = {"m": PLAIN, "slow": Model(model=PLAIN, keep={"rt": {"gt": 0.5}})}
    outcome = go(models=models, analyses=[Counts()])
    slow = (pilot["rt"] > 0.5).sum()
    saved = ddmx.load(tmp_path / "results.nc")
    assert saved["pilot.slow"]["n_trials"].sum() == slow
    assert saved["pilot"]["n_trials"].sum() == outcome.tables["trial-counts"]["rt"].sum() == 960
    (row,) = outcome.tables["data-exclusions"].to_dict("records")
    assert (row["from"], row["rows"]) == ("fits of slow", 960 - slow)


def test_staged_fits_take_each_subjects_estimates(go, pilot, tmp_path):
    data = {f"b{block}": Data(trials=pilot, keep={"block": block}) for block in (1, 2)}
    models = {
        "last": Model(like="second", a=FromFit(fit="second")),
        "second": Model(model="ddm", data=["b2"], t0=FromFit(fit="first", data="b1")),
        "first": Model(model="ddm", data=["b1"]),
    }
    outcome = go(data=data, models=models)
    assert outcome.ok
    assert page(outcome).count("from a fit to the same data") == 1
    saved = ddmx.load(tmp_path / "results.nc")
    first, later = saved["b1"].to_dataset().sel(model="first"), saved["b2"].to_dataset()
    np.testing.assert_allclose(later["t0"].sel(model="second"), first["t0"])
    np.testing.assert_allclose(later["a"].sel(model="last"), later["a"].sel(model="second"))
    assert later["n_params"].sel(subject=1).to_series().to_dict() == {"last": 2, "second": 3}


def test_a_split_runs_an_analysis_for_each_group(go, tmp_path):
    outcome = go(analyses=[Estimates(split="group"), Counts(split="group")], figure_formats=["pdf"])
    drift = outcome.tables["estimates-summary"].query("parameter == 'v'").set_index("group")
    assert drift["mean"].to_dict() == pytest.approx({"low": 0.6, "high": 1.6}, abs=0.25)
    assert list(drift["subjects"]) == [2, 2]
    figures = {path.name for path in (tmp_path / "figures").iterdir()}
    assert figures == {"trial-counts-high.pdf", "trial-counts-low.pdf"}
    assert page(outcome).count("data:image/svg+xml") == 2


def test_a_split_refits_what_ties_the_groups_together(go, pilot):
    spec = ddmx.Spec("ddm", v="shared")
    outcome = go(models={"m": spec}, analyses=[InformationCriteria(split="group")])
    alone = ddmx.fit(ddmx.read_trials(pilot.query("group == 'low'")), {"m": spec}, seed=0)
    aic = outcome.tables["information_criteria"].set_index("group")["aic"]
    assert aic["low"] == pytest.approx(2 * 7 - 2 * alone["loglik"].sum().item())


def test_failures_cost_nothing_else(go, monkeypatch):
    class Broken(Analysis):
        def run(self, study):
            raise KeyError("oops")

    def fit(trials, specs, **options):
        if "bad" in specs:
            raise RuntimeError("no luck")
        return working(trials, specs, **options)

    working = ddmx.fit
    monkeypatch.setattr(ddmx, "fit", fit)
    models = {"bad": PLAIN, "m": PLAIN, "heir": Model(model=PLAIN, t0=FromFit(fit="bad"))}
    outcome = go(models=models, analyses=[Broken(title="Broken"), InformationCriteria()])
    causes = ["RuntimeError: no luck", "needs bad on pilot", "“Broken” failed: KeyError: 'oops'"]
    for cause, problem in zip(causes, outcome.problems, strict=True):
        assert cause in problem
        assert problem in page(outcome)
    assert list(outcome.tables["information_criteria"]["model"]) == ["m"]

    monkeypatch.undo()
    assert go(models=models).computed == [("pilot", "bad"), ("pilot", "heir")]


def test_an_unconverged_fit_is_a_problem_also_when_reused(go):
    for _ in range(2):
        outcome = go(estimator={"method": "hierarchical", "chains": 2, "draws": 30, "tune": 30})
        (problem,) = outcome.problems
        assert "m on pilot did not converge" in problem
        assert not outcome.tables["convergence"]["converged"].any()
        assert outcome.tables["estimates-summary"]["mean"].isna().all()
        assert "Information criteria (includes unconverged fits)" in page(outcome)
        assert "2 chains of 30 draws after 30 tuning steps" in page(outcome)
    assert outcome.computed == []


def test_group_estimates_and_slopes_come_from_the_fit(go, pilot):
    noisy = pilot.assign(pupil=np.random.default_rng(0).normal(size=len(pilot)))
    spec, sampler = ddmx.Spec("ddm", a="~ pupil", z="~ prevresp"), {"chains": 2, "draws": 100}
    outcome = go(
        data={"pilot": noisy},
        models={"m": spec},
        estimator={"method": "hierarchical", "tune": 100, **sampler},
        analyses=[Estimates()],
    )
    fit = outcome.study.fits("pilot")["models/m"]
    group = outcome.tables["estimates-group"].set_index(["parameter", "condition"])
    draws = fit["posterior/z_group"].sel(z_condition="prevresp=1")
    assert group.loc[("z", "prevresp=1"), "upper"] == pytest.approx(draws.quantile(0.975).item())
    slopes = outcome.tables["estimates-coefficients"].query("coefficient == 'a:pupil'")
    np.testing.assert_allclose(slopes["estimate"], fit["coef"].sel(coefficient="a:pupil"))


def test_rivals_are_fitted_to_the_same_trials_when_a_column_has_gaps(go, pilot):
    data = {"pilot": Data(trials=pilot.drop(columns=["prevresp", "block"]), history=True)}
    models = {"m": PLAIN, "history": ddmx.Spec("ddm", z="~ prevresp")}
    outcome = go(data=data, models=models, analyses=[InformationCriteria()])
    assert outcome.ok
    assert (outcome.study.fits("pilot")["n_trials"] == 239).all()
    assert outcome.tables["data-exclusions"][["from", "rows"]].values.tolist() == [["all fits", 4]]


def test_map_repeats_only_the_jobs_that_changed(go, tmp_path):
    def mean_rt(trials, scale, log):
        with open(log, "a") as file:  # noqa: PTH123
            file.write(f"{scale} ")
        return pd.DataFrame({"mean": [scale * trials["rt"].mean().item()]})

    class Means(Analysis):
        scales: list[int]

        def run(self, study):
            jobs = [(study.trials("pilot"), scale, str(tmp_path / "log")) for scale in self.scales]
            yield Table("Means", pd.concat(study.map(mean_rt, jobs)))

    go(analyses=[Means(name="means", scales=[1, 2])])
    means = go(analyses=[Means(name="means", scales=[3, 1])]).tables["means"]["mean"]
    assert means[0] == pytest.approx(3 * means[1])
    assert (tmp_path / "log").read_text() == "1 2 3 "


def test_labels_stay_text(go, pilot, tmp_path):
    label = "<script>$x_1$ & [bold]"
    data = Data(trials=pilot.assign(subject=pilot["subject"].map("=A{}".format)), label=label)
    outcome = go(title=label, data={"pilot": data}, analyses=[Estimates(title=label, name="../up")])
    assert "<script>" not in outcome.report.read_text(encoding="utf-8")
    assert label in page(outcome)
    assert pd.read_csv(tmp_path / "tables/up.csv")["subject"][0] == "'=A1"
