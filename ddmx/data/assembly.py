"""Decide which rows of a table are trials, and assemble them into a Dataset."""

import re

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Bools
from ddmx.data import coding
from ddmx.data.cells import (
    as_numbers,
    as_text,
    find_column,
    fold,
    is_numeric,
    require_column,
    stray_text,
    tidy,
)
from ddmx.data.filters import Sieve, split_rules
from ddmx.data.history import lag_columns
from ddmx.data.ledger import describe_mapping, record
from ddmx.data.options import ReadOptions
from ddmx.data.sources import Table
from ddmx.data.trials import from_frame
from ddmx.errors import DdmxError

SUBJECT_NAMES = (
    *("subject", "subj_idx", "subj", "subject_id", "subject_nr"),
    *("participant", "participant_id"),
)
_LISTED_COLUMNS = 5
_MOST_LEVELS = 20


class Assembly:
    """One pass from a table to trials, counting every row that it leaves out."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.frame, self.options = table, table.frame, options
        self.sieve = Sieve(len(self.frame))
        self.notes: list[str] = []
        self.sources = self._find_roles()
        self.raw = {role: self.frame[name] for role, name in self.sources.items()}
        self.rt = coding.seconds(self.raw["rt"], options)
        one = pd.Series("1", index=self.frame.index)
        self.subject = as_text(self.raw["subject"]) if "subject" in self.raw else one
        self.raw["response"] = self._responses()

    def run(self) -> xr.Dataset:
        """Return the trials."""
        view = self.frame.assign(**{**self.raw, self.sources["rt"]: self.rt, "rt": self.rt})
        view.attrs["rt"] = self.sources["rt"]
        self._remove_other_rows(view)
        trial_rows = self.sieve.kept
        # Filters on columns that do not exist yet, such as history, wait until they do.
        keep, keep_later = split_rules(self.options.keep, view, whole=False)
        drop, drop_later = split_rules(self.options.drop, view, whole=True)
        self.sieve.keep(view, keep)
        self.sieve.drop(view, drop)
        self._remove_incomplete()
        self.sieve.require_rows()
        coded, mapping = self._code()
        frame = pd.DataFrame(coded | self._other_columns(coded), copy=False)
        lagged = self._history(frame, trial_rows)
        view = view.assign(**{name: frame[name] for name in frame if name not in view} | lagged)
        self.sieve.keep(view, keep_later)
        self.sieve.drop(view, drop_later)
        self.sieve.require_rows()
        frame = frame.assign(**lagged).reset_index(drop=True)
        frame = self._retyped(frame if self.sieve.kept.all() else frame[self.sieve.kept])
        self.notes += _cautions(frame.drop(columns=list(lagged)))
        counts = dict(self.sieve.counts)
        return record(
            from_frame(frame), exclusions=counts, response_mapping=mapping, notes=self.notes
        )

    def _history(self, frame: pd.DataFrame, trial_rows: Bools) -> dict[str, pd.Series]:
        if self.options.history is None:
            return {}
        rows = frame[trial_rows]
        return lag_columns(rows, self.options.history, rows.index.get_level_values(0).to_numpy())

    def _find_roles(self) -> dict[str, str]:
        """Return the file's column for each role that it fills."""
        found = {}
        for role in ("subject", "rt", "response", "stimulus"):
            given = getattr(self.options, role)
            usual = SUBJECT_NAMES if role == "subject" else [role]
            if given:
                found[role] = require_column(self.frame, given)
            elif given is None and (name := find_column(self.frame, *usual)):
                found[role] = name
        for role in ["rt"] if self.options.negative_rt == "lower" else ["rt", "response"]:
            if role not in found:
                raise DdmxError(
                    f"There is no column {role!r}. Say which holds it with {role}=<name>, or name "
                    f"a headerless file's `columns`. The columns are: {', '.join(self.frame)}."
                )
        for name in found.values():
            self.table.require_everywhere(name)
        if "subject" not in found and self.options.subject is None:
            likely = [n for n in self.frame if re.search("subj|partic|^(id|pp|pid|sub)$", fold(n))]
            if likely:
                self.notes.append(f"Read as one subject; is it subject={likely[0]!r}?")
        return found

    def _responses(self) -> pd.Series:
        """Return the file's responses, with what the sign of the RT says about them."""
        signed = as_numbers(self.raw["rt"], self.options.decimal)
        if self.options.negative_rt == "lower":
            return np.sign(signed).replace(0, np.nan).rename("response")
        if self.options.negative_rt == "omitted":
            return self.raw["response"].mask(signed <= 0)
        return self.raw["response"]

    def _remove_other_rows(self, view: pd.DataFrame) -> None:
        sieve, own = self.sieve, self.frame.drop(columns=list(self.table.from_paths))
        filled, wide = own.notna().to_numpy().sum(axis=1), own.shape[1] > 2
        sieve.remove((filled == 0) & wide, "empty row")
        if self.table.files and not is_numeric(first := own.iloc[:, 0]):
            sieve.remove(first.str.startswith("#") & self.rt.isna(), "comment")
        header = self.raw["rt"]
        if not is_numeric(header):
            sieve.remove(header == header.name, "repeated header")
        sieve.keep(view, self.options.trial_rows, "not a trial, ")
        blank = self.raw["response"].isna() & self.rt.isna()
        if "stimulus" in self.raw:
            sieve.remove(blank & self.raw["stimulus"].isna(), "no stimulus, response or RT")
        sieve.remove(self.subject.isna(), "no subject")
        if wide and self.table.files and not is_numeric(first):
            alone = blank & (filled == 1) & first.notna()
            if alone.any():
                sieve.remove(alone & ~first.isin(first[filled > 1].unique()), "a line of text")

    def _remove_incomplete(self) -> None:
        sieve, response = self.sieve, self.raw["response"]
        if self.options.negative_rt == "drop":
            sieve.remove((self.rt <= 0) & response.notna(), "RT of zero or less")
        sieve.remove(response.notna() & self.raw["rt"].isna(), "a response without an RT")
        if self.options.unanswered == "drop":
            sieve.remove(response.isna(), "no response")
        elif self.options.unanswered == "error":
            problem = 'Use unanswered="keep" or "drop" to allow trials without a response.'
            coding.refuse(response, sieve.kept & response.isna(), self.table.locate, problem)

    def _code(self) -> tuple[dict[str, pd.Series], dict[str, int]]:
        kept, locate, options = self.sieve.kept, self.table.locate, self.options
        answered = self.raw["response"].notna()
        rows = kept & answered.to_numpy()
        if not rows.any():
            raise DdmxError("No trial has a response. Check `response` and the filters.")
        coding.check_rts(self.raw["rt"][rows], self.rt[rows], self.subject[rows], options, locate)
        response, mapping = coding.code_responses(self.raw["response"], kept, options, locate)
        coded = {
            "subject": self.subject,
            "rt": self.rt.where(answered & (self.rt > 0)),
            "response": response,
            "omitted": ~answered,
        }
        return coded | self._code_stimulus(mapping), mapping

    def _code_stimulus(self, responses: dict[str, int]) -> dict[str, pd.Series]:
        if "stimulus" not in self.raw:
            return {}
        column = self.raw["stimulus"]
        result = coding.code_stimuli(column, self.sieve.kept, responses, self.options)
        if result is None:
            stray = stray_text(column.where(self.sieve.kept), self.options.decimal)
            problem = "The other stimuli are numbers. Correct it, or list it in `missing`."
            coding.refuse(column, stray, self.table.locate, problem)
            problem = (
                f"Column {column.name!r} is not signed, 0/1 or coded like the responses: give "
                "stimulus_upper=<code>, or `recode` it"
            )
            if self.options.stimulus:
                raise DdmxError(f"{problem}.")
            self.notes.append(f"{problem}. It is kept as 'stimulus_original' and gives no sign")
            return {}
        signed, mapping = result
        if not mapping.items() <= {("1", 1), ("0", -1), ("-1", -1)}:
            self.notes.append(f"Stimuli: {describe_mapping(mapping)}")
        return {"stimulus": signed}

    def _other_columns(self, coded: dict[str, pd.Series]) -> dict[str, pd.Series]:
        """Return the remaining columns, renaming those whose name has a meaning of its own."""
        used = {name for role, name in self.sources.items() if role in coded}
        if fold(self.sources.get("stimulus", "stimulus")) != "stimulus":
            used.discard(self.sources["stimulus"])
        if "omitted" in self.frame and self.frame["omitted"].equals(coded["omitted"] * 1.0):
            # The table came from to_frame, whose `trial` is only a position.
            used |= {"omitted", "trial"} if "trial_number" in self.frame else {"omitted"}
        others: dict[str, pd.Series] = {}
        for name in (name for name in self.frame if name not in used):
            new = "trial_number" if name.lower() == "trial" else name
            while new in (*coded, "stimulus", *others) or (new != name and new in self.frame):
                new = f"{new}_original"
            if name.lower() == "stimulus" == self.sources.get("stimulus", "").lower():
                new = "stimulus_original"
            others[new] = self.frame[name]
        return others

    def _retyped(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Type the columns by the kept rows alone: a footer must not turn numbers into text."""
        frame["subject"] = coding.code_subjects(frame["subject"])
        ids = {fold(name) for name in SUBJECT_NAMES}
        for name in frame.select_dtypes("str") if self.sieve.counts else ():
            if fold(name) not in ids:
                frame[name] = tidy(frame[name], self.options.decimal)
        return frame


def _cautions(frame: pd.DataFrame) -> list[str]:
    """Point out gaps in likely conditions, text among numbers, and stimuli that seem reversed."""
    notes, gaps = [], []
    for name in frame.columns.drop(["subject", "rt", "response", "omitted"]):
        count = int(frame[name].isna().sum())
        if 0 < count < len(frame) and frame[name].nunique() <= _MOST_LEVELS:
            gaps.append(f"{name} ({count:,})")
        if not is_numeric(frame[name]) and not find_column([name], *SUBJECT_NAMES):
            stray = frame[name][stray_text(frame[name])]
            if 0 < len(stray) <= len(frame) / 4:
                notes.append(f"Column {name!r} is text, not numbers, for {stray.iloc[0][:40]!r}")
    if gaps:
        shown = ", ".join(gaps[:_LISTED_COLUMNS]) + ", ..." * (len(gaps) > _LISTED_COLUMNS)
        notes.append(f"Kept with a missing value in: {shown}")
    if "stimulus" in frame:
        sides = frame["stimulus"] * frame["response"]
        agree, oppose = int((sides > 0).sum()), int((sides < 0).sum())
        if oppose - agree > 4 * (oppose + agree) ** 0.5:
            notes.append(
                f"Only {agree / (agree + oppose):.0%} of responses agree with the stimulus: "
                "check `upper` and `stimulus_upper`"
            )
    return notes
