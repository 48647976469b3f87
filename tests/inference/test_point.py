import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from statsmodels.tools.numdiff import approx_hess3

import ddmx
from ddmx import FitWarning, Free, Given, Spec

MODEL = ddmx.get_model("ddm")


def deviance(frame, v, a, t0, sv=0.0):
    density = MODEL.pdf(frame.rt, frame.response, v=v * frame.stimulus, a=a, t0=t0, sv=abs(sv))
    return -np.log(0.95 * density + 0.005).sum()


def near(fits, name, truth, ses=3.5):
    return bool((abs(fits[name] - truth) < ses * fits[f"{name}_se"]).all())


def test_optimum_and_errors_match_scipy_and_statsmodels(study):
    frame = study(1, 500)
    fits = ddmx.fit(frame, Spec(p_outlier=0.05))
    best = optimize.differential_evolution(
        lambda x: deviance(frame, *x), [(-3, 5), (0.3, 4), (0, 0.8)], rng=1, tol=1e-8
    )
    assert fits["loglik"].item() == pytest.approx(-best.fun, abs=1e-5)
    errors = np.sqrt(np.diag(np.linalg.inv(approx_hess3(best.x, lambda x: deviance(frame, *x)))))
    for name, value, error in zip(("v", "a", "t0"), best.x, errors, strict=True):
        assert fits[name].item() == pytest.approx(value, abs=error / 100)
        assert fits[f"{name}_se"].item() == pytest.approx(error, rel=0.01)


def test_shared_parameters_are_fitted_jointly(study):
    frame = study(2, 600, sv=1.2)
    fits = ddmx.fit(frame, Spec(sv="shared", p_outlier=0.05))
    parts = [part for _, part in frame.groupby("subject")]

    def joint(x):
        return deviance(parts[0], *x[:3], x[6]) + deviance(parts[1], *x[3:6], x[6])

    start = [1.2, 1.5, 0.29, 1.2, 1.5, 0.29, 1]
    best = optimize.minimize(joint, start, method="L-BFGS-B", bounds=[(0.1, 4)] * 7, tol=1e-13)
    errors = np.sqrt(np.diag(np.linalg.inv(approx_hess3(best.x, joint))))
    assert fits["loglik"].sum() == pytest.approx(-best.fun, abs=1e-3)
    np.testing.assert_allclose(fits["sv"], best.x[6], atol=0.01)
    np.testing.assert_allclose(fits["sv_se"], errors[6], rtol=0.02)
    np.testing.assert_allclose(fits["v_se"].values.ravel(), errors[[0, 3]], rtol=0.02)
    assert fits["n_params"].sum() == 7


def test_the_global_optimum_is_found_among_modes_of_t0(study):
    frame = study(6, 300, seed=3, t0=0.45)
    frame.loc[::40, "rt"] = np.random.default_rng(0).uniform(0.3, 0.46, len(frame[::40]))
    profile = [ddmx.fit(frame, Spec(t0=t0))["loglik"][0] for t0 in np.arange(0.2, 0.52, 0.01)]
    for seed in (0, 1):
        assert (ddmx.fit(frame, seed=seed)["loglik"][0] >= np.max(profile, axis=0) - 1e-6).all()


def test_subjects_alone_together_or_on_more_cores_agree(study):
    frame, spec = study(3), Spec(v="~ level", z="free", sv="free")
    together = ddmx.fit(frame, spec, n_jobs=1)
    assert together.identical(ddmx.fit(frame, spec, n_jobs=2))
    for subject, part in frame.groupby("subject"):
        for name in ("v", "a", "z", "sv", "t0"):
            alone = ddmx.fit(part, spec)[name].sel(subject=subject)
            np.testing.assert_allclose(alone, together[name].sel(subject=subject), atol=1e-6)


def test_models_share_labelled_conditions(study):
    frame = study(
        2, 1500, v=lambda f: np.where(f.level == "easy", 2, 0.7), z=lambda f: 0.5 + 0.1 * f.prevresp
    )
    fits = ddmx.fit(frame, {"v": Spec(v="~ level"), "both": Spec(v="~ level", z="~ prevresp")})
    both = fits.dataset.sel(model="both")
    assert both["v"].dims == ("subject", "condition") and both.sizes["condition"] == 4
    assert near(both, "v", 0.7 + 1.3 * (both["level"] == "easy"))
    assert near(both, "z", 0.5 + 0.1 * both["prevresp"])
    assert (fits["z"].sel(model="v") == 0.5).all()


def test_a_column_may_be_called_condition(study):
    frame = study(1).rename(columns={"level": "condition"}).assign(model="x")
    fits = ddmx.fit(frame, {"a/b": Spec(v="~ condition"), "plain": Spec()})
    assert fits["v"].sel(model="a/b", condition="easy") != fits["v"].sel(
        model="a/b", condition="hard"
    )
    assert ddmx.predict(fits, "a/b", by="condition").sizes["condition"] == 2


def test_a_missing_cell_is_nan_and_not_counted(study):
    frame = study(2).query("subject == 0 or level == 'easy'")
    fits = ddmx.fit(frame, Spec(v="~ level")).dataset.isel(model=0)
    assert fits["v"].isnull().values.tolist() == [[False, False], [False, True]]
    assert fits["n_params"].values.tolist() == [5, 4] and fits["converged"].all()


def test_covariates_add_coefficients_in_their_own_units(study):
    frame = study(1, 4000, v=lambda f: 1 + 0.5 * f.pupil, a=lambda f: 1.5 * np.exp(0.1 * f.pupil))
    frame["pupil"] = 3000 + 200 * frame["pupil"]
    fits = ddmx.fit(frame, Spec(v="~ pupil", a="~ pupil", p_outlier=0))
    table = fits["models/ddm"].dataset.sel(coefficient=["v:pupil", "a:pupil"])
    assert near(table, "coef", np.array([0.5, 0.1]) / 200)
    assert fits.sizes["condition"] == 1 and near(fits, "v", 1)


def test_estimates_on_a_limit_are_flagged(study):
    fits = ddmx.fit(study(1), Spec(a=Free(bounds=(0.5, 1.2))))
    assert fits["a"].item() == pytest.approx(1.2) and fits["a_at_limit"].item()
    assert np.isnan(fits["a_se"].item()) and not fits["v_at_limit"].item()


def test_the_full_ddm_is_recovered_with_the_start_range_inside_the_bounds(study):
    truth = {"v": 2.0, "a": 1.3, "z": 0.4, "sz": 0.6, "sv": 1.0, "st0": 0.15, "t0": 0.35}
    fits = ddmx.fit(study(1, 5000, **truth), Spec(p_outlier=0, **dict.fromkeys(truth, "free")))
    assert fits["converged"].item() and fits["z"] - fits["sz"] / 2 >= 0
    assert all(near(fits, name, value) for name, value in truth.items())


@pytest.mark.parametrize("method", ["mle", "gsquare"])
@pytest.mark.parametrize("lapses", [0, 0.05])
def test_deadline_fits_recover_the_truth(study, method, lapses):
    frame, rng = study(1, 5000, v=1.0, a=2.0), np.random.default_rng(1)
    lapse = rng.random(5000) < lapses
    frame.loc[lapse, "rt"] = rng.uniform(0, 5, lapse.sum())
    frame.loc[lapse, "response"] = rng.choice([-1, 1], lapse.sum())
    deadline = frame["rt"].quantile(0.85)
    frame.loc[frame["rt"] > deadline, ["rt", "response"]] = np.nan
    fits = ddmx.fit(frame, Spec(deadline=deadline, p_outlier=lapses), method)
    assert near(fits, "v", 1) and near(fits, "a", 2) and near(fits, "t0", 0.3)
    assert fits["n_trials"].item() == 5000


def test_g_squared_copes_with_sparse_cells_and_tied_times(study):
    frame = study(2, 200, v=2.5).round({"rt": 1})
    fits = ddmx.fit(frame, Spec(z="~ prevresp"), "gsquare")
    assert fits["converged"].all() and (fits["g_squared"] > 0).all()
    assert (abs(fits["v"] - 2.5) < 1).all()


def test_g_squared_says_when_there_are_too_few_errors(study):
    accurate, usual = study(1, 500, v=2.6, a=1.6), study(1, 500, v=1.0, a=1.6)
    spec = Spec(p_outlier=0)
    assert "few errors for G²" in ddmx.fit(accurate, spec, "gsquare")["status"].item()
    assert ddmx.fit(accurate, spec)["status"] == "ok"
    assert ddmx.fit(usual, spec, "gsquare")["status"] == "ok"


def test_a_staged_fit_holds_each_subjects_estimates(study):
    frame = study(2)
    first = ddmx.fit(frame, Spec(t0="~ level"))
    second = ddmx.fit(frame, Spec(t0=Given.from_fits(first, "ddm", "t0")))
    np.testing.assert_allclose(second["t0"], first["t0"])
    np.testing.assert_allclose(second["loglik"], first["loglik"], atol=1e-5)
    assert (second["n_params"] == 3).all()


def test_models_in_one_call_use_the_same_trials_and_say_so(study):
    frame = study(1)
    frame.loc[:9, "prevresp"] = np.nan
    with pytest.warns(FitWarning, match="10 no value for prevresp"):
        fits = ddmx.fit(frame, {"none": Spec(), "z": Spec(z="~ prevresp")})
    assert (fits["n_trials"] == 390).all() and len(set(fits["observations"].values)) == 1


def test_degenerate_subjects_are_flagged_and_cost_the_others_nothing(study):
    good, rng = study(1, 300), np.random.default_rng(0)
    guesses = good.assign(rt=np.where(np.arange(300) < 75, rng.uniform(0.02, 0.1, 300), good.rt))
    cases = {
        "good": good,
        "two trials": good[:2],
        "few": good[:15],
        "no errors": good.assign(response=good.stimulus),
        "one key": good.assign(response=1),
        "guesses": guesses,
        "chance": good.assign(response=rng.choice([-1, 1], 300)),
    }
    with pytest.warns(FitWarning, match="did not converge"):
        fits = ddmx.fit(pd.concat([part.assign(subject=name) for name, part in cases.items()]))
    status = fits["status"].isel(model=0).to_series()
    assert status["good"] == "ok" and not fits["converged"].sel(subject="two trials")
    assert "only 15" in status["few"] and "no errors" in status["no errors"]
    assert "one bound" in status["one key"] and "fast guesses" in status["guesses"]
    assert near(fits.dataset.sel(subject="chance"), "v", 0)
    np.testing.assert_allclose(fits["v"].sel(subject="good"), ddmx.fit(good)["v"][:, 0])


def test_an_unidentified_scale_gets_no_standard_errors(study):
    fits = ddmx.fit(study(1), Spec(noise="free"))
    assert "not determined" in fits["status"].item() and np.isnan(fits["a_se"].item())
    assert np.isfinite(fits["t0_se"].item())


def test_impossible_trials_without_lapses_are_reported(study):
    with pytest.warns(FitWarning, match="allow lapses"):
        assert not ddmx.fit(study(1), Spec(t0=0.5, p_outlier=0))["converged"].item()
