"""The unit of work: one model fitted to one data set."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import ddmx
from ddmx.errors import DdmxError, FitWarning
from ddmx.experiments.schema.inputs import Estimator, FromFit, Model
from ddmx.inference.describe import describe

Key = tuple[str, str]
"""The names of a data set and of a model."""


@dataclass(frozen=True)
class Unit:
    """A model as resolved for a data set, and the trials that pass its row filter.

    ``require`` names the columns with gaps that any model with the same trials and estimator uses.
    A trial that lacks one is left out of all those fits, as in one call of `ddmx.fit`, so that they
    can be compared. For the same reason, RT bins are formed within all their columns, ``bin_by``.
    """

    data: str
    model: str
    declared: Model
    trials: xr.Dataset
    require: tuple[str, ...] = ()
    bin_by: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.model} on {self.data}"

    @property
    def key(self) -> Key:
        return self.data, self.model

    @property
    def estimator(self) -> Estimator:
        return self.declared.estimator or Estimator()

    def options(self, seed: int) -> dict[str, Any]:
        """Return the keyword arguments of `ddmx.fit`."""
        comparable = {"require": self.require, "bin_by": self.bin_by}
        return self.estimator.options | {"seed": seed} | comparable

    @cached_property
    def staged(self) -> dict[str, tuple[Key, str]]:
        """For each parameter that another fit fixes, that fit and its parameter."""
        staged = {}
        for name, value in (self.declared.model_extra or {}).items():
            source = FromFit(**value) if isinstance(value, dict) and "fit" in value else value
            if isinstance(source, FromFit):
                staged[name] = (source.data or self.data, source.fit), source.parameter or name
        return staged

    @property
    def needs(self) -> list[Key]:
        """The fits that must come first."""
        return list(dict.fromkeys(key for key, _ in self.staged.values()))

    def spec(self, fits: Mapping[Key, xr.DataTree] | None = None) -> ddmx.Spec:
        """Build the spec. Without the earlier ``fits``, staged parameters are left free."""
        base, settings = self.declared.model, dict(self.declared.model_extra or {})
        for name, (key, source) in self.staged.items():
            settings[name] = ddmx.Given.from_fits(fits[key], key[1], source) if fits else "free"
        if base is None:
            raise DdmxError(f"It needs `model`, one of: {', '.join(ddmx.list_models())}.")
        if isinstance(base, ddmx.Spec):
            settings = base.to_dict() | settings
            base = base.model
        elif not isinstance(base, str | ddmx.Model):
            raise DdmxError(f"`model` must be a model's name or a ddmx.Spec; got {base!r}.")
        return ddmx.Spec.from_dict(settings | {"model": base})

    @property
    def estimated(self) -> list[str]:
        """The parameters that it estimates."""
        return [name for name in self.spec().free if name not in self.staged]

    @cached_property
    def incomplete_columns(self) -> list[str]:
        """The columns that its formulas use and that some trials lack."""
        columns = list(dict.fromkeys([*self.spec().columns, *self.spec().groupings]))
        frame = ddmx.data.to_frame(self.trials, columns)
        return [column for column in columns if frame[column].isna().any()]

    @cached_property
    def description(self) -> pd.DataFrame:
        """Each parameter's role, formula, bounds and prior, checked against the trials."""
        table = describe(self.spec(), self.trials, self.estimator.method, self.require, self.bin_by)
        for name, ((data, model), parameter) in self.staged.items():
            row = table["parameter"] == name
            table.loc[row, table.columns.difference(["parameter"])] = ""
            table.loc[row, "role"] = f"fixed at {parameter} of {model} on {data}"
        return table

    @property
    def seconds(self) -> float:
        """A rough guess at its time on one core, to order the work and to decide on workers."""
        closed_form = self.spec().model.solver().exact
        # A judgement: solving numerically for one subject costs as much as 30,000 such trials.
        size = self.trials["rt"].size if closed_form else 3e4 * self.trials.sizes["subject"]
        return self.estimator.registered.seconds_per_trial * size


def fit_unit(
    trials: xr.Dataset, name: str, spec: ddmx.Spec, options: dict[str, Any], n_jobs: int = 1
) -> xr.DataTree:
    """Fit one spec, wherever it runs. The caller reads the result's own record of problems."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        fit = ddmx.fit(trials, {name: spec}, n_jobs=n_jobs, progress=False, **options)
    # The last digit of a sum depends on the layout in memory, and a stored fit comes back in C
    # order. A fresh one must too, for a resumed run to give the same tables.
    for node in fit.subtree:
        for variable in node.variables.values():
            if variable.ndim > 1:
                variable.data = np.ascontiguousarray(variable.data)
    return fit


def convergence_problem(fit: xr.DataTree) -> str | None:
    """Say what is wrong with a fit of one model, if anything."""
    bad = ~fit["converged"].to_numpy()[0].astype(bool)
    if not bad.any():
        return None
    reasons = list(dict.fromkeys(fit["status"].to_numpy()[0][bad]))
    subjects = [str(subject) for subject in fit["subject"].to_numpy()[bad]]
    who = "" if bad.all() else f" for {bad.sum()} of {bad.size} subjects ({_few(subjects, ', ')})"
    return f"did not converge{who}: {_few(reasons, '; ').rstrip('.')}."


def _few(texts: list[str], separator: str) -> str:
    return separator.join(texts[:5] + ["…"] * (len(texts) > 5))
