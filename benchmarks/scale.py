"""Large studies, a second core, covariates and plug-ins"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import ddmx
from benchmarks.harness import HISTORY, Row, drift_error, once, process, study, timed
from ddmx import Spec

SPEC = Spec(**HISTORY)


class CubicLeak(ddmx.Diffusion):
    name = "cubic_leak"
    v = ddmx.Parameter(bounds=(-10, 10), signed=True)
    leak = ddmx.Parameter(bounds=(0, 20))

    def drift(self, x: Any, t: Any, p: Any) -> Any:
        return p.v - p.leak * x**3


def rows() -> Iterator[Row]:
    frame = study(24, 600)
    trials = ddmx.read_trials(frame)
    for method in ("mle", "hierarchical"):
        plain, varying = (
            timed(partial(ddmx.fit, trials, Spec(v=v, **HISTORY), method, n_jobs=1))
            for v in ("free", "~ pupil")
        )
        task = f"Trial-wise covariate on `v`, {method}"
        yield Row(
            task, varying[0], drift_error(varying[1], frame), "without it", plain[0], least=1 / 3
        )
    for task, many, spec, method in (
        ("MLE, 500 × 1,000", study(500, 1000), SPEC, "mle"),
        ("MLE of `ou`, 48 × 600", study(48, 600), Spec("ou"), "mle"),
        ("Hierarchical, 48 × 1,000", study(48, 1000), SPEC, "hierarchical"),
    ):
        call = partial(ddmx.fit, ddmx.read_trials(many), spec, method)
        two, one = (once(partial(call, n_jobs=cores))[0] for cores in (2, 1))
        yield Row(f"Two cores: {task}", two, "", "one core", one, least=1.8)
    yield _plug_in()
    for method, subjects, each, most in (("mle", 1000, 1000, 30), ("hierarchical", 250, 500, 180)):
        for count in (subjects // 10, subjects):
            result = process("-m", "benchmarks.scale", method, count, each)
            task = f"New process: {method}, {count:,} × {each:,}, all converged"
            yield Row(task, *result, most=most if count == subjects else None)


def _plug_in() -> Row:
    frame, model = study(8, 500), CubicLeak()
    a, t0 = np.repeat(
        np.random.default_rng(1).normal([1.8, 0.3], [0.1, 0.03], (8, 2)), 500, axis=0
    ).T
    drawn = model.simulate(
        len(frame), seed=1, v=frame["true_v"] * frame["stimulus"], leak=4, a=a, t0=t0
    )
    frame = frame.assign(rt=drawn["rt"].values, response=drawn["response"].values)
    seconds, fits = once(partial(ddmx.fit, frame, Spec(model, p_outlier=0), "hierarchical"))
    leak = f"; leak {fits['leak'].mean():.1f} ± {fits['leak_se'].mean():.1f}, true 4"
    return Row(
        "Hierarchical cubic plug-in, 8 × 500", seconds, drift_error(fits, frame) + leak, most=120
    )


if __name__ == "__main__":
    fitted = ddmx.fit(study(int(sys.argv[2]), int(sys.argv[3])), SPEC, sys.argv[1])
    sys.exit(int(not fitted["converged"].all()))
