import pytest

from ddmx import DdmxError
from ddmx.experiments import Experiment, check

NLDDM = {"kind": "dynamics", "model": "nlddm", "parameters": {"a": 2, "k": 1, "repeller": 0}}
DRIFT = {"kind": "mean_drift", "a": 2, "k": 1, "repeller": -0.5}


def figures(pilot, analysis):
    experiment = Experiment(data={"pilot": pilot}, analyses=[analysis])
    return [item.figure for item in experiment.analyses[0].run(check(experiment))]


def test_one_parameter_varies_at_a_time(pilot):
    potentials, paths = figures(pilot, NLDDM | {"vary": {"k": [1, 3], "a": [4]}, "paths": 4})
    depths = [[line.get_ydata().min() for line in ax.lines[1:]] for ax in potentials.axes]
    # With the repeller at 0, each well is k (a/2)⁴ / 4 deep.
    assert depths == [pytest.approx([-0.25, -0.75]), pytest.approx([-4])]
    for ax in paths.axes:
        starts = [line[0, 1] for line in ax.collections[0].get_segments()]
        assert starts == pytest.approx([-0.75, -0.25, 0.25, 0.75])


def test_both_definitions_of_the_mean_drift_are_drawn(pilot):
    (figure,) = figures(pilot, DRIFT | {"definitions": ["uniform", "equation4"]})
    peak, by_repeller, by_a = ([line.get_ydata() for line in ax.lines[1:]] for ax in figure.axes)
    assert (peak[0].min(), peak[0].max()) == pytest.approx((-0.10992747, 0.75807562))
    assert [curve[0] for curve in by_repeller] == pytest.approx([1.0617284, 2.0])
    assert [curve[-1] for curve in by_a] == pytest.approx([3.8240041, 8.7543219])


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        (NLDDM | {"vary": {"repeler": [0.5]}}, "Did you mean 'repeller'"),
        (NLDDM | {"vary": {"repeller": [2]}}, "between -1 and 1"),
        (NLDDM | {"parameters": {"a": 2}}, "needs a value for k"),
        (DRIFT | {"a": -1}, "must be positive"),
        (DRIFT | {"k": float("nan")}, "must be numbers"),
    ],
)
def test_mistakes_are_found_before_any_fit(pilot, analysis, message):
    with pytest.raises(DdmxError, match=message):
        check(Experiment(data={"pilot": pilot}, analyses=[analysis]))
