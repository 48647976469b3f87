"""Bias and coverage of the drift and the bound under the defaults, on ordinary designs.

Run it as ``python -m benchmarks.defaults``. It exits with 1 if a row is off by 2.5% or covers under
90%. Only the estimates whose status is "ok" count, and the table gives their share.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ddmx

MOST_BIAS, LEAST_COVERAGE = 0.025, 0.9


def _as_run(table: pd.DataFrame, rng: np.random.Generator) -> tuple[dict, dict]:
    return {}, {}


def _lapses(table: pd.DataFrame, rng: np.random.Generator) -> tuple[dict, dict]:
    lapse = rng.random(len(table)) < 0.05
    table.loc[lapse, "rt"] = rng.uniform(0, 5, lapse.sum())
    table.loc[lapse, "response"] = rng.choice([-1, 1], lapse.sum())
    return {}, {}


def _cut_off(table: pd.DataFrame, rng: np.random.Generator) -> tuple[dict, dict]:
    return {"keep": {"rt": {"lt": table["rt"].quantile(0.93)}}}, {}


def _deadline(table: pd.DataFrame, rng: np.random.Generator) -> tuple[dict, dict]:
    deadline = table["rt"].quantile(0.8)
    table.loc[table["rt"] > deadline, ["rt", "response"]] = np.nan
    return {}, {"deadline": deadline}


class Scenario(NamedTuple):
    """Median parameters, and a change to the trials that returns options for reader and spec."""

    v: float
    a: float
    t0: float
    change: Callable[[pd.DataFrame, np.random.Generator], tuple[dict, dict]] = _as_run


SCENARIOS = {
    "Clean trials": Scenario(1.3, 1.6, 0.3),
    "5% lapses": Scenario(1.3, 1.6, 0.3, _lapses),
    "Cut-off at the 93rd percentile": Scenario(1.3, 1.6, 0.3, _cut_off),
    "Deadline at the 80th percentile": Scenario(1.3, 1.6, 0.3, _deadline),
    "98% accuracy": Scenario(2.3, 1.7, 0.3),
    "RTs near 15 s": Scenario(0.27, 7.0, 7.0),
}


def study(scenario: Scenario, method: str, subjects: int, trials: int, seed: Any) -> pd.DataFrame:
    """Simulate and fit one study; return each subject's relative errors, hits and status."""
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(subjects), trials)
    truth = {
        name: getattr(scenario, name) * np.exp(rng.normal(0, 0.12, subjects))
        for name in ("v", "a", "t0")
    }
    stimulus = rng.choice([-1, 1], len(subject))
    values = {name: value[subject] for name, value in truth.items()}
    values["v"] *= stimulus
    table = ddmx.get_model("ddm").simulate(len(subject), rng, **values).to_dataframe()
    table = table.assign(subject=subject, stimulus=stimulus)
    reading, options = scenario.change(table, rng)
    read = ddmx.read_trials(table, rt_unit="s", quiet=True, **reading)
    with warnings.catch_warnings(action="ignore", category=ddmx.FitWarning):
        fits = ddmx.fit(read, ddmx.Spec("ddm", **options), method, seed=1, n_jobs=1)
    columns = {"ok": fits["status"].values.ravel() == "ok"}
    for name in ("v", "a"):
        estimate, lower, upper = (
            fits[name + end].values.ravel() for end in ("", "_lower", "_upper")
        )
        columns[f"bias of {name}"] = estimate / truth[name] - 1
        columns[f"coverage of {name}"] = (lower <= truth[name]) & (truth[name] <= upper)
    return pd.DataFrame(columns)


def calibrate(name: str, method: str, studies: int, subjects: int = 20, trials: int = 500) -> Any:
    """Return one row of the table."""
    seeds = ([list(SCENARIOS).index(name), number] for number in range(studies))
    rows = pd.concat([study(SCENARIOS[name], method, subjects, trials, seed) for seed in seeds])
    return rows[rows["ok"]].mean().mask(rows.columns == "ok", rows["ok"].mean())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=20, help="of 20 subjects × 500 trials")
    parser.add_argument("--methods", nargs="+", default=["mle", "gsquare", "hierarchical"])
    arguments = parser.parse_args()
    keys = [(method, name) for method in arguments.methods for name in SCENARIOS]
    table = pd.DataFrame({key: calibrate(key[1], key[0], arguments.studies) for key in keys}).T
    print((100 * table).round(1).to_string())
    biased = table.filter(like="bias").abs().max().max() >= MOST_BIAS
    return int(biased or table.filter(like="coverage").min().min() < LEAST_COVERAGE)


if __name__ == "__main__":
    sys.exit(main())
