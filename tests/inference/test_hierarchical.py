import _thread
import signal
import threading

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ddmx
from ddmx import FitWarning, Free, Prior, Spec
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.hierarchical import nuts
from ddmx.inference.estimators.hierarchical.approximation import approximate
from ddmx.inference.estimators.hierarchical.diagnostics import Diagnostics, rhat_and_ess
from ddmx.inference.estimators.hierarchical.modes import find_modes
from ddmx.inference.estimators.hierarchical.posterior import Target
from ddmx.inference.fitting import build_design
from ddmx.inference.likelihood import Likelihood
from ddmx.parallel import Workers

MODEL = ddmx.get_model("ddm")


def sample(frame, spec, **options):
    return ddmx.fit(frame, {"m": spec}, "hierarchical", **{"seed": 1} | options)


@pytest.fixture(scope="module")
def bimodal(study):
    """One subject whose t0 may lie before or after six fast trials."""
    frame = study(1, 150, seed=2, v=1.0, a=1.0, t0=0.4)
    frame.loc[:5, "rt"] = 0.37
    return frame


def test_gradient_of_the_posterior(study, bimodal):
    frame = pd.concat([bimodal.assign(subject=9), study(3, 100, t0=0.36, a=1.0)])
    spec = Spec(
        v=Free("~ 0 + level", prior=Prior(pool_spread=True)),
        z="~ prevresp",
        sv="shared",
        a="~ pupil",
    )
    likelihood = Likelihood.of_trials(
        Space(build_design(spec, ddmx.read_trials(frame), "hierarchical"), True)
    )
    fit = approximate(likelihood, 0, Workers())
    density = Target(likelihood, fit, find_modes(fit, Workers()))
    assert len(density.transport.subject) > 4
    x = np.random.default_rng(0).normal(size=density.size)
    slopes = [
        (density(x + step)[0] - density(x - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(x))
    ]
    np.testing.assert_allclose(density(x)[1], slopes, atol=1e-5)


def test_a_bimodal_posterior_matches_quadrature(bimodal):
    t0, a = np.linspace(0.28, 0.46, 361)[:, None], np.linspace(0.7, 1.5, 81)
    rt, response, stimulus = (
        bimodal[c].to_numpy()[:, None, None] for c in ("rt", "response", "stimulus")
    )
    loglik = np.log(0.95 * MODEL.pdf(rt, response, v=stimulus, a=a, t0=t0) + 0.005).sum(axis=0)
    spread = np.linspace(0.0005, 2, 2000)
    weight = stats.halfnorm.pdf(spread, scale=0.3)
    prior = stats.norm.pdf(np.log(t0), -1, np.hypot(0.2, spread)) * weight / t0
    joint = np.exp(loglik - loglik.max()) * (
        stats.norm.pdf(np.log(a), 0, np.hypot(0.5, spread)[:, None]).T @ weight / a
    )
    marginal = joint.sum(axis=1) * prior.sum(axis=1)
    marginal /= marginal.sum()
    early = marginal[t0[:, 0] < 0.36].sum()
    assert 0.1 < early < 0.9

    priors = {"t0": Free(prior=Prior(-1, 0.2, 0.3)), "a": Free(prior=Prior(0, 0.5, 0.3))}
    fits = sample(bimodal, Spec(v=1, p_outlier=0.05, **priors), draws=3000)
    posterior = fits["models/m/posterior"]
    assert fits["converged"].all()
    assert float((posterior["t0"] < 0.36).mean()) == pytest.approx(early, abs=0.025)
    assert fits["t0"].item() == pytest.approx(marginal @ t0[:, 0], abs=0.001)
    by_spread = joint.sum(axis=1) @ prior
    assert posterior["group_sd"].sel(varying="t0").mean().item() == pytest.approx(
        by_spread @ spread / by_spread.sum(), rel=0.05
    )
    mean_deviance = -2 * np.average(loglik, weights=joint * prior.sum(axis=1)[:, None])
    assert fits["dic"].item() - fits["p_dic"].item() == pytest.approx(mean_deviance, abs=0.3)


def test_fast_outliers_converge_and_groups_are_recovered(study):
    truth = np.random.default_rng(0).normal(1.0, 0.2, 10) + 0.8 * (np.arange(10) >= 5)
    frame = study(10, 1000, v=lambda f: truth[f.subject], v_bias=lambda f: 0.3 * f.prevresp)
    frame = frame.assign(group=np.where(frame.subject >= 5, "drug", "control"))
    frame.loc[::1000, "rt"] = np.linspace(0.2, 0.299, 10)
    fits = sample(frame, Spec(v="~ group", v_bias="~ prevresp", p_outlier=0.002))
    assert fits["converged"].all()
    # ArviZ checks the stored draws, which are not the coordinates that were sampled and checked.
    stored = fits["models/m/posterior"].to_dataset()[["v_group", "a_group", "t0_group", "group_sd"]]
    rhat, ess = arviz_stats.rhat(stored), arviz_stats.ess(stored)
    assert all((rhat[name] <= 1.01).all() and (ess[name] >= 400).all() for name in stored)
    for statistic, expected in {"rhat": rhat, "ess": ess}.items():
        reported = fits["models/m"][f"group_sd_{statistic}"].sel(varying=["a", "t0"])
        np.testing.assert_allclose(reported, expected["group_sd"].sel(varying=["a", "t0"]), 1e-3)
    assert fits["rhat"] >= rhat["a_group"] and fits["ess"] <= ess["a_group"]
    assert (abs(fits["v"].mean("condition")[0] - truth) < 0.15).all()
    assert fits["v"].isnull().sum() == 20
    means = fits["models/m/posterior"]["group_mean"].mean(("chain", "draw")).to_series()
    effect = truth[5:].mean() - truth[:5].mean()
    assert means["v:group[T.drug]"] == pytest.approx(effect, abs=0.1)
    assert means["v_bias:prevresp"] == pytest.approx(0.3, abs=0.05)


def test_a_missing_cell_is_pooled_and_omissions_count(study):
    frame = study(5, 400, v=lambda f: np.where(f.level == "easy", 2, 0.5), a=2.0)
    frame.loc[frame.rt > 1.3, ["rt", "response"]] = np.nan
    frame = frame.query("subject > 0 or level == 'easy'")
    fits = sample(frame, Spec(v="~ level", deadline=1.3, p_outlier=0), draws=500)
    hard = fits.dataset.isel(model=0, condition=1)
    assert (abs(hard["v"] - 0.5) < 3 * hard["v_se"]).all() and hard["v_se"].argmax("subject") == 0
    assert abs(hard["a"].mean() - 2) < 0.1


def test_short_chains_are_not_passed_off_and_draws_do_not_depend_on_cores(study):
    with pytest.warns(FitWarning, match="ESS"):
        one, two = (sample(study(3, 100), Spec(), draws=40, n_jobs=n) for n in (1, 2))
    assert not one["converged"].any() and one.identical(two)


def test_each_fault_of_the_chains_is_named():
    good = np.random.default_rng(0).normal(size=(4, 1000, 1))
    apart, drifting = (
        good + np.arange(4)[:, None, None],
        good[:1] + np.linspace(0, 3, 1000)[:, None],
    )
    sticky = np.repeat(good[:, :50], 20, axis=1)

    def failure(location=good, spread=good, subject=good, others=good, item=good, divergences=0):
        checks = map(rhat_and_ess, (location, spread, subject[..., None], others, item))
        return Diagnostics(*checks, divergences, 4000).failure

    assert failure() == failure(divergences=40) == ""
    assert "group R-hat" in failure(others=sticky) and "an item's" in failure(
        item=sticky + np.arange(4)[:, None, None]
    )
    assert failure(divergences=41).startswith("41 divergences")
    for faulty in ({"location": apart}, {"spread": apart}, {"location": drifting}):
        assert failure(**faulty).startswith("group R-hat")
    assert failure(subject=apart).startswith("a subject's R-hat")
    assert failure(subject=sticky).startswith("ESS")


def test_an_interrupt_is_raised_not_returned(request):
    # A shell starts its background jobs with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def density(x):
        return -0.5 * x @ x, -x

    nuts.sample(density, 5, nuts.Settings(1, 10, 10, 0.8), 0, Workers())
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        nuts.sample(density, 5, nuts.Settings(2, 10**6, 10, 0.8), 0, Workers())


@pytest.fixture(scope="module")
def motion(published):
    return ddmx.read_trials(published / "urai2018/visual_motion_2afc.csv")


@pytest.mark.filterwarnings("ignore:.*end abruptly")
@pytest.mark.parametrize(
    ("z", "v_bias", "hddm"),
    [
        ("free", "free", 3318.7),
        ("~ prevresp", "free", 3071.6),
        ("free", "~ prevresp", 3162.0),
        ("~ prevresp", "~ prevresp", 2956.6),
    ],
)
def test_dic_agrees_with_hddm(motion, z, v_bias, hddm):
    fits = sample(motion, Spec(z=z, v_bias=v_bias, sv="shared", p_outlier=0.05))
    assert fits["converged"].all() and fits["dic"].item() == pytest.approx(hddm, abs=8)


def gaps_to_hddm(fits, table):
    names = {
        "a": "a",
        "v": "v",
        "t": "t0",
        "z(-1)": "z",
        "z(1)": "z",
        "dc(-1)": "v_bias",
        "dc(1)": "v_bias",
    }
    rows = table[table["param"].isin(names)].itertuples()
    root = fits.dataset.isel(model=0).swap_dims(condition="prevresp")

    def ours(row):
        after = -1 if "-" in row.param else 1
        return root[names[row.param]].sel(subject=row.subj_idx, prevresp=after)

    return pd.Series({(r.param, r.subj_idx): abs(ours(r).item() - r.mean) / r.sd for r in rows})


@pytest.mark.filterwarnings("ignore:.*end abruptly")
def test_subject_means_agree_with_hddm_under_its_priors(motion, reference):
    levels = "~ 0 + C(prevresp)"
    spec = Spec(
        z=Free(levels, prior=Prior(0, 0.5, 0.05, pool_spread=True)),
        v_bias=Free(levels, prior=Prior(0, 3, 2, pool_spread=True)),
        v=Free(prior=Prior(2, 3, 2)),
        sv="shared",
        p_outlier=0.05,
    )
    assert gaps_to_hddm(sample(motion, spec), reference("hddm_motion_subjects.csv")).max() < 0.5
