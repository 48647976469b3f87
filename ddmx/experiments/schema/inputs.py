"""What an experiment declares. TOML files and Python scripts build the same objects."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from ddmx.errors import DdmxError, require_known
from ddmx.experiments.analysis import Analysis, as_analysis
from ddmx.experiments.schema.data import Data, as_data
from ddmx.experiments.schema.plugins import load_plugin
from ddmx.options import Options, located

DEFAULT_ANALYSES = ("information_criteria", "estimates", "goodness_of_fit")


class Estimator(Options):
    """The options of `ddmx.fit`. A method's name alone stands for its defaults."""

    method: Literal["mle", "gsquare", "hierarchical"] = "mle"
    chains: PositiveInt | None = None
    draws: PositiveInt | None = None
    tune: PositiveInt | None = None

    @model_validator(mode="after")
    def _sampler_options_need_a_sampler(self) -> Self:
        if self.method != "hierarchical" and len(self.options) > 1:
            raise DdmxError('chains, draws and tune need method = "hierarchical".')
        return self

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of `ddmx.fit`."""
        return self.model_dump(exclude_none=True)


def _as_estimator(declared: Any) -> Any:
    return {"method": declared} if isinstance(declared, str) else declared


AnyEstimator = Annotated[Estimator, BeforeValidator(_as_estimator)]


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

    @classmethod
    def valid_keys(cls) -> None:
        """The valid keys depend on the model, so `ddmx.Spec` checks them."""

    def declared(self) -> dict[str, Any]:
        """Return the keys that were given."""
        return {key: value for key, value in self if key in self.model_fields_set}


def _as_model(declared: Any) -> Any:
    return declared if isinstance(declared, dict | Model) else Model(model=declared)


class Experiment(Options):
    """Data sets, the models to fit to them, an estimator and analyses.

    Parameters
    ----------
    title, description
        The head of the report.
    data
        For each name a `Data`, a path, a DataFrame or trials.
    models
        For each name a `Model` or a `ddmx.Spec`.
    estimator
        An `Estimator`, or the name of a method.
    analyses
        In the order of the report. By default information criteria, estimates and goodness of fit.
    seed
        The seed of every fit, simulation and analysis.
    plugins
        Python files or modules that register models or analyses. They are run when it is read.
    figure_formats
        The formats in which figures are saved.
    folder
        What relative paths start from. For an experiment file, its own folder.
    """

    title: str = "ddmx experiment"
    description: str = ""
    data: Annotated[dict[str, Annotated[Data, BeforeValidator(as_data)]], Field(min_length=1)]
    models: dict[str, Annotated[Model, BeforeValidator(_as_model)]] = Field(default_factory=dict)
    estimator: AnyEstimator = Field(default_factory=Estimator)
    analyses: list[Annotated[Analysis, BeforeValidator(as_analysis)]] = Field(
        default=[{"kind": kind} for kind in DEFAULT_ANALYSES],  # type: ignore[misc]
        validate_default=True,
    )
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    plugins: list[str] = Field(default_factory=list)
    figure_formats: list[Literal["svg", "pdf", "png"]] = Field(default=["svg"])
    folder: Path = Path()

    @model_validator(mode="before")
    @classmethod
    def _load_plugins(cls, values: Any) -> Any:
        # First, because the analyses below may be ones that a plug-in defines.
        if isinstance(values, dict) and isinstance(plugins := values.get("plugins"), list):
            for plugin in plugins:
                load_plugin(str(plugin), Path(values.get("folder", "")))
        return values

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
        for index, analysis in enumerate(self.analyses):
            with located(f"analyses.{index}"):
                require_known("data set", analysis.data or (), self.data)
                require_known("model", analysis.models or (), self.models)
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
        base = self._inherited(model.like, data, (*heirs, name)) if model.like else {}
        return base | {"label": None} | model.declared() | model.per_data.get(data or "", {})
