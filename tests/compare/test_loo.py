import tracemalloc

import arviz_stats
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import ddmx
from ddmx import DdmxError, Spec, compare
from ddmx.compare.predictive.leave_one_out import relative_efficiency
from ddmx.experiments import Simulation
from ddmx.inference.fitted import draws
from ddmx.inference.results.gathering import combine

pytestmark = pytest.mark.filterwarnings("ignore::ddmx.FitWarning")
SHORT = {"method": "hierarchical", "chains": 2, "draws": 250, "n_jobs": 1}
DDM = ddmx.get_model("ddm")


@pytest.fixture(scope="module")
def trials():
    truth = {"v": {"mean": 1, "sd": 0.2}, "a": 1.5, "t0": 0.3, "z": 0.65}
    frame = Simulation(subjects=3, trials=90, parameters=truth).draw(np.random.default_rng(1))
    frame["pupil"] = np.random.default_rng(2).normal(size=len(frame))
    frame.loc[5, "pupil"] = np.nan
    return ddmx.read_trials(frame.iloc[:-20])


@pytest.fixture(scope="module")
def fits(trials):
    specs = {"plain": Spec("ddm"), "biased": Spec("ddm", z="free", v="~ pupil")}
    return ddmx.fit(trials, specs, **SHORT)


def at_observations(values, data):
    seen = data["log_likelihood"].to_dataset()
    return values.sel(subject=seen["subject_id"]).isel(trial=seen["trial_index"]).values


def test_draws_equal_the_models_density_with_lapses(fits, trials):
    data = compare.to_arviz(fits, "plain")
    rt, response, sign = (at_observations(trials[n], data) for n in ("rt", "response", "stimulus"))
    one = data["posterior"].to_dataset().isel(chain=1, draw=17)
    one = one.sel(subject=data["log_likelihood"]["subject_id"].values)
    density = DDM.pdf(rt, response, v=sign * one["v"].values, a=one["a"], t0=one["t0"])
    loglik = data["log_likelihood"]["loglik"]
    assert loglik.shape == (2, 250, 249)
    lapses = one["p_outlier"].values
    assert_allclose(loglik[1, 17], np.log((1 - lapses) * density + lapses * 0.1), atol=1e-4)
    assert_allclose(loglik.sum("observation"), data["sample_stats"]["loglik"], atol=1e-3)
    part = compare.to_arviz(fits, "plain", subjects=[2])["log_likelihood"]["loglik"]
    assert_allclose(part, loglik.isel(observation=loglik["subject_id"] == 2))


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize("model", ["plain", "biased"])
def test_small_blocks_give_arviz_answer_on_the_full_array(fits, model, monkeypatch):
    data = compare.to_arviz(fits, model)
    expected = arviz_stats.loo(data, pointwise=True, reff=relative_efficiency(fits, model))
    monkeypatch.setattr(draws, "BLOCK_VALUES", 500 * 13)
    ours = compare.loo(fits).sel(model=model)
    assert_allclose(at_observations(ours["elpd_trial"], data), expected.elpd_i, atol=1e-9)
    assert_allclose(at_observations(ours["pareto_k"], data), expected.pareto_k, atol=1e-6)
    assert_allclose([ours["elpd"], ours["p_eff"]], [expected.elpd, expected.p], atol=1e-7)
    # arviz-stats 0.8 divides the variance by n, and 1.3 by n - 1.
    assert ours["elpd_se"] == pytest.approx(249 * stats.sem(expected.elpd_i.values))
    assert ours["threshold"] == pytest.approx(expected.good_k)
    assert ours["n_flagged"] == (expected.pareto_k > expected.good_k).sum()


def test_relative_efficiency_is_that_of_the_stored_draws(fits):
    coefs = fits["models/plain/posterior"].to_dataset()[["coef"]]
    expected = arviz_stats.ess(coefs, relative=True)["coef"].mean().item()
    assert relative_efficiency(fits, "plain") == pytest.approx(expected, rel=0.01)


def test_waic_and_differences_follow_their_definitions(fits):
    table, terms = compare.waic(fits, "plain"), {}
    for model in ("plain", "biased"):
        loglik = compare.to_arviz(fits, model)["log_likelihood"]["loglik"]
        flat = loglik.values.reshape(500, -1)
        variance = flat.var(axis=0, ddof=1)
        terms[model] = special.logsumexp(flat, axis=0, b=1 / 500) - variance
        row = table.sel(model=model)
        assert_allclose([row["elpd"], row["p_eff"]], [terms[model].sum(), variance.sum()])
        assert row["n_flagged"] == (variance > 0.4).sum()
    gain = terms["biased"] - terms["plain"]
    by_subject = np.bincount(loglik["subject_id"], gain)[1:]
    assert_allclose(table["delta_elpd"], [0, gain.sum()])
    assert_allclose(table["delta_se"], [0, 249 * stats.sem(gain)])
    assert_allclose(table["delta_se_subjects"], [0, 3 * stats.sem(by_subject)])
    assert compare.waic(fits).attrs["baseline"] == "biased"


def test_loo_matches_exact_leave_one_out_with_a_trial_under_t0():
    trials = DDM.simulate(40, seed=3, v=1.0, a=1.5, t0=0.3)
    trials["rt"][0] = 0.05
    priors = {"v": ddmx.Prior(mean=0.5, sd=1), "t0": ddmx.Prior(mean=np.log(0.3), sd=0.2)}
    roles = {name: ddmx.Free(shared=True, prior=prior) for name, prior in priors.items()}
    fits = ddmx.fit(
        trials, Spec("ddm", a=1.5, p_outlier=0.05, **roles), "hierarchical", seed=1, n_jobs=1
    )

    v, log_t0 = np.meshgrid(np.linspace(-1, 3, 81), np.linspace(-2.2, -0.6, 321))
    rt, response = (trials[name].values[:, None, None] for name in ("rt", "response"))
    likelihood = 0.95 * DDM.pdf(rt, response, v=v, a=1.5, t0=np.exp(log_t0)) + 0.005
    joint = likelihood.prod(axis=0) * stats.norm.pdf(v, 0.5, 1)
    joint *= stats.norm.pdf(log_t0, np.log(0.3), 0.2)
    exact = np.log(joint.sum() / (joint / likelihood).sum(axis=(1, 2)))

    table = compare.loo(fits).isel(model=0, subject=0)
    assert table["elpd_trial"][0] == pytest.approx(np.log(0.005))
    assert table["pareto_k"][0] == -np.inf
    assert_allclose(table["elpd_trial"], exact, atol=0.1)
    assert table["elpd"] == pytest.approx(exact.sum(), abs=0.2)
    assert table["p_eff"] > 1


def test_an_influential_trial_is_flagged():
    trials = DDM.simulate(30, seed=1, v=2.0, a=1.0, t0=0.3)
    trials["rt"][7] = 4.5
    fits = ddmx.fit(trials, Spec("ddm", p_outlier=0), **SHORT)
    for table, name in ((compare.loo(fits), "pareto_k"), (compare.waic(fits), "p_trial")):
        assert table[name][0, 0, 7] > table["threshold"][0]
        assert not table["reliable"].item()


def test_general_solver_deadline_and_resolution(trials):
    spec = Spec("ou", leak=1.0, deadline=1.2, rt_resolution=0.01, a=1.5, t0=0.3)
    fits = ddmx.fit(trials.isel(subject=[0, 1]), spec, **SHORT | {"draws": 60, "tune": 60})
    data = compare.to_arviz(fits)
    total = data["log_likelihood"]["loglik"].sum("observation")
    assert_allclose(total, data["sample_stats"]["loglik"], atol=0.1)
    table = compare.loo(fits)
    assert table["n_trials"] == 180
    assert table["elpd"].item() == pytest.approx(-fits["dic"].item() / 2, abs=1.5)


def test_memory_is_bounded_by_the_block(fits, monkeypatch):
    monkeypatch.setattr(draws, "BLOCK_VALUES", 500 * 5)
    compare.waic(fits, n_jobs=1)
    tracemalloc.start()
    compare.waic(fits, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 500 * 249


def test_results_survive_saving_and_do_not_depend_on_cores(fits, tmp_path):
    ddmx.save(fits, tmp_path / "fits.nc")
    again = compare.loo(ddmx.load(tmp_path / "fits.nc"), n_jobs=2)
    xr.testing.assert_identical(again, compare.loo(fits, n_jobs=1))


def test_refusals(fits, trials):
    few = ddmx.fit(trials, {"all": Spec("ddm")}, **SHORT | {"draws": 20})
    with pytest.raises(DdmxError, match="different trials"):
        compare.loo(combine([fits, few]))
    with pytest.raises(DdmxError, match="has 40 draws"):
        compare.loo(few)
    with pytest.raises(DdmxError, match="cross_validate"):
        compare.waic(ddmx.fit(trials))
    with pytest.raises(DdmxError, match="Did you mean 'plain'"):
        compare.loo(fits, "plane")
    with pytest.raises(DdmxError, match="Unknown subject 9"):
        compare.to_arviz(fits, "plain", subjects=[9])
