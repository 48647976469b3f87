import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ddmx
from ddmx import DdmxError, FitWarning, Spec, compare
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.fitted.quantities import quantity_weights
from ddmx.inference.fitted.variation import Variation
from ddmx.inference.results.tree import detail

SHORT = {"chains": 2, "draws": 1000, "n_jobs": 1}
PLAIN = {"p_outlier": 0.01, "t0": 0.3, "a": 1.5}


def correlated(rng, count, matrix):
    """Return normal scores whose sample correlations are exactly those of a matrix."""
    scores = rng.normal(size=(count, len(matrix)))
    scores = np.linalg.qr(scores - scores.mean(axis=0))[0] * np.sqrt(count)
    return (scores @ np.linalg.cholesky(matrix).T).T


def answered(frame, v, seed=0):
    drawn = ddmx.get_model("ddm").simulate(len(frame), seed, v=np.asarray(v), a=1.5, t0=0.3)
    return ddmx.read_trials(frame.assign(rt=drawn["rt"], response=drawn["response"]), quiet=True)


@pytest.fixture(scope="module")
def noisy():
    """80 subjects with 12 trials a session. Drifts correlate by 0.8, and by 0.7 with a score."""
    matrix = [[1, 0.8, 0.7], [0.8, 1, 0.7], [0.7, 0.7, 1]]
    first, second, score = correlated(np.random.default_rng(0), 80, matrix)
    subject, session = np.repeat(np.arange(80), 24), np.tile([1, 2], 960)
    frame = pd.DataFrame({"subject": subject, "session": session, "score": score[subject]})
    frame = frame.assign(
        tiny=5 - 1e-6 * frame["score"].where(subject >= 3),
        half=np.where(frame["score"] > 0, "upper", "lower"),
        third=np.array(["x", "y", "z"])[subject % 3],
        same=1.0,
        age=np.exp(frame["score"]),
        pupil=np.random.default_rng(1).normal(3, 1, len(frame)),
    )
    return answered(frame, 0.8 + 0.6 * np.where(session == 1, first[subject], second[subject]))


@pytest.fixture(scope="module")
def fits(noisy):
    specs = {
        "effect": Spec(v="~ C(session)", **PLAIN),
        "cells": Spec(v="~ 0 + C(session)", **PLAIN),
    }
    return ddmx.fit(noisy, specs, "hierarchical", **SHORT)


@pytest.fixture(scope="module")
def unpooled(noisy):
    return ddmx.fit(noisy, Spec(v="~ C(session)", **PLAIN), n_jobs=1)


def planned(trials, **roles):
    return Variation.planned(Spec(**PLAIN | roles), trials, "hierarchical")


@pytest.fixture(scope="module")
def design():
    cells = [(stim, dose) for stim in ("win, lose", "a b", "c]") for dose in (-1, 0.5)]
    frame = pd.DataFrame(cells * 10 + cells[:1] * 30, columns=["stim", "the dose"])
    frame = frame.assign(theta=np.arange(90.0), subject=np.arange(90) // 45)
    roles = {"v": "~ stim + `the dose` + theta", "a": "free"}
    return planned(answered(frame, np.ones(90)), **roles).design


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a", {"a": 1}),
        ("`v:theta` - 0.5 * a", {"v:theta": 1, "a": -0.5}),
        ("v[stim=a b, the dose=-1]", {"v": 1, "v:the dose": -1, "v:theta": 44.5}),
        ("v[`the dose`=.50]-v[the dose=-1.0]", {"v:the dose": 1.5}),
        (
            """-v[stim="win, lose"] + v[ stim = 'c]' ]""",
            {"v:stim[T.win, lose]": -1, "v:stim[T.c]]": 1},
        ),
        (
            "v",
            {"v": 1, "v:the dose": -0.25, "v:theta": 44.5}
            | {"v:stim[T.win, lose]": 1 / 3, "v:stim[T.c]]": 1 / 3},
        ),
    ],
)
def test_a_quantity_weighs_conditions_equally(design, text, expected):
    assert set(expected) <= set(design.names)
    weights = [expected.get(name, 0) for name in design.names]
    assert_allclose(quantity_weights(design, text), weights, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "Cannot read") for text in ("", "v a", "v[stim", "v[stim]", "v +", "v.real", 3)),
        ("t0", "Choose from: (a, v|v, a)"),
        ("v[stim=ab]", "Choose from: a b, c], win, lose"),
        ("v[stem=a b]", "Did you mean 'stim'"),
        ("v[theta=1]", "slope on theta"),
        ("v[stim=a b, stim=a b]", "two levels"),
        ("`theta`", "Did you mean 'v:theta'"),
    ],
)
def test_a_wrong_quantity_is_refused(design, text, message):
    with pytest.raises(DdmxError, match=message):
        quantity_weights(design, text)


def likeliest_correlation(trials):
    """Given the bounds and t0, a drift's likelihood is normal, so subjects integrate out."""
    frame = ddmx.data.to_frame(trials).eval("distance = 0.75 * response").eval("time = rt - 0.3")
    sums = frame.groupby(["subject", "session"])[["distance", "time"]].sum().unstack()
    drifts, errors = (sums["distance"] / sums["time"]).values, 1 / sums["time"].values

    def deviance(p):
        population = np.outer(p[2:4], p[2:4]) * [[1, np.tanh(p[4])], [np.tanh(p[4]), 1]]
        total, gaps = population + errors[:, :, None] * np.eye(2), drifts - p[:2]
        squares = np.einsum("si,sij,sj", gaps, np.linalg.inv(total), gaps)
        return np.linalg.slogdet(total)[1].sum() + squares

    return np.tanh(optimize.minimize(deviance, [0.8, 0.8, 0.6, 0.6, 0.5]).x[4])


def test_a_reliability_is_not_attenuated_however_the_formula_is_written(fits, noisy, unpooled):
    expected = likeliest_correlation(noisy)
    assert stats.pearsonr(*unpooled["v"].values[0].T).statistic < expected - 0.1
    pair = "v[session=1]", "v[session=2]"
    effect, cells = (compare.population_correlation(fits, m, *pair) for m in ("effect", "cells"))
    for found in (effect, cells):
        assert found["estimate"] == pytest.approx(expected, abs=0.05)
        assert found["p_above"] > 0.99 > 0.01 > found["p_below"]
    cov = detail(fits, "cells")["posterior"]["group_cov"].values
    assert_allclose(cells["draws"], cov[..., 0, 1] / np.sqrt(cov[..., 0, 0] * cov[..., 1, 1]))


def test_a_correlation_with_a_column_is_not_attenuated(fits, noisy):
    score, draws = noisy["score"].values[:, 0], detail(fits, "effect")["posterior"]["v"]
    naive = stats.pearsonr(draws.values[..., 0], score, axis=-1).statistic.mean()
    found = compare.population_correlation(fits, "effect", "v[session=1]", "score", **SHORT)
    assert naive < 0.55
    assert found["lower"] < 0.7 < found["upper"]
    assert found["estimate"] == pytest.approx(0.7, abs=0.1)
    with pytest.warns(FitWarning, match="leaves out 3 subjects"):
        odd = compare.population_correlation(fits, "cells", "v[session=1]", "tiny", **SHORT)
    assert odd["n"] == 77
    assert odd["estimate"] == pytest.approx(-found["estimate"].item(), abs=0.08)


def test_with_many_trials_it_is_the_partial_correlation_and_its_interval(monkeypatch):
    rng, subject = np.random.default_rng(2), np.repeat(np.arange(40), 150)
    v, score = correlated(rng, 40, [[1, 0.6], [0.6, 1]])
    group = np.arange(40) % 2
    v, score = v + group, 100 + 15 * (score - 3 * group)
    frame = pd.DataFrame({"subject": subject, "score": score[subject], "group": group[subject]})
    role = ddmx.Free("~ group + score", prior=ddmx.Prior(effect_sd=5))
    fit = ddmx.fit(answered(frame, v[subject]), Spec(v=role, **PLAIN), "hierarchical", **SHORT)
    monkeypatch.delattr(FittedModel, "with_column")
    found = compare.population_correlation(fit, None, "v", "score")
    expected = compare.correlate(v, score, given=group)
    for name, other in {"estimate": "r", "lower": "lower", "upper": "upper"}.items():
        assert found[name].item() == pytest.approx(expected[other].item(), abs=0.06)


@pytest.mark.parametrize(
    ("roles", "x", "column", "expected"),
    [
        (
            {"v": "~ session * half"},
            "v[session=2]",
            "half",
            {"v:half[T.upper]": 1, "v:session:half[T.upper]": 2},
        ),
        ({"v": "~ pupil * score"}, "`v:pupil`", "score", {"v:pupil:score": 1}),
        ({"v": "~ session + score", "population": "independent"}, "v", "score", {"v:score": 1}),
        ({"v": "~ session + score + (1 | subject)"}, "v[session=1]", "score", {"v:score": 1}),
        ({"v": "~ session + score"}, "v", "score", None),
        ({"v": "~ session * pupil + (1 + pupil | subject)"}, "v", "score", None),
        ({"v": "~ C(session) + scale(score)"}, "v[session=1]", "score", None),
        ({"v": "~ 0 + C(session):third"}, "v[third=x]", "half", None),
        ({"v": "~ score", "a": "free", "population": "full"}, "v", "score", None),
        ({"v": ddmx.Free("~ 1", bounds=(-3, 3))}, "v", "tiny", None),
    ],
)
def test_a_column_must_act_on_all_that_correlates_with_the_quantity(
    noisy, roles, x, column, expected
):
    model = planned(noisy, **roles)
    if expected is None:
        assert model.slope(x, column) is None
        wider = model.with_column(x, column)
        assert wider.slope(x, column).any()
        assert (~wider.space.shared).sum() == (~model.space.shared).sum()
        assert wider.design.terms["v"].link == model.design.terms["v"].link
    else:
        weights = [expected.get(name, 0) for name in model.design.names]
        assert_allclose(model.slope(x, column), weights, atol=1e-9)


@pytest.mark.parametrize(
    ("roles", "x", "y", "message"),
    [
        ({"a": "free"}, "v", "a", 'population="full"'),
        ({"v": "~ session", "population": "independent"}, "v[session=1]", "v[session=2]", "indep"),
        ({"v": "~ session + (1 + session || subject)"}, "v[session=1]", "v[session=2]", "indep"),
        ({"v": "~ session + (1 | subject)"}, "v[session=1]", "v[session=2]", "perfectly"),
        ({"a": "shared", "population": "full"}, "v", "a", "a does not vary"),
        ({"v": "~ half"}, "v", "v[half=upper] - v[half=lower]", "does not vary"),
        ({"v": "~ half"}, "v[half=upper]", "v[half=lower]", "correlate perfectly"),
        ({"v": "~ 0 + half", "a": "free", "population": "full"}, "v", "a", "Name one group"),
    ],
)
def test_a_correlation_that_the_model_cannot_give_is_refused(noisy, roles, x, y, message):
    with pytest.raises(DdmxError, match=message):
        planned(noisy, **roles).require_correlated(x, y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ("pupil", "subject 0 has several"),
        ("third", "numbers or two levels"),
        ("same", "values of same that differ"),
        ("scor", "Did you mean 'score'"),
        (np.arange(80), "as a column"),
    ],
)
def test_an_unfit_column_is_refused(fits, y, message):
    with pytest.raises(DdmxError, match=message):
        compare.population_correlation(fits, "effect", "v", y)


def test_a_transformed_column_is_refused(noisy):
    with pytest.raises(DdmxError, match="For a transform"):
        planned(noisy, v="~ log(age)").slope("v", "age")


def test_fits_without_a_population_of_their_own_are_refused(fits, unpooled):
    old = fits.copy()
    del detail(old, "cells")["posterior"]["group_cov"]
    cases = [(unpooled, None, "hierarchical"), (old, "cells", "Fit it again")]
    for fit, model, message in [*cases, (fits.isel(subject=slice(9)), "cells", "a selection")]:
        with pytest.raises(DdmxError, match=message):
            compare.population_correlation(fit, model, "v[session=1]", "v[session=2]")
