"""Analysis of variance with one within-subject and one between-subject factor."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import helmert
from scipy.special import fdtrc

from ddmx.arrays import Floats, Ints
from ddmx.behavior.grouping import Grouped, subject_levels
from ddmx.behavior.summaries import descriptives
from ddmx.data import as_trials
from ddmx.errors import DdmxError, unknown

_COLUMNS = ("ss", "df", "ss_error", "df_error", "epsilon")


def mixed_anova(
    trials: xr.Dataset, measure: str, within: str, between: str | None = None
) -> xr.Dataset:
    """Test subject means with Type III sums of squares, so that groups count equally.

    statsmodels' ``AnovaRM`` has neither a between-subject factor nor a sphericity correction.

    Parameters
    ----------
    trials
        Trials in which every subject has every level of ``within``.
    measure
        A variable of `descriptives`, such as ``"mean_rt"`` or ``"accuracy"``, or a numeric column.
    within, between
        The column that varies within subjects, and the one that does not, if any.

    Returns
    -------
    xarray.Dataset
        On ``effect`` (``within``, ``between`` and "interaction"): ``ss``, ``df``, ``ss_error``,
        ``df_error``, ``F``, ``pvalue``, ``partial_eta_squared``, and Greenhouse and Geisser's
        ``epsilon`` with ``pvalue_corrected``.
    """
    trials = as_trials(trials)
    means = _subject_means(trials, measure, within)
    group = pd.factorize(subject_levels(trials, between) if between else np.zeros(len(means)))[0]
    levels, groups = means.shape[1], group.max() + 1
    if levels < 2 or len(means) <= groups or (between and groups < 2):
        raise DdmxError(
            "An ANOVA needs two levels of each factor and more subjects than groups; there are "
            f"{levels} of {within!r}, {groups} group(s) and {len(means)} subject(s)."
        )
    changes = means @ helmert(levels).T
    rows = {within: _effect(changes, group, np.ones((1, groups)))}
    if between:
        sums = means.sum(axis=1, keepdims=True) / np.sqrt(levels)
        rows[between] = _effect(sums, group, helmert(groups))
        rows["interaction"] = _effect(changes, group, helmert(groups))
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), dtype=object), list(_COLUMNS))
    ss, df, error, df_error, epsilon = (table[name] for name in _COLUMNS)
    table["F"] = (ss / df) / (error / df_error)
    table["pvalue"] = fdtrc(df, df_error, table["F"])
    table["pvalue_corrected"] = fdtrc(epsilon * df, epsilon * df_error, table["F"])
    table["partial_eta_squared"] = ss / (ss + error)
    return table.rename_axis("effect").to_xarray()


def _subject_means(trials: xr.Dataset, measure: str, within: str) -> Floats:
    described = descriptives(trials, within)
    numeric = [name for name in trials if trials[name].dtype.kind in "biuf"]
    if measure in described.data_vars:
        means = described[measure]
    elif measure in numeric:
        grouped = Grouped(trials, within, [measure])
        means = grouped.label(grouped.mean(grouped.frame[measure].to_numpy(dtype=float)))
    else:
        raise unknown("measure", measure, [*described.data_vars, *numeric])
    if means.isnull().any():
        subject, level = np.argwhere(means.isnull().to_numpy())[0]
        raise DdmxError(
            f"Subject {means['subject'].values[subject]} has no {measure} for "
            f"{means['condition'].values[level]}. Leave that subject or level out with `select`."
        )
    return means.to_numpy()


def _effect(scores: Floats, group: Ints, contrast: Floats) -> tuple[float, ...]:
    """Test that ``contrast`` of the groups' mean scores is zero."""
    sizes = np.bincount(group)
    means = np.array([scores[group == g].mean(axis=0) for g in range(len(sizes))])
    residual = scores - means[group]
    error, estimate = residual.T @ residual, contrast @ means
    ss = np.trace(estimate.T @ np.linalg.solve(contrast / sizes @ contrast.T, estimate))
    width = scores.shape[1]
    epsilon = np.trace(error) ** 2 / (width * np.sum(error**2)) if error.any() else 1.0
    return ss, len(contrast) * width, np.trace(error), (len(group) - len(sizes)) * width, epsilon
