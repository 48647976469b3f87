"""How trials meet a spec: which are used, which bound each reached, and over what interval."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats
from ddmx.data import to_frame
from ddmx.errors import DdmxError
from ddmx.inference.spec import Spec
from ddmx.limits import check_limit
from ddmx.solvers.contract import Observations

_SAFE_RESOLUTION = 0.001
_LEAST_WINDOW = 5.0


@dataclass(frozen=True)
class Observed:
    """The trials that enter a likelihood, and the spec's options as resolved for them.

    Each array has a value per row of ``frame``. ``time`` is the RT, or the deadline of a censored
    trial. ``side`` is the bound that was reached, or 0 if censored. ``flip`` turns a side back
    into a response, and ``sign`` multiplies the signed parameters.
    """

    frame: pd.DataFrame
    subjects: pd.Index
    subject: np.ndarray
    time: Floats
    side: Floats
    flip: Floats
    sign: Floats
    deadline: Floats
    coding: str
    window: float
    resolution: float
    left_out: dict[str, int]

    def events(self, order: np.ndarray) -> Observations:
        """Return the trials, in the given order, as events for a solver."""
        time, side = self.time[order], self.side[order]
        censored = side == 0
        low = high = time
        lapse = np.where(time <= self.window, 0.5 / self.window, 0.0)
        if self.resolution:
            low, high = time - self.resolution / 2, time + self.resolution / 2
            lapse *= self.resolution
        if censored.any():
            low, high = np.where(censored, time, low), np.where(censored, np.inf, high)
            lapse = np.where(censored, self.lapse_between(time, np.inf), lapse)
        return Observations(low, high, side, np.ones(time.size), lapse)

    def lapse_between(self, low: Floats | float, high: Floats | float) -> Floats:
        """Return the chance that a lapse, with either response, falls between two times."""
        return (np.clip(high, 0, self.window) - np.clip(low, 0, self.window)) / self.window

    @property
    def per_second(self) -> Floats:
        """What turns each trial's log probability into a log density."""
        return np.where(self.side == 0, 0.0, -np.log(self.resolution or 1.0))

    def digest(self, extra: object = None) -> str:
        """Identify the trials and their censoring. Likelihoods compare only where this agrees."""
        digest = hashlib.sha256(json.dumps([self.subjects.astype(str).tolist(), extra]).encode())
        for values in (self.subject, self.time, self.side * self.flip + 0.0):
            digest.update(values.astype("<f8").tobytes())
        return digest.hexdigest()


def observe(spec: Spec, trials: xr.Dataset, require: Iterable[str] = ()) -> Observed:
    """Resolve a spec's options, and leave out the trials that lack what it or ``require`` names."""
    coding = spec.coding or ("stimulus" if "stimulus" in trials else "response")
    if coding != "response" and "stimulus" not in trials:
        raise DdmxError(
            f"coding={coding!r} needs a stimulus column. Name it in read_trials(stimulus=…), or "
            "use coding='response' if response +1 already means correct."
        )
    needed = [*spec.columns, *require]
    needed += ["stimulus"] * (coding != "response")
    needed += [spec.deadline] if isinstance(spec.deadline, str) else []
    frame = to_frame(trials, needed)
    check_limit("trials", len(frame), "Fit the subjects in groups.")
    faults = {f"no value for {name}": frame[name].isna() for name in dict.fromkeys(needed)}
    if spec.deadline is None:
        faults["unanswered, and the spec has no deadline"] = frame["omitted"]
    frame, left_out = _without(frame, faults)

    deadline = _deadline(spec, frame)
    rt, stimulus = frame["rt"].to_numpy(), _stimulus(frame, coding)
    answered = rt <= deadline
    flip = stimulus if coding == "accuracy" else np.ones(len(frame))
    subjects = trials.indexes["subject"]
    return Observed(
        frame=frame,
        subjects=subjects,
        subject=subjects.get_indexer(frame["subject"]),
        time=np.where(answered, rt, deadline),
        side=np.where(answered, frame["response"].to_numpy() * flip, 0.0),
        flip=flip,
        sign=stimulus if coding == "stimulus" else np.ones(len(frame)),
        deadline=deadline,
        coding=coding,
        window=spec.outlier_window or float(rt[answered].max(initial=_LEAST_WINDOW)),
        resolution=_resolution(spec),
        left_out=left_out,
    )


def _without(
    frame: pd.DataFrame, faults: dict[str, pd.Series]
) -> tuple[pd.DataFrame, dict[str, int]]:
    keep, counts = np.ones(len(frame), dtype=bool), {}
    for reason, faulty in faults.items():
        if count := int((keep & faulty.to_numpy()).sum()):
            counts[reason] = count
            keep &= ~faulty.to_numpy()
    if not keep.any():
        raise DdmxError(f"No trial is left to fit. Left out: {counts}.")
    return (frame[keep].reset_index(drop=True) if counts else frame), counts


def _deadline(spec: Spec, frame: pd.DataFrame) -> Floats:
    if not isinstance(spec.deadline, str):
        return np.full(len(frame), spec.deadline or np.inf)
    column = frame[spec.deadline]
    if column.dtype.kind != "f" or not (column > 0).all() or column.median() > 100:
        raise DdmxError(
            f"The deadline column {spec.deadline!r} must hold positive times in seconds."
        )
    return column.to_numpy()


def _stimulus(frame: pd.DataFrame, coding: str) -> Floats:
    if coding == "response":
        return np.ones(len(frame))
    stimulus = frame["stimulus"]
    if stimulus.dtype.kind not in "biuf":
        raise DdmxError("The stimulus must be -1/+1 or a signed strength. Code it in read_trials.")
    values = stimulus.to_numpy(dtype=float)
    if values.min() == 0 and values.max() == 1 and np.isin(values, (0, 1)).all():
        return 2 * values - 1
    if coding == "accuracy" and (values == 0).any():
        raise DdmxError(
            "coding='accuracy' needs a correct response on every trial, but some have stimulus 0. "
            "Use coding='stimulus' or filter them out."
        )
    return np.sign(values)


def _resolution(spec: Spec) -> float:
    if spec.rt_resolution is not None:
        return spec.rt_resolution
    return _SAFE_RESOLUTION if starts_at_bound(spec) else 0.0


def starts_at_bound(spec: Spec) -> bool:
    """Return whether decisions can take no time, which puts a spike in the density at ``t0``."""
    z, sz, st0 = (spec.roles[name] for name in ("z", "sz", "st0"))
    if sz == 0 or (isinstance(st0, float) and st0 > 0):
        return False
    return not (isinstance(z, float) and isinstance(sz, float) and min(z, 1 - z) - sz / 2 > 0.02)
