import html

import numpy as np
import pytest

import ddmx
from ddmx import DdmxError
from ddmx.experiments import check, list_analyses, load_experiment, run
from ddmx.experiments.output.overview import print_plan

MODELS = """
[models.apart]
model = "ddm"
t0 = 0.3
p_outlier = 0.01
population = "independent"

[models.full]
like = "apart"
population = "full"
correlation_shape = 2
"""
CORRELATION = 'kind = "population_correlation"\nmodels = ["full"]\nx = "v"\n'
HEAD = 'estimator = "hierarchical"'


def with_analyses(*analyses):
    return MODELS + "".join(f"[[analyses]]\n{one}\n" for one in analyses)


def test_the_report_has_factors_correlations_and_the_population(study_file, tmp_path, capsys):
    body = with_analyses(
        'kind = "bayes_factors"\nbaseline = "apart"\nprior = { apart = 3, full = 1 }',
        CORRELATION + 'y = "a"',
        CORRELATION + 'y = "group"\nname = "group"',
        'kind = "drift_sensitivity"\nmodels = ["apart"]',
    )
    experiment = load_experiment(study_file(body, HEAD))
    print_plan(experiment := experiment, check(experiment))
    plan = capsys.readouterr().out
    assert all(word in plan for word in ("population", "independent", "Beta(2,"))
    outcome = run(experiment, tmp_path / "out", quiet=True, n_jobs=1)
    fits, tables = outcome.study.fits("pilot"), outcome.tables
    assert ddmx.Spec.from_fits(fits, "full").correlation_shape == 2
    apart, full = (fits["models"][m]["log_marginal"].sel(prior_scale=1) for m in ("apart", "full"))
    odds = np.exp(full.item() - apart.item())
    assert tables["bayes_factors"]["probability"][1] == pytest.approx(odds / (odds + 3))
    cov = fits["models/full/posterior"]["group_cov"].values
    r = cov[..., 0, 1] / np.sqrt(cov[..., 0, 0] * cov[..., 1, 1])
    assert tables["population_correlation"]["estimate"].item() == pytest.approx(np.median(r))
    assert tables["group"]["estimate"].item() < -0.5  # "low" sorts after "high".
    assert tables["drift_sensitivity"]["pvalue"].isna().all()
    page = html.unescape(outcome.report.read_text(encoding="utf-8"))
    assert "“apart” took all coefficients as independent over subjects" in page
    assert "all parameters correlate over subjects, with a Beta(2, 2) prior" in page
    assert "prior weights of 3 for apart and 1 for full" in page


@pytest.mark.parametrize(
    ("analysis", "head", "message"),
    [
        ('kind = "bayes_factors"', "", "needs the estimator hierarchical"),
        ('kind = "bayes_factors"\nmodels = ["full"]', HEAD, "needs 2 models"),
        ('kind = "bayes_factors"\nprior = { full = 1 }', HEAD, "each of apart and full"),
        (CORRELATION + 'y = "a"', "", "estimator hierarchical"),
        (CORRELATION.replace("full", "apart") + 'y = "a"', HEAD, 'apart on pilot.*"full"'),
        (CORRELATION + 'y = "block"', HEAD, "one value of block"),
        (CORRELATION + 'y = "a[block=1]"', HEAD, "discrete column of a"),
    ],
)
def test_mistakes_are_found_before_any_fit(study_file, analysis, head, message):
    with pytest.raises(DdmxError, match=message):
        check(study_file(with_analyses(analysis), head))


def test_every_analysis_words_its_methods_under_its_defaults():
    texts = {
        kind: cls().methods()
        for kind, cls in list_analyses().items()
        if not any(field.is_required() for field in cls.model_fields.values())
    }
    assert texts["bayes_factors"].endswith("equal prior odds.")
    assert all(text.endswith(".") for text in texts.values() if text)
