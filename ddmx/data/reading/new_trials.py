"""Bring new trials into the codes, levels and subject ids of trials that were already read."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data import codes
from ddmx.data.columns import as_numbers, find_column, is_numeric
from ddmx.data.levels import as_factor, level_attrs, levels_of
from ddmx.data.options import ReadOptions
from ddmx.data.reading.build_trials import USUAL_NAMES, TrialBuilder
from ddmx.data.reading.choose_codes import Decided, spelt_like_missing
from ddmx.data.reading.paths import Source
from ddmx.data.reading.raw_table import Table, load
from ddmx.data.reading.response_times import SLOWEST_WITHOUT_UNIT
from ddmx.data.row_counts import reading
from ddmx.data.trials import code_once, column_names, long_table
from ddmx.errors import DdmxError

_FIXED = ("rt", "response", "omitted", "stimulus")


def read_like(source: Source, like: xr.Dataset, placeholder_rt: float | None) -> xr.Dataset:
    """Read a table with what was decided for ``like``; see `ddmx.data.as_trials`."""
    others = [name for name in column_names(like) if name not in _FIXED]
    levels = {name: order for name in others if (order := levels_of(like[name])) is not None}
    texts: dict[str, Any] = {name: [""] for name in others if like[name].dtype.kind in "OUT"}
    names = {role: [name] for role, name in reading(like).get("columns", {}).items()}
    names = {role: [*names.get(role, []), *usual] for role, usual in USUAL_NAMES.items()}
    landmarks = [name for spellings in names.values() for name in spellings] + others
    listed = codes.response_labels(like) or reading(like).get("responses", [])
    coded = [*names["response"], *names["stimulus"], *codes.column_codes(like)]
    declared = texts | levels | spelt_like_missing(listed, coded)
    table = load(source, ReadOptions(), landmarks, names["subject"], declared)
    found = {role: name for role in names if (name := find_column(table.frame, *names[role]))}
    # A table from to_frame may still have the file's own column beside the coded one.
    found |= {role: role for role in found if role in (*table.coded, *table.labelled)}
    if design := placeholder_rt is not None and not found.keys() & {"rt", "response"}:
        table.frame = table.frame.assign(rt=placeholder_rt, response=1.0)
        table.coded.add("response")
        found |= {"rt": "rt", "response": "response"}
    if "subject" not in found:
        table.frame = _with_subjects(table.frame, like, design)
        found["subject"] = "subject"
    if "stimulus" not in like:
        found.pop("stimulus", None)
    table.levels = {name: order for name, order in table.levels.items() if name not in like}
    table.levels |= {find_column(table.frame, n) or n: order for n, order in levels.items()}
    options = _options(table.frame, like, found, design)
    trials = TrialBuilder(table, options, _decided(table, like, found), xr.Dataset()).run()
    return _with_ids(_with_names(trials, others), like)


def _options(
    frame: pd.DataFrame, like: xr.Dataset, found: dict[str, str], design: bool
) -> ReadOptions:
    how = reading(like)
    # Times that are plainly seconds stay so, even if the earlier file had milliseconds.
    slow = "rt" in found and as_numbers(frame[found["rt"]]).median() > SLOWEST_WITHOUT_UNIT
    options = {
        "stimulus": False,
        "responses": codes.response_labels(like),
        "rt_unit": "s" if design else how.get("rt_unit") and (how["rt_unit"] if slow else "s"),
        "coded_like": {n: to for n, to in how.get("coded_like", {}).items() if n in frame},
    }
    return ReadOptions.parse(options | found)


def _decided(table: Table, like: xr.Dataset, found: dict[str, str]) -> Decided:
    """Return the mappings of ``like``, and the columns that hold its coded values already."""
    decided, frame = Decided.of(like, table.coded), table.frame
    mappings, coded = decided.mappings, decided.settled
    two = codes.response_labels(like) is None
    # Release 0.1.0 did not store the stimulus's mapping. Only a signed one gives more than ±1.
    unrecorded = two and "stimulus" in like and "stimulus" not in decided.signed
    if unrecorded and "stimulus" not in coded and abs(like["stimulus"]).fillna(1).isin(1).all():
        del mappings["stimulus"]
    for role in (found.keys() & mappings.keys()) - coded - table.labelled.keys():
        column = frame[found[role]]
        if role in reading(like).get("recoded", ()):
            raise DdmxError(
                f"The {role} of the earlier trials was recoded, so the codes of column "
                f"{column.name!r} are unclear. Read the table with read_trials and pass the result."
            )
        signs_only = two and codes.covers(codes.PLUS_MINUS, column)
        if signs_only and not codes.covers(mappings[role], column):
            coded.add(role)
    for name in set(frame) & (set(column_names(like)) - set(_FIXED)) if two else ():
        signs = is_numeric(frame[name]) and decided.signed.get(name) == {}
        familiar = signs and frame[name].dropna().isin([-1, 1, *np.unique(like[name])]).all()
        if familiar or name not in decided.signed:
            coded.add(name)
    signed = {name: mapping for name, mapping in decided.signed.items() if name in coded}
    return Decided(mappings, coded, signed)


def _with_subjects(frame: pd.DataFrame, like: xr.Dataset, design: bool) -> pd.DataFrame:
    """Give a table without subjects those of ``like``: a design is the same for each."""
    ids = [str(name) for name in like["subject"].to_numpy()]
    if len(ids) > 1 and not design:
        raise DdmxError(
            f"The table has no subject column, but the earlier trials have {len(ids)} subjects. "
            "Add a column `subject`."
        )
    return pd.concat([frame.assign(subject=name) for name in ids])


def _with_names(trials: xr.Dataset, names: list[str]) -> xr.Dataset:
    """Spell the columns as the earlier trials do."""
    spare = [name for name in trials if name not in (*names, *_FIXED)]
    absent = (name for name in names if name not in trials)
    return trials.rename({found: name for name in absent if (found := find_column(spare, name))})


def _with_ids(trials: xr.Dataset, like: xr.Dataset) -> xr.Dataset:
    if like["subject"].dtype.kind in "OUT":
        return trials.assign_coords(subject=np.array(trials["subject"].values.tolist(), dtype=str))
    return trials


def conform(trials: xr.Dataset, like: xr.Dataset) -> xr.Dataset:
    """Give a valid Dataset the levels and kind of ids of ``like``, and its codes if need be."""
    new, old = (codes.response_labels(each) or [-1, 1] for each in (trials, like))
    if new != old:
        raise DdmxError(
            f"These trials have the responses {new}, but the earlier ones {old}. Read both with "
            "the same `responses`."
        )
    ours, theirs = codes.response_mapping(trials), codes.response_mapping(like)
    if ours != codes.PLUS_MINUS and any(theirs.get(code, to) != to for code, to in ours.items()):
        raise DdmxError(
            f"These trials code their responses as {ours}, but the earlier ones as {theirs}. "
            "Read both with the same `upper`."
        )
    trials = code_once(trials, like)
    for name in set(column_names(trials)) & set(column_names(like)):
        if (levels := levels_of(like[name])) is not None:
            bare = trials.assign({name: trials[name].drop_attrs(deep=False)})
            factor = as_factor(long_table(bare, name)[name], levels)
            trials = trials.assign({name: trials[name].assign_attrs(level_attrs(factor))})
    return _with_ids(trials, like)
