"""Densities and simulation, per trial on one core"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import ddmx
from benchmarks.harness import HISTORY, Row, peer, study, timed
from ddmx.inference.design.space import Space
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.fitting import build_design
from ddmx.inference.likelihood import Likelihood

DDM = ddmx.get_model("ddm")
PLAIN = {"v": 1.0, "sv": 0.5, "a": 1.5, "z": 0.45, "sz": 0.0, "t0": 0.3, "st0": 0.0}
FULL = PLAIN | {"sz": 0.2, "st0": 0.15}
OTHERS = {
    "nlddm": {"k": 2.5, "repeller": -0.5, "a": 2.2},
    "ou": {"v": 1.3, "leak": 1.5, "a": 1.6},
    "double_well": {"mu": 0.6, "alpha": 1.2, "a": 1.5},
    "linear_bound": {"v": 0.9, "rate": 0.4, "a": 2.3},
    "exponential_bound": {"v": 0.9, "rate": 0.7, "a": 2.3},
}
# The tolerances with which HDDM calls hddm-wfpt, and tight ones that serve as the truth.
USUAL = {"err": 1e-4, "n_st": 2, "n_sz": 2, "use_adaptive": 1, "simps_err": 1e-3}
TIGHT = {"err": 1e-14, "n_st": 12, "n_sz": 12, "use_adaptive": 1, "simps_err": 1e-12}


def rows() -> Iterator[Row]:
    if wfpt := getattr(peer("hddm_wfpt"), "wfpt", None):
        for n in (1_000, 100_000, 1_000_000):
            yield _logpdf(wfpt, "DDM `logpdf`", n, PLAIN, 15 if n == 100_000 else None)
        yield _logpdf(wfpt, "Full DDM `logpdf`", 100_000, FULL, None)
        yield _likelihood(wfpt, "DDM log-likelihood and gradient", PLAIN, 40)
        yield _likelihood(wfpt, "Full DDM log-likelihood and gradient", FULL, 5)
    yield _in_cells()
    yield from _simulation()
    for name, values in OTHERS.items():
        yield from _general(name, values | {"t0": 0.3})


def _signed(values: dict[str, float], n: int) -> np.ndarray:
    drawn = DDM.simulate(n, seed=1, **values)
    return drawn["rt"].values * drawn["response"].values


def _logpdf(wfpt: object, task: str, n: int, values: dict[str, float], least: int | None) -> Row:
    signed = _signed(values, n)
    theirs = partial(wfpt.pdf_array, logp=1)
    seconds, ours = timed(partial(DDM.logpdf, abs(signed), np.sign(signed), **values))
    other, result = timed(lambda: theirs(signed, *values.values(), **USUAL))
    truth = theirs(signed[:200].copy(), *values.values(), **TIGHT)
    errors = [np.abs(found[:200] - truth).max() for found in (ours, result)]
    return Row(
        f"{task}, {n:,} trials", seconds / n, errors[0], "hddm-wfpt", other / n, errors[1], least
    )


def _likelihood(wfpt: object, task: str, values: dict[str, float], least: int) -> Row:
    """Time the function that estimators call, with lapses, against the peer's value alone."""
    n = 12_800
    signed = _signed(values, n)
    free = {name: "free" if value else 0 for name, value in values.items()}
    spec = ddmx.Spec(**free, p_outlier=0.05, rt_resolution=0, outlier_window=5)
    theirs = partial(wfpt.wiener_like, p_outlier=0.05, w_outlier=0.1)

    def ours(part: np.ndarray) -> partial:
        trials = ddmx.read_trials(pd.DataFrame({"rt": abs(part), "response": np.sign(part)}))
        design = Space(build_design(spec, trials, "mle"), sampled=False)
        # With a free sz, the coefficient of z is a share of the room that sz leaves.
        given = values | {"z": (values["z"] - values["sz"] / 2) / (1 - values["sz"])}
        x = np.array([[term.link.coefficient(given[name]) for name, term in design.terms.items()]])
        return partial(Likelihood.of_trials(design), x, np.array([0]))

    seconds = timed(ours(signed), 1)[0]
    other = timed(lambda: theirs(signed, *values.values(), **USUAL), 1)[0]
    few = signed[abs(signed) < 5][:200]
    truth = theirs(few, *values.values(), **TIGHT)
    errors = abs(ours(few)()[0][0] - truth), abs(theirs(few, *values.values(), **USUAL) - truth)
    return Row(task, seconds / n, errors[0], "hddm-wfpt, value only", other / n, errors[1], least)


def _in_cells() -> Row:
    fitted = FittedModel.of(ddmx.fit(study(26, 490), ddmx.Spec(sv=0.5, **HISTORY)))
    seconds = timed(partial(Likelihood.of_trials(fitted.design), fitted.coefs, np.arange(26)))[0]
    return Row("DDM log-likelihood and gradient in 104 cells", seconds / (26 * 490))


def _simulation() -> Iterator[Row]:
    exact, simulators = 0.75 * np.tanh(0.75), peer("ssms.basic_simulators.simulator")
    for n in (1_000, 100_000, 4_000_000):
        seconds, drawn = timed(partial(DDM.simulate, n, seed=1, v=1, a=1.5, t0=0))
        row = Row(
            f"DDM `simulate`, {n:,} trials",
            seconds / n,
            f"mean {drawn['rt'].values.mean() / exact - 1:+.2%}",
        )
        if simulators and n == 100_000:
            theta = {"v": 1.0, "a": 0.75, "z": 0.5, "t": 0.0}
            other, result = timed(
                partial(simulators.simulator, theta, "ddm", n_samples=n, random_state=1)
            )
            row.peer, row.peer_seconds, row.least = "ssm-simulators", other / n, 50
            row.peer_error = f"mean {result['rts'].mean() / exact - 1:+.2%}"
        yield row


def _general(name: str, values: dict[str, float]) -> Iterator[Row]:
    model = ddmx.get_model(name)
    for n in (1_000, 100_000):
        seconds, drawn = timed(partial(model.simulate, n, seed=1, **values), 0.1)
        rt, response = drawn["rt"].values, drawn["response"].values
        level = model.cdf(rt, response, **values) + (response > 0) * model.cdf(np.inf, -1, **values)
        yield Row(
            f"`{name}` `simulate`, {n:,} trials",
            seconds / n,
            f"KS p {stats.kstest(level, 'uniform').pvalue:.2f}",
        )
        grid = 0.3 + np.linspace(0, 1, 2001)
        error = abs(np.trapezoid(model.pdf(grid, 1, **values), grid) - model.cdf(1.3, 1, **values))
        seconds = timed(partial(model.logpdf, rt, response, **values), 0.1)[0]
        yield Row(f"`{name}` `logpdf`, {n:,} trials", seconds / n, error)
