"""RT cut-offs and deadlines, against probabilities built from a model's own pdf and cdf."""

import numpy as np
import pytest

import ddmx
from ddmx import FitWarning, Spec
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.search.local import Search
from ddmx.inference.fitting import build_design
from ddmx.inference.likelihood import Likelihood

MODELS = {"ddm": {"sv": 0.7}, "ddm with st0": {"st0": 0.2}, "ou": {"leak": 1.0}}


def timed_out(frame, deadline):
    late = frame["rt"] > deadline
    return frame.assign(rt=frame["rt"].mask(late), response=frame["response"].mask(late))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("low", "high", "deadline"),
    [(0.5, 1.4, None), (0.5, np.inf, None), (0, 1.2, 1.6), (0.5, 3, 1.2)],
)
def test_the_likelihood_is_conditional_on_being_kept(study, name, low, high, deadline):
    model, values = ddmx.get_model(name.split()[0]), {"v": 1, "a": 2, "t0": 0.3} | MODELS[name]
    frame = timed_out(study(1, 150, a=2.0).drop(columns="stimulus"), deadline or np.inf)
    trials = ddmx.read_trials(frame, keep={"rt": {"gt": low, "lt": high}}, quiet=True)
    fits = ddmx.fit(trials, Spec(model, p_outlier=0.1, deadline=deadline, **values))

    def by(time):
        return 0.9 * model.cdf(time, [-1, 1], **values).sum() + 0.1 * min(time / 5, 1)

    late = 1 - by(deadline) if deadline else 0
    kept = by(min(high, deadline or np.inf)) - by(low) + late
    rt, response = trials["rt"].values[0], trials["response"].values[0]
    each = np.where(np.isnan(rt), late, 0.9 * model.pdf(rt, response, **values) + 0.01)
    np.testing.assert_allclose(ddmx.pointwise_loglik(fits)[0], np.log(each / kept), atol=2e-3)

    predicted = ddmx.predict(fits)
    assert predicted["probability"].sum() == pytest.approx(1 - late / kept, abs=1e-4)
    simulated = ddmx.simulate(fits, repeats=300, seed=1)
    assert low <= simulated["rt"].min() and simulated["rt"].max() <= high
    assert simulated["omitted"].mean() == pytest.approx(late / kept, abs=0.01)
    upper = simulated["rt"].where(simulated["response"] == 1).mean()
    assert upper == pytest.approx(predicted["mean_rt"].sel(response=1).item(), rel=0.015)


@pytest.mark.parametrize("formula", ["~ level", "~ pupil"])
@pytest.mark.parametrize(
    "options",
    [{"rt_range": (0.4, 1.3)}, {"deadline": 1.0}, {"deadline": 1.5, "rt_range": (0.4, 1.0)}],
    ids=str,
)
def test_the_compiled_route_equals_the_general_one_and_its_differences(study, formula, options):
    trials = ddmx.read_trials(timed_out(study(2, 80), options.get("deadline", np.inf)), quiet=True)
    spec = Spec(v=formula, z="free", sv="free", noise="free", **options)
    likelihood = Likelihood.of_trials(Space(build_design(spec, trials, "hierarchical"), True))
    search, subjects = Search(likelihood, 0), np.arange(2)
    size = len(search.width)
    x = search.centre() + 0.05 * search.width * np.random.default_rng(0).normal(size=(2, size))
    value, gradient = likelihood(x, subjects)
    assert likelihood.plan
    for actual, expected in zip(
        likelihood.unplanned(x, subjects, True), (value, gradient), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)
    for k, step in enumerate(1e-6 * np.eye(size)):
        slope = (likelihood(x + step, subjects)[0] - likelihood(x - step, subjects)[0]) / 2e-6
        np.testing.assert_allclose(gradient[:, k], slope, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("model", "method"), [("ddm", "mle"), ("ddm", "gsquare"), ("ou", "mle")])
def test_a_filter_does_not_bias_the_fit_unless_it_is_ignored(study, model, method):
    frame, fixed = study(1, 20000, v=0.8, a=2.0), {"leak": 0} if model == "ou" else {}
    trials = ddmx.read_trials(frame, keep={"rt": {"lt": frame["rt"].quantile(0.9)}}, quiet=True)
    fits = ddmx.fit(trials, Spec(model, **fixed), method)
    assert fits["status"] == "ok" and abs(fits["a"] - 2) < 0.04 and abs(fits["v"] - 0.8) < 0.04
    with pytest.warns(FitWarning, match="rt_range"):
        ignored = ddmx.fit(trials, {"ignored": Spec(model, rt_range=False, **fixed)}, method)
    assert ignored["a"] < 1.92 and "abruptly" in ignored["status"].item()
    with pytest.raises(ddmx.DdmxError, match="cannot be compared"):
        ddmx.compare.information_criteria([fits, ignored])


def test_time_outs_need_a_policy(study):
    frame = timed_out(study(1, 5000, v=0.8, a=2.1), 1.5)
    with pytest.raises(ddmx.DdmxError, match="deadline"):
        ddmx.fit(frame)
    dropped = ddmx.read_trials(frame, unanswered="drop", quiet=True)
    with pytest.warns(FitWarning, match="rt_range"):
        ddmx.fit(dropped)
    with pytest.warns(FitWarning, match="rt_range"):
        ddmx.fit(frame.dropna(), Spec(deadline=1.5))
    for trials in (frame, dropped):
        fits = ddmx.fit(trials, Spec(deadline=1.5))
        assert fits["status"] == "ok" and abs(fits["a"] - 2.1) < 3 * fits["a_se"]


def test_one_omission_long_after_the_answers_is_a_lapse(study):
    frame = study(1, 400)
    clean = ddmx.fit(frame, Spec(deadline=10))
    frame.loc[0, ["rt", "response"]] = np.nan
    assert abs(ddmx.fit(frame, Spec(deadline=10))["a"] - clean["a"]) < 0.2 * clean["a_se"]
