"""A fitted model, rebuilt from its stored result and laid over its own trials or others."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Bools, Floats, Ints
from ddmx.data import as_trials
from ddmx.errors import DdmxError, FitWarning, unknown
from ddmx.inference.design.design import Design
from ddmx.inference.design.encoding import Encoding
from ddmx.inference.design.rank import determined
from ddmx.inference.design.scored import score_trials
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.registry import check_options, get_estimator
from ddmx.inference.fitting import fit_designs
from ddmx.inference.likelihood.trials import Likelihood
from ddmx.inference.results.tree import detail, model_name, settings_of, trials_of
from ddmx.inference.spec import Spec
from ddmx.solvers.contract import FINE


@dataclass(frozen=True)
class FittedModel:
    """One model of a result, with its stored encoding applied to some ``trials``.

    ``rows`` says where the subjects of those trials lie among the result's.
    """

    fits: xr.DataTree
    name: str
    trials: xr.Dataset
    design: Design
    rows: Ints

    @classmethod
    def of(cls, fits: xr.DataTree, model: str | None = None, trials: Any = None) -> "FittedModel":
        """Restore a model on the trials that it was fitted to, or on other ``trials``."""
        name = model_name(fits, model)
        spec, own = Spec.from_fits(fits, name), as_trials(trials_of(fits))
        encoding = Encoding.from_json(detail(fits, name).attrs["encoding"], spec)
        windows = np.ravel(detail(fits, name)["outlier_window"])
        design = Design(spec, encoding, score_trials(spec, own, encoding.rules, windows))
        fitted = cls(fits, name, own, design, np.arange(len(design.subjects)))
        if encoding.model is None:
            fitted._require_stored_loglik()
        return fitted if trials is None else fitted.on(trials)

    def on(self, trials: Any) -> "FittedModel":
        """Return the model on other trials of its subjects, less any that it cannot predict."""
        design = self.design
        trials = as_trials(trials, like=self.trials, placeholder_rt=design.scored.time.min())
        subjects = trials.indexes["subject"]
        if len(design.subjects) == len(subjects) == 1 and subjects[0] == 1:
            subjects = design.subjects  # the id that trials get if they name no subject
            trials = trials.assign_coords(subject=subjects)
        if ((rows := design.subjects.get_indexer(subjects)) < 0).any():
            raise unknown("subject of this fit", subjects[rows.argmin()], design.subjects[:50])
        # New trials need not have the columns that only the model's rivals use.
        rules = design.encoding.rules
        rules = replace(rules, require=[name for name in rules.require if name in trials.variables])
        if "trial_number" in trials and "trial_number" not in self.trials:
            rules = replace(rules, trial_column="trial_number")
        if rules.rt_range and "cutoffs" in self.trials.attrs:
            trials = trials.assign_attrs(cutoffs=self.trials.attrs["cutoffs"])
        other = Design(
            design.spec,
            design.encoding,
            score_trials(design.spec, trials, rules, design.windows[rows]),
        )
        if not (known := self._can_predict(other, rows)).all():
            if not known.any():
                raise DdmxError("The subjects had no trials like these, so none can be predicted.")
            other = other.take(known)
        return FittedModel(self.fits, self.name, trials, other, self.rows[rows])

    @property
    def settings(self) -> dict[str, Any]:
        return settings_of(self.fits, self.name)

    @property
    def estimator(self) -> Estimator:
        return get_estimator(self.settings["method"])

    @property
    def sampled(self) -> bool:
        return "posterior" in detail(self.fits, self.name).children

    @property
    def coefs(self) -> Floats:
        """The coefficients by subject: NaN where the fit found none."""
        stored = np.atleast_2d(detail(self.fits, self.name)["solution"])[self.rows]
        return np.where(self.design.usable[:, None], stored, np.nan)

    @property
    def estimated(self) -> Bools:
        """Which subjects have estimates."""
        return self.design.usable & np.isfinite(self.coefs).all(axis=1)

    @property
    def draws(self) -> np.ndarray:
        """A hierarchical fit's coefficients by (chain, draw, subject, coefficient)."""
        if not self.sampled:
            raise DdmxError("This needs posterior draws. Fit with method='hierarchical'.")
        draws = detail(self.fits, self.name)["posterior"]["coef"].to_numpy()
        draws = draws if draws.ndim == 4 else draws[:, :, None]
        return draws if np.array_equal(self.rows, range(draws.shape[2])) else draws[:, :, self.rows]

    @property
    def digest(self) -> str:
        """What identifies the observations behind a likelihood of these trials."""
        return self.estimator.digest(self.design, self.settings.get("bin_by", ()))

    def loglik(self) -> Floats:
        """Return the log-likelihood of each scored trial at the estimates."""
        return Likelihood.of_trials(self.design).at(FINE).by_trial(self.coefs)

    def on_trials(self, values: np.ndarray) -> xr.DataArray:
        """Place a value for each scored trial on (subject, trial), with NaN elsewhere."""
        out, scored = xr.full_like(self.trials["rt"], np.nan), self.design.scored
        out.values[scored.subject, scored.position] = values
        return out

    def refit(self, trials: xr.Dataset, seed: int, **options: Any) -> xr.DataTree:
        """Fit other trials of the same subjects, with this model's encoding and estimator."""
        spec, encoding, settings = self.design.spec, self.design.encoding, self.settings
        options = check_options(settings["method"], options)
        design = Design(
            spec, encoding, score_trials(spec, trials, encoding.rules, self.design.windows)
        )
        how = settings["method"], seed, 1, False, settings.get("bin_by", ())
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            return fit_designs(trials, {self.name: design}, *how, options)

    def _can_predict(self, other: Design, rows: Ints) -> Bools:
        """Without pooling, a subject's estimates say nothing of a level that they never met."""
        known = np.ones(len(other.scored.time), dtype=bool)
        for name, recipe in self.design.encoding.recipes.items():
            if recipe.formula is None:
                continue
            seen, wanted = (
                recipe.formula.matrix(one.terms[name].variables)[0]
                * one.evidence(name).any(axis=1, keepdims=True)
                for one in (self.design, other)
            )
            if self.sampled or getattr(other.spec.roles[name], "shared", False):
                known &= determined(seen, wanted)
            else:
                own, new = self.design.scored.by_subject(seen), other.scored.by_subject(wanted)
                known &= np.concatenate(
                    [determined(own[r], w) for r, w in zip(rows, new, strict=True)]
                )
        return known

    def _require_stored_loglik(self) -> None:
        """Without a signature of a plug-in's dynamics, its likelihood shows whether it changed."""
        if type(self.design.spec.model).__module__.startswith("ddmx.") or self.estimator.binned:
            return
        stored = self.fits["loglik"]
        stored = stored.sel(model=self.name) if "model" in stored.dims else stored
        gap = pd.Series(self.design.scored.total(self.loglik()) - np.ravel(stored))
        if gap.abs().max() > 0.1:
            raise DdmxError(
                f"Model {self.design.spec.model.name!r} no longer gives the likelihood that "
                f"{self.name!r} was fitted with. Define it as it was, or fit again."
            )


def pointwise_loglik(
    fits: xr.DataTree, model: str | None = None, trials: Any = None
) -> xr.DataArray:
    """Return each trial's log-likelihood at the estimates, NaN for trials that are left out.

    Lapses, deadlines, cut-offs and the RT resolution count as in the fit, so the sum over ``trial``
    is the ``loglik`` of a maximum-likelihood or hierarchical fit.

    Parameters
    ----------
    fits
        The result of `fit` or `load`.
    model
        The spec's name, if there are several.
    trials
        Other trials of the same subjects to score, instead of the fitted ones.
    """
    fitted = FittedModel.of(fits, model)
    if trials is not None:
        fitted = fitted.on(as_trials(trials, like=fitted.trials))
    return fitted.on_trials(fitted.loglik()).rename("loglik")
