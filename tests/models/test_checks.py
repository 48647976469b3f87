"""A model is solved as it is written, or refused."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ddmx
from ddmx import DdmxError, Diffusion, Parameter
from ddmx.models.ddm import DDM
from ddmx.models.inspection import checks
from ddmx.models.inspection.checks import check_instance, check_model
from ddmx.solvers.contract import FINEST, Cells, Observations
from ddmx.solvers.wiener.solver import WienerSolver

RT, SIDES = np.array([[0.5], [0.9], [1.6]]), [1, -1]
BASE = {"v": 0.8, "a": 1.5, "t0": 0.3}
COUNTER, RNG = itertools.count(), np.random.default_rng(0)
BESIDE, RANDOM = "beside other points", "random numbers or keep state"


def with_term(term, **members):
    """A model whose drift has ``term`` switched off by default."""
    members = {
        "v": Parameter((-5, 5)),
        "gain": Parameter((0, 2), default=0),
        "drift": lambda self, x, t, p: p.v + p.gain * term(x, t, p),
    } | members
    return type("Trial", (Diffusion,), members)


def scratch(self, x, t, p):
    self.pulse = np.exp(-t)
    return p.v * self.pulse


def rescale(self, t, p):
    p.a = p.a / 2
    return p.a


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (with_term(lambda x, t, p: t / (1 + t.max())), BESIDE),
        (with_term(lambda x, t, p: np.cumsum(t, axis=1)), BESIDE),
        (with_term(lambda x, t, p: x - x.mean(axis=2, keepdims=True)), BESIDE),
        (with_term(lambda x, t, p: p.v.mean()), BESIDE),
        (with_term(lambda x, t, p: np.sort(t, axis=1)), BESIDE),
        (with_term(lambda x, t, p: np.where(t > 5, t.size, 0)), BESIDE),
        (with_term(lambda x, t, p: np.random.default_rng(0).random(t.shape)), BESIDE),
        (with_term(lambda x, t, p: np.gradient(t * t, axis=1)), "element by element"),
        (
            with_term(lambda x, t, p: 0, bound=lambda s, t, p: p.a + p.gain * t.min()),
            "^bound.*beside",
        ),
        (with_term(lambda x, t, p: 0, diffusion=lambda s, x, t, p: 1 + p.gain.max()), "^diffusion"),
        (with_term(lambda x, t, p: RNG.normal()), RANDOM),
        (with_term(lambda x, t, p: next(COUNTER)), RANDOM),
        (with_term(lambda x, t, p: t + p.t0), r"reads p\.t0"),
        (with_term(lambda x, t, p: p.st0), r"reads p\.st0"),
        (with_term(lambda x, t, p: t if p.gain.any() else 0), "uses t for some"),
        (with_term(lambda x, t, p: x if p.gain.any() else 0), "uses x for some"),
        (with_term(lambda x, t, p: t if t.any() else 0), "uses t for some"),
        (with_term(None, drift=scratch), "changes its own attributes"),
        (with_term(lambda x, t, p: 0, bound=rescale), r"assigns to p\.a"),
        (with_term(lambda x, t, p: 0, logpdf=lambda self: 0), r"overrides logpdf\(\)"),
    ],
)
def test_what_the_solver_would_get_wrong_is_refused(cls, message):
    with pytest.raises(DdmxError, match=message):
        check_model("trial", cls)
    with pytest.raises(DdmxError, match=message):
        check_instance(cls())


def test_a_random_attribute_is_refused():
    cls = with_term(
        None,
        __init__=lambda self: setattr(self, "offset", RNG.normal()),
        drift=lambda self, x, t, p: p.v + self.offset,
    )
    with pytest.raises(DdmxError, match=RANDOM):
        check_model("trial", cls)


def test_an_instance_is_checked_once_for_each_state(monkeypatch):
    class Pulse(Diffusion):
        scaled = False

        @functools.cached_property
        def knots(self):
            return np.array([0.0, 1.0])

        def drift(self, x, t, p):
            pulse = np.interp(t, self.knots, [1, 2])
            return pulse / pulse.max() if self.scaled else pulse

    check_instance(model := Pulse())
    with monkeypatch.context() as patch:
        patch.setattr(checks, "evaluate", None)
        check_instance(Pulse())
    model.scaled = True
    with pytest.raises(DdmxError, match=f"'Pulse'.*{BESIDE}"):
        check_instance(model)


def test_a_closed_form_is_not_inherited_with_other_dynamics():
    exact = with_term(lambda x, t, p: 0, solver=lambda self, level=1: WienerSolver())
    members = {"drift": lambda self, x, t, p: 2 * p.v}
    with pytest.raises(DdmxError, match=r"overrides drift\(\) but inherits the solver"):
        check_model("child", type("Child", (exact,), members))
    check_model("child", type("Child", (exact,), members | {"solver": Diffusion.solver}))


@pytest.mark.parametrize(
    ("members", "equivalent"),
    [
        ({"drift": lambda self, x, t, p: 2 * p.v}, {"v": 1.6}),
        ({"diffusion": lambda self, x, t, p: 1.3}, {"noise": 1.3}),
        ({"bound": lambda self, t, p: p.a}, {"a": 3}),
        ({"upper_bound": lambda self, t, p: p.a}, {"a": 2.25}),
        ({"lower_bound": lambda self, t, p: -p.a}, {"a": 2.25}),
        ({"spare": Parameter((0, 1), default=0.5)}, {}),
    ],
)
def test_a_subclass_of_the_ddm_is_solved_as_written(members, equivalent):
    check_model("variant", cls := type("Variant", (DDM,), members))
    expected = DDM().cdf(RT, SIDES, **BASE | equivalent)
    assert_allclose(cls().cdf(RT, SIDES, **BASE), expected, atol=2e-5)


def test_a_method_set_on_an_instance_is_solved_as_written():
    model = DDM()
    model.drift = lambda x, t, p: 2 * p.v
    expected = DDM().cdf(RT, SIDES, **BASE | {"v": 1.6})
    assert_allclose(model.cdf(RT, SIDES, **BASE), expected, atol=2e-5)


def test_a_changed_ddm_fits_and_refuses_drift_variability(own_registries):
    @ddmx.register("doubled")
    class Doubled(DDM):
        def drift(self, x, t, p):
            return 2 * p.v

    trials = DDM().simulate(300, seed=1, **BASE)
    plain, doubled = ddmx.fit(trials, {"a": ddmx.Spec(), "b": ddmx.Spec("doubled")})["v"]
    assert 2 * doubled.item() == pytest.approx(plain.item(), rel=0.01)
    for use in (
        lambda: Doubled().pdf(1, 1, sv=1, **BASE),
        lambda: Doubled().simulate(5, sv=1, **BASE),
        lambda: ddmx.fit(trials, {"b": ddmx.Spec("doubled", sv="free")}),
    ):
        with pytest.raises(DdmxError, match=r"Doubled overrides drift\(\).*Set sv=0"):
            use()


def test_a_subclass_with_other_ranges_keeps_the_closed_form():
    narrow = type("Narrow", (DDM,), {"a": Parameter((1, 2))})()
    assert narrow.pdf(1, 1, sv=1, **BASE) == DDM().pdf(1, 1, sv=1, **BASE)


def test_a_drift_may_read_the_start_range():
    check_model("trial", cls := with_term(lambda x, t, p: p.z + 2 * p.sz))
    ones = np.ones(3)
    seen = Observations(RT[:, 0], RT[:, 0], np.array([1.0, 0, 1]), ones, ones)

    def loglik(solver, *own):
        values = np.array([0, 0.3, 0, 0.4, 0.2, 1.5, 1, *own])[:, None]
        cells = Cells(np.array([0]), np.array([3]))
        total, gradient = solver.loglik(values, seen, cells, np.ones(len(values), bool))
        return total[0], gradient[:, 0]

    total, gradient = loglik(cls().solver(FINEST), 0.5, 1)
    exact, slope = loglik(WienerSolver(), 0.5 + 0.4 + 2 * 0.2, 0, 0)
    assert total == pytest.approx(exact, abs=1e-4)
    assert_allclose(gradient[3:5], slope[3:5] + slope[7] * np.array([1, 2]), atol=2e-3)
