"""How many responses the trials have: two, coded -1 and +1, or more, coded 0, 1, 2 and so on."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats
from ddmx.errors import DdmxError


def response_labels(trials: xr.Dataset | pd.DataFrame) -> list[Any] | None:
    """Return the labels of three or more responses in the order of their codes, or None for two."""
    stored = trials.attrs.get("responses")
    return None if stored is None else list(json.loads(stored))


def response_codes(trials: xr.Dataset) -> Floats:
    """Return the values that ``response`` can take: -1 and +1, or 0 to N - 1 for more than two."""
    labels = response_labels(trials)
    return np.array([-1.0, 1.0]) if labels is None else np.arange(len(labels), dtype=float)


def with_responses(trials: xr.Dataset, labels: Iterable[Any] | None) -> xr.Dataset:
    """Declare the responses of trials that are coded already. No value changes.

    Parameters
    ----------
    trials
        Trials whose ``response``, and ``stimulus`` if they have one, are positions in ``labels``.
    labels
        Three or more labels, as text or numbers. Two labels, or None, declare ordinary trials,
        whose responses are -1 and +1.
    """
    trials = trials.copy()
    trials.attrs.pop("responses", None)
    if labels is None:
        return trials
    listed = [name.item() if isinstance(name, np.generic) else name for name in labels]
    if len(listed) < 2 or len(set(listed)) < len(listed):
        raise DdmxError(f"List two or more responses, each once, not {listed}.")
    return trials if len(listed) == 2 else trials.assign_attrs(responses=json.dumps(listed))


def require_two_responses(trials: xr.Dataset, what: str) -> None:
    """Refuse trials with three or more responses, saying that ``what`` needs two."""
    if labels := response_labels(trials):
        raise DdmxError(
            f"{what} needs two responses, but these trials have {len(labels)}: {labels}. Divide "
            "them in two with `upper` and `lower` in read_trials."
        )
