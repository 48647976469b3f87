"""Fits that need the general solver, against the closed form and the best known optima."""

import numpy as np
import pandas as pd
import pytest

import ddmx
from ddmx import Free, Spec
from ddmx.inference.design.space import Space
from ddmx.inference.fitting import build_design
from ddmx.inference.likelihood import Likelihood
from ddmx.models.ddm import ConstantDrift


class Unaided(ConstantDrift):
    """The DDM without its closed form."""

    name = "unaided"


def test_deadlines_and_formulas_give_the_closed_form_fit(study):
    frame = study(2, 300)
    frame.loc[frame.rt > 1.2, ["rt", "response"]] = np.nan
    options = {"v": "~ level", "z": "free", "deadline": 1.2}
    fits = ddmx.fit(frame, {"exact": Spec(**options), "solved": Spec(Unaided(), **options)})
    for name, tolerance in {"loglik": 0.02, "v": 0.01, "z": 0.002, "v_se": 0.005}.items():
        np.testing.assert_allclose(fits[name][1], fits[name][0], atol=tolerance)


def test_a_covariate_is_never_rounded(study):
    trials = ddmx.read_trials(study(1, 40))
    x, subjects = np.array([[-1.5, 0.4, 1.0, 0.8]]), np.array([0])
    exact, solved = (
        Likelihood.of_trials(
            Space(
                build_design(Spec(model, v="~ pupil", p_outlier=0.05), trials, "hierarchical"), True
            )
        )(x, subjects)
        for model in ("ddm", Unaided())
    )
    np.testing.assert_allclose(solved[0], exact[0], atol=2e-3)
    np.testing.assert_allclose(solved[1], exact[1], rtol=2e-3, atol=0.02)


def test_the_general_solver_gives_the_closed_form_posterior(study):
    specs = {"exact": Spec(), "solved": Spec(Unaided())}
    fits = ddmx.fit(study(4, 200), specs, "hierarchical", draws=500, seed=1)
    assert fits["converged"].all() and abs(fits["dic"].diff("model")) < 1.5
    for name in ("v", "a", "t0"):
        error = fits[f"{name}_se"][0] * np.sqrt(2 / fits["ess"].min())
        assert (abs(fits[name][1] - fits[name][0]) < 4 * error).all()
        np.testing.assert_allclose(fits[f"{name}_se"][1], fits[f"{name}_se"][0], rtol=0.15)


def test_the_default_is_safe_when_starts_reach_the_bounds():
    truth = {"k": 3.0, "repeller": -0.8, "a": 3.0}
    trials = ddmx.get_model("nlddm").simulate(400, seed=1, t0=0.3, sz=1, noise=0.3, **truth)
    trials["rt"] = trials["rt"].round(3)
    fixed = {"sz": 1, "noise": 0.3}
    fits = ddmx.fit(
        trials, {"free": Spec("nlddm", **fixed), "true": Spec("nlddm", t0=0.3, **fixed, **truth)}
    )
    assert fits["converged"].all() and 0 <= fits["loglik"][0] - fits["loglik"][1] < 8
    assert fits["t0"][0].item() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("seed", [0, 7])
def test_best_known_nlddm_fits_are_reached(published, reference, seed):
    best = reference("hoxha_best_fits.csv")
    frame = pd.read_csv(published / "hoxha2022/RT_data.csv").query("RT < 2000")
    trials = ddmx.read_trials(frame[frame["Subject"].isin(best["subject"])], rt_unit="ms")
    spec = Spec(
        "nlddm",
        a=Free(bounds=(0.2, 10)),
        k=Free(bounds=(0.1, 10)),
        repeller=Free("~ stimulus", bounds=(-1, -0.5)),
        t0=Free("~ stimulus", bounds=(0.1, 0.6)),
        **{"noise": 0.3, "sz": 1, "p_outlier": 0.02, "outlier_window": 2, "coding": "accuracy"},
    )
    fits = ddmx.fit(trials, spec, seed=seed)
    np.testing.assert_allclose(fits["loglik"][0], best["loglik"], atol=0.1)
    assert fits["converged"].all() and fits["repeller_at_limit"][0, 0].all()
