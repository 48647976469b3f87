"""A whole experiment. TOML files and Python scripts build the same objects."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ddmx.errors import DdmxError, require_known
from ddmx.experiments.analyses import as_analysis
from ddmx.experiments.analysis import Analysis
from ddmx.experiments.schema.inputs import Inputs
from ddmx.experiments.schema.plugins import import_file, load_plugin
from ddmx.options import located

DEFAULT_ANALYSES = ("information_criteria", "estimates", "goodness_of_fit")


class Experiment(Inputs):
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
    analyses: list[Annotated[Analysis, BeforeValidator(as_analysis)]] = Field(
        default=[{"kind": kind} for kind in DEFAULT_ANALYSES],  # type: ignore[misc]
        validate_default=True,
    )
    plugins: list[str] = Field(default_factory=list)
    figure_formats: list[Literal["svg", "pdf", "png"]] = Field(default=["svg"])

    @model_validator(mode="before")
    @classmethod
    def _load_plugins(cls, values: Any) -> Any:
        # First, because the analyses below may be ones that a plug-in defines.
        if isinstance(values, dict) and isinstance(plugins := values.get("plugins"), list):
            for plugin in plugins:
                load_plugin(str(plugin), Path(values.get("folder", "")))
        return values

    @model_validator(mode="after")
    def _analyses_cover_what_exists(self) -> Self:
        for index, analysis in enumerate(self.analyses):
            with located(f"analyses.{index}"):
                require_known("data set", analysis.data or (), self.data)
                require_known("model", analysis.models or (), self.models)
        return self


def load_experiment(path: str | Path) -> Experiment:
    """Read an experiment. Paths in it are relative to its own folder.

    Parameters
    ----------
    path
        A ``.toml`` file, or a ``.py`` script that assigns an `Experiment` to ``experiment``.
    """
    path = Path(path)
    if not path.is_file():
        raise DdmxError(f"There is no experiment file {path}.")
    folder = path.resolve().parent
    if path.suffix == ".py":
        experiment = getattr(import_file(path), "experiment", None)
        if not isinstance(experiment, Experiment):
            raise DdmxError(f"{path} must assign an Experiment to the name `experiment`.")
        return experiment.model_copy(update={"folder": folder / experiment.folder})
    if path.suffix != ".toml":
        raise DdmxError(f"{path} is not a .toml or .py file. For a file of trials, use `ddmx fit`.")
    try:
        declared = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise DdmxError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    with located(str(path)):
        return Experiment(**{**declared, "folder": folder / str(declared.get("folder", ""))})
