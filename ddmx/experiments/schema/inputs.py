"""The models of an experiment, their estimators, and the data sets that they are fitted to."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from ddmx.errors import DdmxError, require_known
from ddmx.experiments.schema.data import Data, as_data
from ddmx.inference.estimators import base
from ddmx.inference.estimators.registry import check_options, get_estimator
from ddmx.options import Options, located


class Estimator(Options):
    """A ``method`` of `ddmx.fit` and its own options. A name alone stands for its defaults."""

    model_config = ConfigDict(extra="allow")

    method: str = "mle"

    @model_validator(mode="after")
    def _options_suit_the_method(self) -> Self:
        check_options(self.method, self.model_extra or {}, ["method"])
        return self

    @property
    def registered(self) -> base.Estimator:
        """The estimator itself, which says what it yields."""
        return get_estimator(self.method)

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of `ddmx.fit`."""
        return self.model_dump(exclude_none=True)


AnyEstimator = Annotated[
    Estimator, BeforeValidator(lambda given: {"method": given} if isinstance(given, str) else given)
]


class FromFit(Options):
    """Fixes a parameter at each subject's estimates from another fit.

    Parameters
    ----------
    fit
        The name of the model to take them from.
    data
        The data set that it was fitted to. By default the same one.
    parameter
        Its parameter. By default the one of the same name.
    """

    fit: str
    data: str | None = None
    parameter: str | None = None


class Model(Options):
    """One model to fit. Any other key is a parameter or an option of `ddmx.Spec`.

    Parameters
    ----------
    model
        A registered model's name, or a `ddmx.Spec` to start from.
    like
        Another model of the experiment, whose keys, all but the label, are the defaults.
    label
        What figures and the report call it. By default its name.
    data
        The data sets to fit it to. By default all.
    estimator
        Its own estimator. By default the experiment's.
    keep, drop
        Row filters, as in `ddmx.data.select`, for this fit alone.
    per_data
        For a data set's name, the keys that differ there.
    """

    model_config = ConfigDict(extra="allow")

    model: Any = None
    like: str | None = None
    label: str | None = None
    data: list[str] | None = None
    estimator: AnyEstimator | None = None
    keep: Any = None
    drop: Any = None
    per_data: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def declared(self) -> dict[str, Any]:
        """Return the keys that were given."""
        return {key: value for key, value in self if key in self.model_fields_set}


def _as_model(declared: Any) -> Any:
    return declared if isinstance(declared, dict | Model) else Model(model=declared)


class Inputs(Options):
    """The part of an `Experiment` that decides its trials and fits, which its analyses may read."""

    data: Annotated[dict[str, Annotated[Data, BeforeValidator(as_data)]], Field(min_length=1)]
    models: dict[str, Annotated[Model, BeforeValidator(_as_model)]] = Field(default_factory=dict)
    estimator: AnyEstimator = Field(default_factory=Estimator)
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    folder: Path = Path()

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for name in (*self.data, *self.models):
            if not re.fullmatch(r"\w[\w +-]*(?<! )", name):
                raise DdmxError(
                    f"The name {name!r} may hold only letters, digits, _, -, + and inner spaces. "
                    "Put other text in its label."
                )
        for name, model in self.models.items():
            with located(f"models.{name}"):
                require_known("data set", [*(model.data or ()), *model.per_data], self.data)
                self._inherited(name, None)
        return self

    def resolve(self, model: str, data: str) -> Model | None:
        """Return ``model`` with what it inherits and overrides for ``data``, if fitted to it."""
        keys: dict[str, Any] = {"estimator": self.estimator} | self._inherited(model, data)
        resolved = Model(**keys)
        return resolved if resolved.data is None or data in resolved.data else None

    def _inherited(
        self, name: str, data: str | None, heirs: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        if name in heirs:
            raise DdmxError(f"`like` goes round in a circle: {' -> '.join((*heirs, name))}.")
        require_known("model", [name], self.models)
        model = self.models[name]
        inherited = self._inherited(model.like, data, (*heirs, name)) if model.like else {}
        return inherited | {"label": None} | model.declared() | model.per_data.get(data or "", {})
