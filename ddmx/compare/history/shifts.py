"""Test which parameter's history shift follows the subjects' tendency to repeat a choice."""

import warnings
from dataclasses import replace

import numpy as np
import xarray as xr

from ddmx.arrays import Bools, Floats, Ints
from ddmx.compare.contrasts import contrast
from ddmx.compare.history.folds import FEWEST_IN_FOLD, UNUSED, deal_blocks, repetition_in_folds
from ddmx.compare.statistics.correlations import METHODS, TESTS
from ddmx.compare.statistics.cross_fitted import cross_fitted_correlations, fold_values
from ddmx.data import require_two_responses, to_frame
from ddmx.errors import DdmxError, FitWarning, check_count, require_known
from ddmx.inference.fitting import fit
from ddmx.inference.nesting import without_bars, without_columns
from ddmx.inference.results.tree import model_name, root_of, settings_of, trials_of
from ddmx.inference.spec import Free, Spec
from ddmx.parallel import Mapper, run_jobs

FOLDS = 4
"""A judgement: each fold costs a refit, and more make the result depend less on the seed."""
FEWEST_SUBJECTS = 4
"""The fewest that leave a test of two dependent correlations a degree of freedom."""


def history_test(
    fits: xr.DataTree,
    model: str | None = None,
    previous: str = "prevresp",
    seed: int = 0,
    *,
    folds: int = FOLDS,
    method: str = "pearson",
    test: str = "williams",
    n_jobs: int | None = None,
    mapper: Mapper | None = None,
) -> xr.Dataset:
    """Correlate each parameter's history shift with P(repeat), taking them from different trials.

    A shift and P(repeat) from the same trials share their sampling errors, and so correlate even
    without a history effect. Here blocks of trials are dealt into folds. The model is refitted by
    unpooled maximum likelihood without each fold, whatever the method of ``fits``, and its shifts
    are set against P(repeat) in that fold. P(repeat) is balanced over the previous response and
    the stimulus, so that preferring one side does not raise it.

    A shift absorbs the history effects that the model leaves out. To tell the starting point from
    the drift, let both depend on ``previous``.

    Parameters
    ----------
    fits, model
        The result of `ddmx.fit`, and one of its models.
    previous
        The column of previous responses, -1/+1 or 0/1.
    seed
        Decides which blocks form a fold.
    folds
        The number of folds and of refits. More make the result depend less on ``seed``.
    method, test
        As in `compare_correlations`.
    n_jobs, mapper
        As in `loo`.

    Returns
    -------
    xarray.Dataset
        On ``parameter``: ``r``, which estimates the correlation had the shift and P(repeat) come
        from two sessions of this length; ``n``; the 95% interval ``lower`` to ``upper``; the
        two-sided ``pvalue``; and ``log_bf``, the JZS Bayes factor's log. The last two are those of
        ``r_equivalent``, the ordinary correlation of n subjects that would be equal evidence.
        On (``parameter``, ``versus``): ``steiger_statistic`` and ``steiger_pvalue``, with
        ``steiger_df``, for the first r minus the second. On ``subject``, to plot: ``shift`` from
        half of the folds and ``p_repeat`` from the others, NaN for subjects who were left out.
    """
    name = model_name(fits, model)
    folds, seed = check_count("folds", folds, 2), check_count("seed", seed, 0)
    require_known("correlation method", [method], METHODS)
    require_known("test", [test], TESTS)
    trials, spec = trials_of(fits), Spec.from_fits(fits, name)
    if not (parameters := shifting(spec, previous)):
        raise DdmxError(
            f"No parameter of {name!r} depends on {previous!r}. Fit a model with a formula such as "
            f"v_bias='~ {previous}', or name the column of previous responses in `previous`."
        )
    fold, repeats, variance = prepare_folds(trials, previous, folds, seed)
    fitted = root_of(fits, [name])["loglik"].notnull().to_numpy()[0]
    usable = fitted & np.isfinite(repeats).all(axis=0)
    _require_subjects(usable, "have a fit", "See fits['status'].")
    spec, dealt = unpooled_spec(spec, previous, trials), (fold != UNUSED) & usable[:, None]
    jobs = [(fits, name, spec, previous, dealt & (fold != k), seed) for k in range(folds)]
    shifts = np.array([one["shift"].values for one in run_jobs(_shifts, jobs, n_jobs, mapper)])
    usable = np.isfinite(shifts).all(axis=(0, 2))
    _require_subjects(usable, "have refits that converge", "Simplify the model.")
    if not usable.all():
        warnings.warn(
            f"The history test of {name} leaves out {(~usable).sum()} of {len(usable)} subjects, "
            f"who have too few trials or no converged refit: "
            f"{', '.join(map(str, trials['subject'].values[~usable]))}.",
            FitWarning,
            stacklevel=2,
        )
    samples = shifts[:, usable], repeats[:, usable], variance[:, usable].mean(axis=0)
    result = cross_fitted_correlations(*samples, parameters, method, test)
    half = (folds + 1) // 2
    points = {
        "shift": (("parameter", "subject"), fold_values(shifts)[:half].mean(axis=0).T),
        "p_repeat": ("subject", repeats[half:].mean(axis=0)),
    }
    shown = xr.Dataset(points, {"subject": trials["subject"].values})
    return result.assign(shown.where(xr.DataArray(usable, dims="subject")))


def prepare_folds(
    trials: xr.Dataset, previous: str, folds: int, seed: int
) -> tuple[Ints, Floats, Floats]:
    """Return each trial's fold and `repetition_in_folds`, or refuse trials that are too few."""
    require_two_responses(trials, "The history test")
    fold = deal_blocks(trials, folds, seed)
    repeats, variance = repetition_in_folds(trials, previous, fold, folds)
    _require_subjects(
        np.asarray(np.isfinite(repeats).all(axis=0)),
        f"have {FEWEST_IN_FOLD} trials and both values of {previous!r} in each of {folds} folds",
        "Use more subjects or trials, or fewer `folds`.",
    )
    return fold, repeats, variance


def shifting(spec: Spec, previous: str) -> list[str]:
    """Return the parameters that depend on a column."""
    return [name for name in spec.roles if previous in spec.columns_of(name)]


def unpooled_spec(spec: Spec, previous: str, trials: xr.Dataset) -> Spec:
    """Estimate every shift for each subject beside an intercept, without between-subject terms.

    A shared or given shift would push the subjects' differences into the other shifts. Without an
    intercept, a preference for one side would pass for a shift. A between-subject effect needs no
    term, since each subject's own coefficients take it up.
    """
    counts = to_frame(trials, spec.columns).groupby("subject")[spec.columns].nunique()
    between = {name for name in spec.columns if name != previous and counts[name].max() <= 1}
    roles = {}
    for name, role in spec.roles.items():
        columns = spec.columns_of(name)
        if isinstance(role, Free):
            role = replace(role, formula=without_bars(role.formula))
        if previous in columns:
            if not isinstance(role, Free):
                role = Free("~ " + " * ".join(f"C(`{column}`)" for column in columns))
            role = replace(role, formula=f"{role.formula} + 1", shared=False)
        if isinstance(role, Free):
            if not role.shared and between & set(columns):
                role = replace(role, formula=without_columns(role.formula, between))
            roles[name] = role
    listed = [name for name in spec.conditions if name not in between]
    return Spec.from_dict(spec.to_dict() | roles | {"conditions": [*listed, previous]})


def _require_subjects(usable: Bools, condition: str, remedy: str) -> None:
    if usable.sum() < FEWEST_SUBJECTS:
        raise DdmxError(
            f"The history test needs at least {FEWEST_SUBJECTS} subjects who {condition}; "
            f"{usable.sum()} of {len(usable)} do. {remedy}"
        )


def _shifts(
    fits: xr.DataTree, model: str, spec: Spec, previous: str, keep: Bools, seed: int
) -> xr.Dataset:
    """Refit the trials kept, and return the shifts by (subject, parameter): NaN if unconverged."""
    trials, kept = trials_of(fits), xr.DataArray(keep, dims=("subject", "trial"))
    answers = {name: trials[name].where(kept) for name in ("rt", "response")}
    part = trials.assign(answers | {"omitted": kept & (trials["omitted"] == 1)})
    levels = trials[previous].min().item(), trials[previous].max().item()
    specs = {model: spec}
    require = settings_of(fits, model)["require"]
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        refit = fit(part, specs, "mle", seed=seed, n_jobs=1, progress=False, require=require)
        found = [contrast(refit, name, previous, levels) for name in shifting(spec, previous)]
    shifts = np.where(found[0]["converged"].values[0], [one.values[0] for one in found], np.nan)
    return xr.Dataset({"shift": (("row", "column"), shifts.T)})
