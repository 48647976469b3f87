"""Effects of items, crossed with subjects."""

import numpy as np
import pandas as pd
import pytest

import ddmx
from ddmx import DdmxError, Free, Spec
from ddmx.data import as_trials
from ddmx.inference.design.encoding import Encoding
from ddmx.inference.fitting import build_design
from ddmx.inference.likelihood import Likelihood

CROSSED = {"v": "~ level + (1 | word) + (1 | voice)", "a": "~ (1 | word)", "p_outlier": 0}
WORDS, VOICES = [f"w{k:02}" for k in range(12)], [3, 10, 200]


@pytest.fixture(scope="module")
def table(study):
    frame, rng = study(n=60), np.random.default_rng(1)
    frame = frame.assign(word=rng.choice(WORDS, 180), voice=rng.choice(VOICES, 180))
    return frame[:-7]


def design_of(table, **roles):
    return build_design(Spec("ddm", **roles), as_trials(table), "hierarchical")


def some_coefs(design):
    """Return coefficients by subject, followed by item effects."""
    rng, usual = np.random.default_rng(2), {"t0": -1.6, "v": 1.0, "a": 0.4}
    centre = [usual.get(name, 0) for name in design.names] + [0] * design.n_items
    return centre + 0.1 * rng.normal(size=(3, len(centre)))


def by_hand(table, coefs):
    """Return each trial's log density under `CROSSED`."""
    t0, a, v, hard = coefs[table["subject"], :4].T
    word, voice = np.searchsorted(WORDS, table["word"]), np.searchsorted(VOICES, table["voice"])
    a_word, v_word, v_voice = coefs[table["subject"], [4 + word, 16 + word, 28 + voice]]
    v = (v + hard * (table["level"] == "hard") + v_word + v_voice) * table["stimulus"]
    values = {"v": v.to_numpy(), "a": np.exp(a + a_word), "t0": np.exp(t0)}
    return ddmx.get_model("ddm").logpdf(table["rt"].values, table["response"].values, **values)


@pytest.mark.parametrize("planned", [True, False])
def test_likelihood_and_gradient_are_those_of_the_densities(table, planned):
    design = design_of(table, **CROSSED)
    likelihood, coefs = Likelihood.of_trials(design), some_coefs(design)
    assert likelihood.plan is not None

    def total(coefs):
        return np.bincount(table["subject"], by_hand(table, coefs))

    evaluate = likelihood if planned else likelihood.unplanned
    value, gradient = evaluate(coefs, np.arange(3), True)
    slopes = [(total(coefs + step) - total(coefs - step)) / 2e-6 for step in 1e-6 * np.eye(31)]
    np.testing.assert_allclose(value, total(coefs), rtol=1e-8)
    np.testing.assert_allclose(gradient, np.transpose(slopes), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(likelihood.by_trial(coefs), by_hand(table, coefs), atol=1e-7)


def test_effects_that_are_not_passed_are_constants(table):
    design = design_of(table, **CROSSED)
    likelihood, coefs, subjects = Likelihood.of_trials(design), some_coefs(design), np.arange(3)
    for effects, held in [(coefs[0, 4:], likelihood.with_items(coefs[0, 4:])), (0, likelihood)]:
        coefs[:, 4:] = effects
        value, gradient = held(coefs[:, :4], subjects)
        np.testing.assert_allclose(value, np.bincount(table["subject"], by_hand(table, coefs)))
        np.testing.assert_allclose(gradient, likelihood(coefs, subjects)[1][:, :4])


def test_a_wall_holds_item_effects_too(table):
    design = design_of(table, v=Free("~ pupil + (1 | word)", bounds=(0.9, 1.1)), p_outlier=0)
    likelihood, coefs = Likelihood.of_trials(design), some_coefs(design)
    values = np.tile([-1.6, 0.4, 1.0, 0.0], (3, 1))
    beyond = likelihood.by_trial(np.c_[values, np.full((3, 12), 5.0)])
    np.testing.assert_allclose(beyond, likelihood.by_trial(values + np.array([0, 0, 0.1, 0])))
    assert np.isfinite(likelihood(coefs, np.arange(3))[1]).all()


def test_items_are_stored_and_are_neither_conditions_nor_coefficients(study):
    table = study(n=2000).assign(item=lambda frame: frame.index % 1500)[:-1]
    table.loc[0, "item"] = np.nan
    design = design_of(table, v="~ level + (1 | item)", p_outlier=0)
    assert design.names == ["t0", "a", "v", "v:level[T.hard]"]
    assert list(design.conditions) == ["level"]
    assert design.scored.left_out == {"no value for item": 1}
    stored = Encoding.from_json(design.encoding.to_json(), design.spec).items
    assert repr(stored) == repr({"item": list(range(1500))})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ level + (level | word)", r"Write \(1 \| word\)"),
        ("~ (1 | voice/word)", "an id for each combination"),
        ("~ (1 | voice:word)", "an id for each combination"),
        ("~ word + (1 | word)", "both a term and a grouping"),
        ("~ 1 | word", "brackets of its own"),
        ("~ level * (1 | word)", "brackets of its own"),
        ("~ level - (1 | word)", "brackets of its own"),
        ("~ ( | word)", "brackets of its own"),
        ("~ (1 | level)", "at least 3 items"),
        ("~ (1 | person)", "restates the subject"),
        ("~ (1 | pupil)", "every trial is an item"),
        ("~ (1 | speed)", "restates each trial's RT"),
        ("~ (1 | response)", "to predict"),
        ("~ (1 | wrod)", "Did you mean 'word'"),
    ],
)
def test_refused_item_terms(table, formula, message):
    speed = pd.qcut(table["rt"], 40, labels=False)
    with pytest.raises(DdmxError, match=message):
        design_of(table.assign(person=table["subject"] + 7, speed=speed), v=formula)


@pytest.mark.parametrize("method", ["mle", "gsquare"])
def test_point_estimators_refuse_items(table, method):
    with pytest.raises(DdmxError, match="method='hierarchical', or remove"):
        ddmx.fit(table, Spec(v="~ (1 | word)"), method)
