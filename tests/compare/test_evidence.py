import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import ddmx
from ddmx import DdmxError, FitWarning, Free, Prior, Spec, compare
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.tree import detail

DDM, FIXED = ddmx.get_model("ddm"), {"a": 1.5, "t0": 0.3}
PRIOR = Prior(mean=1, sd=1, effect_sd=0.5)
SPECS = {
    name: Spec(v=Free(formula, prior=PRIOR, shared=True), p_outlier=0, **FIXED)
    for name, formula in {"null": "~ 1", "effect": "~ x"}.items()
}


@pytest.fixture(scope="module")
def frame():
    x = np.tile([-0.5, 0.5], 120)
    drawn = DDM.simulate(240, 0, v=1 + 0.4 * x, **FIXED).to_dataframe()
    return drawn.assign(x=x, subject=np.arange(240) // 60)


@pytest.fixture(scope="module")
def fits(frame):
    return ddmx.fit(ddmx.read_trials(frame, quiet=True), SPECS, "hierarchical", n_jobs=1)


def by_quadrature(frame, effect_sd):
    mean, score = np.meshgrid(np.linspace(0, 2, 61), np.linspace(-5, 5, 81))
    v = mean[..., None] + effect_sd * score[..., None] * frame["x"].values
    loglik = DDM.logpdf(frame["rt"].values, frame["response"].values, v=v, **FIXED)
    density = np.sum(loglik, axis=-1) + stats.norm.logpdf(mean, 1) + stats.norm.logpdf(score)
    return logsumexp(density) + np.log(2 / 60 * 10 / 80)


def test_factors_match_quadrature_under_each_prior(fits, frame):
    found, null = compare.bayes_factors(fits, "null"), by_quadrature(frame, 0)
    assert found["log_marginal"][0] == pytest.approx(null, abs=0.05)
    for name, sd in {"log_bf": 0.5, "log_bf_narrow": 0.25, "log_bf_wide": 1}.items():
        assert_allclose(found[name], [0, by_quadrature(frame, sd) - null], atol=0.06)
        assert 0 == found[f"{name}_se"][0] < found[f"{name}_se"][1] < 0.06
    odds = np.exp(found["log_bf"][1].item())
    assert_allclose(found["probability"], np.array([1, odds]) / (1 + odds))
    weighed = compare.bayes_factors(fits, prior={"effect": 1, "null": 4})
    assert_allclose(weighed["probability"], np.array([4, odds]) / (4 + odds))
    assert weighed["log_bf"].max() == 0


def test_the_recording_interval_does_not_count_as_evidence(fits, frame):
    spec = Spec(**SPECS["null"].to_dict() | {"rt_resolution": 0.001})
    other = ddmx.fit(ddmx.read_trials(frame, quiet=True), {"ms": spec}, "hierarchical", n_jobs=1)
    found = compare.bayes_factors([fits, other], "null")
    assert found["log_bf"].sel(model="ms") == pytest.approx(0, abs=0.1)


def test_stored_fits_give_the_same(fits, tmp_path):
    ddmx.save(fits, tmp_path / "fits.nc")
    assert compare.bayes_factors(ddmx.load(tmp_path / "fits.nc")).equals(
        compare.bayes_factors(fits)
    )


def test_some_subjects_do_not_inherit_the_marginal_likelihood(fits, tmp_path):
    selected = FittedModel.of(fits, "null").select([0, 1])
    assert "log_marginal" not in detail(selected)
    ddmx.save(fits.sel(subject=[0, 1]), tmp_path / "part.nc")
    parts = selected, fits.sel(subject=[0, 1]), fits.sel(subject=2), ddmx.load(tmp_path / "part.nc")
    for part in parts:
        with pytest.raises(DdmxError, match="fit these subjects alone"):
            compare.bayes_factors(part)
    assert compare.bayes_factors(fits)["converged"].all()


def test_what_cannot_be_compared_is_refused(fits, frame):
    fewer = ddmx.read_trials(frame[:200], quiet=True)
    other = ddmx.fit(fewer, {"other": SPECS["null"]}, "hierarchical", n_jobs=1, draws=200)
    old = fits.copy()
    del detail(old, "null")["log_marginal"]
    cases = [
        ([fits, other], {}, "different trials"),
        (ddmx.fit(fewer, SPECS, n_jobs=1), {}, "method='hierarchical'"),
        (old, {}, "Fit it again"),
        (fits, {"baseline": "nul"}, "Did you mean 'null'"),
        (fits, {"prior": {"null": 1}}, "each model a positive weight"),
        (fits, {"prior": {"null": 1, "effect": -1}}, "each model a positive weight"),
    ]
    for given, options, message in cases:
        with pytest.raises(DdmxError, match=message):
            compare.bayes_factors(given, **options)


def test_a_large_error_brings_a_warning(fits):
    loose = fits.copy(deep=True)
    detail(loose, "effect")["log_marginal_se"].values[2] = 0.8
    with pytest.warns(FitWarning, match=r"effect \(log_bf_wide_se = 0.80\)"):
        compare.bayes_factors(loose, "null")
