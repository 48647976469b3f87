import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ddmx import DdmxError
from ddmx.experiments import Experiment, check, run

MODELS = {"plain": {"model": "ddm"}, "biased": {"model": "ddm", "z": "free"}}
LOSSES = pd.DataFrame(
    {
        "task": ["x"] * 4 + ["$y^"] * 4,
        "subject": [1, 2, 3, 4] * 2,
        "old": [10, 12, 11, 60, 14, 9, 13, 12],
        "new": [9, 12.5, 8, 20, 11, 50, 12, np.nan],
    }
)
TABLE = {"path": "losses.csv", "group": "task", "losses": {"cost": {"Old": "old", "New": "new"}}}


@pytest.fixture
def declare(tmp_path, pilot):
    LOSSES.to_csv(tmp_path / "losses.csv", index=False)

    def experiment(rivals=None, **options):
        data = {"one": pilot.query("block == 1"), "two": pilot.query("block == 2")}
        analyses = [{"kind": "paired_losses", **options}]
        return Experiment(data=data, models=rivals or {}, analyses=analyses, folder=tmp_path)

    return experiment


def test_fits_of_all_data_sets_are_paired_in_the_declared_order(declare):
    options = {"losses": ["nll", "bic", "performance"], "alternative": "greater"}
    outcome = run(declare(MODELS, models=["biased", "plain"], **options), quiet=True, n_jobs=1)
    assert outcome.ok
    loglik = np.hstack(
        [outcome.study.fits(data, list(MODELS))["loglik"] for data in ("one", "two")]
    )
    plain, biased = -2 * loglik + np.array([[3], [4]]) * np.log(120)
    tests = outcome.tables["paired_losses"].set_index(["scope", "loss"])
    for scope, rows in {"all fits": slice(8), "all of two": slice(4, 8)}.items():
        t, p = stats.ttest_rel(biased[rows], plain[rows], alternative="greater")
        found = tests.loc[(scope, "bic"), ["t", "pvalue", "pvalue_bonferroni"]]
        assert found.tolist() == pytest.approx([t, p, min(3 * p, 1)])
    assert tests.loc[("all fits", "nll"), "n_greater"] == 0


@pytest.mark.parametrize(
    ("judged", "kept"), [(["Old"], [0, 1, 2, 4, 5, 6]), (None, [0, 1, 2, 4, 6])]
)
def test_a_table_is_tested_with_and_without_its_excluded_fits(declare, tmp_path, judged, kept):
    experiment = declare(table=TABLE, exclude={"loss": "cost", "models": judged})
    outcome = run(experiment, tmp_path / "out", quiet=True, n_jobs=1)
    assert outcome.ok
    tests = outcome.tables["paired_losses"].set_index("scope")
    for scope, rows in {"kept fits": LOSSES.loc[kept], "all fits": LOSSES.dropna()}.items():
        expected = stats.ttest_rel(rows["old"], rows["new"])
        assert tests.loc[scope, ["t", "pvalue"]].tolist() == pytest.approx(list(expected))
    report = outcome.report.read_text()
    assert "for want of a loss: subjects 4 in $y^" in report
    assert "leaves out subjects 4 in x" in report


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["plain"]}, "compares two models, not plain"),
        ({"exclude": {"loss": "aic"}}, "Unknown loss to exclude by"),
        ({"exclude": {"models": ["plane"]}}, "Did you mean 'plain'"),
        ({"table": TABLE, "models": ["plain"]}, "replaces the fits"),
        ({"table": TABLE, "losses": ["bic"]}, "cannot apply to a table"),
        ({"table": TABLE | {"group": None}}, "Subject 1 has several rows"),
        ({"table": TABLE | {"published": "x"}}, "exactly one of path, published"),
        ({"table": TABLE | {"seperator": ";"}}, "Did you mean 'separator'"),
        ({"table": TABLE | {"losses": {"cost": {"Old": "old"}}}}, "same two models"),
        ({"table": TABLE | {"losses": {"cost": {"Old": "old", "New": "task"}}}}, "holds text"),
    ],
)
def test_mistakes_are_found_before_any_fit(declare, options, message):
    with pytest.raises(DdmxError, match=message):
        check(declare(MODELS, **options))


def test_models_that_keep_different_rows_are_refused(declare):
    trimmed = {"model": "ddm", "keep": {"rt": {"lt": 1}}}
    with pytest.raises(DdmxError, match="row filter"):
        check(declare(MODELS | {"biased": trimmed}))
