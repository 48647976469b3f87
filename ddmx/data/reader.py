"""Read a lab's files into trials."""

import sys
from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from ddmx.data.assembly import SUBJECT_NAMES, Assembly
from ddmx.data.cells import as_text, find_column, fold, matches, require_column, tidy
from ddmx.data.coding import code_subjects
from ddmx.data.ledger import remarks, response_mapping, summary
from ddmx.data.options import ReadOptions, TableOptions
from ddmx.data.recodes import recode
from ddmx.data.sources import Source, Table, gather
from ddmx.data.trials import to_frame


def read_trials(source: Source | xr.Dataset, **options: Any) -> xr.Dataset:
    """Read and validate trials.

    Parameters
    ----------
    source
        A DataFrame; a CSV, TSV, whitespace, xlsx, Parquet or JSON file; a list of files; or a
        pattern such as ``"data/*.csv"`` or ``"data/{subject}_{session}.csv"``.
    subject, rt, response, stimulus : str
        Column names, if they are not the conventional ones. Without a subject column, each file
        is a subject. ``subject=False`` and ``stimulus=False`` ignore such a column.
    rt_unit : {"s", "ms"}
        Needed unless the times are plainly seconds.
    upper, lower : code or list of codes
        The responses at each bound. Needed unless they are 0/1, -1/1 or booleans.
    stimulus_upper : code or list of codes
        The stimulus that calls for the upper response, if stimuli are not signed, 0/1 or coded
        like the responses.
    missing : list, or dict of column to list
        Further codes that mean "no value", such as -999.
    negative_rt : {"lower", "omitted", "drop"}
        What an RT of zero or less means. Without it such an RT is an error.
    unanswered : {"keep", "drop", "error"}
        What to do with trials without a response. By default they stay, marked ``omitted``.
    recode : dict of column to rule
        New or changed columns, such as ``{"strength": {"from": "stimulus", "apply": "abs"}}``.
    trial_rows : filter
        The rows that are trials at all, in a file with a row for each screen or event.
    history : bool or dict
        Add lagged columns, before ``keep`` and ``drop`` act; see `ddmx.data.add_history`.
    keep, drop : filter
        The trials to analyse and to leave out, such as ``{"rt": {"gt": 0.25}, "censor": 0}``.
        Filters see the file's own codes, except that ``rt`` is in seconds.
    columns : list of str
        The column names of a file without a header.
    separator, decimal, encoding, sheet : str
        The file's layout, where it cannot be recognised.
    quiet : bool
        Do not print the response mapping and the exclusions.

    Returns
    -------
    xarray.Dataset
        On (subject, trial), padded with NaN: ``rt`` in seconds, ``response`` as +1 (upper bound)
        or -1, ``omitted``, and the other columns by name.
    """
    parsed = ReadOptions.parse(options)
    if isinstance(source, xr.Dataset):
        source = to_frame(source).drop(columns="trial")
    subjects = [parsed.subject] if parsed.subject else SUBJECT_NAMES
    landmarks = [parsed.rt or "rt", parsed.response or "response"]
    trials = Assembly(_load(source, parsed, landmarks, subjects), parsed).run()
    plain = response_mapping(trials).items() <= {("1", 1), ("0", -1), ("-1", -1)}
    if not parsed.quiet and (remarks(trials) or not plain):
        print(f"Read {summary(trials)}", file=sys.stderr)
    return trials


def read_table(source: Source, **options: Any) -> pd.DataFrame:
    """Read a table that does not hold trials, such as a table of fitted parameters.

    It takes the sources of `ddmx.read_trials`, and its options ``columns``, ``separator``,
    ``decimal``, ``encoding``, ``sheet``, ``missing`` and ``recode``.
    """
    table = _load(source, TableOptions.parse(options), SUBJECT_NAMES, SUBJECT_NAMES)
    frame = table.frame.dropna(how="all").reset_index(drop=True)
    if (name := find_column(frame, *SUBJECT_NAMES)) and frame[name].notna().all():
        frame[name] = code_subjects(frame[name]).tolist()
    return frame


def _load(
    source: Source, options: TableOptions, landmarks: Sequence[str], subjects: Sequence[str]
) -> Table:
    """Gather the rows, make each column numbers or text, and apply the recodes."""
    table = gather(source, options, landmarks, subjects)
    frame, ids = table.frame, {fold(name) for name in subjects}
    for name in frame:
        column = frame[name]
        frame[name] = as_text(column) if fold(name) in ids else tidy(column, options.decimal)
    missing = options.missing
    for name, codes in (
        missing if isinstance(missing, dict) else dict.fromkeys(frame if missing else (), missing)
    ).items():
        name = require_column(frame, name)
        if fold(name) not in ids:
            frame[name] = tidy(frame[name].mask(matches(frame[name], codes)), options.decimal)
        elif isinstance(missing, dict):
            frame[name] = frame[name].mask(matches(frame[name], codes))
    for name, rule in options.recode.items():
        column = recode(frame, name, rule, verbatim=fold(name) in ids)
        frame[name if rule.source else require_column(frame, name)] = column
    return table
