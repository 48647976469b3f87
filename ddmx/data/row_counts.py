"""What the reader did to the rows: stored with the trials, and put into words."""

import json
from typing import Any

import xarray as xr

from ddmx.data.codes import response_mapping
from ddmx.data.trials import is_trial


def record(trials: xr.Dataset, **entries: Any) -> xr.Dataset:
    """Store entries as JSON attributes, which survive netCDF."""
    return trials.assign_attrs({key: json.dumps(value) for key, value in entries.items()})


def exclusions(trials: xr.Dataset) -> dict[str, int]:
    """Return the number of rows excluded for each reason."""
    return dict(json.loads(trials.attrs.get("exclusions", "{}")))


def dropped_unanswered(trials: xr.Dataset) -> bool:
    """Say whether an option, or a filter on the response or the RT, removed unanswered trials."""
    return bool(json.loads(trials.attrs.get("dropped_unanswered", "false")))


def reading(trials: xr.Dataset) -> dict[str, Any]:
    """Return the file's names, unit and declarations, by which another like it can be read."""
    return dict(json.loads(trials.attrs.get("reading", "{}")))


def describe_mapping(mapping: dict[str, int]) -> str:
    """Put a mapping of codes into words."""
    bounds = {} if 0 in mapping.values() else {1: "upper (+1)", -1: "lower (-1)"}
    return ", ".join(f"{code} -> {bounds.get(to, to)}" for code, to in mapping.items())


def remarks(trials: xr.Dataset) -> list[str]:
    """Return a line for each thing that the reader excluded, flagged or decided."""
    lines = [f"Excluded {n:,}: {reason}" for reason, n in exclusions(trials).items()]
    if unanswered := int(trials["omitted"].sum()):
        lines.append(f"Kept {unanswered:,} without a response, as omitted trials")
    return lines + list(json.loads(trials.attrs.get("notes", "[]")))


def describe_trials(trials: xr.Dataset) -> str:
    """Put valid trials into words; see `ddmx.data.summary`."""
    count, subjects = int(is_trial(trials).sum()), trials.sizes["subject"]
    lines = [f"{count:,} trials of {subjects:,} subject{'s' * (subjects != 1)}"]
    if mapping := response_mapping(trials):
        lines.append(f"Responses: {describe_mapping(mapping)}")
    return "\n  ".join(lines + remarks(trials))
