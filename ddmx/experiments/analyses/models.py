"""Pictures of the declared models themselves: their dynamics, their choices and their structure."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr
from pydantic import Field

import ddmx
from ddmx.errors import DdmxError
from ddmx.experiments.analyses.common.figures import Axes, grids
from ddmx.experiments.analyses.common.requirements import sampled
from ddmx.experiments.analysis import Analysis, Figure, Item, register_analysis
from ddmx.experiments.study import Study
from ddmx.inference.describe import describe

_STEPS = 600
_DEFINITIONS = {"uniform": "mean over starts", "equation4": "Equation 4 as printed"}
Values = dict[str, float | str]


@register_analysis("dynamics")
class Dynamics(Analysis):
    """Potentials and trajectories.

    Parameters
    ----------
    model, parameters
        A name from `ddmx models`, and its values. ``t0`` is not needed.
    vary
        For each parameter, the values whose potentials share a panel.
    paths
        The number of trajectories, whose starts are spread evenly between the bounds.
    duration
        How many seconds they cover.
    """

    uses_fits = False

    model: str
    parameters: dict[str, float]
    vary: dict[str, Annotated[list[float], Field(min_length=1, max_length=4)]] = Field(default={})
    paths: int = Field(12, ge=1, le=200)
    duration: float = Field(2.0, gt=0, allow_inf_nan=False)

    def check(self, study: Study) -> None:
        for name in (None, *self.vary):
            self._potentials(name)

    def run(self, study: Study) -> Iterator[Item]:
        states = self._potential({})["x"].to_numpy()
        starts = np.interp((np.arange(self.paths) + 0.5) / self.paths, [0, 1], states[[0, -1]])

        def potentials(name: str | None, ax: Axes) -> str:
            ddmx.plot.potentials(self._potentials(name), ax=ax)
            return f"Varying {name}" if name else ""

        def paths(noisy: bool, ax: Axes) -> str:
            timing = {"duration": self.duration, "dt": self.duration / _STEPS}
            options: Any = {"noisy": noisy, "seed": study.seed, **timing, **self.parameters}
            ddmx.plot.trajectories(ddmx.theory.trajectories(self.model, starts, **options), ax=ax)
            return "With noise" if noisy else "Without noise"

        setting = f"{self.model} with {_listed(self.parameters)}."
        caption = f"{setting} The state rolls downhill, and each curve ends at its bounds."
        names: list[str | None] = [*self.vary] or [None]
        yield from grids("Potentials", names, potentials, name="potentials", caption=caption)
        caption = f"{setting} Blue paths reach the upper bound, orange the lower, grey neither."
        yield from grids("Trajectories", [False, True], paths, name="paths", caption=caption)

    def _potential(self, changes: dict[str, float]) -> xr.DataArray:
        return ddmx.theory.potential(self.model, None, 0.0, **self.parameters | changes)

    def _potentials(self, name: str | None) -> xr.DataArray | dict[str, xr.DataArray]:
        if name is None:
            return self._potential({})
        return {_listed({name: x}): self._potential({name: x}) for x in self.vary[name]}


@register_analysis("mean_drift")
class MeanDrift(Analysis):
    """Peak and mean drift of the nl-DDM.

    Parameters
    ----------
    a, k, repeller
        The nl-DDM's values. The mean drift is drawn for every repeller, and up to twice this ``a``.
    definitions
        Those of `ddmx.theory.mean_drift` to draw.
    """

    uses_fits = False

    a: float
    k: float
    repeller: float
    definitions: list[Literal["uniform", "equation4"]] = Field(default=["uniform"], min_length=1)

    @property
    def values(self) -> dict[str, float]:
        return {"a": self.a, "k": self.k, "repeller": self.repeller}

    def check(self, study: Study) -> None:
        if not np.isfinite(ddmx.theory.mean_drift(self.a, self.k, self.repeller)):
            raise DdmxError(f"The values must be numbers; got {_listed(self.values)}.")

    def run(self, study: Study) -> Iterator[Item]:
        figure, (first, *others) = ddmx.plot.panels(3)
        starts = _axis("x", -self.a / 2, self.a / 2)
        ddmx.plot.peak_drift(ddmx.theory.peak_drift(starts, **self.values), ax=first)
        sweeps = _axis("repeller", -1, 1), _axis("a", self.a / 100, 2 * self.a)
        for sweep, ax in zip(sweeps, others, strict=True):
            values = self.values | {str(sweep.name): sweep}
            curves = {
                _DEFINITIONS[name]: ddmx.theory.mean_drift(**values, definition=name)
                for name in self.definitions
            }
            ddmx.plot.mean_drift(curves, ax=ax)
        caption = (
            f"nlddm with {_listed(self.values)}. The peak drift is the strongest drift along the "
            "noiseless path from a start; it jumps at the repeller."
        )
        yield Figure("Peak and mean drift", figure, caption=caption)


def _axis(name: str, low: float, high: float) -> xr.DataArray:
    values = np.linspace(low, high, _STEPS)
    return xr.DataArray(values, {name: values}, name=name)


def _listed(values: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value:g}" for name, value in values.items())


@register_analysis("schematics")
class Schematics(Analysis):
    """Model schematics.

    Parameters
    ----------
    reference
        A ``model`` (by default ``"ddm"``) and its parameters, drawn in black in every panel.
    variants
        For each panel's title, the keys that differ from the reference.
    """

    uses_fits = False

    reference: Values
    variants: dict[str, Values] = Field(min_length=1, max_length=4)

    def check(self, study: Study) -> None:
        for changes in ({}, *self.variants.values()):
            ddmx.theory.diffusion_at(*self._resolved(changes))

    def run(self, study: Study) -> Iterator[Item]:
        def draw(view: tuple[Any, str], ax: Axes) -> str:
            plot, title = view
            colour = ddmx.plot.style.colour(1 + list(self.variants).index(title))
            plot(*self._resolved(self.variants[title]), self._resolved({}), colour=colour, ax=ax)
            return title if plot is ddmx.plot.schematic else ""

        plots = ddmx.plot.schematic, ddmx.plot.response_function
        views = [(plot, title) for plot in plots for title in self.variants]
        caption = (
            "Black: the reference model. Colour: the variant. Above: the bounds (dashed), the "
            "noiseless path, one noisy path (grey) and the densities of the two responses. "
            "Below: the share of upper responses in each fifth of the RTs."
        )
        heading = "Dynamics and their signature in the choices"
        yield from grids(heading, views, draw, caption=caption, columns=len(self.variants))

    def _resolved(self, changes: Values) -> tuple[str, dict[str, Any]]:
        """Return a variant's model, and its values with those of the reference that it has."""
        model = changes.get("model", self.reference.get("model", "ddm"))
        if not isinstance(model, str):
            raise DdmxError(f"model must be a name from `ddmx models`; got {model!r}.")
        known = ddmx.get_model(model).parameters
        kept = [name for name in self.reference if name in known or "model" not in changes]
        inherited = {name: self.reference[name] for name in kept}
        return model, {k: v for k, v in (inherited | changes).items() if k != "model"}


@register_analysis("model_graph")
class ModelGraph(Analysis):
    """Structure of the hierarchical models."""

    def check(self, study: Study) -> None:
        sampled(study)

    def run(self, study: Study) -> Iterator[Item]:
        drawn = []
        for data, model in sampled(study):
            if (spec := study.spec(data, model)) not in drawn:
                drawn.append(spec)
                method = study.estimator(data, model).method
                figure = ddmx.plot.hierarchy(describe(spec, study.trials(data, model), method))
                title = f"{study.model_label(model)}, as fitted to {study.label(data)}"
                caption = "Arrows lead from parameters to what is drawn with them."
                yield Figure(title, figure, name=f"{data} {model}", caption=caption)
