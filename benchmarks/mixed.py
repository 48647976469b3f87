"""Error rates of the mixed model: python -m benchmarks.mixed [reliability|items] [--studies N].

The exit status is 1 if a rate is more than three standard errors from its nominal value.
"""

import argparse
import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd

import ddmx

DDM = ddmx.get_model("ddm")
SHORT = {"chains": 2, "draws": 500, "n_jobs": 1}


def answered(table: pd.DataFrame, v: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Add responses of subjects who also differ in their bounds and non-decision times."""
    count = table["subject"].nunique()
    a, t0 = (rng.lognormal(np.log(mean), 0.15, count)[table["subject"]] for mean in (1.6, 0.3))
    return table.join(DDM.simulate(len(table), rng, v=v, a=a, t0=t0).to_dataframe())


def covers(r: float, formula: str, seed: int) -> bool:
    """Whether the interval of a test-retest correlation holds it: 30 subjects × 2 × 80 trials."""
    rng = np.random.default_rng([seed, int(10 * r)])
    table = pd.DataFrame({"subject": np.repeat(range(30), 160), "session": np.tile([1, 2], 2400)})
    drift = rng.multivariate_normal([1.2, 1.4], 0.25 * np.array([[1, r], [r, 1]]), 30)
    table = answered(table, drift[table["subject"], table["session"] - 1], rng)
    trials = ddmx.read_trials(table, quiet=True)
    fits = ddmx.fit(trials, {"m": ddmx.Spec(v=formula)}, "hierarchical", seed=seed, **SHORT)
    found = ddmx.compare.population_correlation(fits, "m", "v[session=1]", "v[session=2]")
    return bool(found["lower"] <= r <= found["upper"])


def rejects(seed: int) -> bool:
    """Whether two kinds of item that do not differ seem to: 16 subjects × 60 items of SD 0.4."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(product(range(16), range(60)), columns=["subject", "item"])
    table["kind"] = np.where(table["item"] % 2, "word", "name")
    v = rng.normal(1.3, 0.4, 16)[table["subject"]] + rng.normal(0, 0.4, 60)[table["item"]]
    trials = ddmx.read_trials(answered(table, v, rng), quiet=True)
    spec = ddmx.Spec(v="~ kind + (1 | subject) + (1 | item)")
    fits = ddmx.fit(trials, {"m": spec}, "hierarchical", seed=seed, **SHORT)
    return bool(ddmx.compare.group_contrast(fits, "v", "kind")["p_two_sided"] < 0.05)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["reliability", "items"])
    parser.add_argument("--studies", type=int, default=200)
    arguments = parser.parse_args()
    seeds, gaps = range(arguments.studies), [0.0]
    warnings.simplefilter("ignore", ddmx.FitWarning)
    if "reliability" in arguments.parts:
        for r, formula in product((0, 0.8), ("~ session", "~ 0 + C(session)")):
            rate = np.mean([covers(r, formula, seed) for seed in seeds])
            print(f"Coverage of r = {r} with v {formula}: {rate:.1%}", flush=True)
            gaps.append(abs(rate - 0.95))
    if "items" in arguments.parts:
        rate = np.mean([rejects(seed) for seed in seeds])
        print(f"False positives for a between-item effect: {rate:.1%}", flush=True)
        gaps.append(abs(rate - 0.05))
    return int(max(gaps) > 3 * np.sqrt(0.05 * 0.95 / len(seeds)))


if __name__ == "__main__":
    sys.exit(main())
