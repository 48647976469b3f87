"""Print the general solver's time and error by kind of model and accuracy level.

Run ``python benchmarks/general_solver.py``. Errors are against the solver's own level 4, three
above the default; the tests compare it with independent answers.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import ddmx
from ddmx.arrays import Floats
from ddmx.solvers.contract import OWN, Cells, Observations, Route

CELLS, TRIALS, T0, REFERENCE = 40, 250, 0.3, 4
TIMES = np.geomspace(5e-4, 3.6, 80)
Setting = dict[str, Floats | float]


def settings(uniform: Callable[[float, float], Floats]) -> dict[str, tuple[str, Setting]]:
    """Return random parameters for each kind of model."""
    z, a = uniform(0.1, 0.9), uniform(2, 7)
    any_start = {"z": z, "sz": 2 * np.minimum(z, 1 - z) * uniform(-0.5, 1.5).clip(0, 1)}
    mild = {"a": uniform(1, 2.5), "z": uniform(0.35, 0.65)}
    constant = mild | {"v": uniform(-2.5, 2.5)}
    faces = {"a": a, "k": np.minimum(uniform(25, 50) / a**2, 10), "repeller": uniform(-1, -0.9)}
    wide = {"a": uniform(0.5, 7), "k": uniform(0.1, 5), "noise": uniform(-0.4, 1).clip(0.3)}
    return {
        "leaky": ("ou", constant | {"leak": uniform(-3, 4)}),
        "mild nl-DDM": ("nlddm", mild | {"k": uniform(0.5, 4), "repeller": uniform(-0.9, 0.9)}),
        "face/number nl-DDM": ("nlddm", faces | {"sz": 1, "noise": 0.3}),
        "any nl-DDM": ("nlddm", wide | any_start | {"repeller": uniform(-1, 1)}),
        "exponential bounds": ("exponential_bound", constant | {"rate": uniform(0.05, 2)}),
        "linear bounds": ("linear_bound", constant | {"rate": uniform(0.05, 1.5)}),
    }


def cdfs(solver: Route, values: Floats) -> Floats:
    """Return both CDFs of every cell as a fit sees them, that is, without refinement."""
    high, response = np.repeat(TIMES + T0, 2), np.tile([1.0, 0.0], len(TIMES))
    events = Observations(high - np.inf, high, response, np.ones_like(high), np.zeros_like(high))
    index, repeated = np.tile(np.arange(high.size), CELLS), np.repeat(values, high.size, axis=1)
    nothing = np.zeros(len(values), dtype=bool)
    return np.exp(solver.loglik(repeated, events, Cells(index, index + 1), nothing)[0])


def least_time(call: Callable[[], object]) -> float:
    """Return the least CPU time of several calls."""
    times = []
    for _ in range(15):
        begin = time.process_time()
        call()
        times.append(time.process_time() - begin)
    return min(times)


def measure(kind: str, name: str, setting: Setting, rng: np.random.Generator) -> None:
    """Print one row per level."""
    model, given = ddmx.get_model(name), setting | {"t0": T0}
    rows = [given.get(key, parameter.default) for key, parameter in model.parameters.items()]
    values = np.array(np.broadcast_arrays(0.02, *rows), dtype=float)
    rt, response = model.solver().sample(values[OWN:], np.full(CELLS, TRIALS), rng)
    rt, begin = (np.minimum(rt, 3.6) + T0).round(3), np.arange(CELLS) * TRIALS
    order = np.lexsort((rt, response, np.repeat(begin, TRIALS)))
    rt, ones = rt[order], np.ones_like(rt)
    data = Observations(rt - 5e-4, rt + 5e-4, response[order], ones, 1e-4 * ones)
    wanted = np.array([False, *(np.ndim(given.get(k)) > 0 or k == "t0" for k in model.parameters)])
    arguments = values, data, Cells(begin, begin + TRIALS), wanted
    finest = model.solver(REFERENCE)
    true_loglik, true_cdfs = finest.loglik(*arguments)[0], cdfs(finest, values)
    for level, label in enumerate(("coarse", "default", "fine")):
        solver = model.solver(level)
        errors = np.abs(solver.loglik(*arguments)[0] - true_loglik)
        seconds = least_time(partial(solver.loglik, *arguments))
        print(
            f"| {kind} | {label} | {seconds / CELLS * 1e6:.0f} "
            f"| {np.abs(cdfs(solver, values) - true_cdfs).max():.0e} "
            f"| {np.median(errors):.0e} | {errors.max():.0e} |"
        )


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    print("| Model | Level | µs | CDF error | Log-likelihood error, median | largest |")
    print("|---|---|---|---|---|---|")
    for title, case in settings(partial(generator.uniform, size=CELLS)).items():
        measure(title, *case, generator)
