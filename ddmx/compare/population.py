"""Correlations in the population that subjects are drawn from, free of measurement error."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.compare.contrasts import summarise_draws
from ddmx.errors import FitWarning, check_count
from ddmx.inference.estimators.registry import check_options
from ddmx.inference.fitted.model import FittedModel
from ddmx.parallel import Mapper

_SAMPLE = ("chain", "draw")


def population_correlation(
    fits: xr.DataTree,
    model: str | None,
    x: str,
    y: str,
    *,
    seed: int = 0,
    n_jobs: int | None = None,
    mapper: Mapper | None = None,
    **options: Any,
) -> xr.Dataset:
    """Return the posterior of a correlation over subjects, allowing for measurement error.

    Quantities are on the link scale, and the formulas' between-subject terms are partialled out.
    With a column, r = b s / √(b² s² + σ²), where b is the quantity's slope on it, σ the quantity's
    remaining SD over subjects and s the column's SD, which is itself uncertain. If the model lacks
    that slope, it is fitted again with it.

    Parameters
    ----------
    fits, model
        A hierarchical fit, and its model's name, or None if there is only one.
    x
        A quantity, such as ``"v[session=1]"`` or ``"z[prevresp=1] - z[prevresp=-1]"``.
    y
        Another, or a column of the trials with one value per subject: numbers, or two levels, of
        which the later counts as higher. Subjects without a value are left out.
    seed, n_jobs, mapper
        For a column: the seed, and the cores of the new fit or else what runs it.
    **options
        ``chains``, ``draws`` and ``tune`` for that fit.

    Returns
    -------
    xarray.Dataset
        ``draws`` on (chain, draw); their median, the ``estimate``, and 95% interval (``lower``,
        ``upper``); the shares ``p_above`` and ``p_below`` zero; the number ``n`` of subjects; and
        ``converged``.

    Raises
    ------
    DdmxError
        If the model holds the two independent, or one of them does not vary over subjects.
    """
    fitted, seed = FittedModel.of(fits, model), check_count("seed", seed, 0)
    fitted.group_covariance()  # so that a fit without one is refused first
    options, variation = check_options(fitted.estimator.name, options), fitted.variation()
    if (column := variation.column_named(y)) is None:
        variation.require_correlated(x, y)
        spreads = np.sqrt(_covariance(fitted, x, x) * _covariance(fitted, y, y))
        result = _result(fitted, _covariance(fitted, x, y) / spreads)
    elif mapper is None or variation.slope(x, column) is not None:
        result = _with_column(fits, model, x, column, seed, options, n_jobs)
    else:
        (result,) = mapper(_with_column, [(fits, model, x, column, seed, options, 1)])
    if lacking := len(fitted.subjects) - int(result["n"]):
        text = f"The correlation with {y} leaves out {lacking} subjects who have no value of it."
        warnings.warn(text, FitWarning, stacklevel=2)
    if not result["converged"]:
        text = (
            f"The fit behind the correlation of {x} with {y} did not converge: do not rely on it."
        )
        warnings.warn(text, FitWarning, stacklevel=2)
    return result


def _with_column(
    fits: xr.DataTree,
    model: str | None,
    x: str,
    column: str,
    seed: int,
    options: dict[str, Any],
    n_jobs: int | None,
) -> xr.Dataset:
    fitted = FittedModel.of(fits, model)
    if fitted.variation().slope(x, column) is None:
        fitted = fitted.with_column(x, column, seed, n_jobs, **options)
    variation = fitted.variation()
    weights = variation.slope(x, column)
    assert weights is not None
    slope = fitted.group_mean() @ weights
    squares, df = variation.scatter(x, column)
    # The posterior of a normal variable's SD, under a flat prior on its logarithm.
    effect = slope * np.sqrt(squares / np.random.default_rng(seed).chisquare(df, slope.shape))
    return _result(fitted, effect / np.sqrt(effect**2 + _covariance(fitted, x, x)))


def _covariance(fitted: FittedModel, x: str, y: str) -> Floats:
    return fitted.quantity(x) @ fitted.group_covariance() @ fitted.quantity(y)


def _result(fitted: FittedModel, draws: Floats) -> xr.Dataset:
    summary = summarise_draws(draws)
    variables = {
        "draws": (_SAMPLE, draws),
        "estimate": np.median(draws),
        **{name: summary[name] for name in ("lower", "upper", "p_above", "p_below")},
        "n": len(fitted.subjects),
        "converged": fitted.converged,
    }
    return xr.Dataset(variables, dict(zip(_SAMPLE, map(np.arange, draws.shape), strict=True)))
