"""The history test"""

import argparse
import sys
import time
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from joblib import Parallel, delayed
from scipy import stats

import ddmx
from benchmarks.harness import HISTORY, Row, timed
from ddmx.experiments.schema.simulation import _follow_choices

ALPHA = 0.05
NO_INTERCEPTS = {"z": "~ 0 + prevresp", "v_bias": "~ 0 + prevresp"}
DRIFT_ALONE = {"v_bias": "~ 0 + prevresp"}
Spread = tuple[float, float]


@dataclass(frozen=True)
class Scenario:
    """A population, as the mean and SD over subjects of each value, and how it is studied.

    ``start`` and ``drift`` are the history shifts, and ``link`` is their correlation. Studies take
    turns among the ``specs``. ``share`` scales the number of studies. ``null`` names the tests
    whose null hypothesis is true.
    """

    subjects: int = 26
    trials: int = 490
    v: Spread = (1.1, 0.25)
    a: Spread = (1.5, 0.2)
    t0: Spread = (0.35, 0.05)
    z: Spread = (0.5, 0.02)
    v_bias: Spread = (0, 0.1)
    start: Spread = (0, 0)
    drift: Spread = (0, 0)
    link: float = 0.0
    stimuli: tuple[int, ...] = (-1, 1)
    specs: list[dict[str, Any]] = field(default_factory=lambda: [HISTORY])
    share: float = 1.0
    null: tuple[str, ...] = ()


def _paper(subjects: int, trials: int, share: float = 0.04, **values: Any) -> Scenario:
    return Scenario(subjects, trials, share=share, **values)


ALL_TESTS = ("z", "v_bias", "steiger")
# The papers' values are those of maximum-likelihood fits, with the sampling errors' variances and
# covariance taken out of the shifts'. One drift of like accuracy stands for `fixed`'s five.
SCENARIOS = {
    "none": Scenario(null=ALL_TESTS),
    "sides": Scenario(
        z=(0.5, 0.08),
        v_bias=(0.2, 0.5),
        stimuli=(-1, 1, 1),
        specs=[HISTORY, NO_INTERCEPTS, DRIFT_ALONE],
        null=ALL_TESTS,
    ),
    "start": Scenario(start=(-0.04, 0.08), null=("v_bias",)),
    "start, drift fitted": Scenario(start=(-0.04, 0.08), specs=[DRIFT_ALONE], share=0.04),
    "motion": _paper(
        26, 490, v=(1.49, 0.4), a=(1.28, 0.18), z=(0.5, 0.04), v_bias=(-0.09, 0.41),
        start=(-0.08, 0.067), drift=(0.23, 0.53), link=-0.5,
    ),
    "contrast": _paper(
        23, 620, v=(0.69, 0.18), a=(1.87, 0.17), z=(0.56, 0.05), v_bias=(-0.26, 0.26),
        start=(-0.017, 0.036), drift=(0.3, 0.13), link=-0.35, share=0.15,
    ),
    "auditory": _paper(
        24, 1500, v=(0.77, 0.14), a=(1.61, 0.27), z=(0.52, 0.025), v_bias=(-0.09, 0.28),
        start=(-0.012, 0.041), drift=(0.18, 0.31), link=-0.6,
    ),
    "fixed": _paper(
        32, 1460, v=(1.0, 0.3), a=(1.34, 0.17), z=(0.49, 0.02), v_bias=(0.15, 0.29),
        start=(-0.013, 0.028), drift=(0.12, 0.32), link=-0.5,
    ),
}  # fmt: skip


def simulate(scenario: Scenario, rng: np.random.Generator) -> xr.Dataset:
    """Return one study, in which ``prevresp`` is the response that came before."""
    s = scenario
    scores = rng.normal(size=(7, s.subjects)).clip(-3, 3)
    scores[6] = s.link * scores[5] + np.sqrt(1 - s.link**2) * scores[6]
    means, sds = np.transpose([s.v, s.a, s.t0, s.z, s.v_bias, s.start, s.drift])[..., None]
    v, a, t0, z, v_bias, start, drift = (means + sds * scores)[..., None]
    stimulus = rng.choice(s.stimuli, (s.subjects, s.trials))
    # Every trial is drawn after either response, and the run of choices picks one of the two.
    half = np.array([-0.5, 0.5])[:, None, None]
    values = np.broadcast_arrays(v * stimulus, a, t0, z + half * start, v_bias + half * drift)
    flat = dict(zip(("v", "a", "t0", "z", "v_bias"), map(np.ravel, values), strict=True))
    drawn = ddmx.get_model("ddm").simulate(values[0].size, rng, **flat)
    rt, response = (drawn[name].values.reshape(values[0].shape) for name in ("rt", "response"))
    branch = _follow_choices(response, rng)
    columns = {
        "rt": np.choose(branch, rt),
        "response": np.choose(branch, response),
        "stimulus": stimulus.astype(float),
        "prevresp": 2.0 * branch - 1,
    }
    return ddmx.data.as_trials(
        xr.Dataset({name: (("subject", "trial"), value) for name, value in columns.items()})
    )


def run_study(name: str, number: int, seed: int) -> dict[str, Any]:
    """Simulate and test one study, by `history_test` and by the circular method."""
    scenario = SCENARIOS[name]
    trials = simulate(scenario, np.random.default_rng([seed, zlib.crc32(name.encode()), number]))
    spec = ddmx.Spec("ddm", p_outlier="free", **scenario.specs[number % len(scenario.specs)])
    with warnings.catch_warnings(action="ignore", category=ddmx.FitWarning):
        fits = ddmx.fit(trials, spec, n_jobs=1)
        result = ddmx.compare.history_test(fits, seed=number, n_jobs=1)
        shift = ddmx.compare.contrast(fits, "v_bias", "prevresp").isel(model=0)
    circular = ddmx.compare.correlate(shift, ddmx.behavior.p_repeat(trials))
    result = result.reindex(parameter=["z", "v_bias"], versus=["v_bias"])
    return {
        "scenario": name,
        **result["pvalue"].to_series(),
        "steiger": result["steiger_pvalue"].values[0, 0],
        "circular": circular["pvalue"].item(),
        "r": result["r"].values[1],
        "log_bf": result["log_bf"].values[1],
    }


def summarise(studies: pd.DataFrame) -> pd.DataFrame:
    """Return the percentage of studies in which each test rejects, and the drift shift's mean r."""
    pvalues = studies.set_index("scenario")[[*ALL_TESTS, "circular"]]
    flags = (pvalues < ALPHA).astype(float).where(pvalues.notna())
    flags["BF > 3"] = (studies["log_bf"] > np.log(3)).to_numpy()
    groups = studies.groupby("scenario", sort=False)
    rates = 100 * flags.groupby("scenario", sort=False).mean()
    return rates.round(1).assign(mean_r=groups["r"].mean().round(2), studies=groups.size())


def too_liberal(studies: pd.DataFrame) -> bool:
    """Return whether any true null is rejected more often than chance allows, at 1% in all."""
    samples = [
        own[test].dropna()
        for name, own in studies.groupby("scenario")
        for test in SCENARIOS[name].null
    ]
    tails = [stats.binom.sf((p < ALPHA).sum() - 1, len(p), ALPHA) for p in samples]
    return any(tail * len(tails) < 0.01 for tail in tails)


def rows() -> Iterator[Row]:
    """Time the test of one study."""
    trials = simulate(SCENARIOS["motion"], np.random.default_rng(0))
    fit_seconds, fits = timed(lambda: ddmx.fit(trials, ddmx.Spec("ddm", **HISTORY), n_jobs=1))
    seconds = timed(lambda: ddmx.compare.history_test(fits, n_jobs=1))[0]
    yield Row("`history_test`, 26 × 490", seconds, peer="One MLE fit", peer_seconds=fit_seconds)


def main() -> int:
    """Simulate error rates and power. Exit with 1 if a true null is rejected clearly too often."""
    parser = argparse.ArgumentParser("python -m benchmarks.history", description=main.__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"any of {list(SCENARIOS)}; all by default")
    parser.add_argument("--studies", type=int, default=400, help="of each null; fewer for power")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; one per core by default")
    parser.add_argument("--seed", type=int, default=0)
    arguments, began = parser.parse_args(), time.perf_counter()
    if unknown := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"unknown scenario {unknown.pop()}")
    jobs = [
        delayed(run_study)(name, number, arguments.seed)
        for name in arguments.scenarios or SCENARIOS
        for number in range(max(1, round(arguments.studies * SCENARIOS[name].share)))
    ]
    studies = pd.DataFrame(Parallel(arguments.jobs)(jobs))
    print(summarise(studies).to_string())
    print(f"{time.perf_counter() - began:.0f} seconds")
    return int(too_liberal(studies))


if __name__ == "__main__":
    sys.exit(main())
