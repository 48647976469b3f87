"""From each trial's out-of-sample log score to a comparison of models, with standard errors."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.compare.estimates import comparable, estimator_of
from ddmx.errors import DdmxError
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.registry import get_estimator, list_estimators
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.tree import model_name, model_names


def comparable_models(
    fits: xr.DataTree, baseline: str | None, suits: Callable[[Estimator], bool], advice: str
) -> list[str]:
    """Return the models' names, if one estimator that ``suits`` fitted all to the same trials."""
    if not suits(used := estimator_of(comparable(fits))):
        needed = " or ".join(repr(name) for name in list_estimators() if suits(get_estimator(name)))
        raise DdmxError(f"This needs method={needed}, but the fits used {used.name!r}. {advice}")
    if baseline is not None:
        model_name(fits, baseline)
    return model_names(fits)


def on_trials(fitted: FittedModel, **by_row: np.ndarray) -> xr.Dataset:
    """Place values for the scored trials on (subject, trial), with NaN elsewhere."""
    variables = {name: fitted.on_trials(values).variable for name, values in by_row.items()}
    return xr.Dataset(variables, {"subject": fitted.trials["subject"].values})


def along(parts: Sequence[xr.Dataset], dim: str, labels: Sequence[object]) -> xr.Dataset:
    """Stack Datasets with the same coordinates along a new, labelled dimension."""
    stacked = xr.concat(
        parts, dim, data_vars="all", coords="minimal", compat="override", join="exact"
    )
    return stacked.assign_coords({dim: np.array(labels)})


def compare_scores(pointwise: xr.Dataset, baseline: str | None) -> xr.Dataset:
    """Add totals and differences to ``elpd_trial`` on (model, subject, trial).

    A trial counts only if every model has a score for it.
    """
    names = list(pointwise["model"].values)
    scores = pointwise["elpd_trial"].values
    scored = ~np.isnan(scores).any(axis=0)
    present = scored.any(axis=1)
    by_trial, by_subject = scores[:, scored], np.where(scored, scores, 0.0).sum(axis=2)
    total = by_trial.sum(axis=1)
    reference = int(total.argmax()) if baseline is None else names.index(baseline)
    # A trial that a model without lapses cannot produce scores -inf, which has no standard error.
    with np.errstate(invalid="ignore"):
        columns = {
            "elpd": total,
            "elpd_se": _se_of_sum(by_trial),
            "delta_elpd": total - total[reference],
            "delta_se": _se_of_sum(by_trial - by_trial[reference]),
            "delta_se_subjects": _se_of_sum((by_subject - by_subject[reference])[:, present]),
            "n_trials": np.full(len(names), scored.sum()),
        }
    table = xr.Dataset({name: ("model", values) for name, values in columns.items()})
    table["elpd_subject"] = ("model", "subject"), np.where(present, by_subject, np.nan)
    return table.merge(pointwise).assign_attrs(baseline=str(names[reference]))


def _se_of_sum(terms: Floats) -> Floats:
    count = terms.shape[1]
    return np.sqrt(count * terms.var(axis=1, ddof=1)) if count > 1 else np.full(len(terms), np.nan)
