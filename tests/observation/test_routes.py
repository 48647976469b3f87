"""Each fused kernel gives what the general route gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ddmx
from ddmx import Spec
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.search.local import Search
from ddmx.inference.fitting import build_design
from ddmx.inference.likelihood import Likelihood
from ddmx.inference.spec import LAPSES
from ddmx.observation.general_route import GeneralRoute
from ddmx.observation.model import ObservationModel
from ddmx.responses import NO_RESPONSE
from ddmx.solvers.contract import FINE, Cells, Cutoffs, Observations

INF = np.inf
DENSITIES = [(t, t, k) for t in (0.28, 0.36, 0.5, 1.1, 3.0) for k in (0, 1)]
INTERVALS = [
    *[(-INF, 0.6, 1), (0.3495, 0.3505, 0), (0.5, 0.8, 0), (0.9, INF, 1), (-INF, INF, 0)],
    *[(t, INF, NO_RESPONSE) for t in (0.1, 0.35, 1.2)],
]
CUTOFFS = [None, (-INF, 1.5, INF), (0.33, INF, INF), (0.33, 1.0, 2.0)]


def both_routes(model):
    fused, general = (ObservationModel(model.solver(FINE)) for _ in range(2))
    assert not isinstance(fused.route, GeneralRoute)
    general.route = GeneralRoute(general.solver)
    return fused, general


@pytest.mark.parametrize("name", ddmx.list_models())
@settings(max_examples=12)
@given(
    shares=st.lists(st.floats(0.3, 0.6), min_size=10, max_size=10),
    lapses=st.sampled_from([LAPSES.bounds[0], 0.05]),
    st0=st.sampled_from([0.0, 0.03, 0.3]),
    sz=st.sampled_from([0.0, 0.3]),
    cut=st.sampled_from(CUTOFFS),
)
def test_every_kind_of_observation(name, shares, lapses, st0, sz, cut):
    model = ddmx.get_model(name)
    ranges = {key: one.typical for key, one in model.parameters.items()}
    p = {key: np.interp(s, (0, 1), ranges[key]) for key, s in zip(ranges, shares, strict=False)}
    p |= {"t0": 0.3, "st0": st0, "sz": sz}
    values = np.array([lapses, *p.values()])[:, None].repeat(2, axis=1)
    low, high, response = np.array(DENSITIES + INTERVALS).T.copy()
    weight = np.where(low == high, 1.0, np.arange(len(low)) / 4)
    seen = Observations(low, high, response, weight, np.full(len(low), 0.1))
    cells = Cells.of_sizes(np.array([len(DENSITIES), len(INTERVALS)]))
    cutoffs = cut and Cutoffs(*np.array([[7.0, *cut, 5.0]] * 2).T.copy())
    wanted = values[:, 0] != 0
    # The general solver is good to 1e-4 in the log here, and its gradient is a difference.
    atol = 1e-5 if model.solver().exact else 1e-3

    fused, general = both_routes(model)
    expected = general.pointwise(values, seen, cells, cutoffs)
    assert_allclose(fused.pointwise(values, seen, cells, cutoffs), expected, atol=atol)
    total, gradient = fused.loglik(values, seen, cells, wanted, cutoffs)
    expected, slopes = general.loglik(values, seen, cells, wanted, cutoffs)
    assert_allclose(total, expected, atol=10 * atol)
    assert_allclose(gradient[wanted], slopes[wanted], rtol=10 * atol, atol=30 * atol)


@pytest.mark.parametrize("formula", ["free", "~ x"], ids=["by cell", "by trial"])
@pytest.mark.parametrize(
    "options",
    [{}, {"deadline": 1.0}, {"rt_range": (0.4, 1.2)}, {"rt_range": (0.4, INF), "deadline": 1.0}],
    ids=str,
)
def test_the_compiled_plan(formula, options):
    trials = ddmx.get_model("ddm").simulate(150, seed=0, v=0.8, a=1.6, t0=0.3)
    trials["x"] = "trial", np.random.default_rng(0).normal(size=150)
    spec = Spec(v=formula, z="free", sv="free", noise="free", **options)
    design = build_design(spec, ddmx.data.as_trials(trials), "hierarchical")
    likelihood, one = Likelihood.of_trials(Space(design, True)), np.zeros(1, dtype=int)
    x = Search(likelihood, 0).centre()[None] + 0.03
    x[0, design.span("t0")] = np.log(0.3)
    assert likelihood.plan is not None
    planned = likelihood(x, one)
    likelihood.plan, likelihood.model = None, both_routes(spec.model)[1]
    for actual, expected in zip(planned, likelihood(x, one), strict=True):
        assert_allclose(actual, expected, rtol=1e-6, atol=1e-5)
