"""Timing, simulated inputs and the rows of the benchmark's tables."""

import importlib
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from subprocess import DEVNULL
from typing import Any

import numpy as np
import pandas as pd
import psutil

import ddmx

HEADER = (
    "| Task | Time | Error | Peer | Its time | Its error | Ratio | Target |\n" + "|---" * 8 + "|"
)
SIZES = {"small": (1, 200), "usual": (24, 600), "tenfold": (120, 1200)}
HISTORY = {"z": "~ prevresp", "v_bias": "~ prevresp"}


@dataclass
class Row:
    """One measurement. ``least`` is a target for the ratio, and ``most`` one for the time."""

    task: str
    seconds: float
    error: float | str = ""
    peer: str = ""
    peer_seconds: float | None = None
    peer_error: float | str = ""
    least: float | None = None
    most: float | None = None

    def __str__(self) -> str:
        ratio = self.peer_seconds and self.peer_seconds / self.seconds
        target = ""
        if self.most:
            target = f"{duration(self.most)}: {'met' if self.seconds <= self.most else 'MISSED'}"
        if self.least and ratio:
            target = f"{self.least:.3g}×: {'met' if ratio >= self.least else 'MISSED'}"
        own, other = (
            e if isinstance(e, str) else f"{e:.1g}" for e in (self.error, self.peer_error)
        )
        cells = [
            self.task,
            duration(self.seconds),
            own,
            self.peer,
            duration(self.peer_seconds),
            other,
        ]
        times = "" if not ratio else f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2f}×"
        return "| " + " | ".join([*cells, times, target]) + " |"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns"))
    size, name = next((size, name) for size, name in units if seconds >= size)
    return f"{seconds / (size or 1e-9):.3g} {name}"


def once(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the wall time of one call, and its result."""
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def timed(call: Callable[[], Any], budget: float = 0.3) -> tuple[float, Any]:
    """Return the least wall time of repeated calls, at least two, and the result."""
    best, result = once(call)
    end = time.perf_counter() + budget
    while True:
        best = min(best, once(call)[0])
        if time.perf_counter() > end:
            return best, result


def process(*arguments: object) -> tuple[float, str]:
    """Run Python afresh; return its wall time, and the peak memory of it and its workers."""
    began, peak = time.perf_counter(), 0
    child = psutil.Popen([sys.executable, *map(str, arguments)], stdout=DEVNULL, stderr=DEVNULL)
    while child.poll() is None:
        with suppress(psutil.Error):
            family = [child, *child.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            child.wait(0.25)
    return time.perf_counter() - began, f"{peak >> 20} MB" + ", FAILED" * bool(child.returncode)


def peer(module: str) -> Any:
    """Import a peer, or say that it is missing and return None."""
    try:
        return importlib.import_module(module)
    except ImportError:
        print(f"({module} is not installed: pip install '.[benchmark]')", file=sys.stderr)
        return None


def study(subjects: int, trials: int, seed: int = 0) -> pd.DataFrame:
    """Simulate a history-bias study with 3% lapses. ``true_v`` is each subject's drift."""
    rng, size = np.random.default_rng(seed), subjects * trials
    stimulus, prevresp = rng.choice([-1, 1], (2, size))

    def each(mean: float, sd: float) -> np.ndarray:
        return np.repeat(rng.normal(mean, sd, subjects), trials)

    v = each(1.3, 0.3)
    drawn = ddmx.get_model("ddm").simulate(
        size,
        seed=rng,
        v=v * stimulus,
        v_bias=each(0.1, 0.2) * prevresp,
        z=each(0.5, 0.03) + each(0, 0.02) * prevresp,
        a=np.exp(each(0.4, 0.15)),
        t0=np.exp(each(-1.1, 0.15)),
    )
    lapse = rng.random(size) < 0.03
    columns = {
        "subject": np.repeat(np.arange(subjects), trials),
        "rt": np.where(lapse, rng.uniform(0.01, 5, size), drawn["rt"]).round(4),
        "response": np.where(lapse, rng.choice([-1, 1], size), drawn["response"]),
    }
    extra = {
        "stimulus": stimulus,
        "prevresp": prevresp,
        "pupil": rng.normal(size=size),
        "true_v": v,
    }
    return pd.DataFrame(columns | extra)


def drift_error(fits: Any, frame: pd.DataFrame) -> str:
    """Describe how far a fit's drifts are from the truth, and whether it converged."""
    misses = fits["v"].values[-1, :, 0] - frame.groupby("subject")["true_v"].first().to_numpy()
    failed = int((~fits["converged"].values).sum())
    return f"v: RMS {np.sqrt(np.mean(misses**2)):.2f}" + f", {failed} UNCONVERGED" * bool(failed)
