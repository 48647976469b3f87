"""Pictures of models, which need no fit."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

import ddmx
from ddmx.errors import DdmxError
from ddmx.experiments.analyses.common.figures import Axes, grids
from ddmx.experiments.analyses.common.requirements import sampled
from ddmx.experiments.analysis import Analysis, Figure, Item, register_analysis
from ddmx.experiments.study import Study
from ddmx.inference.describe import describe

Values = dict[str, float | str]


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
