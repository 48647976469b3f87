"""A fitted model, rebuilt from its stored result and laid over its own trials or others."""

import json
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ddmx.arrays import Bools, Floats, Ints
from ddmx.data import as_trials, data_hash
from ddmx.errors import DdmxError, FitWarning, unknown
from ddmx.inference.design.condition_values import ConditionValues
from ddmx.inference.design.design import Design, joined
from ddmx.inference.design.encoding import Encoding
from ddmx.inference.design.scored import score_trials
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.registry import check_options, get_estimator
from ddmx.inference.fitted.draws import PointwiseDraws
from ddmx.inference.fitted.prediction import predict_design
from ddmx.inference.fitted.quantities import quantity_weights
from ddmx.inference.fitted.simulation import simulate_design
from ddmx.inference.fitted.unseen import assign_folds, predictable
from ddmx.inference.fitted.variation import Variation
from ddmx.inference.fitting import fit_designs
from ddmx.inference.likelihood import Likelihood
from ddmx.inference.results.tree import (
    detail,
    model_name,
    model_names,
    root_of,
    settings_of,
    trials_of,
)
from ddmx.inference.spec import Spec
from ddmx.parallel import Workers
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
        # New trials need not have the columns that only the other models of the fit use.
        rules = design.encoding.rules
        rules = replace(rules, require=[name for name in rules.require if name in trials.variables])
        if "trial_number" in trials and "trial_number" not in self.trials:
            rules = replace(rules, trial_column="trial_number")
        if rules.rt_range and "cutoffs" in self.trials.attrs:
            trials = trials.assign_attrs(cutoffs=self.trials.attrs["cutoffs"])
        scored = score_trials(self.spec, trials, rules, design.windows[rows])
        other = Design(self.spec, design.encoding, scored)
        if not (known := predictable(design, other, rows, self.sampled)).all():
            if not known.any():
                raise DdmxError("The subjects had no trials like these, so none can be predicted.")
            other = other.take(known)
        return FittedModel(self.fits, self.name, trials, other, self.rows[rows])

    @property
    def spec(self) -> Spec:
        return self.design.spec

    @property
    def subjects(self) -> pd.Index:
        return self.design.subjects

    @property
    def conditions(self) -> pd.DataFrame:
        """The level of each discrete column in each condition."""
        return self.design.conditions

    @property
    def places(self) -> tuple[Ints, Ints]:
        """Where each scored trial lies on (subject, trial)."""
        return self.design.scored.subject, self.design.scored.position

    @property
    def times(self) -> Floats:
        """Each scored trial's RT, or its deadline if it was not answered."""
        return self.design.scored.time

    @property
    def n_cells(self) -> int:
        """The number of distinct RT distributions among the scored trials."""
        return len(self.design.group()[1])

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
    def converged(self) -> bool:
        return bool(root_of(self.fits, [self.name])["converged"].all())

    @property
    def coefs(self) -> Floats:
        """The coefficients by subject, followed by any item effects: NaN without estimates."""
        stored = self._solution(detail(self.fits, self.name))[self.rows]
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
    def item_draws(self) -> np.ndarray:
        """A hierarchical fit's item effects by (chain, draw, item), of which it may have none."""
        if not self.design.items:
            return np.zeros((*self.draws.shape[:2], 0))
        return self._of_every_item(detail(self.fits, self.name)["posterior"]["item_effect"])

    def pick_draws(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return random draws of the coefficients by subject, and of the item effects with them."""
        draws = self.draws
        total = draws.shape[0] * draws.shape[1]
        picks = np.divmod(rng.choice(total, count, replace=count > total), draws.shape[1])
        return draws[picks].astype(float), self.item_draws[picks].astype(float)

    def pick_coefs(self, rng: np.random.Generator) -> Floats:
        """Return one random draw, in the form of `coefs`."""
        return joined(*self.pick_draws(1, rng))[0]

    def values(self, coefs: Floats | None = None) -> dict[str, Floats]:
        """Return each parameter by (subject, condition), at the estimates or at other ``coefs``.

        A value is that of an average item, and NaN where the subject's trials say nothing of it.
        """
        by_condition = ConditionValues(self.design)
        found = by_condition(self.coefs if coefs is None else coefs, np.arange(len(self.rows)))
        return {
            name: np.where(by_condition.present(name, self.sampled), values, np.nan)
            for name, values in zip(self.spec.roles, found, strict=True)
        }

    def is_between(self, column: str) -> bool:
        """Return whether each subject has only one level of a discrete column."""
        return self.design.scored.frame.groupby("subject")[column].nunique().max() <= 1

    def loglik(self, coefs: Floats | None = None) -> Floats:
        """Return the log-likelihood of each scored trial at the estimates, or at ``coefs``."""
        likelihood = Likelihood.of_trials(self.design).at(FINE)
        return likelihood.by_trial(self.coefs if coefs is None else coefs)

    def predict(
        self, trials: Any = None, times: ArrayLike | None = None, **options: Any
    ) -> xr.Dataset:
        """Return the distributions of `ddmx.predict`, on a time axis that suits the fitted RTs."""
        if times is None:
            times = np.linspace(0, 1.1 * np.quantile(self.times, 0.995), 200)
        on, times = self if trials is None else self.on(trials), np.array(times, float, ndmin=1)
        return predict_design(
            on.design, on.trials, on.coefs, times, 4 * self.times.max(), **options
        )

    def simulate(
        self,
        coefs: Floats,
        repeats: int | None,
        rng: np.random.Generator,
        lapses: bool = True,
        item_effects: Floats | None = None,
    ) -> xr.Dataset:
        """Answer the trials again, from coefficients by subject or by (repeat, subject)."""
        return simulate_design(self.design, self.trials, coefs, repeats, rng, lapses, item_effects)

    def loglik_of_draws(self) -> PointwiseDraws:
        """Return what computes the log-likelihood of each scored trial under each draw."""
        return PointwiseDraws(self.design, self.draws, self.item_draws)

    def held_out_loglik(self, held: Bools, seed: int) -> tuple[Floats, Bools]:
        """Refit without some scored trials; return their log-likelihoods, and who failed."""
        refit = self.estimator.fit(self.design.take(~held), seed, Workers(), self._bin_by)
        failed = self.design.usable & ~refit.variables["converged"]
        return self.loglik(self._solution(refit.detail))[held], failed

    @staticmethod
    def common_folds(models: Sequence["FittedModel"], folds: int, seed: int) -> Ints:
        """Deal the trials that models have in common into folds; -1 marks one that none holds."""
        return assign_folds([one.design for one in models], folds, seed)

    def on_trials(self, values: np.ndarray) -> xr.DataArray:
        """Place a value for each scored trial on (subject, trial), with NaN elsewhere."""
        out = xr.full_like(self.trials["rt"], np.nan)
        out.values[self.places] = values
        return out

    def refit(self, trials: xr.Dataset, seed: int, **options: Any) -> xr.DataTree:
        """Fit other trials of the same subjects, with this model's encoding and estimator."""
        encoding, method = self.design.encoding, self.estimator.name
        options = check_options(method, options)
        scored = score_trials(self.spec, trials, encoding.rules, self.design.windows)
        designs = {self.name: Design(self.spec, encoding, scored)}
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            return fit_designs(trials, designs, method, seed, 1, False, self._bin_by, options)

    def with_column(
        self, quantity: str, column: str, seed: int, n_jobs: int | None, **options: Any
    ) -> "FittedModel":
        """Fit the model in which a quantity has a slope on a column with a value per subject."""
        wider, method = self.variation().with_column(quantity, column), self.estimator.name
        designs = {self.name: wider.design}
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            fits = fit_designs(wider.trials, designs, method, seed, n_jobs, False, (), options)
        return FittedModel.of(fits)

    def quantity(self, text: str) -> Floats:
        """Return each coefficient's weight in a quantity such as ``v[stim=WL] - v[stim=LL]``."""
        return quantity_weights(self.design, text)

    def variation(self) -> Variation:
        """Return how a hierarchical model lets quantities vary over subjects."""
        return Variation(self.design, self.trials)

    def group_mean(self) -> Floats:
        """Return the group's coefficients by (chain, draw, coefficient)."""
        return self._of_whole_fit("group_mean", "group posterior")["group_mean"].to_numpy()

    def group_covariance(self) -> Floats:
        """Return draws of the coefficients' covariance over subjects; shared ones have zeros."""
        stored = self._of_whole_fit("group_cov", "covariance over subjects")["group_cov"]
        place = np.equal.outer(self.design.names, stored["varying_other"].to_numpy().astype(str))
        return place @ stored.to_numpy() @ place.T

    def marginal_likelihood(self) -> xr.Dataset:
        """Return ``log_marginal`` and ``log_marginal_se`` on ``prior_scale``."""
        stored = self._of_whole_fit("log_marginal", "marginal likelihood")
        return stored[["log_marginal", "log_marginal_se"]]

    def select(self, subjects: Iterable[Any]) -> xr.DataTree:
        """Return this model's result for some subjects, less the criteria that describe all."""
        part = self.fits.isel(subject=self.fits.indexes["subject"].isin(subjects))
        part = part.sel(model=[self.name]) if len(model_names(part)) > 1 else part
        provenance = json.loads(part.attrs["provenance"])
        provenance["data_hash"] = data_hash(trials_of(part))
        part.attrs = part.attrs | {"provenance": json.dumps(provenance)}
        digest = self.estimator.digest(FittedModel.of(part).design, self._bin_by)
        for name, value in {"observations": digest, "dic": np.nan, "p_dic": np.nan}.items():
            part[name] = xr.full_like(part.dataset[name], value)
        if self.sampled:
            node = detail(part)
            own = node.to_dataset(inherit=False).assign_attrs(selected=1)
            node.dataset = own.drop_dims("prior_scale", errors="ignore")
        return part

    def _of_whole_fit(self, variable: str, meaning: str) -> xr.Dataset:
        """Return the stored group with a variable that describes all of a fit's subjects."""
        if not self.sampled:
            raise DdmxError(
                f"Model {self.name!r} has point estimates, so no {meaning}. Fit it with "
                "method='hierarchical'."
            )
        node, fitted_to = (
            detail(self.fits, self.name),
            root_of(self.fits, [self.name])["observations"],
        )
        holders = [one for one in (node, node.children["posterior"]) if variable in one.data_vars]
        if "selected" in node.attrs or (holders and fitted_to != self.design.scored.digest()):
            raise DdmxError(
                f"The {meaning} of {self.name!r} belongs to all the trials that were fitted, and "
                "this is a selection from that fit. Use the whole fit, or fit these subjects alone."
            )
        if not holders:
            raise DdmxError(
                f"Model {self.name!r} was stored by a version of ddmx that kept no {meaning}. "
                "Fit it again."
            )
        return holders[0].to_dataset(inherit=False)

    @property
    def _bin_by(self) -> Sequence[str]:
        return self.settings.get("bin_by", ())

    def _solution(self, node: xr.DataTree) -> Floats:
        coefs = np.atleast_2d(node["solution"])
        return (
            joined(coefs, self._of_every_item(node["item_solution"]))
            if self.design.items
            else coefs
        )

    def _of_every_item(self, stored: Any) -> np.ndarray:
        """The effects are looked up by position, so none may have been selected away."""
        if (count := stored.sizes.get("item", 1)) != self.design.n_items:
            raise DdmxError(
                f"This result holds {count} of the {self.design.n_items} item effects of "
                f"{self.name!r}. Use the whole result, and pass the trials you want as `trials`."
            )
        return stored.to_numpy()

    def _require_stored_loglik(self) -> None:
        """Without a signature of a plug-in's dynamics, its likelihood shows whether it changed."""
        if type(self.spec.model).__module__.startswith("ddmx.") or self.estimator.binned:
            return
        stored = self.fits["loglik"]
        stored = stored.sel(model=self.name) if "model" in stored.dims else stored
        gap = pd.Series(self.design.scored.total(self.loglik()) - np.ravel(stored))
        if gap.abs().max() > 0.1:
            raise DdmxError(
                f"Model {self.spec.model.name!r} no longer gives the likelihood that "
                f"{self.name!r} was fitted with. Define it as it was, or fit again."
            )
