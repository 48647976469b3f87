import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ddmx import DdmxError
from ddmx.experiments import Experiment, check, run

KIND = "parameter_correlations"
MODELS = {"plain": {"model": "ddm"}, "blocks": {"model": "ddm", "v": "~ C(block)"}}
VARIABLES = {"a": {"model": "plain", "parameter": "a"}, "v": {"model": "blocks", "parameter": "v"}}
ESTIMATES = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 3)), columns=["a", "v1", "v2"])
ESTIMATES = ESTIMATES.assign(subject=range(11, 19), noise=0.3, stuck=[1] * 6 + [2, 3])
TABLE = {"path": "fits.csv", "variables": {"a": "a", "v": ["v1", "v2"]}}


@pytest.fixture
def declare(tmp_path, pilot):
    ESTIMATES.to_csv(tmp_path / "fits.csv", index=False)

    def experiment(fitted=None, **options):
        analyses = [{"kind": KIND, **options}]
        return Experiment(
            data={"d": pilot}, models=fitted or {}, analyses=analyses, folder=tmp_path
        )

    return experiment


def only_pair(outcome):
    assert outcome.ok
    (row,) = outcome.tables[KIND].to_dict("records")
    return row["n"], row["r"], row["pvalue"]


def test_parameters_of_two_models_are_correlated_over_subjects(declare):
    outcome = run(declare(MODELS, variables=VARIABLES), quiet=True, n_jobs=1)
    a = outcome.study.fits("d", "plain")["a"].values.ravel()
    v = outcome.study.fits("d", "blocks")["v"].values[0].mean(axis=1)
    assert only_pair(outcome) == pytest.approx((4, *stats.pearsonr(a, v)))


def test_shrunken_estimates_are_refused_unless_that_procedure_is_named(declare, tmp_path):
    models = MODELS | {"plain": {"model": "ddm", "estimator": "hierarchical"}}
    with pytest.raises(DdmxError, match=r"a holds estimates .*population_correlation"):
        check(declare(models, variables=VARIABLES))
    named = declare(models, variables=VARIABLES, procedure="shrunken", pca={})
    outcome = run(named, tmp_path / "out", quiet=True, n_jobs=1)
    assert only_pair(outcome)[0] == 4
    assert outcome.report.read_text().count("were tested as if they were data") >= 2


def test_a_table_can_have_a_row_for_each_condition_and_leave_subjects_out(declare):
    outcome = run(declare(table=TABLE, average=False, without=[12]), quiet=True, n_jobs=1)
    rows = ESTIMATES.query("subject != 12")
    expected = stats.pearsonr([*rows["a"], *rows["a"]], [*rows["v1"], *rows["v2"]])
    assert only_pair(outcome) == pytest.approx((14, *expected))


def test_variables_that_hardly_vary_are_named(declare, tmp_path):
    table = TABLE | {"variables": {name: name for name in ("a", "v1", "noise", "stuck")}}
    options = {"pca": {"components": 1}, "scatter": [["a", "noise"], ["a", "v1"]]}
    outcome = run(declare(table=table, **options), tmp_path / "out", quiet=True, n_jobs=1)
    assert outcome.ok
    report = outcome.report.read_text()
    assert "noise does not vary" in report
    assert "stuck is 1 in 6 of 8 rows" in report
    shares = outcome.tables[f"{KIND}-loadings"].set_index("variable").loc["variance explained"]
    largest = np.linalg.eigvalsh(ESTIMATES[["a", "v1", "stuck"]].corr())[-1]
    assert shares["PC1"] == pytest.approx(largest / 3)
    assert len(list((tmp_path / "out" / "figures").iterdir())) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "two or more variables"),
        ({"variables": VARIABLES, "table": TABLE}, "two or more variables"),
        ({"variables": VARIABLES, "scatter": [["a", "z"]]}, "Unknown variable 'z'"),
        ({"variables": VARIABLES, "without": [9]}, "Unknown subject 9"),
        ({"variables": VARIABLES, "pca": {"rotation": "promax"}}, "Unknown rotation"),
        ({"variables": VARIABLES | {"k": {"model": "plain", "parameter": "k"}}}, "of plain 'k'"),
        ({"variables": VARIABLES | {"k": {"model": "plane", "parameter": "a"}}}, "'plain'"),
        ({"table": TABLE | {"variables": {"a": ["a"], "v": ["v1", "v2"]}}}, "each condition"),
        ({"table": TABLE | {"variables": {"a": "a", "v": "v3"}}}, "v3"),
    ],
)
def test_mistakes_are_found_before_any_fit(declare, options, message):
    with pytest.raises(DdmxError, match=message):
        check(declare(MODELS, **options))
