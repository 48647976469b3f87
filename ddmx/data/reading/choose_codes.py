"""Choose what a file's codes mean, and code the response, the stimulus and their history."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Bools
from ddmx.data import codes, columns
from ddmx.data.codes import CodeMap, apply_codes, covers
from ddmx.data.columns import as_numbers, find_column, label, listed, matches, require_column
from ddmx.data.levels import Levels
from ddmx.data.options import ReadOptions
from ddmx.data.reading.raw_table import Table
from ddmx.data.row_counts import describe_mapping
from ddmx.errors import DdmxError

# A judgement: a history that opposes this share of the rows above it is reversed, not alternating.
_MOSTLY = 0.85


@dataclass
class Decided:
    """What an earlier reading decided about the codes, so that this one does not guess again."""

    mappings: dict[str, CodeMap] = field(default_factory=dict)
    """The file's codes for the response and the stimulus."""
    settled: set[str] = field(default_factory=set)
    """The columns, and the roles, whose values are to stay as they are."""
    signed: dict[str, CodeMap] = field(default_factory=dict)
    """The columns known to be signed, with the mappings that made them so."""

    @classmethod
    def of(cls, trials: xr.Dataset, settled: Iterable[str]) -> Self:
        """Return the decisions of ``trials`` for a table whose ``settled`` columns are coded."""
        signed = codes.column_codes(trials)
        responses = codes.response_mapping(trials) or codes.PLUS_MINUS
        stimuli = responses if codes.response_labels(trials) else signed.get("stimulus", {})
        return cls({"response": responses, "stimulus": stimuli}, set(settled), signed)


def spelt_like_missing(responses: Iterable[Any], names: Iterable[str]) -> dict[str, Levels]:
    """Return levels that keep a listed response, such as the key ".", from reading as missing."""
    words = [code for code in map(label, responses) if code in columns.MISSING_WORDS]
    return dict.fromkeys([*names, "prevresp", "prevstim"], words) if words else {}


@dataclass
class Coder:
    """Codes the columns of one table.

    Only ``kept`` rows are refused, so a filter can remove a stray code. What the other codes mean
    is judged on all ``trial_rows``, so a filter cannot change it.
    """

    table: Table
    options: ReadOptions
    decided: Decided
    kept: Bools
    trial_rows: Bools
    mappings: dict[str, CodeMap] = field(default_factory=dict)
    """The mappings of the response and the stimulus, once they are coded."""

    @property
    def several(self) -> bool:
        """Whether there are three or more responses."""
        return len(self.options.responses) > 2

    def responses(self, column: pd.Series) -> pd.Series:
        """Return the coded responses."""
        mapping = self.decided.mappings.get("response") or self._response_mapping(column)
        self.mappings["response"] = mapping
        problem = (
            f"The responses are {listed(mapping)}. List other codes in `missing` if they mean no "
            "response, or filter those rows out. Otherwise list every response, in `upper` and "
            "`lower` for two bounds, or in `responses` for three or more."
        )
        settled = "response" in self.decided.settled
        return self._apply(column, codes.PLUS_MINUS if settled else mapping, problem)

    def stimuli(self, column: pd.Series) -> pd.Series | None:
        """Return the coded stimuli, or None if their codes have no known meaning."""
        mapping = self.decided.mappings.get("stimulus")
        if mapping is None and (mapping := self._stimulus_mapping(column)) is None:
            problem = f"Column {column.name!r} is not coded like the responses: `recode` it"
            if not self.several:
                stray = columns.stray_text(column.where(self.kept), self.options.decimal)
                self.table.refuse(column, stray, _stray("stimuli", {}))
                problem += " to signed numbers, or give stimulus_upper=<code>"
            if self.options.stimulus:
                raise DdmxError(f"{problem}.")
            self.table.notes.append(f"{problem}. It is kept as 'stimulus_original' only")
            return None
        if not (codes.is_conventional(mapping) or "stimulus" in self.decided.mappings):
            self.table.notes.append(f"Stimuli: {describe_mapping(mapping)}")
        self.mappings["stimulus"] = mapping
        applied = {} if "stimulus" in self.decided.settled else mapping
        return self._apply(column, applied, _stray("stimuli", applied))

    def other_columns(
        self, frame: pd.DataFrame, copied: dict[str, str], sources: dict[str, str]
    ) -> dict[str, CodeMap]:
        """Code, in place, the columns that hold the codes of the response or the stimulus.

        ``copied`` gives the origin of each lagged column that is yet to be made, and ``sources``
        the file's column for each role. The result is the record of `codes.column_codes`.
        """
        others = frame.columns.drop(["subject", "rt", "omitted", *self.mappings])
        signed = {name: m for name, m in self.decided.signed.items() if name in others}
        signed |= {role: m for role, m in self.mappings.items() if role == "stimulus"}
        roles = dict.fromkeys(others.intersection(list(self.table.labelled)), "response")
        roles |= {name: found[0] for name in others if (found := codes.history_role(name))}
        declared = {require_column(others, n): role for n, role in self.options.coded_like.items()}
        for name, role in (roles | declared).items():
            if not role or name in copied or name in self.decided.settled:
                continue
            if role in self.mappings:
                signed |= self._code_like(frame, name, role, name in declared, sources[role])
            elif name in declared:
                raise DdmxError(f"There is no coded stimulus to code {name!r} like. Name one.")
        if not self.several and self.mappings["response"] != codes.MINUS_PLUS:
            signed |= {n: {} for n in others if n not in signed and codes.is_sided(frame[n])}
        return signed | {new: {} for new, name in copied.items() if name in (*signed, "response")}

    def _apply(self, column: pd.Series, mapping: CodeMap, problem: str) -> pd.Series:
        """Code a column, refusing a kept value that the mapping does not cover."""
        coded = apply_codes(column, mapping, self.options.decimal)
        self.table.refuse(column, self.kept & column.notna() & coded.isna(), problem)
        return coded

    def _response_mapping(self, column: pd.Series) -> CodeMap:
        if self.options.responses:
            return codes.mapping_of(self.options.responses)
        # A filter may leave one of the two responses, and the history still needs the other.
        seen = pd.concat([_by_frequency(column[rows]) for rows in (self.kept, self.trial_rows)])
        seen = seen.drop_duplicates(ignore_index=True)
        upper, lower = self.options.upper, self.options.lower
        if not upper and not lower:
            commonest = set(as_numbers(seen)[:2].tolist())
            if not (commonest <= {1, 0} or commonest <= {1, -1}):
                raise DdmxError(
                    f"Column {column.name!r} has the responses {listed(seen)}. Say which is the "
                    f"upper bound, as in upper={label(seen[0])!r}, or list them all in `responses`."
                )
            upper, lower = [1], list(commonest - {1})
        elif not (upper and lower):
            if not matches(column, upper or lower).any():
                raise DdmxError(
                    f"No response in column {column.name!r} is {(upper or lower)[0]!r}; its codes "
                    f"are {listed(seen)}. Name one of them, or give both `upper` and `lower`."
                )
            other = seen[~matches(seen, upper or lower)].tolist()[:1]
            upper, lower = upper or other, lower or other
        if {label(code) for code in upper} & {label(code) for code in lower}:
            raise DdmxError(f"`upper` and `lower` must differ, but they are {upper} and {lower}.")
        return codes.sides_of(upper, lower)

    def _stimulus_mapping(self, column: pd.Series) -> CodeMap | None:
        responses, options = self.mappings["response"], self.options
        if self.several:
            fits = options.stimulus or _covers_most(responses, column[self.kept])
            return responses if fits else None
        seen = columns.tidy(_by_frequency(column[self.kept]), options.decimal)
        every = _by_frequency(column[self.trial_rows])
        if options.stimulus_upper:
            return _split(seen, every, options)
        signed = codes.REVERSED if responses == codes.MINUS_PLUS else {}
        if options.stimulus_signed:
            return signed
        if seen.empty:
            return None
        if not covers({}, seen):
            return responses if covers(responses, seen) else None
        numbers = as_numbers(every, options.decimal)
        numbers = numbers[np.isfinite(numbers)]
        if responses.keys() <= {"1", "-1"} and numbers.abs().eq(1).all():
            return signed
        for mapping in (responses, codes.ZERO_ONE):
            if covers(mapping, numbers):
                return mapping
        if (-numbers[numbers < 0]).isin(numbers).any() or (seen < 0).any():
            return signed
        if covers(codes.ZERO_ONE, seen):
            raise DdmxError(
                f"Column {column.name!r} has the stimuli {listed(numbers)}, of which the filters "
                f"leave {listed(seen)}. Say which calls for the upper response with "
                "`stimulus_upper`, or give stimulus_signed=True if 0 is no signal."
            )
        if covers(responses, seen):
            return responses
        return signed if (numbers < 0).any() else None

    def _code_like(
        self, frame: pd.DataFrame, name: str, role: str, declared: bool, source: str
    ) -> dict[str, CodeMap]:
        """Code a column if it holds the codes of ``role``, and return the record of that."""
        column, given, rows = frame[name], self.mappings[role], self.trial_rows
        judged = () if self.several else (rows, self.kept)
        found = (_covering(column[some], frame[role][rows], given) for some in judged)
        mapping = next((mapping for mapping in found if mapping is not None), None)
        if mapping is None and not (declared or _covers_most(given, column[rows])):
            note = f"Column {name!r} is not coded like the {role}; it stays as it is"
            self.table.notes.append(note)
            return {}
        mapping = given if mapping is None else mapping
        problem = f"{_stray('values', mapping)} To leave it: coded_like={{{name!r}: False}}."
        frame[name] = self._apply(column, mapping, problem)
        changed = find_column(self.options.recode, source) or not codes.is_conventional(given)
        if changed and not self.several:
            _check_direction(frame[name][rows], frame[role][rows], frame["subject"][rows])
        if mapping or not columns.is_numeric(column):
            self.table.levels.pop(name, None)
        return {name: mapping}


def _by_frequency(column: pd.Series) -> pd.Series:
    """Return the codes from the commonest to the rarest, with 0 and 1 first among equals."""
    counts = column.value_counts().sort_index(key=lambda codes: ~codes.isin([0, 1]), kind="stable")
    return pd.Series(counts.sort_values(ascending=False, kind="stable").index)


def _split(seen: pd.Series, every: pd.Series, options: ReadOptions) -> CodeMap:
    upper = options.stimulus_upper
    if options.stimulus_signed:
        raise DdmxError(f"Give stimulus_upper={upper} or stimulus_signed=True, not both.")
    for stimuli in (every, seen) if matches(every, upper).any() else ():
        if len(lower := stimuli[~matches(stimuli, upper)].tolist()) <= len(upper):
            return codes.sides_of(upper, lower)
    raise DdmxError(
        f"stimulus_upper={upper} does not split the stimuli {listed(seen)} in two. "
        "Use `recode` to map each to a signed value."
    )


def _covering(column: pd.Series, role: pd.Series, mapping: CodeMap) -> CodeMap | None:
    """Return a mapping for all of ``column`` that agrees with the ``mapping`` of ``role``."""
    if not codes.is_signed(mapping) and covers(mapping, column):
        return mapping
    numbers = as_numbers(column)
    if numbers.count() < column.count():
        return None
    if codes.is_zero_one(numbers) and codes.is_conventional(mapping) and (role != 0).all():
        return codes.ZERO_ONE
    if codes.is_signed(mapping):
        return mapping
    # Beside the codes 0 and 1, a rare -1 marks a missing value rather than a side.
    marker = "0" in mapping and (numbers == 0).sum() > (numbers < 0).sum()
    graded = role.name == "stimulus" and (-numbers[numbers < 0]).isin(numbers).any()
    if marker or not (codes.is_sided(numbers) or graded):
        return None
    return codes.REVERSED if mapping == codes.MINUS_PLUS else {}


def _covers_most(mapping: CodeMap, column: pd.Series) -> bool:
    """Say whether a mapping codes most values, so that the others are strays."""
    return bool(2 * apply_codes(column, mapping).count() > column.count())


def _stray(kind: str, mapping: CodeMap) -> str:
    expected = "numbers" if codes.is_signed(mapping) else listed(mapping)
    return f"The other {kind} are {expected}. Correct it, or list it in `missing`."


def opposed(first: pd.Series, second: pd.Series) -> tuple[int, int]:
    """Count the opposite signs, or give 0 if chance explains them, and the pairs with signs."""
    product = first * second
    agree, oppose = int((product > 0).sum()), int((product < 0).sum())
    # Four standard errors, which chance exceeds in 3 of 100,000 files.
    return oppose * (oppose - agree > 4 * (agree + oppose) ** 0.5), agree + oppose


def _check_direction(column: pd.Series, role: pd.Series, subject: pd.Series) -> None:
    """Refuse a coded history column that says the opposite of the rows above it."""
    if (found := codes.history_role(name := column.name)) is None:
        return
    oppose, total = opposed(column, role.groupby(subject.array).shift(found[1]))
    if oppose > _MOSTLY * total:
        raise DdmxError(
            f"Once coded, column {name!r} is the opposite of the earlier trial's "
            f"{found[0]} on {oppose:,} of {total:,} trials. Reverse it with `recode` "
            f"(for signs, times = -1), or leave it with coded_like={{{name!r}: False}}."
        )
