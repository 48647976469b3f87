"""Decide which rows of a table are trials, and assemble them into a Dataset."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Bools
from ddmx.data import codes
from ddmx.data.codes import Sides
from ddmx.data.columns import (
    as_numbers,
    as_text,
    find_column,
    fold,
    is_numeric,
    require_column,
    stray_text,
    tidy,
)
from ddmx.data.cutoffs import Cut
from ddmx.data.filters import RowFilter, split_rules
from ddmx.data.history import lag_columns, lag_names
from ddmx.data.levels import Levels, as_levels, is_factor
from ddmx.data.options import ReadOptions
from ddmx.data.reading import coded_columns, response_times
from ddmx.data.reading.choose_codes import stimulus_codes
from ddmx.data.reading.factors import refuse_role, with_levels
from ddmx.data.reading.loading import tied_columns
from ddmx.data.reading.raw_table import Table
from ddmx.data.row_counts import describe_mapping, reading, record
from ddmx.data.trials import from_frame
from ddmx.errors import DdmxError

SUBJECT_NAMES = (
    *("subject", "subj_idx", "subj", "subject_id", "subject_nr"),
    *("participant", "participant_id"),
)
_LISTED_COLUMNS = 5
_MOST_LEVELS = 20


@dataclass(frozen=True)
class Decided:
    """What an earlier reading decided about the codes, so that this one does not guess again."""

    mappings: dict[str, Sides] = field(default_factory=dict)
    """The file's codes for the response and the stimulus."""
    settled: frozenset[str] = frozenset()
    """The columns, and the roles, whose values are to stay as they are."""
    signed: dict[str, Sides] = field(default_factory=dict)
    """The columns known to be signed, with the mappings that made them so."""

    @classmethod
    def of(cls, trials: xr.Dataset, settled: Iterable[str]) -> Self:
        """Return the decisions of ``trials`` for a table whose ``settled`` columns are coded."""
        signed = codes.column_codes(trials)
        responses = codes.response_mapping(trials) or codes.PLUS_MINUS
        mappings = {"response": responses, "stimulus": signed.get("stimulus", {})}
        return cls(mappings, frozenset(settled), signed)


class Assembly:
    """One pass from a table to trials, counting every row that it leaves out.

    If the table came from ``earlier`` trials, their record of exclusions goes on.
    """

    def __init__(
        self, table: Table, options: ReadOptions, decided: Decided, earlier: xr.Dataset
    ) -> None:
        self.table, self.frame, self.options = table, table.frame, options
        self.decided, self.earlier = decided, earlier
        self.notes = list(table.notes)
        self.sources = self._find_roles()
        self.raw = {role: self.frame[name] for role, name in self.sources.items()}
        self.rt = response_times.seconds(self.raw["rt"], options)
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
        coded, mappings = self._code(trial_rows)
        names = self._other_names(coded)
        frame = pd.DataFrame(
            coded | {new: self.frame[old] for old, new in names.items()}, copy=False
        )
        lags = lag_names(frame, options.history) if options.history else {}
        copied = {new: name for new, (name, _) in lags.items()}
        signed = self._code_carriers(frame, mappings, trial_rows, copied)
        lagged = self._history(frame, trial_rows)
        view = view.assign(**{name: frame[name] for name in frame if name not in view} | lagged)
        self.row_filter.keep(view, keep_later)
        self.row_filter.drop(view, drop_later)
        self.row_filter.require_rows()
        frame = frame.assign(**lagged)
        frame = frame if self.row_filter.kept.all() else frame[self.row_filter.kept]
        levels = self._levels(frame, names, copied)
        frame = with_levels(frame, levels, copied, self.table.locate, options.decimal)
        frame = self._retyped(frame.reset_index(drop=True))
        self.notes += _cautions(frame.drop(columns=list(lagged)))
        return record(
            self.row_filter.record(from_frame(frame, like=self.earlier)),
            response_mapping=mappings["response"],
            column_codes=signed,
            reading=self._reading(),
            notes=self.notes,
        )

    def _reading(self) -> dict[str, Any]:
        if "response" in self.decided.settled and (before := reading(self.earlier)):
            return before
        changed = [fold(n) for n, rule in self.options.recode.items() if rule.source in (None, n)]
        return {
            "columns": self.sources,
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
        row_filter, own = self.row_filter, self.frame.drop(columns=list(self.table.from_paths))
        filled, wide = own.notna().to_numpy().sum(axis=1), own.shape[1] > 2
        row_filter.remove((filled == 0) & wide, "empty row")
        if self.table.files and not is_numeric(first := own.iloc[:, 0]):
            row_filter.remove(first.str.startswith("#") & self.rt.isna(), "comment")
        header = self.raw["rt"]
        if not is_numeric(header):
            row_filter.remove(header == header.name, "repeated header")
        row_filter.keep(view, self.options.trial_rows, "not a trial, ")
        blank = self.raw["response"].isna() & self.rt.isna()
        if "stimulus" in self.raw:
            row_filter.remove(blank & self.raw["stimulus"].isna(), "no stimulus, response or RT")
        row_filter.remove(self.subject.isna(), "no subject")
        if wide and self.table.files and not is_numeric(first):
            alone = blank & (filled == 1) & first.notna()
            if alone.any():
                row_filter.remove(alone & ~first.isin(first[filled > 1].unique()), "a line of text")

    def _remove_incomplete(self) -> None:
        row_filter, response = self.row_filter, self.raw["response"]
        if self.options.negative_rt == "drop":
            row_filter.remove((self.rt <= 0) & response.notna(), "RT of zero or less")
        row_filter.remove(response.notna() & self.raw["rt"].isna(), "a response without an RT")
        if self.options.unanswered == "drop":
            row_filter.remove_by_outcome(response.isna(), "no response")
            row_filter.dropped_unanswered = True  # also if the file itself already lacks them
        elif self.options.unanswered == "error":
            problem = 'Use unanswered="keep" or "drop" to allow trials without a response.'
            response_times.refuse(
                response, row_filter.kept & response.isna(), self.table.locate, problem
            )

    def _code(self, trial_rows: Bools) -> tuple[dict[str, pd.Series], dict[str, Sides]]:
        """Return the columns with a role, and the mappings of the response and the stimulus."""
        kept, locate, options = self.row_filter.kept, self.table.locate, self.options
        answered = self.raw["response"].notna()
        rows = kept & answered.to_numpy()
        if not rows.any():
            raise DdmxError("No trial has a response. Check `response` and the filters.")
        response_times.check_rts(
            self.raw["rt"][rows], self.rt[rows], self.subject[rows], options, locate
        )
        mapping = self.decided.mappings.get("response") or response_times.response_codes(
            self.raw["response"], kept, trial_rows, options
        )
        response = self._signs(
            self.raw["response"],
            codes.PLUS_MINUS if "response" in self.decided.settled else mapping,
            f"The two responses are {' and '.join(mapping)}. List other codes in `missing` if they "
            "mean no response, add them to `upper` or `lower`, or filter those rows out.",
        )
        coded = {
            "subject": self.subject,
            "rt": self.rt.where(answered & (self.rt > 0)),
            "response": response,
            "omitted": ~answered,
        }
        stimuli = self._stimulus_codes(mapping, trial_rows) if "stimulus" in self.raw else None
        if stimuli is None:
            return coded, {"response": mapping}
        applied = {} if "stimulus" in self.decided.settled else stimuli
        coded["stimulus"] = self._signs(self.raw["stimulus"], applied, _stray("stimuli", applied))
        return coded, {"response": mapping, "stimulus": stimuli}

    def _signs(self, column: pd.Series, mapping: Sides, problem: str) -> pd.Series:
        """Code a column, refusing a kept cell that the mapping does not cover."""
        signs = codes.apply_codes(column, mapping, self.options.decimal)
        wrong = self.row_filter.kept & column.notna() & signs.isna()
        response_times.refuse(column, wrong, self.table.locate, problem)
        return signs

    def _stimulus_codes(self, responses: Sides, trial_rows: Bools) -> Sides | None:
        if "stimulus" in self.decided.mappings:
            return self.decided.mappings["stimulus"]
        column, kept = self.raw["stimulus"], self.row_filter.kept
        mapping = stimulus_codes(column, kept, trial_rows, responses, self.options)
        if mapping is None:
            stray = stray_text(column.where(kept), self.options.decimal)
            response_times.refuse(column, stray, self.table.locate, _stray("stimuli", {}))
            problem = (
                f"Column {column.name!r} is not signed, 0/1 or coded like the responses: give "
                "stimulus_upper=<code>, or `recode` it"
            )
            if self.options.stimulus:
                raise DdmxError(f"{problem}.")
            self.notes.append(f"{problem}. It is kept as 'stimulus_original' and gives no sign")
        elif not codes.is_conventional(mapping):
            self.notes.append(f"Stimuli: {describe_mapping(mapping)}")
        return mapping

    def _code_carriers(
        self, frame: pd.DataFrame, mappings: dict[str, Sides], rows: Bools, copied: dict[str, str]
    ) -> dict[str, Sides]:
        """Code the columns that carry a role's codes. Return all that are known to be signed."""
        others = frame.columns.drop(["subject", "rt", "omitted", *mappings])
        signed = {name: m for name, m in self.decided.signed.items() if name in others}
        signed |= {"stimulus": mappings["stimulus"]} if "stimulus" in mappings else {}
        for name, role in coded_columns.carriers(others, self.options).items():
            if name not in copied and name not in self.decided.settled:
                mapping = self._code_carrier(frame, name, role, mappings.get(role), rows)
                signed |= {} if mapping is None else {name: mapping}
        if mappings["response"] != codes.MINUS_PLUS:
            signed |= {n: {} for n in others if n not in signed and codes.is_sided(frame[n])}
        return signed | {new: {} for new, name in copied.items() if name in (*signed, "response")}

    def _code_carrier(
        self, frame: pd.DataFrame, name: str, role: str, given: Sides | None, rows: Bools
    ) -> Sides | None:
        column, declared = frame[name], find_column(self.options.coded_like, name)
        if given is None:
            if declared:
                raise DdmxError(f"There is no signed stimulus to code {name!r} like. Name one.")
            return None
        for judged in (rows, self.row_filter.kept):
            mapping = coded_columns.carried_codes(column[judged], frame[role][rows], given)
            if mapping is not None:
                break
        else:
            if not (declared or coded_columns.mostly_covers(given, column[rows])):
                self.notes.append(
                    f"Column {name!r} is not coded like the {role}; it stays as it is"
                )
                return None
            mapping = given
        problem = f"{_stray('values', mapping)} To leave it: coded_like={{{name!r}: False}}."
        frame[name] = self._signs(column, mapping, problem)
        if not codes.is_conventional(given) or find_column(
            self.options.recode, self.sources.get(role, role)
        ):
            coded_columns.check_direction(frame[name][rows], frame[role][rows], self.subject[rows])
        if mapping or not is_numeric(column):
            self.table.levels.pop(name, None)
        return mapping

    def _levels(
        self, frame: pd.DataFrame, names: dict[str, str], copied: dict[str, str]
    ) -> dict[str, Levels]:
        """Return the declared levels, under the names that the columns have in the trials."""
        levels = {
            names[name]: order
            for name, order in self.table.levels.items()
            if name in names and name not in copied and order
        }
        roles = {name: name for name in ("subject", "rt", "response", "omitted", "stimulus")}
        roles |= {name: role for role, name in self.sources.items() if name not in names}
        for given, values in self.options.levels.items():
            name = require_column(dict.fromkeys([*self.frame, *frame]), given)
            if name in roles and name not in names:
                raise refuse_role(name, roles[name])
            levels[names.get(name, name)] = as_levels(values, name)
        return levels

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
            while new in (*coded, "stimulus", *others.values()) or (
                new != name and new in self.frame
            ):
                new = f"{new}_original"
            if name.lower() == "stimulus" == self.sources.get("stimulus", "").lower():
                new = "stimulus_original"
            others[name] = new
        return others

    def _retyped(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Type the columns by the kept rows alone: a footer must not turn numbers into text."""
        frame["subject"] = response_times.code_subjects(frame["subject"])
        ids = {fold(name) for name in SUBJECT_NAMES}
        for name in frame.select_dtypes("str") if self.row_filter.counts else ():
            if fold(name) not in ids and name not in self.table.verbatim:
                frame[name] = tidy(frame[name], self.options.decimal)
        return frame


def _stray(kind: str, mapping: Sides) -> str:
    expected = "numbers" if codes.is_signed(mapping) else " and ".join(mapping)
    return f"The other {kind} are {expected}. Correct it, or list it in `missing`."


def _cautions(frame: pd.DataFrame) -> list[str]:
    """Point out gaps in likely conditions, text among numbers, and stimuli that seem reversed."""
    notes, gaps = [], []
    for name in frame.columns.drop(["subject", "rt", "response", "omitted"]):
        count = int(frame[name].isna().sum())
        if 0 < count < len(frame) and frame[name].nunique() <= _MOST_LEVELS:
            gaps.append(f"{name} ({count:,})")
        if not (is_numeric(frame[name]) or is_factor(frame[name])) and not find_column(
            [name], *SUBJECT_NAMES
        ):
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
