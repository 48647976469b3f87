"""What an analysis sees: the trials and fits that it covers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import xarray as xr

import ddmx
from ddmx.errors import DdmxError, require_known
from ddmx.experiments.schema.inputs import Estimator, Inputs
from ddmx.experiments.units import Key, Unit
from ddmx.inference.results.gathering import combine
from ddmx.parallel import Mapper


@dataclass(frozen=True)
class Study:
    """The data sets and models that one analysis covers, by name, in the order it gives them.

    Skipped data sets and failed fits are already left out. Treat all that it returns as read-only:
    other analyses get the same objects.
    """

    experiment: Inputs
    data_sets: dict[str, xr.Dataset]
    units: dict[Key, Unit]
    fitted: dict[Key, xr.DataTree] = field(default_factory=dict)
    problems: dict[Key, str] = field(default_factory=dict)
    """A message for each fit that failed, did not converge or rests on one that did not."""
    mapper: Mapper | None = None
    combined: dict[tuple[int, ...], tuple[Any, xr.DataTree]] = field(default_factory=dict)

    @property
    def data(self) -> list[str]:
        """The names of the data sets."""
        return list(self.data_sets)

    @property
    def seed(self) -> int:
        """The experiment's seed."""
        return self.experiment.seed

    def models(self, data: str | None = None) -> list[str]:
        """Return the names of the models fitted to ``data``, or to any data set."""
        return list(dict.fromkeys(model for name, model in self.units if data in (None, name)))

    def label(self, data: str) -> str:
        """Return what readers should see for a data set."""
        return self.experiment.data[data].label or data

    def model_label(self, model: str) -> str:
        """Return what readers should see for a model."""
        return self.experiment.models[model].label or model

    def trials(self, data: str, model: str | None = None) -> xr.Dataset:
        """Return all trials of a data set, or those that pass the row filter of ``model``."""
        require_known("data set", [data], self.data)
        return self.data_sets[data] if model is None else self._unit(data, model).trials

    def spec(self, data: str, model: str) -> ddmx.Spec:
        """Return a model's spec. Before fitting, staged parameters appear as free."""
        unit, fit = self._unit(data, model), self.fitted.get((data, model))
        return ddmx.Spec.from_fits(fit, model) if fit is not None and unit.staged else unit.spec()

    def estimator(self, data: str, model: str) -> Estimator:
        """Return a model's estimator: its ``method``, and ``options`` for `ddmx.fit`."""
        return self._unit(data, model).estimator

    def fits(self, data: str, models: str | Sequence[str] | None = None) -> xr.DataTree:
        """Return the fits of one, several or all models to a data set, as `ddmx.fit` would."""
        names = [models] if isinstance(models, str) else list(models or self.models(data))
        if len({id(self._unit(data, name).trials) for name in names}) > 1:
            raise DdmxError(
                f"The models {', '.join(names)} keep different rows of {data}. "
                "Give the analysis `models` that keep the same rows."
            )
        if not self.fitted:
            raise DdmxError("Nothing is fitted yet: check() can use only trials and specs.")
        parts = [self.fitted[data, name] for name in names]
        if len(parts) == 1:
            return parts[0]
        key = tuple(map(id, parts))
        if key not in self.combined:
            self.combined[key] = parts, combine(parts)
        return self.combined[key][1]

    def same_rows(self, data: str) -> list[list[str]]:
        """Return the models of a data set in groups that `fits` can combine."""
        groups: dict[int, list[str]] = {}
        for model in self.models(data):
            groups.setdefault(id(self.trials(data, model)), []).append(model)
        return list(groups.values())

    def stack(self, table: Callable[[str], pd.DataFrame]) -> pd.DataFrame:
        """Join ``table(data)`` over the data sets, with their names in a first column ``data``."""
        return stacked({name: table(name) for name in self.data}, "data")

    def stack_fits(self, table: Callable[[str, str], pd.DataFrame]) -> pd.DataFrame:
        """Join ``table(data, model)`` over the fits, with both names in the first columns."""
        return stacked({key: table(*key) for key in self}, "data", "model")

    def map(self, function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Return ``[function(*job) for job in jobs]``, computed in parallel and stored.

        ``function`` must depend on its arguments alone (pass it a seed), keep to one core, and
        return a DataFrame, a Dataset or fits. A job is repeated only when its arguments, or any
        code that it uses, change.
        """
        if self.mapper is None:
            raise DdmxError("map() is for run(); check() should be quick.")
        return self.mapper(function, jobs)

    def require_columns(self, *columns: str) -> None:
        """Raise unless every data set has these columns."""
        for name, trials in self.data_sets.items():
            others = [column for column in columns if column not in trials.coords]
            require_known(f"column of {name}", others, trials.data_vars)

    def require_models(self, *models: str) -> None:
        """Raise unless these models are fitted to every data set."""
        for name in self.data:
            require_known(f"fitted model of {name}", models, self.models(name))

    def only(self, keys: Sequence[Key], data: Iterable[str] | None = None) -> "Study":
        """Return the study with these fits alone, and by default just their data sets."""
        names = [name for name, _ in keys] if data is None else data
        return replace(
            self,
            data_sets={name: self.data_sets[name] for name in names},
            units={key: self.units[key] for key in keys},
            fitted={key: self.fitted[key] for key in keys if key in self.fitted},
        )

    def __iter__(self) -> Iterator[Key]:
        """Iterate over the pairs of a data set and a model fitted to it."""
        return iter(self.units)

    def _unit(self, data: str, model: str) -> Unit:
        require_known(f"fitted model of {data}", [model], self.models(data))
        return self.units[data, model]


def stacked(frames: dict[Any, pd.DataFrame], *columns: str) -> pd.DataFrame:
    """Join tables one below the other, with their keys, or tuples of keys, in first columns."""
    flat = {key: rows.reset_index(drop=not any(rows.index.names)) for key, rows in frames.items()}
    # An empty table would turn the other tables' integers and booleans into floats and objects.
    flat = {key: rows for key, rows in flat.items() if len(rows)} or flat
    return pd.concat(flat, names=[*columns, None]).reset_index(list(columns)).reset_index(drop=True)


def columns_on(result: xr.Dataset, dim: str) -> pd.DataFrame:
    """Return the variables that lie on one dimension alone, as a table."""
    return result[[name for name in result.data_vars if result[name].dims == (dim,)]].to_dataframe()


def one_row(result: xr.Dataset) -> pd.DataFrame:
    """Return variables that each hold one number, as a table."""
    return pd.DataFrame([{name: value.item() for name, value in result.items()}])
