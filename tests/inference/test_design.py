"""What a formula means, on random designs whose covariates go with factors and with subjects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ddmx
from ddmx import Free, Spec
from ddmx.inference.design.space import Space
from ddmx.inference.fitting import build_design

DDM = ddmx.get_model("ddm")
WITHIN = ["level + x", "level * x", "x + I(x**2)", "side * x + level", "level * side", "x * db"]
WITHIN += ["0 + level + x", "C(level, Sum) + poly(x, 2)", "db"]
BETWEEN = ["group * level", "group * x + level", "age * x", "age + I(age**2) + db * side"]
seeds = st.integers(0, 10**6)


def design(seed, subjects=3, n=240):
    """Return unbalanced trials, in which x is higher at later levels and differs by subject."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subjects), rng.integers(n // 2, 3 * n // 2, subjects))
    level = rng.choice(3, len(subject), p=[0.5, 0.3, 0.2])
    within = rng.normal(size=len(subject)) + 0.8 * level
    frame = pd.DataFrame(
        {
            "subject": subject,
            "level": np.array(["a", "b", "c"])[level],
            "x": within + rng.normal(0, 3, subjects)[subject],
            "db": rng.choice([60.0, 62, 64, 66, 68], len(subject)),
            "side": rng.choice([-1.0, 1.0], len(subject), p=[0.35, 0.65]),
            "group": np.array(["p", "q", "r"])[subject % 3],
            "age": rng.uniform(20, 70, subjects)[subject],
        }
    )
    drift = 0.6 + 0.3 * within + rng.normal(0, 0.2, subjects)[subject]
    drawn = DDM.simulate(len(subject), rng, v=drift, a=1.5, t0=0.3)
    return frame.assign(rt=drawn["rt"].values, response=drawn["response"].values)


def disguised(frame, seed):
    """Return the same trials under other labels, origins, units and orders."""
    rng = np.random.default_rng(seed)
    names = dict(zip("abc", rng.permutation(["é 1", "10", "Z/x"]), strict=True))
    other = frame.assign(
        subject=rng.permutation(frame["subject"].nunique())[frame["subject"]],
        level=pd.Categorical(frame["level"].map(names), rng.permutation(list(names.values()))),
        group=frame["group"].map(dict(zip("pqr", rng.permutation(list("pqr")), strict=True))),
        side=np.where(frame["side"] > 0, "left", "right"),
    )
    for name in ("x", "db", "age"):
        unit = rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 3)
        other[name] = unit * (frame[name] + rng.uniform(-300, 300))
    return other.sample(frac=1, random_state=seed)


def in_table_order(by_trial, table):
    place = table.groupby("subject").cumcount()
    return pd.Series(by_trial.values[table["subject"], place], table.index).sort_index()


@settings(max_examples=25)
@given(seeds, st.sampled_from(WITHIN), st.sampled_from(["v", "a"]))
def test_labels_units_and_order_do_not_change_a_point_fit(seed, formula, parameter):
    frame, spec = design(seed), Spec(**{parameter: f"~ {formula}"})
    other = disguised(frame, seed)
    one, two = ddmx.fit(frame, spec), ddmx.fit(other, spec)
    assert one["converged"].all() and two["converged"].all()
    moved = other.groupby(frame["subject"])["subject"].first().to_numpy()
    np.testing.assert_allclose(two["loglik"][0, moved], one["loglik"][0], atol=1e-4)
    np.testing.assert_array_equal(two["n_params"][0, moved], one["n_params"][0])
    for name in (parameter, f"{parameter}_se"):
        np.testing.assert_allclose(np.sort(two[name][0, moved]), np.sort(one[name][0]), atol=2e-3)
    by_trial = in_table_order(ddmx.pointwise_loglik(two), other)
    np.testing.assert_allclose(
        by_trial, in_table_order(ddmx.pointwise_loglik(one), frame), atol=0.01
    )


def prior_covariance(table, formula):
    """Return the prior covariance of the trials' drifts, in the order of the table's index."""
    trials = ddmx.read_trials(table.assign(row=table.index), quiet=True)
    space = Space(build_design(Spec(v=f"~ {formula}"), trials, "hierarchical", ["row"]), True)
    term, observed = space.terms["v"], space.scored
    _, sd, spread = term.prior_table()
    group, own = term.matrix * sd, term.matrix * spread * ~term.shared
    same = observed.subject[:, None] == observed.subject
    order = np.argsort(observed.frame["row"])
    # The SDs over subjects are unknown, so the sums over each set with one SD must agree too.
    sets = [own[:, term.basis.spread == one] for one in np.unique(term.basis.spread)]
    squares = sum((part @ part.T) ** 2 for part in sets)
    return np.array([group @ group.T, own @ own.T * same, squares])[:, order][:, :, order]


@given(seeds, st.sampled_from(WITHIN + BETWEEN))
def test_labels_units_and_order_do_not_change_the_hierarchical_prior(seed, formula):
    frame = design(seed, subjects=6, n=40)
    expected = prior_covariance(frame, formula)
    actual = prior_covariance(disguised(frame, seed), formula)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@settings(max_examples=2)
@given(seeds.filter(bool))
def test_labels_units_and_order_change_a_posterior_only_by_sampling_error(seed):
    frame, spec = design(seed, subjects=9, n=80), Spec(v="~ group + level * x")
    other = disguised(frame, seed)
    one, two = (ddmx.fit(table, spec, "hierarchical") for table in (frame, other))
    moved = other.groupby(frame["subject"])["subject"].first().to_numpy()
    assert one["converged"].all() and two["converged"].all()
    gap = np.sort(two["v"][0, moved]) - np.sort(one["v"][0])
    error = one["v_se"].max().item() * np.sqrt(2 / min(one["ess"].item(), two["ess"].item()))
    assert np.nanmax(abs(gap)) < 4 * error and abs(one["dic"] - two["dic"]).item() < 2.5


def by_statsmodels(fits, frame, formula, parameter, inverse_link):
    """Return the log-likelihood that the coefficients give in statsmodels' design matrix."""
    regression = smf.ols(f"rt ~ {formula}", frame)
    labels = [name.replace("** 2", "**2") for name in regression.exog_names]
    table = (
        fits["models/ddm"]["coef"].to_pandas().rename(columns=lambda n: n.replace("** 2", "**2"))
    )
    names = [parameter if name == "Intercept" else f"{parameter}:{name}" for name in labels]
    values = {
        name: np.nanmean(fits[name][0], axis=1)[frame["subject"]] for name in ("v", "a", "t0")
    }
    linear = (regression.exog * table[names].to_numpy()[frame["subject"]]).sum(axis=1)
    density = DDM.pdf(frame["rt"], frame["response"], **values | {parameter: inverse_link(linear)})
    window = frame.groupby("subject")["rt"].transform("max").clip(lower=5).to_numpy()
    return np.log(0.98 * density + 0.01 / window).sum()


@settings(max_examples=20)
@example(2000, "level + x", ("v", None, np.positive))  # an RT beyond 5 s
@given(
    seeds,
    st.sampled_from([formula for formula in WITHIN if "poly" not in formula]),
    st.sampled_from(
        [("v", None, np.positive), ("a", None, np.exp), ("a", "identity", np.positive)]
    ),
)
def test_coefficients_mean_what_they_mean_in_statsmodels(seed, formula, choice):
    frame, (parameter, link, inverse) = design(seed), choice
    fits = ddmx.fit(frame, Spec(**{parameter: Free(f"~ {formula}", link=link)}, p_outlier=0.02))
    expected = by_statsmodels(fits, frame, formula, parameter, inverse)
    assert fits["loglik"].sum().item() == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def pooled():
    frame = design(1, subjects=9, n=300)
    spec = Spec(v="~ group + level + x", a=1.5, t0=0.3, p_outlier=0.02)
    return frame, ddmx.fit(frame, spec, "hierarchical", draws=500)


def test_a_hierarchical_fit_adjusts_factors_and_separates_the_slope_between_subjects(pooled):
    frame, fits = pooled
    expected = by_statsmodels(fits, frame, "group + level + x", "v", np.positive)
    assert fits["loglik"].sum().item() == pytest.approx(expected, abs=1e-6)
    posterior = fits["models/ddm/posterior"]
    draws = posterior["group_mean"].stack(sample=["chain", "draw"]).to_pandas()
    for name, truth in {"v:x": 0.3, "v:level[T.b]": 0, "v:level[T.c]": 0}.items():
        assert abs(draws.loc[name].mean() - truth) < 3 * draws.loc[name].std() < 0.35
    between = posterior["coef_between"].sel(covariate_term="v:x")
    assert abs(between.mean()) < 3 * between.std() < 0.3
    shift = ddmx.compare.group_contrast(fits, "v", "level", levels=("a", "c"))
    assert shift["mean"].item() == pytest.approx(draws.loc["v:level[T.c]"].mean())


@settings(max_examples=10)
@given(seeds, st.sampled_from([*WITHIN, "bs(x, df=4) + scale(db)"]), st.permutations(range(3)))
def test_any_subset_of_a_point_fit_gives_its_stored_likelihood(seed, formula, order):
    frame = design(seed).query("subject > 0 or level != 'a'")
    fits = ddmx.fit(frame, Spec(v=f"~ {formula}", z=Free("~ x", shared=True)))
    for part in (fits.isel(subject=order[:2]), fits.isel(subject=order[0])):
        loglik = ddmx.pointwise_loglik(part).sum("trial")
        np.testing.assert_allclose(loglik, part["loglik"].values.ravel(), atol=1e-8)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 8), min_size=1, max_size=4, unique=True))
def test_any_subset_of_a_hierarchical_fit_gives_its_stored_likelihood(pooled, subjects):
    part = pooled[1].isel(subject=subjects)
    np.testing.assert_allclose(
        ddmx.pointwise_loglik(part).sum("trial"), part["loglik"][0], atol=1e-8
    )


def test_new_trials_get_the_stored_encoding():
    frame = design(2).query("subject > 0 or level != 'a'")
    fits = ddmx.fit(frame, Spec(v="~ level + scale(x)", p_outlier=0))
    late = frame[frame["subject"] == 2][-5:]
    scored = ddmx.pointwise_loglik(fits, trials=late)
    np.testing.assert_allclose(scored[0], ddmx.pointwise_loglik(fits)[2].dropna("trial")[-5:])

    table = pd.DataFrame({"subject": [1, 1, 0, 0], "level": ["a", "c"] * 2, "x": 2.0})
    predicted = ddmx.predict(fits, by="level", trials=table)["probability"].sel(response=1)
    coef = fits["models/ddm"]["coef"].sel(subject=1).to_series()
    v = coef["v"] + coef["v:scale(x)"] * (2 - frame["x"].mean()) / frame["x"].std()
    drifts, a = v + np.array([0, coef["v:level[T.c]"]]), np.exp(coef["a"])
    np.testing.assert_allclose(predicted.sel(subject=1), 1 / (1 + np.exp(-a * drifts)), atol=1e-6)
    assert predicted.sel(subject=0).isnull().values.tolist() == [True, False]
    upper = ddmx.simulate(fits, trials=table, repeats=4000, seed=1)["response"] == 1
    np.testing.assert_allclose(
        upper.mean("repeat").sel(subject=1), predicted.sel(subject=1), atol=0.03
    )
    for change, message in (({"subject": 7}, "Unknown subject"), ({"level": "d"}, "not among")):
        with pytest.raises(ddmx.DdmxError, match=message):
            ddmx.predict(fits, trials=table.assign(**change))


def test_the_count_of_a_columns_values_means_nothing():
    frame = design(3, subjects=2)
    jittered = frame.assign(db=frame["db"] + 1e-9 * np.arange(len(frame)))
    few, many = (ddmx.fit(table, Spec(v="~ level * db")) for table in (frame, jittered))
    np.testing.assert_allclose(few["v"], many["v"], atol=1e-3)
    listed = ddmx.fit(frame, Spec(v="~ db", conditions="db"))
    slope = listed["models/ddm"]["coef"].sel(coefficient="v:db")
    np.testing.assert_allclose(ddmx.compare.contrast(listed, "v", "db", (60, 68))[0], 8 * slope)


def test_a_declared_order_sets_the_reference_and_the_direction():
    frame = design(4, subjects=1).query("level != 'b'")
    trials = ddmx.read_trials(frame, levels={"level": ["c", "b", "a"]})
    fits = ddmx.fit(trials, Spec(v="~ level"))
    shift = ddmx.compare.contrast(fits, "v", "level")
    assert shift["contrast"] == "level: a - c" and fits["level"].values.tolist() == ["c", "a"]
    assert shift.item() == pytest.approx(fits["models/ddm"]["coef"].sel(coefficient="v:level[T.a]"))
    assert shift < 0


@pytest.mark.parametrize(
    "name", ["condition", "model", "v", "status", "time", "chain", "coefficient"]
)
def test_any_column_name_works(name, tmp_path):
    frame = design(5, subjects=2).rename(columns={"level": name})
    ddmx.save(ddmx.fit(frame, Spec(v=f"~ {name} + side")), tmp_path / "fits.nc")
    fits, plain = ddmx.load(tmp_path / "fits.nc"), ddmx.fit(design(5, 2), Spec(v="~ level + side"))
    np.testing.assert_allclose(
        ddmx.compare.contrast(fits, "v", name, ("a", "c")),
        ddmx.compare.contrast(plain, "v", "level", ("a", "c")),
        atol=1e-3,
    )
    assert ddmx.predict(fits, by=name).sizes["condition"] == 3
    assert ddmx.compare.parameter_recovery(fits, repeats=1)["bias"].notnull().all()
