"""Which coefficients vary over subjects, and which of them correlate."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given
from hypothesis import strategies as st

import ddmx
from ddmx import DdmxError, Free, Prior, Spec
from ddmx.compare.history.shifts import unpooled_spec
from ddmx.data import as_trials
from ddmx.inference.design.space import Space
from ddmx.inference.fitting import build_design
from ddmx.inference.formulas.bars import split_bars


def space_of(table, **options):
    return Space(
        build_design(Spec("ddm", p_outlier=0.02, **options), as_trials(table), "hierarchical"), True
    )


def correlating(space):
    """Return the names of the varying coordinates, in the sets that correlate."""
    names, labels = np.array(space.names)[~space.shared], space.correlated[~space.shared]
    return sorted(" ".join(names[labels == label]) for label in set(labels))


@pytest.mark.parametrize(
    ("population", "v", "expected"),
    [
        ("parameter", "~ level", ["a", "t0", "v v:level"]),
        ("full", "~ level", ["t0 a v v:level"]),
        ("independent", "~ level", ["a", "t0", "v", "v:level"]),
        ("full", Free("~ 0 + level", prior=Prior(pool_spread=True)), ["t0 a", *["v:level"] * 2]),
    ],
)
def test_population_says_which_coordinates_correlate(study, population, v, expected):
    assert correlating(space_of(study(n=40), v=v, population=population)) == expected


@pytest.fixture(scope="module")
def table(study):
    """Factors f and g, covariates x and y and a 0/1 column p, and two columns between subjects."""
    frame, rng = study(subjects=6, n=60), np.random.default_rng(3)
    subject, size = frame["subject"], len(frame)
    frame = frame.assign(
        f=rng.choice(list("klm"), size), g=frame["level"], p=rng.integers(0, 2, size)
    )
    frame = frame.assign(x=3 + rng.normal(size=size), y=1 + rng.normal(size=size))
    frame = frame.assign(group=np.where(subject % 2, "old", "young"), age=20.0 + subject**2)
    frame["drug"] = np.where((frame["g"] == "easy") == (subject < 3), "on", "off")
    return frame


def same_span(left, right):
    rank = np.linalg.matrix_rank
    return rank(left, 1e-7) == rank(right, 1e-7) == rank(np.c_[left, right], 1e-7)


@pytest.mark.parametrize(
    ("fixed", "bars"),
    [
        ("f * x", ["1"]),
        ("f * x", ["x"]),
        ("f * x", ["0 + f"]),
        ("f * x", ["0 + x"]),
        ("f * x", ["0 + f:x"]),
        ("f * x", ["1", "0 + x"]),
        ("f * g * x", ["1 + f*g"]),
        ("x * y", ["1 + x:y"]),
        ("x * y", ["0 + x*y"]),
        ("x * y", ["1 + y", "0 + x"]),
        ("x + I(x**2)", ["1 + I(x**2)"]),
        ("p * x", ["0 + p"]),
        ("p * x", ["0 + p*x"]),
        ("p * f", ["1", "0 + p"]),
        ("p * prevresp", ["1 + p:prevresp"]),
        ("0 + f", ["1"]),
        ("0 + f:g", ["g"]),
        ("0 + f + x", ["0 + x"]),
        ("0 + f + f:x", ["0 + f", "0 + x"]),
        ("0 + x + y", ["0 + y"]),
        ("0 + group", ["1"]),
        ("group * g + age", ["g"]),
        ("g + drug", ["drug"]),
    ],
)
def test_each_bar_spans_what_it_does_in_lme4(table, fixed, bars):
    """lme4 gives each bar the model matrix of its own terms."""
    formula = f"~ {fixed}" + "".join(f" + ({terms} | subject)" for terms in bars)
    space = space_of(table, v=formula)
    term, labels = space.terms["v"], space.correlated[space.span("v")]
    sets = [term.matrix[:, ~term.shared & (labels == k)] for k in set(labels[~term.shared])]
    assert len(sets) == len(bars)
    for rows in table.groupby("subject").indices.values():
        for terms in bars:
            wanted = model_matrix(terms, table).to_numpy(float)
            assert any(same_span(columns[rows], wanted[rows]) for columns in sets)
    means = term.matrix[:, term.basis.is_mean]
    assert same_span(term.matrix, np.c_[model_matrix(fixed, table).to_numpy(float), means])

    x = np.tile(np.random.default_rng(0).normal(size=len(term.names)), (6, 1))
    x[:, ~term.shared] += np.random.default_rng(1).normal(size=(6, (~term.shared).sum()))
    coefs, subject = term.coefficients(x), table["subject"]
    by_formula = (space.design.terms["v"].matrix * coefs[subject]).sum(axis=1)
    np.testing.assert_allclose(by_formula, (term.matrix * x[subject]).sum(axis=1), atol=1e-9)
    assert np.ptp(coefs[:, ~term.makes_up[:, ~term.shared].any(axis=1)], axis=0).sum() < 1e-9


@pytest.mark.parametrize(
    ("v", "expected"),
    [
        ("~ f + x + (x | subject)", ["t0 a v v:x"]),
        ("~ f + x + (f + x || subject)", ["t0 a", "v", "v:f", "v:f", "v:x"]),
        ("~ poly(x, 2) + (poly(x, 2) || subject)", ["t0 a", "v", "v:poly(x, 2) v:poly(x, 2)"]),
        ("~ x + y + (x | subject) + (0 + y | subject)", ["t0 a", "v v:x", "v:y"]),
        ("~ 0 + g + (0 + g || subject)", ["t0 a", "v:g", "v:g"]),
        ("~ 0 + g + (1 + g || subject)", ["t0 a", "v", "v:g"]),
        ("~ (1 || subject)", ["t0 a", "v"]),
        ("~ g + (1 | f)", ["t0 a v v:g"]),
    ],
)
def test_bars_keep_terms_apart_in_a_full_population(table, v, expected):
    assert correlating(space_of(table, v=v, population="full")) == expected


@pytest.mark.parametrize("column", ["x", "p"])
def test_a_double_bar_makes_the_written_coefficients_independent(table, column):
    term = space_of(table, v=f"~ {column} + ({column} || subject)").terms["v"]
    to_coefs = term.basis.to_group[:, ~term.shared]
    assert (to_coefs @ to_coefs.T)[0, 1] == 0
    assert term.names == space_of(table, v=f"~ {column}").terms["v"].names


def test_the_slope_between_subjects_is_kept_under_a_double_bar(table):
    table = table.assign(x=table["x"] + table["subject"])
    mean = table.groupby("subject")["x"].transform("mean")
    term = space_of(table, v="~ x + (x || subject)").terms["v"]
    x = np.linalg.lstsq(term.matrix, 0.3 * (table["x"] - mean) - 0.7 * mean)[0]
    assert (term.basis.to_group @ x)[1] == pytest.approx(0.3)
    assert (term.basis.to_between @ x)[1] == pytest.approx(-0.7)


@pytest.mark.parametrize(
    ("fixed", "terms"), [("f * x", "f * x"), ("0 + f", "f"), ("group * g + p", "g + p")]
)
def test_naming_every_term_changes_nothing(table, fixed, terms):
    plain, named = (space_of(table, v=f"~ {fixed}{bar}") for bar in ("", f"+({terms}|subject)"))
    np.testing.assert_array_equal(named.terms["v"].matrix, plain.terms["v"].matrix)
    np.testing.assert_array_equal(named.shared, plain.shared)
    np.testing.assert_array_equal(named.correlated, plain.correlated)


def test_only_effects_between_subjects_have_a_host(table):
    space = space_of(table, v="~ group * g + x + (1 | subject)")
    hosts = {n: space.names[k] for n, k in zip(space.names, space.hosts(), strict=True) if k >= 0}
    assert hosts == {"v:group": "v", "v:mean(x)": "v"}


@given(st.permutations("klm"), st.sampled_from(["1 |", "f |", "f ||", "f * x ||"]), st.randoms())
def test_names_of_levels_and_order_of_rows_leave_the_prior_of_the_values(table, names, bar, rng):
    def covariances(frame):
        """Return the prior covariance over trials of the group's values, and of a subject's."""
        term = space_of(frame, v=f"~ f * x + ({bar} subject)").terms["v"]
        matrix, (_, sd, spread) = term.matrix[np.argsort(frame.index)], term.prior_table()
        return [(matrix * scale**2) @ matrix.T for scale in (sd, spread * ~term.shared)]

    other = table.assign(f=table["f"].map(dict(zip("klm", names, strict=True))))
    other = other.sample(frac=1, random_state=rng.getrandbits(30)).sort_values("subject")
    np.testing.assert_allclose(covariances(other), covariances(table), atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ f + (x | subject)", "x varies by subject but is not among"),
        ("~ f + x + (f:x | subject)", "x:f varies by subject but is not among"),
        ("~ 0 + x + (x | subject)", "the intercept varies by subject but is not among"),
        ("~ group + (group | subject)", "group is constant within each subject"),
        ("~ age * x + (0 + age:x | subject)", "age is constant within each subject"),
        ("~ g + drug + (g + drug | subject)", "drug does not vary within any subject"),
        ("~ f + (1 | subject) + (0 + f | subject)", "two subject terms hold the intercept"),
        ("~ f + (0 | subject)", "shared=True"),
        ("~ x + (x | participant)", "write `subject`"),
        ({"formula": "~ x + (1 | subject)", "shared": True}, "cannot be shared"),
    ],
)
def test_refused_subject_terms(table, formula, message):
    with pytest.raises(DdmxError, match=message):
        space_of(table, v=formula)


@pytest.mark.parametrize(
    "fixed",
    ["~ I((x > 1) | (y > 1))", "~ {x | y}", "~ `a|b`", "~ I(f == '(1 | a)')", "~ (x + y):f"],
)
def test_other_bars_keep_their_meaning(fixed):
    assert split_bars(fixed) == (fixed, [])
    terms = f"0 + {fixed[2:]}"
    bars = [(terms, True, "subject"), ("1", False, "my item")]
    assert split_bars(f"{fixed} + ({terms} || subject)+(1|`my item`)") == (fixed, bars)


def test_point_fits_take_subject_terms_only_if_they_name_every_term(table):
    specs = {"plain": "~ g + x", "named": "~ g + x + (0 + g + x || subject)"}
    fits = ddmx.fit(table, {name: Spec(v=v, p_outlier=0) for name, v in specs.items()})
    pd.testing.assert_series_equal(*(fits[f"models/{n}"]["coef"].to_series() for n in specs))
    for formula in ("~ g + (1 | subject)", "~ x + (0 + x | subject)"):
        with pytest.raises(DdmxError, match="method='hierarchical', or remove the subject term"):
            ddmx.fit(table, Spec(v=formula))


def test_the_history_test_refits_without_bars(table):
    spec = Spec(v="~ (1 | f)", v_bias="~ prevresp + (1 | subject)")
    unpooled = unpooled_spec(spec, "prevresp", as_trials(table))
    assert (unpooled.roles["v"], unpooled.roles["v_bias"]) == (Free(), Free("~ prevresp + 1"))
