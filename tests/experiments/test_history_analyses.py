from itertools import product

import numpy as np
import pytest
from scipy import stats

import ddmx
from ddmx.experiments import Experiment, Simulation, check, run

TRUTH = {
    "v": {"mean": 0.8, "sd": 0.3, "effects": {"level": 0.5, "group=b": 0.8}},
    "a": 1.6,
    "t0": 0.3,
    "v_bias": {"effects": {"prevresp": {"mean": 0.5, "sd": 0.4}}},
}
NONE = {"model": "ddm", "v": "~ C(level)", "p_outlier": 0.001}
MODELS = {"none": NONE, "both": NONE | {"z": "~ prevresp", "v_bias": "~ prevresp"}}


def simulated(seed, trials=600):
    within, between = {"stimulus": [-1, 1], "level": [0, 1]}, {"group": ["a", "b"]}
    study = Simulation(subjects=4, trials=trials, within=within, between=between, parameters=TRUTH)
    return study.draw(np.random.default_rng(seed))


FRAMES = {"one": simulated(1), "two": simulated(2)}


def repeats(frame):
    return (frame["response"] == frame["prevresp"]).groupby(frame["subject"]).mean()


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    analyses = [
        {"kind": "repetition"},
        {"kind": "shift_correlations", "procedure": "circular"},
        {"kind": "shift_correlations", "name": "valid", "folds": 3},
        {"kind": "drift_sensitivity", "models": ["both"], "data": ["one"]},
        {"kind": "conditional_bias", "simulations": 20},
        {
            "kind": "conditional_bias",
            "name": "levels",
            "within": "level",
            "data": ["one"],
            "simulations": 1,
        },
        {"kind": "psychometric", "data": ["one"], "models": ["both"], "by": "prevresp"},
        {"kind": "goodness_of_fit", "data": ["one"], "models": ["both"], "by": ["stimulus"]},
    ]
    experiment = Experiment(data=FRAMES, models=MODELS, analyses=analyses)
    result = run(experiment, tmp_path_factory.mktemp("out"), n_jobs=1, quiet=True)
    assert result.problems == []
    return result


@pytest.fixture(scope="module")
def sampled():
    """A hierarchical fit with a between-subject effect."""
    analyses = [
        {"kind": "posteriors", "parameters": ["v"]},
        {"kind": "shift_posteriors", "parameters": ["v_bias"]},
        {"kind": "shift_posteriors", "name": "groups", "parameters": ["v"], "column": "group"},
        {"kind": "model_graph"},
        {"kind": "estimates"},
    ]
    model = NONE | {"v": "~ level + group", "v_bias": "~ prevresp"}
    experiment = Experiment(
        data={"one": simulated(1, 200)},
        models={"m": model},
        analyses=analyses,
        estimator="hierarchical",
    )
    result = run(experiment, n_jobs=1, quiet=True)
    assert result.problems == []
    return result


def test_every_figure_is_saved(outcome):
    names = {path.stem for path in (outcome.report.parent / "figures").iterdir()}
    assert len(names) == 14
    assert {"repetition", "psychometric", "drift_sensitivity", "conditional_bias"} < names


def test_repetition_matches_pandas(outcome):
    table = outcome.tables["repetition"]
    np.testing.assert_allclose(table["p_repeat"], np.concatenate([*map(repeats, FRAMES.values())]))


def test_correlations_match_scipy_and_combine(outcome):
    table = outcome.tables["shift_correlations"].set_index(["data", "parameter"])
    assert set(table["model"]) == {"both"}
    for data, parameter in table.index:
        values = outcome.study.fits(data, "both")[parameter][0].groupby("prevresp").mean()
        expected = stats.pearsonr(
            values.sel(prevresp=1) - values.sel(prevresp=-1), repeats(FRAMES[data])
        )
        row = table.loc[data, parameter]
        assert [row["r"], row["pvalue"]] == pytest.approx(list(expected))
    combined = outcome.tables["shift_correlations-combined"].set_index("parameter")
    drift = table.xs("v_bias", level="parameter")
    assert combined.loc["v_bias", "bf"] == pytest.approx(np.exp(drift["log_bf"]).prod())
    assert combined.loc["v_bias", "mean_r"] == pytest.approx(drift["r"].mean())
    differences = table.xs("z", level="parameter")["r"] - drift["r"]
    np.testing.assert_allclose(
        outcome.tables["shift_correlations-steiger"]["difference"], differences
    )


def test_the_default_is_the_history_test(outcome):
    fits, seed = outcome.study.fits("two", "both"), outcome.study.seed
    expected = ddmx.compare.history_test(fits, seed=seed, folds=3, n_jobs=1)
    table = outcome.tables["valid"].query("data == 'two'")
    for column in ("r", "n", "lower", "upper", "pvalue", "log_bf"):
        np.testing.assert_allclose(table[column], expected[column])
    row = outcome.tables["valid-steiger"].set_index("data").loc["two"]
    pair = expected.sel(parameter="z", versus="v_bias")
    assert row["difference"] == pytest.approx(-np.diff(expected["r"]).item())
    assert [row["statistic"], row["df"], row["pvalue"]] == pytest.approx(
        [pair[f"steiger_{name}"].item() for name in ("statistic", "df", "pvalue")]
    )
    points = outcome.tables["valid-subjects"].query("data == 'two'")
    np.testing.assert_allclose(points["v_bias"], expected["shift"].sel(parameter="v_bias"))
    np.testing.assert_allclose(points["p_repeat"], expected["p_repeat"])


def test_the_papers_procedure_says_that_it_is_circular(outcome):
    for suffix in ("", "-steiger", "-combined", "-subjects"):
        assert set(outcome.tables[f"shift_correlations{suffix}"]["procedure"]) == {"circular"}
        assert set(outcome.tables[f"valid{suffix}"]["procedure"]) == {"cross_fitted"}
    report = outcome.report.read_text()
    assert "This procedure is circular" in report
    assert "this is circular, and overstates the evidence" in report


def test_the_report_says_what_the_test_left_out_and_cannot_show(tmp_path):
    frame = FRAMES["one"]
    frame = frame[(frame["subject"] > 1) | (frame.groupby("subject").cumcount() < 30)]
    experiment = Experiment(
        data={"d": frame},
        models={"drift": NONE | {"v_bias": "~ prevresp"}},
        analyses=[{"kind": "shift_correlations", "parameters": ["v_bias"], "figures": []}],
    )
    report = run(experiment, tmp_path / "out", n_jobs=1, quiet=True).report.read_text()
    assert "leaves out 1 of 8 subjects" in report
    assert "only v_bias shifts" in report


def test_drift_and_dprime_are_correlated_within_levels(outcome):
    frame = FRAMES["one"]
    rates = (
        (frame["response"] > 0).groupby([frame[c] for c in ("subject", "level", "stimulus")]).mean()
    )
    z = stats.norm.ppf(rates.clip(0.001, 0.999).to_numpy().reshape(8, 2, 2))
    dprime = z[..., 1] - z[..., 0]
    v = outcome.study.fits("one", "both")["v"][0].groupby("level").mean().transpose("subject", ...)
    expected = stats.pearsonr(*((a - a.mean(axis=0)).ravel() for a in (v.to_numpy(), dprime)))
    assert outcome.tables["drift_sensitivity"]["r"].item() == pytest.approx(expected.statistic)


def test_only_the_history_model_predicts_the_slow_bias(outcome):
    table = outcome.tables["conditional_bias-summary"].set_index(["data", "source"])
    slow = table["slow_mean"].unstack("data")
    np.testing.assert_allclose(slow["(mean)"], slow[["one", "two"]].mean(axis=1))
    np.testing.assert_allclose(slow.loc["both"], slow.loc["(observed)"], atol=0.02)
    np.testing.assert_allclose(slow.loc["none"], table.loc[("one", "none"), "chance"], atol=0.01)
    miss = (slow["(mean)"] - slow.loc["(observed)", "(mean)"]).abs()
    assert miss["both"] < miss["none"] / 2


def test_bias_within_levels_is_the_mean_of_separate_analyses(outcome):
    parts = [ddmx.read_trials(rows, quiet=True) for _, rows in FRAMES["one"].groupby("level")]
    slow = np.mean([ddmx.behavior.conditional_bias(part)["slow"] for part in parts], axis=0)
    row = outcome.tables["levels-summary"].iloc[0]
    assert [row["slow_mean"], row["slow_sem"]] == pytest.approx([slow.mean(), stats.sem(slow)])


def test_goodness_of_fit_sets_the_true_model_beside_the_data(outcome):
    table = outcome.tables["goodness_of_fit"]
    groups = FRAMES["one"].groupby(["stimulus", "response"])["rt"]
    np.testing.assert_array_equal(table["trials"], groups.size())
    np.testing.assert_allclose(table["q50_observed"], groups.median())
    np.testing.assert_allclose(table["p_predicted"], table["p_observed"], atol=0.02)
    np.testing.assert_allclose(table["q50_predicted"], table["q50_observed"], atol=0.05)


def test_goodness_of_fit_takes_covariates_graded_stimuli_and_missing_values():
    frame = FRAMES["one"].query("subject <= 2")
    strength = np.random.default_rng(0).uniform(1, 2, len(frame))
    frame = frame.assign(
        stimulus=frame["stimulus"] * strength, x=np.where(strength > 1.1, strength, np.nan)
    )
    analysis = {"kind": "goodness_of_fit", "per_subject": True, "figures": ["quantiles"]}
    experiment = Experiment(
        data={"d": frame}, models={"m": {"model": "ddm", "v": "~ x"}}, analyses=[analysis]
    )
    table = run(experiment, n_jobs=1, quiet=True).tables["goodness_of_fit"]
    assert table["condition"].unique().tolist() == ["stimulus=-1", "stimulus=1"]
    assert table["trials"].sum() == frame["x"].count()
    np.testing.assert_allclose(table["p_predicted"], table["p_observed"], atol=0.05)


def test_a_between_subject_effect_is_recovered_at_the_group_level(sampled):
    row = sampled.tables["posteriors"].set_index("coefficient").loc["v:group[T.b]"]
    assert row["lower"] < 0.8 < row["upper"] and np.isnan(row["spread"])
    assert sampled.tables["groups"]["mean"].item() == pytest.approx(row["mean"])


def test_group_estimates_are_those_of_the_group_coefficients(sampled):
    posterior = sampled.study.fits("one")["models/m/posterior"]
    means = posterior["group_mean"].stack(sample=["chain", "draw"]).T.to_pandas()
    table = sampled.tables["estimates-group"].set_index(["parameter", "condition"])
    expected = {}
    for level, group in product((0, 1), "ab"):
        drift = means["v"] + level * means["v:level"] + (group == "b") * means["v:group[T.b]"]
        expected["v", f"level={level}, group={group}"] = drift
    for side in (-1, 1):
        expected["v_bias", f"prevresp={side}"] = means["v_bias"] + side * means["v_bias:prevresp"]
    assert set(table.index) == {*expected, ("a", "all"), ("t0", "all")}
    for key, draws in expected.items():
        row = table.loc[key, ["estimate", "se", "lower", "upper"]]
        summary = [draws.mean(), draws.std(), *draws.quantile([0.025, 0.975])]
        assert row.tolist() == pytest.approx(summary, abs=1e-5)
    for name in ("a", "t0"):
        assert table.loc[(name, "all"), "estimate"] == pytest.approx(TRUTH[name], rel=0.05)
    assert table["converged"].all()


def test_a_shift_is_twice_the_coefficient_of_a_signed_column(sampled):
    posterior = sampled.study.fits("one")["models/m/posterior"]
    draws = 2 * posterior["group_mean"].sel(coefficient="v_bias:prevresp").to_numpy()
    row = sampled.tables["shift_posteriors"].iloc[0]
    assert [row["mean"], row["p_below"]] == pytest.approx([draws.mean(), (draws < 0).mean()])


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        ({"kind": "shift_correlations", "models": ["none"]}, "No model lets z and v_bias depend"),
        ({"kind": "shift_correlations", "folds": 100}, "0 of 8 do. .* fewer `folds`"),
        ({"kind": "shift_posteriors"}, "hierarchical"),
        ({"kind": "repetition", "previous": "before"}, "before"),
        ({"kind": "conditional_bias", "slow": [7]}, "bins from 1 to 6"),
        ({"kind": "conditional_bias", "within": "levle"}, "level"),
        ({"kind": "drift_sensitivity", "parameter": "k"}, "does not estimate k"),
        ({"kind": "psychometric", "x": "rt"}, "Bin it"),
        ({"kind": "schematics", "reference": {"v": 1, "a": 2}, "variants": {"x": {"z": 2}}}, "z"),
    ],
)
def test_mistakes_are_refused_before_fitting(analysis, message):
    with pytest.raises(ddmx.DdmxError, match=message):
        check(Experiment(data={"one": FRAMES["one"]}, models=MODELS, analyses=[analysis]))
