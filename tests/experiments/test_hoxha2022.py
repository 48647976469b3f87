"""The experiment file against the numbers that the paper prints."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ddmx.experiments import Experiment, run

FILE = Path(__file__).parents[2] / "experiments" / "hoxha2022.toml"
SUBJECTS = [2, 5, 14]


@pytest.fixture(scope="module")
def tables(published):
    """The tables that need no fit."""
    experiment = Experiment(**tomllib.loads(FILE.read_text()))
    analyses = [analysis for analysis in experiment.analyses if not analysis.uses_fits]
    free = experiment.model_copy(update={"models": {}, "analyses": analyses})
    outcome = run(free, quiet=True, n_jobs=1)
    assert outcome.ok
    return outcome.tables


@pytest.fixture(scope="module")
def refits(published):
    """All fits and their losses, for a few subjects."""
    declared = tomllib.loads(FILE.read_text())
    for data in declared["data"].values():
        data["keep"] = data.get("keep", {}) | {"subject": SUBJECTS}
    declared["analyses"] = [a for a in declared["analyses"] if a.get("name") == "table5-fair"]
    outcome = run(Experiment(**declared), quiet=True, n_jobs=1)
    assert len(outcome.study.fitted) == 13
    return outcome


def test_descriptives(tables):
    table = tables["descriptives"].set_index(["measure", "condition"])[["mean", "sd"]]
    assert (1000 * table.loc["mean_rt"]).round().values.tolist() == [
        [535, 61], [539, 56], [531, 69], [531, 74], [541, 30]
    ]  # fmt: skip
    assert (100 * table.loc[("p_stimulus_upper", "all")]).round(2).tolist() == [49.82, 2.42]


def test_tables_1_to_4(tables):
    accuracy, rt = tables["tables1-3"], tables["tables2-4"]
    assert accuracy["effect"].tolist() == ["shown", "mapping", "interaction"]
    assert [f"{ss:.3e}" for ss in accuracy["ss"]] == ["1.249e-05", "8.608e-05", "1.758e-04"]
    assert accuracy["F"].round(3).tolist() == [0.299, 0.447, 4.202]
    assert accuracy["pvalue"].round(3).tolist() == [0.590, 0.510, 0.052]
    assert rt[["ss", "ss_error", "df_error", "F", "pvalue"]].round(3).values.tolist() == [
        [1201.903, 11303.230, 23, 2.446, 0.132],
        [1438.081, 184867.754, 23, 0.179, 0.676],
        [370.446, 11303.230, 23, 0.754, 0.394],
    ]


def test_table_5_from_the_authors_losses(tables):
    kept = tables["table5-published"].query("scope == 'kept fits'")
    assert kept[["t", "df", "pvalue", "cohen_d"]].round(3).values.tolist() == [
        [2.241, 47, 0.015, 0.324],
        [2.207, 47, 0.016, 0.319],
        [-0.357, 47, 0.639, -0.052],
    ]


def test_table_6_from_the_authors_estimates(tables):
    table = tables["table6-published-loadings"].set_index("variable").round(3)
    assert table.loc["variance explained"].dropna().tolist() == [0.344, 0.242, 0.236]
    loadings = table.drop(index="variance explained", columns="uniqueness").stack()
    assert loadings[loadings.abs() > 0.4].to_dict() == {
        ("a", "PC1"): -0.942, ("k", "PC1"): 0.912, ("x0", "PC1"): 0.649, ("x0", "PC2"): 0.626,
        ("v", "PC2"): -0.795, ("z", "PC2"): 0.780, ("sz", "PC3"): 0.907, ("b", "PC3"): 0.847,
    }  # fmt: skip
    assert table["uniqueness"].dropna().to_dict() == {
        "a": 0.104, "k": 0.141, "x0": 0.181, "v": 0.227, "z": 0.320, "sz": 0.111, "b": 0.166
    }  # fmt: skip


def test_figure_8_from_the_authors_estimates(tables, reference):
    both = tables["table6-published"].merge(reference("hoxha_correlations.csv"))
    assert len(both) == 21
    np.testing.assert_allclose(both[["r", "pvalue"]], both[["r_44", "p_44"]], rtol=1e-8)


def test_parameter_and_trial_counts_are_those_behind_the_authors_bics(refits, published):
    stored = pd.read_csv(published / "hoxha2022" / "performance_assessment.csv")
    stored = stored.set_index(["Dataset", "Subject"]).sort_index()
    names = {"faces": "Binary classification"}
    for data in refits.study.data:
        rows = stored.loc[names.get(data, f"Wagenmakers ({data})")].loc[SUBJECTS]
        for model, name in {"nlddm": "nlDDM", "ddm": "DDM"}.items():
            fits = refits.study.fits(data, model)
            penalty = rows[f"BIC ({name})"] - 2 * rows[f"LogLoss ({name})"]
            ours = fits["n_params"] * np.log(fits["n_trials"])
            assert ours.values[0] == pytest.approx(penalty.values, abs=1e-6)


def test_the_fair_protocol_counts_t0_and_not_the_noise(refits):
    counts = {
        data: refits.study.fits(data, ["nlddm_fair", "ddm_fair"])["n_params"].values[:, 0].tolist()
        for data in refits.study.data
    }
    assert counts == {"faces": [6, 7], "accuracy": [8, 9], "speed": [3, 3]}
    assert set(refits.tables["table5-fair"].query("scope == 'all fits'")["n"]) == {9}


def test_later_stages_hold_the_earlier_estimates(refits):
    fits = refits.study.fits
    np.testing.assert_allclose(fits("faces", "ddm")["t0"], fits("faces", "nlddm")["t0"], 1e-12)
    for model, held in {"nlddm": "repeller", "ddm": "v"}.items():
        for name in (model, f"{model}_fair"):
            np.testing.assert_allclose(fits("speed", name)[held], fits("accuracy", name)[held])


def test_the_fair_fits_reach_the_best_known_likelihoods(refits, reference):
    best = reference("hoxha_best_fits.csv").set_index("subject").loc[SUBJECTS, "loglik"]
    found = refits.study.fits("faces", "nlddm_fair")["loglik"].values[0]
    assert found == pytest.approx(best.values, abs=0.1)
