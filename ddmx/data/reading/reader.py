"""Read a lab's files into trials."""

import sys
from typing import Any

import pandas as pd
import xarray as xr

from ddmx.data import codes
from ddmx.data.columns import find_column
from ddmx.data.levels import as_levels
from ddmx.data.options import ReadOptions, TableOptions
from ddmx.data.reading.build_trials import SUBJECT_NAMES, TrialBuilder, code_subjects
from ddmx.data.reading.choose_codes import Decided, spelt_like_missing
from ddmx.data.reading.paths import Source
from ddmx.data.reading.raw_table import Table, load
from ddmx.data.row_counts import describe_trials, remarks
from ddmx.data.trials import long_table, mark_coded, validated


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
    responses : list of codes
        All the responses. Three or more are coded 0, 1, 2, ... in this order, and so is the
        stimulus, which names the correct one. Two are the lower and the upper bound.
    upper, lower : code or list of codes
        The responses at each bound. Needed unless they are 0/1, -1/1 or booleans.
    stimulus_upper : code or list of codes
        The stimulus that calls for the upper response, if stimuli are not signed, 0/1 or coded
        like the responses.
    stimulus_signed : bool
        Take the stimuli as signed numbers even if none is negative, so that 0 is no signal.
    coded_like : dict of column to {"response", "stimulus", False}
        Further columns that hold the response's or the stimulus's codes, and are coded like it.
        ``prevresp``, ``prev2stim`` and so on are by default.
    levels : dict of column to list
        The levels of a factor in their order. A Categorical keeps its own.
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
    multiline : bool
        Whether a quoted field may span lines, where that cannot be recognised.
    quiet : bool
        Do not print the response mapping and the exclusions.

    Returns
    -------
    xarray.Dataset
        On (subject, trial), padded with NaN: ``rt`` in seconds, ``response`` as +1 (upper bound)
        or -1 (or from 0, for three or more), ``omitted``, and the other columns by name.
    """
    parsed = ReadOptions.parse(options)
    earlier = source if isinstance(source, xr.Dataset) else xr.Dataset()
    if isinstance(source, xr.Dataset):
        source = long_table(validated(mark_coded(source))).drop(columns="trial")
        source.attrs = source.attrs if codes.is_coded(earlier) else {}
    subjects = [parsed.subject] if parsed.subject else SUBJECT_NAMES
    landmarks = [parsed.rt or "rt", parsed.response or "response"]
    levels = {name: as_levels(values, name) for name, values in parsed.levels.items()}
    coded = [landmarks[1], parsed.stimulus or "stimulus", *parsed.coded_like]
    levels = spelt_like_missing(parsed.responses, coded) | levels
    table = load(source, parsed, landmarks, subjects, levels)
    parsed, decided = _keep_codes(table, parsed, earlier)
    trials = TrialBuilder(table, parsed, decided, earlier).run()
    plain = codes.is_conventional(codes.response_mapping(trials))
    if not parsed.quiet and (remarks(trials) or not plain):
        print(f"Read {describe_trials(trials)}", file=sys.stderr)
    return trials


def read_table(source: Source, **options: Any) -> pd.DataFrame:
    """Read a table that does not hold trials, such as a table of fitted parameters.

    It takes the sources of `ddmx.read_trials`, and its options ``columns``, ``separator``,
    ``decimal``, ``encoding``, ``sheet``, ``multiline``, ``missing`` and ``recode``.
    """
    table = load(source, TableOptions.parse(options), SUBJECT_NAMES, SUBJECT_NAMES, {})
    frame = table.frame.dropna(how="all").reset_index(drop=True)
    if (name := find_column(frame, *SUBJECT_NAMES)) and frame[name].notna().all():
        frame[name] = code_subjects(frame[name]).tolist()
    return frame


def _keep_codes(
    table: Table, options: ReadOptions, earlier: xr.Dataset
) -> tuple[ReadOptions, Decided]:
    """Keep the codes of a table that was coded already, unless the options ask for others."""

    def intact(role: str) -> bool:
        rule = options.recode.get(role)
        rescaled = rule is None or rule.model_fields_set <= {"times", "apply"}
        return role in table.coded and rescaled and getattr(options, role) in (None, role)

    given = options.responses or options.upper or options.lower or options.negative_rt == "lower"
    if not given and (labels := table.labelled.get(options.response or "response")):
        return options.model_copy(update={"responses": labels}), Decided()
    signed = intact("stimulus") and not options.stimulus_upper
    options = options.model_copy(update={"stimulus_signed": options.stimulus_signed or signed})
    if given or not intact("response"):
        return options, Decided()
    decided = Decided.of(earlier, table.coded)
    decided.settled -= options.coded_like.keys() - decided.signed.keys()
    if not signed:
        decided.settled.discard("stimulus")
        del decided.mappings["stimulus"]
    return options, decided
