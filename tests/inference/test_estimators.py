"""Every registered model through every registered estimator, and what a new estimator gets."""

import numpy as np
import pandas as pd
import pytest

import ddmx
from ddmx import DdmxError, Given, Spec, compare
from ddmx.errors import check_count
from ddmx.inference.describe import describe
from ddmx.inference.estimators import registry
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.point import MaximumLikelihood
from ddmx.inference.estimators.registry import get_estimator, list_estimators, register_estimator
from ddmx.inference.results.tree import settings_of

# A new model needs a line here.
TRUTH = {
    "ddm": {"v": 1.0, "a": 1.6},
    "nlddm": {"k": 2.0, "repeller": -0.4, "a": 2.0},
    "ou": {"v": 1.5, "leak": 2.0, "a": 1.4},
    "double_well": {"mu": 1.0, "alpha": 1.0, "a": 1.5},
    "linear_bound": {"v": 1.0, "rate": 0.5, "a": 2.2},
    "exponential_bound": {"v": 1.0, "rate": 0.8, "a": 2.2},
}
T0 = [0.3, 0.5]
SHORT = {"chains": 1, "draws": 120, "tune": 80}


@pytest.mark.filterwarnings("ignore:.*use more draws")
@pytest.mark.parametrize("method", list_estimators())
@pytest.mark.parametrize("name", ddmx.list_models())
def test_every_estimator_recovers_every_model(name, method):
    model, estimator, truth = ddmx.get_model(name), get_estimator(method), TRUTH[name]
    drawn = [model.simulate(2000, seed=s, t0=t0, **truth) for s, t0 in enumerate(T0)]
    frame = pd.concat(
        one[["rt", "response"]].to_dataframe().assign(subject=s) for s, one in enumerate(drawn)
    )
    options = {key: value for key, value in SHORT.items() if key in estimator.options}
    fits = ddmx.fit(frame, Spec(name, p_outlier=0), method, **options)
    found = fits.dataset.isel(model=0, condition=0)
    for parameter, value in (truth | {"t0": T0}).items():
        assert (abs(found[parameter] - value) < 4 * found[f"{parameter}_se"]).all(), parameter
    np.testing.assert_allclose(found["t0"], T0, atol=0.06)

    at_truth = [
        model.logpdf(one["rt"], one["response"], t0=t0, **truth).sum()
        for one, t0 in zip(drawn, T0, strict=True)
    ]
    # Twice the gain of a maximum is chi-squared. A posterior mean may fall a little short.
    if estimator.sampled:
        gain, least = found["loglik"].values - at_truth, -2
    else:
        true = Spec(name, p_outlier=0, t0=Given({"subject": [0, 1], "value": T0}), **truth)
        fixed = ddmx.fit(frame, true, method)
        assert fits["converged"].all() and fixed["converged"].all()
        gain, least = found["loglik"].values - fixed["loglik"].values[0], -1e-3
        if not estimator.binned:
            np.testing.assert_allclose(fixed["loglik"][0], at_truth, atol=0.02)
    assert ((least < gain) & (gain < 8)).all()


class FirstTrials(Estimator):
    """Maximum likelihood of each subject's first trials."""

    name = "first"
    options = {"count": lambda name, value: check_count(name, value, 20)}  # noqa: RUF012
    seconds_per_trial = 1e-5

    def fit(self, design, seed, workers, bin_by, count=100):
        fitted = MaximumLikelihood().fit(
            design.take(design.scored.position < count), seed, workers, ()
        )
        fitted.settings["count"] = count
        return fitted

    def wording(self, settings):
        return f"maximised the likelihood of the first {settings['count']} trials"


@pytest.fixture
def first(monkeypatch):
    monkeypatch.setattr(registry, "_ESTIMATORS", dict(registry._ESTIMATORS))
    register_estimator(FirstTrials())


def test_a_new_estimator_needs_only_its_registration(first, study, tmp_path):
    frame = study(2, 300)
    specs = {"plain": Spec(outlier_window=5), "level": Spec(v="~ level", outlier_window=5)}
    ddmx.save(ddmx.fit(frame, specs, "first", count=150), tmp_path / "fits.nc")
    fits, expected = (
        ddmx.load(tmp_path / "fits.nc"),
        ddmx.fit(frame.groupby("subject").head(150), specs),
    )
    np.testing.assert_allclose(fits["v"], expected["v"], atol=1e-4)
    np.testing.assert_allclose(
        *(compare.information_criteria(one)["bic"] for one in (fits, expected)), atol=1e-4
    )
    assert (fits["method"] == "first").all()
    assert "first 150 trials" in get_estimator("first").wording(settings_of(fits, "plain"))
    assert describe(specs["level"], frame, "first").equals(describe(specs["level"], frame))
    assert (compare.parameter_recovery(fits, "plain", repeats=2, count=150)["n"] == 4).all()
    assert np.isfinite(compare.cross_validate(fits, folds=2)["elpd"]).all()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("frist", {}, "Did you mean 'first'"),
        ("first", {"count": 5}, "count must be a whole number, at least 20; got 5"),
        ("first", {"cuont": 50}, "Did you mean 'count'"),
        ("first", {"draws": 50}, "draws applies only to method='hierarchical'"),
        ("mle", {"count": 50}, "count applies only to method='first'"),
        ("mle", {"sead": 1}, "Did you mean 'seed'"),
        ("hierarchical", {"tune": 9}, "tune must be a whole number, at least 10"),
        ("hierarchical", {"chains": 1.5}, "chains must be a whole number"),
    ],
)
def test_options_are_checked_by_their_estimator(first, study, method, options, message):
    with pytest.raises(DdmxError, match=message):
        ddmx.fit(study(1, 50), "ddm", method, **options)


def test_a_name_is_kept_for_the_class_that_took_it(first):
    class Other(FirstTrials):
        pass

    register_estimator(FirstTrials())
    with pytest.raises(DdmxError, match="'first' is taken"):
        register_estimator(Other())
