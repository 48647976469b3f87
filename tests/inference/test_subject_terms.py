"""Which coefficients vary over subjects, and which of them correlate."""

import numpy as np
import pytest

from ddmx import Free, Prior, Spec
from ddmx.data import as_trials
from ddmx.inference.design.space import Space
from ddmx.inference.fitting import build_design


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
