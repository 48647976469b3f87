from unittest.mock import Mock

import pytest
from numpy.testing import assert_allclose

import ddmx
from ddmx import DdmxError, compare
from ddmx.experiments import run
from ddmx.inference.estimators.registry import get_estimator

MODELS = """
[models.plain]
model = "ddm"
label = "Plain $1 <b>"

[models.biased]
model = "ddm"
z = "free"
"""


def analysis(kind, options=""):
    return f'\n[[analyses]]\nkind = "{kind}"\n{options}\n'


def test_analyses_of_point_fits(study_file, tmp_path, monkeypatch):
    path = study_file(
        MODELS
        + analysis("cross_validation", 'folds = 2\nbaseline = "plain"')
        + analysis("likelihood_ratio", 'pairs = [["plain", "biased"]]\nper_subject = true')
        + analysis("model_selection", 'split = "group"')
        + analysis("parameter_recovery", 'repeats = 2\nmodels = ["biased"]')
        + analysis("model_recovery", 'repeats = 2\ncriteria = ["aic"]'),
        head="seed = 4",
    )
    monkeypatch.setattr(get_estimator("mle"), "fit", fit := Mock(wraps=get_estimator("mle").fit))
    outcome = run(path, tmp_path / "out", n_jobs=1)
    assert outcome.ok
    # Two models; each in two folds; one in two repeats; each on two repeats of both.
    assert fit.call_count == 2 + 4 + 2 + 8
    tables, fits = outcome.tables, outcome.study.fits("pilot")
    expected = compare.cross_validate(fits, "plain", folds=2, seed=4)
    assert_allclose(tables["cross_validation"]["delta_elpd"], expected["delta_elpd"])
    gain = fits["loglik"].diff("model").values[0]
    assert_allclose(tables["likelihood_ratio"][["statistic", "df"]], [[2 * gain.sum(), 4]])
    assert_allclose(tables["likelihood_ratio-subjects"]["statistic"], 2 * gain)
    assert_allclose(tables["model_selection"].groupby("group")["frequency"].sum(), [1, 1])
    expected = compare.parameter_recovery(fits, "biased", repeats=2, seed=4)
    assert_allclose(tables["parameter_recovery"]["bias"], expected["bias"])
    expected = compare.model_recovery(fits, "aic", repeats=2, seed=4)
    rows = tables["model_recovery"].query("level == 'subject'")
    assert_allclose(rows[["selected plain", "selected biased"]], expected["by_subject"][0])
    figures = {file.stem.split("-")[0] for file in (tmp_path / "out" / "figures").iterdir()}
    assert {"cross_validation", "parameter_recovery", "model_recovery"} <= figures

    fit.reset_mock()
    again = run(path, tmp_path / "out", n_jobs=1)
    assert again.ok
    fit.assert_not_called()
    assert again.tables["model_recovery"].equals(tables["model_recovery"])


def test_loo_and_waic(study_file, tmp_path):
    body = MODELS + analysis("loo") + analysis("loo", 'criterion = "waic"\nname = "waic"')
    head = 'estimator = { method = "hierarchical", chains = 2, draws = 100, tune = 100 }'
    outcome = run(study_file(body, head), tmp_path / "out", n_jobs=1)
    expected = ddmx.compare.waic(outcome.study.fits("pilot"))
    assert_allclose(outcome.tables["waic"]["elpd"], expected["elpd"])
    assert_allclose(outcome.tables["loo"]["elpd"], expected["elpd"], atol=1)
    # Chains this short do not pass the convergence checks.
    assert not outcome.tables["loo"]["reliable"].any()


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (analysis("loo"), "needs the estimator hierarchical"),
        (analysis("cross_validation", "folds = 1"), "folds"),
        (analysis("cross_validation", 'baseline = "plane"'), "Did you mean 'plain'"),
        (analysis("likelihood_ratio", 'pairs = [["plain"]]'), "needs two models"),
        (analysis("likelihood_ratio", 'pairs = [["biased", "plain"]]'), "not a special case"),
        (analysis("model_selection", 'models = ["plain"]'), "needs 2 models"),
        (analysis("model_recovery", 'criteria = ["dic"]'), "Unknown criterion"),
        ("keep = { block = 1 }" + analysis("model_recovery"), "row filter"),
    ],
)
def test_mistakes_are_caught_before_fitting(study_file, tmp_path, declared, message):
    with pytest.raises(DdmxError, match=message):
        run(study_file(MODELS + declared), tmp_path / "out")
