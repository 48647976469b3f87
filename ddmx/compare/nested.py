"""Likelihood-ratio tests of nested specs."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc

from ddmx.compare.estimates import comparable, warn_unconverged
from ddmx.errors import DdmxError, FitWarning
from ddmx.inference.design.ranges import choose_link
from ddmx.inference.design.scored import Rules, trial_table
from ddmx.inference.formulas.formula import Formula
from ddmx.inference.results.tree import settings_of, trials_of
from ddmx.inference.spec import Free, Spec

_OPTIONS = ("coding", "outlier_window", "rt_resolution", "deadline")
_SEARCH_SLACK = 0.02


def likelihood_ratio(
    fits: xr.DataTree, null: str, full: str, per_subject: bool = False
) -> xr.Dataset:
    """Test a model against one that contains it.

    Where ``null`` fixes a parameter at the edge of its range, as in ``sv=0``, the statistic follows
    a binomial mixture of chi-squares. With several such parameters, or one that has a formula,
    only one plain parameter is treated so, which makes the test conservative.

    Parameters
    ----------
    fits
        Maximum-likelihood or G² fits of both models.
    null, full
        The names of the smaller and the larger model.
    per_subject
        Test each subject instead of all together. No parameter may be shared.

    Returns
    -------
    xarray.Dataset
        ``statistic``, ``df``, ``df_boundary`` (those of ``df`` on an edge), ``pvalue`` and
        ``converged``. The p-value is NaN unless both fits converged.
    """
    root = comparable(fits, [null, full])
    if root["method"].values[0] == "hierarchical":
        raise DdmxError("A likelihood-ratio test needs maxima. Fit with method='mle'.")
    if per_subject and root["n_shared"].any():
        raise DdmxError("Shared parameters tie the subjects together. Leave out per_subject.")
    edges = _check_nested(fits, null, full)
    small, large = root.sel(model=null, drop=True), root.sel(model=full, drop=True)
    statistic, df = 2 * (large["loglik"] - small["loglik"]), large["n_params"] - small["n_params"]
    converged = root["converged"].all("model")
    boundary = 1 if edges else 0
    if not per_subject:
        statistic, df, converged = statistic.sum(skipna=False), df.sum(), converged.all()
        boundary = max((1 if edge.shared else root.sizes["subject"] for edge in edges), default=0)
    if not (df > 0.5).any():
        raise DdmxError(f"{full!r} has no more parameters than {null!r}: there is nothing to test.")
    warn_unconverged(root["converged"], "the test has no p-value there")
    if (missed := statistic < -_SEARCH_SLACK).any():
        warnings.warn(
            f"{full!r} fits worse than {null!r}, so it missed its maximum.", FitWarning, 2
        )
    df, converged = df.round().astype(int), converged & ~missed
    pvalue = xr.apply_ufunc(_pvalue, statistic, df, boundary, vectorize=True).where(converged)
    return xr.Dataset(
        {
            "statistic": statistic,
            "df": df,
            "df_boundary": np.minimum(df, boundary),
            "pvalue": pvalue,
            "converged": converged,
        }
    ).drop_attrs()


def _pvalue(statistic: float, df: int, boundary: int) -> float:
    from scipy.stats import binom

    if df < 1:
        return np.nan
    if statistic < 1e-6:
        return 1.0
    boundary = min(boundary, df)
    free = np.arange(boundary + 1)
    degrees = df - boundary + free
    tails = np.where(degrees > 0, chdtrc(np.maximum(degrees, 1), statistic), 0)
    return float(binom.pmf(free, boundary, 0.5) @ tails)


def require_nested(
    names: Sequence[str], specs: Sequence[Spec], trials: xr.Dataset, options: Sequence[str] = ()
) -> None:
    """Refuse unless the first spec is a special case of the second, and no options differ."""
    (null, full), (small, large), faults = names, specs, list(options)
    if small.model.name != large.model.name:
        faults = ["model"]
    else:
        frame = trial_table(trials, [*small.columns, *large.columns], Rules.learn(large, trials))
        frame = frame.dropna(subset=[*small.columns, *large.columns])
        faults += [name for name in small.roles if not _contains(large, small, name, frame)]
    if faults:
        raise DdmxError(
            f"{null!r} is not a special case of {full!r}: see {', '.join(faults)}. Name the "
            "smaller model first, or compare them with information_criteria."
        )


def _check_nested(fits: xr.DataTree, null: str, full: str) -> list[Free]:
    """Refuse models that are not nested; return the plain roles that ``null`` fixes on an edge."""
    small, large = Spec.from_fits(fits, null), Spec.from_fits(fits, full)
    settings = settings_of(fits, null), settings_of(fits, full)
    differing = [key for key in _OPTIONS if settings[0].get(key) != settings[1].get(key)]
    require_nested((null, full), (small, large), trials_of(fits), differing)
    edges = []
    for name, role in large.roles.items():
        value = small.roles[name]
        if isinstance(role, Free) and isinstance(value, float) and not large.columns_of(name):
            low, high = _bounds(large, name)
            edges += [] if low < value != high else [role]
    return edges


def _bounds(spec: Spec, name: str) -> tuple[float, float]:
    return getattr(spec.roles[name], "bounds", None) or spec.declared[name].bounds


def _contains(large: Spec, small: Spec, name: str, frame: pd.DataFrame) -> bool:
    """Say whether ``large`` can give a parameter all the values that ``small`` can."""
    wide, narrow = large.roles[name], small.roles[name]
    if not isinstance(wide, Free) or not isinstance(narrow, Free | float):
        return wide == narrow
    low, high = _bounds(large, name)
    least, most = _bounds(small, name) if isinstance(narrow, Free) else (narrow, narrow)
    if (
        any(large.declared[name].dimension)
        and not wide.bounds
        and not getattr(narrow, "bounds", None)
    ):
        least = most = low  # Default ranges widen with the RTs.
    # A search range may stop just short of a parameter's natural limit.
    margin = 1e-3 * (high - low)
    if least < low - margin or most > high + margin:
        return False
    if isinstance(narrow, Free) and wide.shared and not narrow.shared:
        return False
    if narrow == 0 and choose_link(large, name, False).name == "identity":
        return True
    basis, target = (_matrix(spec, name, frame) for spec in (large, small))
    if isinstance(narrow, Free) and choose_link(large, name, False) != choose_link(
        small, name, False
    ):
        # On another link, only a value for each cell is sure to be within reach.
        cell = np.unique(target, axis=0, return_inverse=True)[1].ravel()
        if cell.max() >= basis.shape[1]:
            return False
        target = np.eye(cell.max() + 1)[cell]
    residual = target - basis @ np.linalg.lstsq(basis, target)[0]
    return bool(np.abs(residual).max() <= 1e-8 * np.abs(target).max())


def _matrix(spec: Spec, name: str, frame: pd.DataFrame) -> np.ndarray:
    role = spec.roles[name]
    if isinstance(role, Free) and spec.columns_of(name):
        formula = Formula.learn(role.formula, frame)
        return formula.matrix(formula.variables(frame))[0]
    return np.ones((len(frame), 1))
