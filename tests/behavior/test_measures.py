import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from ddmx import DdmxError, behavior, read_trials
from ddmx.behavior.grouping import row_quantiles
from ddmx.data import as_trials, with_responses


def table(seed=0, subjects=7, size=120):
    rng = np.random.default_rng(seed)
    n = subjects * size
    subject = np.repeat(np.arange(subjects), size)
    stimulus = rng.choice([-1, 1], n)
    return pd.DataFrame(
        {
            "subject": subject,
            "group": subject % 3,
            "level": rng.choice(["a", "b", "c"], n),
            "stimulus": stimulus,
            "prevresp": rng.choice([-1, 1], n),
            "response": np.where(rng.random(n) < 0.75, stimulus, -stimulus),
            "rt": 0.2 + rng.gamma(2, 0.2, n),
        }
    )


def repeats(count):
    each = [read_trials(table(seed)) for seed in range(count)]
    outcomes = ["rt", "response", "omitted"]
    return each[0].assign(xr.concat([one[outcomes] for one in each], "repeat"))


def test_dprime_by_condition():
    frame = table()
    rates = (frame["response"] > 0).groupby([frame[c] for c in ("subject", "level", "stimulus")])
    z = stats.norm.ppf(rates.mean().clip(0.001, 0.999)).reshape(7, 3, 2)
    found = behavior.dprime(read_trials(frame), by="level")
    assert found["level"].values.tolist() == ["a", "b", "c"]
    assert_allclose(found, z[..., 1] - z[..., 0])


def test_no_errors_give_a_finite_dprime_and_no_signal_gives_none():
    frame = pd.DataFrame({"rt": 0.5, "response": [1, -1, 1], "stimulus": [3, -3, 0]})
    trials = read_trials(frame.assign(strength=frame["stimulus"].abs()))
    assert_allclose(behavior.dprime(trials, "strength"), [[np.nan, 2 * stats.norm.ppf(0.999)]])


@pytest.mark.parametrize("previous", [[None, 1, 1, -1, 1], [None, 1, 1, 0, 1]])
def test_p_repeat_counts_only_known_pairs(previous):
    frame = pd.DataFrame({"rt": 0.5, "response": [1, 1, 0, 0, None], "prevresp": previous})
    assert behavior.p_repeat(read_trials(frame)).item() == pytest.approx(2 / 3)


def test_quantiles_and_shares():
    frame = table()
    frame.loc[::10, ["rt", "response"]] = np.nan
    found = behavior.rt_quantiles(read_trials(frame), "level", [0.1, 0.5])
    cells = frame.groupby(["subject", "level", "response"])["rt"]
    assert found["rt_quantile"].dims == ("subject", "condition", "response", "quantile")
    assert_allclose(found["rt_quantile"].values.ravel(), cells.quantile([0.1, 0.5]))
    assert_allclose(found["mean_rt"].values.ravel(), cells.mean())
    shares = cells.size() / frame.groupby(["subject", "level"]).size()
    assert_allclose(found["probability"].values.ravel(), shares)


def test_descriptives_match_pandas():
    frame = table()
    found = behavior.descriptives(read_trials(frame), ["level", "stimulus"])
    cells = frame.groupby(["subject", "level", "stimulus"])["rt"]
    for name, expected in {"median_rt": cells.median(), "sd_rt": cells.std()}.items():
        assert_allclose(found[name].values.ravel(), expected)


@pytest.mark.parametrize(
    "measure",
    [
        behavior.p_repeat,
        behavior.rt_quantiles,
        lambda trials: behavior.p_repeat_adjacent(trials, None),
        lambda trials: behavior.dprime(trials, "level"),
        lambda trials: behavior.descriptives(trials, "level"),
    ],
)
def test_each_repeat_is_measured_alone(measure):
    simulated = repeats(3)
    xr.testing.assert_allclose(measure(simulated).isel(repeat=2), measure(simulated.isel(repeat=2)))


def test_conditional_bias_averages_or_pools_repeats():
    simulated = repeats(3)
    each = [behavior.conditional_bias(simulated.isel(repeat=i))["bias"] for i in range(3)]
    assert_allclose(behavior.conditional_bias(simulated)["bias"], np.mean(each, axis=0))
    joined = xr.concat([simulated.isel(repeat=i) for i in range(3)], "trial")
    pooled = behavior.conditional_bias(simulated, pool_repeats=True)
    xr.testing.assert_allclose(pooled, behavior.conditional_bias(joined))


def test_conditional_bias_of_a_repeater_and_an_alternator_counted_by_hand():
    repeated = [1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, 1, -1, -1, -1, 1]
    frame = pd.DataFrame({"response": repeated, "prevresp": 1, "subject": np.repeat([1, 2], 8)})
    trials = read_trials(frame.assign(rt=np.tile(np.arange(2, 10) / 10, 2)))
    found = behavior.conditional_bias(trials, quantiles=[0.5])
    assert_allclose(found["bias"], [[1, 0.5], [0.75, 0.75]])
    assert_allclose(found["rt"], [[0.35, 0.75]] * 2)
    summaries = found[["fast_mean", "slow_mean", "fast_sem"]].to_dataarray()
    assert_allclose(summaries, [0.875, 0.625, 0.125])


@pytest.mark.parametrize("size", [7, 8])
def test_chance_is_the_mean_over_all_sequences_of_a_fair_coin(size):
    tosses = (np.arange(2**size)[:, None] >> np.arange(size)) % 2
    frame = pd.DataFrame({"response": tosses.ravel(), "prevresp": 1})
    frame["subject"], frame["rt"] = frame.index // size, 0.3 + frame.index % size / 10
    found = behavior.conditional_bias(read_trials(frame))
    share = (found["bias"] * found["n_trials"]).sum() / len(frame)
    assert_allclose(found["chance"], share)


@given(st.integers(0, 10**6))
def test_bias_is_the_same_for_shuffled_trials_and_mirrored_history(seed):
    frame = table(seed, subjects=2, size=41)
    changed = frame.sample(frac=1, random_state=1).assign(prevresp=lambda f: -f["prevresp"])
    first, second = (behavior.conditional_bias(read_trials(f)) for f in (frame, changed))
    xr.testing.assert_allclose(first, second)


@given(
    st.lists(st.floats(0.1, 5) | st.just(np.nan), max_size=30),
    st.floats(0, 1),
    st.sampled_from(["linear", "hazen"]),
)
def test_row_quantiles_match_numpy(values, quantile, method):
    row = np.array([1.0, *values])
    expected = np.nanquantile(row, quantile, method=method)
    assert_allclose(row_quantiles(row[None], [quantile], method).item(), expected, atol=1e-8)


def test_anova_with_three_levels_and_unequal_groups_matches_a_multivariate_test():
    from statsmodels.formula.api import ols
    from statsmodels.multivariate.manova import MANOVA
    from statsmodels.stats.anova import anova_lm

    frame = table()
    found = behavior.mixed_anova(read_trials(frame), "mean_rt", "level", "group")
    wide = frame.pivot_table("rt", ["subject", "group"], "level").reset_index()
    wide = wide.eval("u = (a - b) / 2**0.5\nw = (a + b - 2 * c) / 6**0.5\ns = (a + b + c) / 3**0.5")
    tests = {y: anova_lm(ols(f"{y} ~ C(group, Sum)", wide).fit(), typ=3)["sum_sq"] for y in "uws"}
    changes = (tests["u"] + tests["w"]).to_numpy()
    assert_allclose(found["ss"], [changes[0], tests["s"].iloc[1], changes[1]])
    assert_allclose(found["ss_error"], [changes[2], tests["s"].iloc[2], changes[2]])
    assert found["df"].values.tolist() == [2, 2, 4]
    assert found["df_error"].values.tolist() == [8, 4, 8]
    error = MANOVA.from_formula("u + w ~ C(group)", wide).mv_test().results["Intercept"]["E"]
    roots = np.linalg.eigvalsh(error)
    epsilon = roots.sum() ** 2 / (2 * (roots**2).sum())
    assert_allclose(found["epsilon"][0], epsilon)
    corrected = stats.f.sf(4 * changes[0] / changes[2], 2 * epsilon, 8 * epsilon)
    assert_allclose(found["pvalue_corrected"][0], corrected)


def test_subjects_without_a_value_do_not_count_in_the_group():
    values = xr.DataArray([[1, 3, np.nan], [5, np.nan, np.nan]], dims=("measure", "subject"))
    expected = [[2, 1], [2, 5], [1, 0], [1, np.nan]]
    assert_allclose(behavior.across_subjects(values, ddof=0), expected)
    assert_allclose(behavior.across_subjects(values).sel(statistic="sd"), [np.sqrt(2), np.nan])


def test_pooling_joins_subjects_and_repeats():
    frame = pd.concat([table(seed).assign(level=table()["level"]) for seed in range(2)])
    groups = frame.groupby(["level", "response"])["rt"]
    found = behavior.pool(repeats(2), "level", quantiles=[0.3], edges=np.array([0, 0.5, 10]))
    assert_allclose(found["mean_rt"].values.ravel(), groups.mean())
    assert_allclose(found["rt_quantile"].values.ravel(), groups.quantile(0.3))
    early = groups.agg(lambda rt: (rt < 0.5).sum()) / frame.groupby("level").size()
    assert_allclose(0.5 * found["density"].isel(time=0).values.ravel(), early)


@pytest.fixture
def colours():
    """Six trials with three responses, of which the first, second and last are correct."""
    columns = {
        "rt": [0.2, 0.4, 0.5, 0.6, 0.7, 1.1],
        "response": [0, 0, 1, 2, 2, 2],
        "stimulus": [0, 0, 2, 1, 0, 2],
        "prevresp": [1, 0, 0, 1, 2, 2],
    }
    made = xr.Dataset({name: ("trial", values) for name, values in columns.items()})
    return as_trials(with_responses(made, ["red", "green", "blue"]))


def test_three_responses_are_described(colours):
    found = behavior.descriptives(colours).squeeze()
    names = ["accuracy", "mean_rt_correct", "mean_rt_error"]
    assert_allclose(found[names].to_dataarray(), [0.5, 1.7 / 3, 0.6])
    assert not {"p_upper", "p_stimulus_upper"} & set(found)
    assert behavior.p_repeat_adjacent(colours, None).item() == pytest.approx(3 / 5)


@pytest.mark.parametrize("measure", [behavior.rt_quantiles, behavior.pool])
def test_each_of_three_responses_has_its_share_and_its_rts(colours, measure):
    found = measure(colours).squeeze()
    assert found["response"].values.tolist() == [0, 1, 2]
    assert_allclose(found["probability"], [2 / 6, 1 / 6, 3 / 6])
    assert_allclose(found["mean_rt"], [0.3, 0.5, 0.8])
    assert_allclose(found["rt_quantile"].sel(quantile=0.5), [0.3, 0.5, 0.7])


def test_a_prediction_of_three_responses_is_pooled():
    """RTs are uniform up to 1, 2 and 4 s, and the first subject has three trials in four."""
    time, longest = np.linspace(0, 4, 9), xr.DataArray([1.0, 2.0, 4.0], dims="response")
    coords = {"response": [0.0, 1.0, 2.0], "time": time, "condition": ["all"]}
    shares = ("subject", "condition", "response"), [[[0.2, 0.2, 0.6]], [[0.6, 0.2, 0.2]]]
    made = xr.Dataset({"probability": shares, "n_trials": (shares[0][:2], [[30], [10]])}, coords)
    made["cdf"] = made["probability"] * (made["time"] / longest).clip(max=1)
    made["density"] = made["cdf"].differentiate("time")
    made["mean_rt"] = xr.ones_like(made["probability"]) * longest / 2
    found = behavior.pool(made).squeeze()
    assert_allclose(found["probability"], [0.3, 0.2, 0.5])
    assert_allclose(found["rt_quantile"].sel(quantile=0.3), 0.3 * longest)


@pytest.mark.parametrize(
    "measure",
    [
        behavior.signal_detection,
        behavior.p_repeat,
        behavior.conditional_bias,
        lambda trials: behavior.pool(trials, "stimulus", sign=True),
    ],
)
def test_measures_of_sides_refuse_three_responses(colours, measure):
    with pytest.raises(DdmxError, match="needs two responses"):
        measure(colours)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: behavior.p_repeat(t, "prevrsp"), "Did you mean 'prevresp'"),
        (lambda t: behavior.p_repeat(t, "level"), "signed or 0/1"),
        (lambda t: behavior.rt_quantiles(t, quantiles=[10, 50]), "quantiles must rise"),
        (lambda t: behavior.pool(t.assign(response=t["response"] + 1)), "response must be"),
        (lambda t: behavior.pool(t, quantiles=[50]), "quantiles must rise"),
        (lambda t: behavior.pool(t.assign(x=t["rt"] * np.nan), "x"), "No trial has a value"),
        (lambda t: behavior.conditional_bias(t, slow=[9]), "bins from 1 to 6"),
        (lambda t: behavior.mixed_anova(t, "rt", "level", "stimulus"), "not a between-subject"),
        (lambda t: behavior.mixed_anova(t, "rt", "group"), "Subject 0 has no rt for group=1"),
        (lambda t: behavior.mixed_anova(t.isel(subject=[0]), "rt", "level"), "1 subject"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(DdmxError, match=message):
        call(read_trials(table()))
