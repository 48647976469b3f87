"""How trials meet a spec: which are scored, which response each gave, and over what interval."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import ddmx.data
from ddmx.arrays import Bools, Floats, Ints
from ddmx.data.row_counts import dropped_unanswered
from ddmx.errors import DdmxError
from ddmx.inference.spec import Spec
from ddmx.limits import check_limit
from ddmx.observation.lapses import lapse_probability
from ddmx.responses import NO_RESPONSE, index_of
from ddmx.solvers.contract import Cutoffs, Observations

UNANSWERED = "unanswered, and the spec has no deadline"
_SAFE_RESOLUTION = 0.001
"""The finest step in which labs record RTs."""
_LEAST_WINDOW = 5.0
"""HDDM's lapse window, so that shares of lapses compare with published ones."""
_STRAY = 10
"""An RT of this many times its subject's median does not widen their lapse window; a judgement."""


@dataclass(frozen=True)
class Rules:
    """A spec's options, as resolved once for the fitted trials.

    Attributes
    ----------
    require
        Columns that a trial must have, beside those of the formulas' terms.
    rt_range
        Only RTs within it were kept.
    omissions
        Whether the trials that reached the deadline were kept.
    strays
        Whether an RT beyond the lapse window can be a lapse too.
    no_signal
        The sign of a stimulus of 0.
    trial_column
        What ``trial`` stands for in a formula.
    """

    coding: str
    require: list[str]
    resolution: float
    rt_range: tuple[float, float] | None
    omissions: bool
    strays: bool
    no_signal: float
    trial_column: str

    @classmethod
    def learn(cls, spec: Spec, trials: xr.Dataset, require: Iterable[str] = ()) -> "Rules":
        kept = ddmx.data.rt_range(trials) if spec.rt_range is None else spec.rt_range or None
        omissions = spec.deadline is not None and not dropped_unanswered(trials)
        if omissions and kept and np.isfinite(kept[1]):
            # A cut-off among late answers has removed some of the trials that missed the deadline.
            deadline = spec.deadline
            frame = ddmx.data.to_frame(trials, [deadline] if isinstance(deadline, str) else [])
            omissions = not (frame["rt"] > frame.get(deadline, deadline)).any()
        resolution, sided = spec.rt_resolution, spec.model.n_responses == 2
        if resolution is None:
            resolution = _SAFE_RESOLUTION * spec.model.decides_instantly(spec.fixed)
        return cls(
            coding=spec.coding or ("stimulus" if sided and "stimulus" in trials else "response"),
            require=list(dict.fromkeys([*require, *spec.groupings])),
            resolution=resolution,
            rt_range=kept,
            omissions=omissions,
            strays=spec.outlier_window is None,
            no_signal=0.0,
            trial_column="trial_number" if "trial_number" in trials else "trial",
        )


@dataclass(frozen=True)
class ScoredTrials:
    """The trials that enter a likelihood, subject by subject.

    Each array has a value per row of ``frame``. ``position`` is the trial's place in its Dataset.
    ``time`` is the RT, or the deadline of an unanswered trial. ``response`` is the index of the
    model's response, or `NO_RESPONSE`; ``target`` is likewise that of the correct one. ``flip`` is
    -1 where the model's two responses are the trial's in reverse, and ``sign`` multiplies the
    signed parameters. Lapses are uniform up to ``window``.
    """

    rules: Rules
    n_responses: int
    left_out: dict[str, int]
    frame: pd.DataFrame
    subjects: pd.Index
    subject: Ints
    position: Ints
    time: Floats
    response: Floats
    target: Floats
    flip: Floats
    sign: Floats
    deadline: Floats
    window: Floats

    def take(self, rows: Bools) -> "ScoredTrials":
        """Return some of these trials."""
        arrays: Any = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, frame=self.frame[rows].reset_index(drop=True), **arrays)

    def by_subject(self, values: np.ndarray) -> list[np.ndarray]:
        """Split an array of these trials into each subject's part."""
        return np.split(values, np.searchsorted(self.subject, np.arange(1, len(self.subjects))))

    def total(self, values: np.ndarray) -> Floats:
        """Add up an array of these trials for each subject."""
        return np.bincount(self.subject, values, len(self.subjects)).astype(float)

    @property
    def answered(self) -> Bools:
        return self.response != NO_RESPONSE

    @property
    def erred(self) -> Bools:
        return self.answered & (self.target != NO_RESPONSE) & (self.response != self.target)

    def flipped(self, index: Floats, rows: Any = ...) -> Floats:
        """Turn the model's responses on some trials into the recorded ones, or those into its."""
        return np.where((self.flip[rows] < 0) & (index != NO_RESPONSE), 1 - index, index)

    @property
    def lapse(self) -> Floats:
        """Each trial's likelihood if it is a lapse: a density, or a probability if unanswered."""
        time = np.minimum(self.time, self.window) if self.rules.strays else self.time
        end = np.where(self.answered, time, np.inf)
        return lapse_probability(time, end, self.response, self.window, self.n_responses)

    def observations(self, order: Ints) -> Observations:
        """Return the trials in the given order, each as the interval in which its RT lay."""
        time, answered, resolution = self.time[order], self.answered[order], self.rules.resolution
        low = high = time
        if resolution:
            low, high = time - resolution / 2, time + resolution / 2
        if not answered.all():
            low, high = np.where(answered, low, time), np.where(answered, high, np.inf)
        lapse = self.lapse[order] * np.where(answered, resolution or 1.0, 1.0)
        return Observations(low, high, self.response[order], np.ones(time.size), lapse)

    def cutoffs(self, trial: Ints, count: np.ndarray) -> Cutoffs:
        """Return which RTs could be recorded in cells of ``count`` trials like the given ones."""
        (low, high), deadline = self.rules.rt_range or (0.0, np.inf), self.deadline[trial]
        unbroken = self.rules.omissions & (deadline <= high)
        return Cutoffs(
            weight=np.array(count, dtype=float),
            low=np.full(len(trial), low or -np.inf),
            high=np.where(unbroken, np.inf, np.minimum(high, deadline)),
            late=np.where(self.rules.omissions & ~unbroken, deadline, np.inf),
            window=self.window[trial],
        )

    @property
    def truncated(self) -> bool:
        """Whether some outcomes of a trial would not have been recorded."""
        lost = not self.rules.omissions and np.isfinite(self.deadline).any()
        return bool(self.rules.rt_range or lost)

    @property
    def per_second(self) -> Floats:
        """What turns each trial's log probability into a log density."""
        return np.where(self.answered, -np.log(self.rules.resolution or 1.0), 0.0)

    def digest(self, extra: object = None) -> str:
        """Identify the trials and their censoring. Likelihoods compare only where this agrees."""
        digest = hashlib.sha256(json.dumps([self.subjects.astype(str).tolist(), extra]).encode())
        outcome = np.where(self.answered, 2 * self.flipped(self.response) - 1, 0.0)
        arrays = [self.subject, self.time, outcome]
        if self.truncated:
            arrays += self.cutoffs(np.arange(len(self.time)), self.time)[1:4]
        for values in arrays:
            digest.update(values.astype("<f8").tobytes())
        return digest.hexdigest()


def score_trials(
    spec: Spec, trials: xr.Dataset, rules: Rules, windows: Floats | None
) -> ScoredTrials:
    """Apply the rules to some trials. Without ``windows``, each subject's is found from theirs."""
    if (count := len(ddmx.data.response_codes(trials))) != spec.model.n_responses:
        raise DdmxError(
            f"Model {spec.model.name!r} has {spec.model.n_responses} responses, and these trials "
            f"have {count}. Use another model, or read the trials with other `responses`."
        )
    frame, position, left_out = _scored(spec, trials, rules)
    deadline, rt = _deadline(spec, frame), frame["rt"].to_numpy()
    ones, answered = np.ones(len(frame)), rt <= deadline
    stimulus = ones if rules.coding == "response" else _stimulus(frame, rules)
    flip = stimulus if rules.coding == "accuracy" else ones
    sign = stimulus if rules.coding == "stimulus" else ones
    target = np.where(sign, index_of(sign, 2), np.nan)
    if count > 2:
        target = np.array(frame.get("stimulus", np.nan * ones), dtype=float)
    subjects = trials.indexes["subject"]
    subject, time = subjects.get_indexer(frame["subject"]), np.where(answered, rt, deadline)
    if windows is None:
        windows = np.full(len(subjects), spec.outlier_window or _LEAST_WINDOW)
        if rules.strays:
            median = pd.Series(time).groupby(subject).transform("median").to_numpy()
            # A lapse must be able to outlast the deadline, or none could explain an omission.
            reach = np.where(answered, time * (time <= _STRAY * median), 2 * time)
            np.maximum.at(windows, subject, reach)
    index = index_of(frame["response"].to_numpy() * flip, count)
    response, target = (
        np.where(answered, index, NO_RESPONSE),
        np.nan_to_num(target, nan=NO_RESPONSE),
    )
    by_trial = subject, position, time, response, target, flip, sign, deadline, windows[subject]
    return ScoredTrials(rules, count, left_out, frame, subjects, *by_trial)


def trial_table(trials: xr.Dataset, columns: list[str], rules: Rules) -> pd.DataFrame:
    """Return trials indexed by position. ``trial`` is the file's own number if it has one."""
    renamed = rules.trial_column != "trial" and "trial" in columns
    if renamed and rules.trial_column not in trials:
        raise DdmxError("These trials have no column 'trial', which the fitted ones had. Add it.")
    frame = ddmx.data.to_frame(trials, columns + [rules.trial_column] * renamed)
    frame.index = pd.Index(frame["trial"].to_numpy())
    return frame.assign(trial=frame[rules.trial_column]) if renamed else frame


def _scored(spec: Spec, trials: xr.Dataset, rules: Rules) -> tuple[pd.DataFrame, Ints, dict]:
    """Return the trials that are scored, their positions, and the counts of the others."""
    if rules.coding != "response" and "stimulus" not in trials:
        raise DdmxError(
            f"coding={rules.coding!r} needs a stimulus column. Name it in "
            "read_trials(stimulus=…), or use coding='response' if response +1 means correct."
        )
    needed = [*spec.columns, *rules.require]
    needed += ["stimulus"] * (rules.coding != "response")
    needed += [spec.deadline] if isinstance(spec.deadline, str) else []
    frame = trial_table(trials, needed + ["stimulus"] * ("stimulus" in trials), rules)
    check_limit("trials", len(frame), "Fit the subjects in groups.")
    faults = {f"no value for {name}": frame[name].isna() for name in dict.fromkeys(needed)}
    rt, deadline = frame["rt"], _deadline(spec, frame)
    if spec.deadline is None:
        faults[UNANSWERED] = frame["omitted"]
    elif not rules.omissions:
        faults["past the deadline, like others that were removed"] = ~(rt <= deadline)
    if rules.rt_range:
        faults["outside rt_range"] = (rt < rules.rt_range[0]) | (rt > rules.rt_range[1])
    keep, counts = np.ones(len(frame), dtype=bool), {}
    for reason, faulty in faults.items():
        if count := int((keep & faulty.to_numpy()).sum()):
            counts[reason] = count
            keep &= ~faulty.to_numpy()
    if not keep.any():
        raise DdmxError(f"No trial is left to fit. Left out: {counts}.")
    frame = frame[keep] if counts else frame
    return frame.reset_index(drop=True), frame.index.to_numpy(), counts


def _deadline(spec: Spec, frame: pd.DataFrame) -> Floats:
    if not isinstance(spec.deadline, str):
        return np.full(len(frame), spec.deadline or np.inf)
    column = pd.Series(np.asarray(frame[spec.deadline]))
    if column.dtype.kind not in "iuf" or (column <= 0).any() or column.median() > 100:
        raise DdmxError(
            f"The deadline column {spec.deadline!r} must hold positive times in seconds."
        )
    return column.to_numpy(dtype=float)


def _stimulus(frame: pd.DataFrame, rules: Rules) -> Floats:
    values = np.asarray(frame["stimulus"])
    if values.dtype.kind not in "biuf":
        raise DdmxError("The stimulus must be -1/+1 or a signed strength. Code it in read_trials.")
    sign = np.where(values == 0, rules.no_signal, np.sign(values.astype(float)))
    if rules.coding == "accuracy" and not sign.all():
        raise DdmxError(
            "coding='accuracy' needs a correct response on every trial, but some have stimulus 0. "
            "Use coding='stimulus' or filter them out."
        )
    return sign
