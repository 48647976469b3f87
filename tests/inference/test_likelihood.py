import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ddmx
from ddmx import Free, Given, Spec
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.search.local import Search
from ddmx.inference.fitting import build_design
from ddmx.inference.likelihood import Likelihood

MODEL = ddmx.get_model("ddm")
FIXED = {"v": 1.0, "a": 2.0, "t0": 0.3}


def loglik(frame, **spec):
    return float(ddmx.fit(frame, Spec(**FIXED | {"p_outlier": 0.05} | spec))["loglik"].sum())


@pytest.mark.parametrize("coding", ["stimulus", "accuracy", "response"])
def test_codings_and_lapses_follow_their_definitions(study, coding):
    frame = study(1, 100)
    sign = frame["stimulus"] if coding == "stimulus" else 1
    side = frame["response"] * (frame["stimulus"] if coding == "accuracy" else 1)
    density = MODEL.pdf(frame["rt"], side, v=sign * 1.0, v_bias=0.3, z=0.4, a=2, t0=0.3)
    expected = np.log(0.95 * density + 0.005).sum()
    assert loglik(frame, coding=coding, v_bias=0.3, z=0.4) == pytest.approx(expected)


def test_a_signed_strength_gives_its_sign_and_zero_no_signal(study):
    frame = study(1, 90).assign(stimulus=np.tile([-27, 0, 3], 30))
    density = MODEL.logpdf(frame["rt"], frame["response"], **FIXED | {"v": np.tile([-1, 0, 1], 30)})
    assert loglik(frame, p_outlier=0) == pytest.approx(density.sum())


def test_rt_resolution_uses_the_interval_probability(study):
    frame = study(1, 60).drop(columns="stimulus")
    high, low = (MODEL.cdf(frame["rt"] + d, frame["response"], **FIXED) for d in (0.01, -0.01))
    expected = np.log(0.95 * (high - low) / 0.02 + 0.005).sum()
    assert loglik(frame, rt_resolution=0.02) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("deadline", [1.0, "limit"])
@pytest.mark.parametrize(("lapses", "expected"), [(0, 0.41523), (0.05, 0.43446)])
def test_an_omission_is_a_censored_trial(deadline, lapses, expected):
    frame = pd.DataFrame({"rt": [0.6, np.nan], "response": [1, np.nan], "limit": 1.0})
    fits = ddmx.fit(frame, Spec(**FIXED, deadline=deadline, p_outlier=lapses))
    assert np.exp(ddmx.pointwise_loglik(fits).values[0, 1]) == pytest.approx(expected, abs=1e-5)
    assert fits["n_trials"].item() == 2


@pytest.mark.parametrize("method", ["mle", "hierarchical"])
@pytest.mark.parametrize(
    "spec",
    [
        Spec(v="~ level", z="~ prevresp", v_bias="free", sv="shared", p_outlier="free"),
        Spec(v="~ pupil", a="~ pupil + level", t0="~ pupil", z="~ pupil", sv="~ pupil"),
        Spec(z="free", sz="free", st0="free", deadline=1.2),
        Spec(z="shared", sz="~ level", a=Free("~ 0 + level", bounds=(0.5, 3)), rt_resolution=0),
        Spec(z=Given({"subject": [0, 1], "value": [0.3, 0.6]}), sz="free", v="~ pupil"),
    ],
    ids=repr,
)
def test_gradient_in_the_coefficients(study, spec, method):
    likelihood = Likelihood.of_trials(
        Space(build_design(spec, ddmx.read_trials(study(2, 70)), method), method != "mle")
    )
    search, subjects = Search(likelihood, 0), np.arange(2)
    rng = np.random.default_rng(0)
    x = search.centre() + 0.02 * search.width * rng.normal(size=(2, len(search.width)))
    x[:, search.is_t0] = likelihood.design.terms["t0"].link.coefficient(0.22)
    gradient = likelihood(x, subjects)[1]
    for k, step in enumerate(1e-6 * np.eye(x.shape[1])):
        slope = (likelihood(x + step, subjects)[0] - likelihood(x - step, subjects)[0]) / 2e-6
        np.testing.assert_allclose(gradient[:, k], slope, rtol=1e-4, atol=1e-3)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_trial_order_does_not_matter(study, seed):
    frame, spec = study(1, 150), Spec(v="~ level", z="free")
    shuffled = ddmx.fit(frame.sample(frac=1, random_state=seed), spec)
    for name, expected in ddmx.fit(frame, spec).dataset[["loglik", "v", "z", "t0"]].items():
        np.testing.assert_allclose(shuffled[name], expected, atol=1e-5)


def test_g_squared_reproduces_the_worked_example(published):
    path = Path(__file__).parents[1] / "reference" / "urai_gsquared_example.json"
    example = json.loads(path.read_text())
    frame = pd.read_csv(published / "urai2018/visual_motion_2afc.csv").query("subj_idx == 109")

    def by_history(*values):
        return Given({"subject": [109, 109], "prevresp": [-1, 1], "value": list(values)})

    history = {"z": by_history(0.48, 0.52), "v_bias": by_history(-0.1, 0.1)}
    spec = Spec(v=1.5, sv=0.5, a=1.3, t0=0.35, p_outlier=0.05, sparse_cells="keep", **history)
    fits = ddmx.fit(frame, spec, method="gsquare")
    assert fits["g_squared"].item() == pytest.approx(example["g_squared"], abs=1e-5)
    assert -2 * fits["loglik"].item() == pytest.approx(example["objective"], abs=1e-5)
