"""Whole fits beside PyDDM, on one core"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import ddmx
from benchmarks.harness import Row, once, peer, timed
from ddmx import Free, Spec
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.likelihood import Likelihood
from ddmx.solvers.contract import FINEST

GRID = {"dx": 0.005, "dt": 0.005}


def rows() -> Iterator[Row]:
    pyddm = peer("pyddm")
    if pyddm:
        pyddm.set_log_level("ERROR")
        peer("paranoid.settings").Settings.set(enabled=False)
    yield _collapsing(pyddm)
    try:
        table = pd.read_csv(ddmx.data.fetch("hoxha2022/RT_data")).query("RT < 2000")
    except ddmx.data.UnavailableError as error:
        print(f"(no face/number fits: {error})")
        return
    for subject in (2, 19):
        yield _faces(pyddm, table[table["Subject"] == subject])


def _ours(task: str, trials: Any, spec: Spec) -> tuple[Row, float]:
    """Time a fit. Its error is that of the reported log-likelihood, against a far finer grid."""
    seconds, fits = timed(lambda: ddmx.fit(trials, spec, n_jobs=1), 1)
    design, coefs = (fitted := FittedModel.of(fits)).design, fitted.coefs
    exact = Likelihood.of_trials(design).at(FINEST + 1)(coefs, np.array([0]), False)[0][0]
    return Row(task, seconds, abs(fits["loglik"].item() - exact)), exact


def _theirs(
    row: Row, pyddm: Any, model: Any, frame: pd.DataFrame, least: int
) -> tuple[float, dict]:
    """Fit by PyDDM's default search, note the time, and return its log-likelihood and estimates."""
    sample = pyddm.Sample.from_pandas_dataframe(frame, "rt", "correct")
    options = {"fitparams": {"seed": 1}, "verbose": False}
    row.peer_seconds = once(lambda: pyddm.fit_adjust_model(sample, model, **options))[0]
    row.peer, row.least = "PyDDM", least
    names, values = model.get_model_parameter_names(), map(float, model.get_model_parameters())
    return -model.get_fit_result().value(), dict(zip(names, values, strict=True))


def _judge(row: Row, reported: float, trials: Any, spec: Spec, best: float) -> None:
    exact = ddmx.fit(trials, spec)["loglik"].item()
    row.peer_error = f"{abs(reported - exact):.1f}; {best - exact:.1f} below the optimum"


def _collapsing(pyddm: Any) -> Row:
    truth = {"v": 1.1, "a": 2.4, "rate": 0.9, "t0": 0.3}
    trials = ddmx.get_model("exponential_bound").simulate(1000, seed=1, **truth)
    ranges = {"v": (-4, 4), "a": (0.6, 4), "rate": (0.01, 3), "t0": (0.05, 0.6)}
    lapses = {"p_outlier": 0.02, "outlier_window": 3}
    spec = Spec("exponential_bound", **lapses, **{k: Free(bounds=b) for k, b in ranges.items()})
    row, best = _ours("Collapsing bound, 1,000 trials", trials, spec)
    if pyddm:
        model = pyddm.gddm(
            drift=lambda v: v,
            bound=lambda t, a, rate: a / 2 * np.exp(-rate * t),
            nondecision=lambda t0: t0,
            mixture_coef=0.02,
            parameters=ranges,
            T_dur=3,
            **GRID,
        )
        frame = pd.DataFrame({"rt": trials["rt"], "correct": trials["response"] > 0})
        reported, found = _theirs(row, pyddm, model, frame, 20)
        _judge(row, reported, trials, Spec("exponential_bound", **lapses, **found), best)
    return row


def _faces(pyddm: Any, table: pd.DataFrame) -> Row:
    subject, trials = (
        int(table["Subject"].iloc[0]),
        ddmx.read_trials(table, rt_unit="ms", quiet=True),
    )
    fixed = {"noise": 0.3, "sz": 1, "p_outlier": 0.02, "outlier_window": 2, "coding": "accuracy"}
    ranges = {"a": (0.2, 10), "k": (0.1, 10), "repeller": (-1, -0.5), "t0": (0.1, 0.6)}
    by_stimulus = ("repeller", "t0")
    free = {k: Free("~ stimulus" if k in by_stimulus else "~ 1", b) for k, b in ranges.items()}
    row, best = _ours(
        f"nl-DDM, face/number subject {subject}", trials, Spec("nlddm", **fixed, **free)
    )
    if pyddm:
        both = {f"{name}_{level}": ranges[name] for name in by_stimulus for level in "fn"}

        def drift(
            x: Any, a: float, k: float, repeller_f: float, repeller_n: float, shown: int
        ) -> Any:
            return -k * (x - (repeller_n if shown else repeller_f) * a / 2) * (x * x - a * a / 4)

        model = pyddm.gddm(
            drift=drift,
            noise=0.3,
            bound=lambda a: a / 2,
            starting_position=lambda x: np.full(len(x), 1 / len(x)),
            nondecision=lambda t0_f, t0_n, shown: t0_n if shown else t0_f,
            mixture_coef=0.02,
            parameters={"a": ranges["a"], "k": ranges["k"], **both},
            conditions=["shown"],
            T_dur=2,
            **GRID,
        )
        correct = table["Stimulus"] == table["Response"]
        frame = pd.DataFrame(
            {"rt": table["RT"] / 1000, "correct": correct, "shown": table["Stimulus"]}
        )
        reported, found = _theirs(row, pyddm, model, frame, 300)
        for name in by_stimulus:
            values = [found.pop(f"{name}_{level}") for level in "fn"]
            found[name] = ddmx.Given(
                {"subject": [subject] * 2, "stimulus": [-1, 1], "value": values}
            )
        _judge(row, reported, trials, Spec("nlddm", **fixed, **found), best)
    return row
