"""The Python interface, on one core"""

import io
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ddmx
from benchmarks.harness import HISTORY, SIZES, Row, drift_error, once, study, timed
from ddmx import Spec, behavior, compare, plot

SPECS = {"none": Spec(), "both": Spec(**HISTORY)}
FITS = {
    "MLE": ("mle", SPECS["both"]),
    "MLE, shared `sv`": ("mle", Spec(sv="shared", **HISTORY)),
    "MLE, full DDM": ("mle", Spec(z="free", sv="free", sz="free", st0="free")),
    "MLE, `ou`": ("mle", Spec("ou")),
    "G²": ("gsquare", SPECS["both"]),
    "Hierarchical": ("hierarchical", SPECS["both"]),
}
SLOW = ("MLE, full DDM", "LOO", "WAIC")


def rows() -> Iterator[Row]:
    for size, shape in SIZES.items():
        # The first size is timed repeatedly, which also compiles everything.
        measure = timed if size == "small" else once
        frame, label = study(*shape, seed=sum(shape)), "{:,} × {:,}".format(*shape)
        trials, done = ddmx.read_trials(frame), {}
        for task, (method, spec) in FITS.items():
            if size != "tenfold" or task not in SLOW:
                seconds, done[task] = measure(partial(ddmx.fit, trials, spec, method, n_jobs=1))
                yield Row(f"{task}, {label}", seconds, drift_error(done[task], frame))
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(Path(folder) / "trials.csv", index=False)
            for task, call in _uses(trials, done["Hierarchical"], Path(folder)).items():
                if size != "tenfold" or task not in SLOW:
                    yield Row(f"{task}, {label}", measure(call)[0])


def _uses(trials: Any, sampled: Any, folder: Path) -> dict[str, Callable[[], Any]]:
    fits = ddmx.fit(trials, SPECS)
    predicted = ddmx.predict(fits, "both", by="stimulus")

    def drawn(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        return lambda: function(*arguments).savefig(io.BytesIO(), format="svg")

    return {
        "Read CSV": lambda: ddmx.read_trials(folder / "trials.csv"),
        "d′ and P(repeat)": lambda: (
            behavior.dprime(trials),
            behavior.p_repeat(trials, "prevresp"),
        ),
        "Conditional bias": lambda: behavior.conditional_bias(trials, "prevresp"),
        "`predict`": lambda: ddmx.predict(fits, "both", by="stimulus"),
        "`simulate` 100 times": lambda: ddmx.simulate(fits, "both", 100, seed=1),
        "AIC/BIC and contrast": lambda: (
            compare.information_criteria(fits),
            compare.contrast(fits, "z", "prevresp"),
        ),
        "Likelihood ratio": lambda: compare.likelihood_ratio(fits, "none", "both"),
        "Random-effects selection": lambda: compare.model_selection(fits),
        "Cross-validation": lambda: compare.cross_validate(fits, n_jobs=1),
        "Recovery, 3 repeats": lambda: compare.parameter_recovery(
            fits, "both", repeats=3, n_jobs=1
        ),
        "LOO": lambda: compare.loo(sampled, n_jobs=1),
        "WAIC": lambda: compare.waic(sampled, n_jobs=1),
        "Plot RT distributions": drawn(plot.rt_distributions, trials, predicted),
        "Plot quantiles": drawn(plot.quantile_probability, trials, predicted),
        "Save a hierarchical fit": lambda: ddmx.save(sampled, folder / "fits.nc"),
        "Load it": lambda: ddmx.load(folder / "fits.nc"),
    }
