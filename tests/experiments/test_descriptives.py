import pytest
from scipy import stats

from ddmx import DdmxError
from ddmx.experiments import Experiment, check, run


def table_of(pilot, **analysis):
    outcome = run(Experiment(data={"pilot": pilot}, analyses=[analysis]), quiet=True, n_jobs=1)
    assert outcome.ok
    return outcome.tables[analysis["kind"]]


@pytest.mark.parametrize(("sd", "ddof"), [("sample", 1), ("population", 0)])
def test_each_level_describes_only_the_subjects_who_have_it(pilot, sd, ddof):
    options = {"by": ["block", "group"], "measures": ["mean_rt", "n_trials"], "sd": sd}
    table = table_of(pilot, kind="descriptives", **options).set_index(["measure", "condition"])
    for condition, rows in {
        "all": pilot,
        "block=2": pilot.query("block == 2"),
        "group=low": pilot.query("group == 'low'"),
    }.items():
        means = rows.groupby("subject")["rt"].mean()
        found = table.loc[("mean_rt", condition), ["subjects", "mean", "sd"]]
        assert found.tolist() == pytest.approx([len(means), means.mean(), means.std(ddof=ddof)])
    assert table.loc[("n_trials", "group=low"), "mean"] == 240


def test_trials_without_a_stimulus_are_described_by_their_responses(pilot):
    table = table_of(pilot.drop(columns="stimulus"), kind="descriptives")
    assert table["measure"].tolist() == ["mean_rt", "p_upper"]


def test_an_anova_of_two_levels_is_the_squared_t_test(pilot):
    means = pilot.pivot_table("rt", "subject", "block")
    (row,) = table_of(pilot, kind="anova", measure="mean_rt", within="block").to_dict("records")
    t, p = stats.ttest_rel(means[1], means[2])
    assert (row["F"], row["pvalue"]) == pytest.approx((t**2, p))
    assert "epsilon" not in row


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        ({"kind": "descriptives", "measures": ["acuracy"]}, "Did you mean 'accuracy'"),
        ({"kind": "descriptives", "by": ["blok"]}, "Did you mean 'block'"),
        ({"kind": "anova", "measure": "rt", "within": "group"}, "has no rt for group"),
        ({"kind": "anova", "measure": "rt", "within": "block", "between": "stimulus"}, "between"),
    ],
)
def test_mistakes_are_found_before_any_fit(pilot, analysis, message):
    with pytest.raises(DdmxError, match=message):
        check(Experiment(data={"pilot": pilot}, analyses=[analysis]))
