"""Effects of items, crossed with subjects."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ddmx
from ddmx import DdmxError, Free, Spec
from ddmx.data import as_trials
from ddmx.inference.design.encoding import Encoding
from ddmx.inference.fitted.model import FittedModel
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


@settings(max_examples=10)
@given(
    st.permutations(range(12)), st.sampled_from(["id {}".format, float, int]), st.integers(0, 999)
)
def test_names_of_items_and_order_of_rows_change_only_labels(table, order, kind, seed):
    names = dict(zip(WORDS, map(kind, order), strict=True))
    other = table.assign(word=table["word"].map(names)).sample(frac=1, random_state=seed)
    before, after = design_of(table, **CROSSED), design_of(other, **CROSSED)
    moved = np.arange(31)
    for one in after.items[:2]:
        moved[4:][one.span] = [4 + one.span.start + one.levels.index(names[w]) for w in WORDS]
    coefs, renamed = some_coefs(before), np.empty((3, 31))
    renamed[:, moved] = coefs
    value, gradient = Likelihood.of_trials(after)(renamed, np.arange(3))
    expected = Likelihood.of_trials(before)(coefs, np.arange(3))
    np.testing.assert_allclose(value, expected[0])
    np.testing.assert_allclose(gradient[:, moved], expected[1], atol=1e-9)


EFFECTS = np.linspace(-1.5, 1.5, 12)


@pytest.fixture(scope="module")
def fitted(study, tmp_path_factory):
    """Trials with large item effects, and their fit after saving and loading."""
    word = np.random.default_rng(4).integers(12, size=6 * 150)
    frame = study(subjects=6, n=150, v=lambda frame: 1 + EFFECTS[word] + 0.3 * frame["pupil"])
    frame["word"] = np.array(WORDS)[word]
    spec = Spec(v="~ pupil + (1 | subject) + (1 | word)", a=1.5, t0=0.3, p_outlier=0)
    path = tmp_path_factory.mktemp("items") / "fits.nc"
    ddmx.save(ddmx.fit(frame, spec, "hierarchical", chains=2, draws=700), path)
    return frame, ddmx.load(path)


def densities(frame, coefs, effects):
    """Return the log density of each trial of `fitted`, for one set of coefficients."""
    intercept, slope = np.asarray(coefs, float)[frame["subject"]].T
    v = (
        intercept
        + slope * frame["pupil"]
        + np.asarray(effects)[pd.Index(WORDS).get_indexer(frame["word"])]
    )
    values = {"v": (v * frame["stimulus"]).to_numpy(), "a": 1.5, "t0": 0.3}
    return ddmx.get_model("ddm").logpdf(frame["rt"].values, frame["response"].values, **values)


def test_a_fit_scores_trials_with_its_item_effects(fitted):
    frame, fits = fitted
    node = fits["models/ddm"]
    assert np.corrcoef(node["item_solution"], EFFECTS)[0, 1] > 0.95
    assert node["shared"].values.tolist() == [False, True]
    expected = densities(frame, node["solution"], node["item_solution"])
    np.testing.assert_allclose(ddmx.pointwise_loglik(fits).values.ravel(), expected, atol=1e-7)
    assert fits["loglik"].sum().item() == pytest.approx(expected.sum())
    some = (frame["word"] > "w08") & (frame["subject"] == 4)
    scores = ddmx.pointwise_loglik(fits, trials=frame[some])
    np.testing.assert_allclose(scores.values.ravel(), expected[some], atol=1e-7)
    part = FittedModel.of(fits).select([2, 4])
    np.testing.assert_allclose(
        ddmx.pointwise_loglik(part), expected.reshape(6, -1)[[2, 4]], atol=1e-7
    )


def test_each_draw_scores_trials_with_its_own_item_effects(fitted, monkeypatch):
    monkeypatch.setattr("ddmx.inference.fitted.draws.BLOCK_VALUES", 1400 * 7)
    frame, fits = fitted
    draw = fits["models/ddm/posterior"].isel(chain=1, draw=5)
    loglik = ddmx.compare.to_arviz(fits)["log_likelihood"]["loglik"]
    expected = densities(frame, draw["coef"], draw["item_effect"])
    np.testing.assert_allclose(loglik[1, 5], expected, atol=1e-6)
    assert 10 < ddmx.compare.loo(fits)["p_eff"].item() < 22


def test_predictions_are_for_the_named_item_or_else_an_average_one(fitted):
    _, fits = fitted
    node, grid = (
        fits["models/ddm"],
        pd.DataFrame({"subject": 2, "stimulus": 1, "pupil": [0.0] * 12}),
    )
    for trials, by, effects in [
        (grid.assign(word=WORDS), "word", node["item_solution"].values),
        (grid, (), 0.0),
    ]:
        upper = ddmx.predict(fits, by=by, trials=trials)["probability"].sel(response=1)
        v = node["solution"].values[2, 0] + effects
        np.testing.assert_allclose(upper.values[0], 1 / (1 + np.exp(-1.5 * v)), atol=1e-4)
    with pytest.raises(DdmxError, match=r"'new', which is not among the 12.*average item"):
        ddmx.predict(fits, trials=grid.assign(word="new"))
    with pytest.raises(DdmxError, match="holds 2 of the 12 item effects"):
        ddmx.predict(fits.isel(item=[0, 1]))


@pytest.mark.parametrize("posterior", [False, True])
def test_simulations_keep_the_differences_between_items(fitted, posterior):
    frame, fits = fitted
    answers = ddmx.simulate(fits, repeats=40, seed=1, posterior=posterior)["response"]
    correct = answers.values.reshape(40, -1) == frame["stimulus"].values
    expected = 1 / (1 + np.exp(-1.5 * (1 + EFFECTS)))
    by_word = pd.Series(correct.mean(axis=0)).groupby(frame["word"]).mean()
    np.testing.assert_allclose(by_word, expected, atol=0.13)


@pytest.mark.filterwarnings("ignore::ddmx.FitWarning")
def test_refits_have_item_effects_too(fitted):
    frame, fits = fitted
    table = ddmx.compare.parameter_recovery(fits, repeats=1, n_jobs=1, chains=2, draws=200)
    # The intercepts share the error of the items' mean, which their differences do not.
    error = table["estimate"] - table["true"]
    assert error.std("subject").max() < 0.2
    assert abs(error.sel(quantity="v:pupil")).max() < 0.15
    model, held = FittedModel.of(fits), frame.index.to_numpy() % 5 == 0
    scores = model.held_out_loglik(held, 0)[0]
    average = model.loglik(model.coefs[:, :2])[held]
    assert scores.sum() > average.sum() + 10
