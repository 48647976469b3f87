"""Decide which rows of a table are trials, and assemble them into a Dataset."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Bools
from ddmx.data import columns
from ddmx.data.codes import with_responses
from ddmx.data.columns import as_numbers, as_text, find_column, fold, is_numeric, label, listed
from ddmx.data.cutoffs import Cut
from ddmx.data.filters import RowFilter, split_rules
from ddmx.data.history import lag_columns, lag_names
from ddmx.data.levels import Levels, as_factor, as_levels, is_factor, is_text
from ddmx.data.options import ReadOptions
from ddmx.data.reading.choose_codes import Coder, Decided, opposed
from ddmx.data.reading.paths import numeric_order
from ddmx.data.reading.raw_table import Table
from ddmx.data.reading.recodes import tied_columns
from ddmx.data.reading.response_times import check_rts, seconds
from ddmx.data.row_counts import reading, record
from ddmx.data.trials import from_frame, validated
from ddmx.errors import DdmxError

SUBJECT_NAMES = (
    *("subject", "subj_idx", "subj", "subject_id", "subject_nr"),
    *("participant", "participant_id"),
)
USUAL_NAMES = {"subject": SUBJECT_NAMES} | {n: (n,) for n in ("rt", "response", "stimulus")}
_ID_NAMES = {fold(name) for name in SUBJECT_NAMES}
_COPY = "For a factor, copy it with `recode` and declare the copy."
_INSTEAD_OF_LEVELS = {
    "subject": "Order the subjects after reading, with trials.sel(subject=[...]).",
    "rt": "Make a factor from it with `recode` and `bins`, and declare that.",
    "response": f"Choose its codes with `upper` or `responses`. {_COPY}",
    "stimulus": f"Choose its codes with `stimulus_upper` or `responses`. {_COPY}",
    "omitted": "Use it as it is.",
}
# Judgements that affect only the printed notes: how many columns one names, and the most values
# with which a column passes for a condition.
_LISTED_COLUMNS, _MOST_LEVELS = 5, 20


class TrialBuilder:
    """One pass from a table to trials, counting every row that it leaves out.

    If the table came from ``earlier`` trials, their record of exclusions goes on.
    """

    def __init__(
        self, table: Table, options: ReadOptions, decided: Decided, earlier: xr.Dataset
    ) -> None:
        self.table, self.frame, self.options = table, table.frame, options
        self.decided, self.earlier = decided, earlier
        self.sources = self._find_roles()
        self.raw = {role: self.frame[name] for role, name in self.sources.items()}
        self.rt = seconds(self.raw["rt"], options)
        one = pd.Series("1", index=self.frame.index)
        self.subject = as_text(self.raw["subject"]) if "subject" in self.raw else one
        self.raw["response"] = self._responses()
        self.row_filter = RowFilter(self.raw["response"].isna().to_numpy(), earlier)
        self.row_filter.counts.update(table.skipped)
        self._follow_rt()

    def run(self) -> xr.Dataset:
        """Return the trials."""
        options = self.options
        view = self.frame.assign(**{**self.raw, self.sources["rt"]: self.rt, "rt": self.rt})
        view.attrs |= {role: self.sources.get(role) for role in ("rt", "response")}
        self._remove_other_rows(view)
        trial_rows = self.row_filter.kept
        # Filters on columns that do not exist yet, such as history, wait until they do.
        keep, keep_later = split_rules(options.keep, view, whole=False)
        drop, drop_later = split_rules(options.drop, view, whole=True)
        self.row_filter.keep(view, keep)
        self.row_filter.drop(view, drop)
        self._remove_incomplete()
        self.row_filter.require_rows()
        coder = Coder(self.table, options, self.decided, self.row_filter.kept, trial_rows)
        coded = self._role_columns(coder)
        names = self._other_names(coded)
        others = {new: self.frame[old] for old, new in names.items()}
        frame = pd.DataFrame(coded | others, copy=False)
        lags = lag_names(frame, options.history) if options.history else {}
        copied = {new: name for new, (name, _) in lags.items()}
        signed = coder.other_columns(frame, copied, self.sources)
        lagged = self._history(frame, trial_rows)
        view = view.assign(**{name: frame[name] for name in frame if name not in view} | lagged)
        self.row_filter.keep(view, keep_later)
        self.row_filter.drop(view, drop_later)
        self.row_filter.require_rows()
        frame = frame.assign(**lagged)
        frame = frame if self.row_filter.kept.all() else frame[self.row_filter.kept]
        frame = frame.assign(**self._factors(frame, names, copied))
        frame = self._retyped(frame.reset_index(drop=True))
        trials = with_responses(from_frame(frame, like=self.earlier), options.responses or None)
        trials = record(
            self.row_filter.record(trials),
            response_mapping=coder.mappings["response"],
            column_codes=signed,
            reading=self._reading(),
            notes=self.table.notes + _cautions(frame.drop(columns=list(lagged))),
        )
        return validated(trials) if coder.several else trials

    def _reading(self) -> dict[str, Any]:
        again = "response" in self.decided.settled or "response" in self.table.labelled
        if again and (before := reading(self.earlier)):
            return before
        changed = [fold(n) for n, rule in self.options.recode.items() if rule.source in (None, n)]
        return {
            "columns": self.sources,
            "responses": self.options.responses,
            "rt_unit": self.options.rt_unit,
            "coded_like": self.options.coded_like,
            "recoded": [role for role, name in self.sources.items() if fold(name) in changed],
        }

    def _follow_rt(self) -> None:
        """Find the columns that recodes tie to the RT, and void earlier cuts on another RT."""
        cutoffs, name = self.row_filter.cutoffs, self.sources["rt"]
        cutoffs.tied = tied_columns(self.frame, self.options.recode, [name, *cutoffs.tied])
        cutoffs.tied.remove(name)
        if name != "rt" or self.options.rt_unit == "ms" or find_column(self.options.recode, "rt"):
            cutoffs.cuts = [Cut(cut.words) for cut in cutoffs.cuts]

    def _history(self, frame: pd.DataFrame, trial_rows: Bools) -> dict[str, pd.Series]:
        if self.options.history is None:
            return {}
        rows = frame[trial_rows]
        return lag_columns(rows, self.options.history, rows.index.get_level_values(0).to_numpy())

    def _find_roles(self) -> dict[str, str]:
        """Return the file's column for each role that it fills."""
        found = {}
        for role, usual in USUAL_NAMES.items():
            if given := getattr(self.options, role):
                found[role] = columns.require_column(self.frame, given)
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
        likely = [n for n in self.frame if re.search("subj|partic|^(id|pp|pid|sub)$", fold(n))]
        if likely and "subject" not in found and self.options.subject is None:
            self.table.notes.append(f"Read as one subject; is it subject={likely[0]!r}?")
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
        row_filter, own = self.row_filter, self.frame.drop(columns=list(self.table.from_paths))
        filled, wide = own.notna().to_numpy().sum(axis=1), own.shape[1] > 2
        row_filter.remove((filled == 0) & wide, "empty row")
        if textual := self.table.files and not is_numeric(first := own.iloc[:, 0]):
            row_filter.remove(first.str.startswith("#") & self.rt.isna(), "comment")
        if not is_numeric(header := self.raw["rt"]):
            row_filter.remove(header == header.name, "repeated header")
        row_filter.keep(view, self.options.trial_rows, "not a trial, ")
        blank = self.raw["response"].isna() & self.rt.isna()
        if "stimulus" in self.raw:
            row_filter.remove(blank & self.raw["stimulus"].isna(), "no stimulus, response or RT")
        row_filter.remove(self.subject.isna(), "no subject")
        if wide and textual and (alone := blank & (filled == 1) & first.notna()).any():
            row_filter.remove(alone & ~first.isin(first[filled > 1].unique()), "a line of text")

    def _remove_incomplete(self) -> None:
        row_filter, response = self.row_filter, self.raw["response"]
        if self.options.negative_rt == "drop":
            row_filter.remove((self.rt <= 0) & response.notna(), "RT of zero or less")
        row_filter.remove(response.notna() & self.raw["rt"].isna(), "a response without an RT")
        if self.options.unanswered == "drop":
            row_filter.remove(response.isna(), "no response")
            row_filter.dropped_unanswered = True  # also if the file itself already lacks them
        elif self.options.unanswered == "error":
            problem = 'Use unanswered="keep" or "drop" to allow trials without a response.'
            self.table.refuse(response, row_filter.kept & response.isna(), problem)

    def _role_columns(self, coder: Coder) -> dict[str, pd.Series]:
        """Return the columns that have a meaning of their own, checked and coded."""
        answered = self.raw["response"].notna()
        rows = self.row_filter.kept & answered.to_numpy()
        if not rows.any():
            raise DdmxError("No trial has a response. Check `response` and the filters.")
        check_rts(self.raw["rt"][rows], self.rt[rows], self.subject[rows], self.options, self.table)
        coded = {
            "subject": self.subject,
            "rt": self.rt.where(answered & (self.rt > 0)),
            "response": coder.responses(self.raw["response"]),
            "omitted": ~answered,
        }
        stimulus = coder.stimuli(self.raw["stimulus"]) if "stimulus" in self.raw else None
        return coded if stimulus is None else coded | {"stimulus": stimulus}

    def _declared_levels(
        self, frame: pd.DataFrame, names: dict[str, str], copied: dict[str, str]
    ) -> dict[str, Levels]:
        """Return the declared levels, under the names that the columns have in the trials."""
        levels = {
            names[name]: order
            for name, order in self.table.levels.items()
            if name in names and name not in copied and order
        }
        roles = {name: role for role, name in self.sources.items()}
        for given, values in self.options.levels.items():
            name = columns.require_column(dict.fromkeys([*self.frame, *frame]), given)
            if name not in names and (role := roles.get(name, name)) in _INSTEAD_OF_LEVELS:
                raise DdmxError(
                    f"Column {name!r} holds the {role}, which cannot have `levels`. "
                    + _INSTEAD_OF_LEVELS[role]
                )
            levels[names.get(name, name)] = as_levels(values, name)
        return levels

    def _factors(
        self, frame: pd.DataFrame, names: dict[str, str], copied: dict[str, str]
    ) -> dict[str, pd.Series]:
        """Return the columns with declared levels, and their lagged copies, as factors."""
        declared, factors = self._declared_levels(frame, names, copied), {}
        inherited = {new: declared[old] for new, old in copied.items() if old in declared}
        for name, levels in (inherited | declared).items():
            column, decimal = frame[name], self.options.decimal
            values = as_text(column, levels) if is_text(levels) else as_numbers(column, decimal)
            unlisted = column.notna() & ~values.isin(levels)
            if name in declared:
                problem = (
                    f"Its declared levels are {listed(levels)}. Add the value to `levels`, list "
                    "it in `missing`, or filter those rows out."
                )
                self.table.refuse(column, unlisted, problem)
            # The trial before may be one that a filter removed, with a level of its own.
            others = sorted(values[unlisted].dropna().unique(), key=label)
            factors[name] = as_factor(values, as_levels([*levels, *others], name))
        return factors

    def _other_names(self, coded: dict[str, pd.Series]) -> dict[str, str]:
        """Name the remaining columns, renaming those whose name has a meaning of its own."""
        used = {name for role, name in self.sources.items() if role in coded}
        if fold(self.sources.get("stimulus", "stimulus")) != "stimulus":
            used.discard(self.sources["stimulus"])
        if "omitted" in self.frame and self.frame["omitted"].equals(coded["omitted"] * 1.0):
            # The table came from to_frame, whose `trial` is only a position.
            used |= {"omitted", "trial"} if "trial_number" in self.frame else {"omitted"}
        others: dict[str, str] = {}
        for name in (name for name in self.frame if name not in used):
            new = "trial_number" if name.lower() == "trial" else name
            taken = {*coded, "stimulus", *others.values()}
            while new in taken or (new != name and new in self.frame):
                new = f"{new}_original"
            if name.lower() == "stimulus" == self.sources.get("stimulus", "").lower():
                new = "stimulus_original"
            others[name] = new
        return others

    def _retyped(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Type the columns by the kept rows alone: a footer must not turn numbers into text."""
        frame["subject"] = code_subjects(frame["subject"])
        for name in frame.select_dtypes("str") if self.row_filter.counts else ():
            if fold(name) not in _ID_NAMES and name not in self.table.verbatim:
                frame[name] = columns.tidy(frame[name], self.options.decimal)
        return frame


def code_subjects(column: pd.Series) -> pd.Categorical:
    """Return sorted ids: integers if every one is written as a plain integer, otherwise text."""
    codes, ids = pd.factorize(column)
    names = as_text(pd.Series(ids))
    plain = names.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
    values = [int(name) for name in names] if plain else names.tolist()
    levels = sorted(values, key=None if plain else numeric_order)
    return pd.Categorical(values, categories=levels).take(codes)


def _cautions(frame: pd.DataFrame) -> list[str]:
    """Point out gaps in likely conditions, text among numbers, and stimuli that seem reversed."""
    notes, gaps = [], []
    for name in frame.columns.drop(["subject", "rt", "response", "omitted"]):
        count = int(frame[name].isna().sum())
        if 0 < count < len(frame) and frame[name].nunique() <= _MOST_LEVELS:
            gaps.append(f"{name} ({count:,})")
        if not (is_numeric(frame[name]) or is_factor(frame[name]) or fold(name) in _ID_NAMES):
            stray = frame[name][columns.stray_text(frame[name])]
            if 0 < len(stray) <= len(frame) / 4:
                notes.append(f"Column {name!r} is text, not numbers, for {stray.iloc[0][:40]!r}")
    if gaps:
        shown = ", ".join(gaps[:_LISTED_COLUMNS]) + ", ..." * (len(gaps) > _LISTED_COLUMNS)
        notes.append(f"Kept with a missing value in: {shown}")
    if "stimulus" in frame:
        oppose, total = opposed(frame["stimulus"], frame["response"])
        if oppose:
            notes.append(
                f"Only {1 - oppose / total:.0%} of responses agree with the stimulus: "
                "check `upper` and `stimulus_upper`"
            )
    return notes
