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
        yield from grids(
            "Dynamics and their signature in the choices",
            [(plot, title) for plot in plots for title in self.variants],
            draw,
            caption=(
                "Black: the reference model. Colour: the variant. Above: the bounds (dashed), the "
                "noiseless path, one noisy path (grey) and the densities of the two responses. "
                "Below: the share of upper responses in each fifth of the RTs."
            ),
            columns=len(self.variants),
        )

    def _resolved(self, changes: Values) -> tuple[str, dict[str, Any]]:
        """Return a variant's model, and its values with those of the reference that it has."""
        model = changes.get("model", self.reference.get("model", "ddm"))
        if not isinstance(model, str):
            raise DdmxError(f"model must be a name from `ddmx models`; got {model!r}.")
        known = ddmx.get_model(model).parameters
        inherited = {
            k: v for k, v in self.reference.items() if k in known or "model" not in changes
        }
        return model, {k: v for k, v in (inherited | changes).items() if k != "model"}


@register_analysis("model_graph")
class ModelGraph(Analysis):
    """Structure of the hierarchical models."""

    def check(self, study: Study) -> None:
        sampled(study)

    def run(self, study: Study) -> Iterator[Item]:
        from ddmx.inference.describe import describe

        drawn = []
        for data, model in sampled(study):
            if (spec := study.spec(data, model)) not in drawn:
                drawn.append(spec)
                table = describe(
                    spec, study.trials(data, model), study.estimator(data, model).method
                )
                yield Figure(
                    f"{study.model_label(model)}, as fitted to {study.label(data)}",
                    ddmx.plot.hierarchy(table),
                    name=f"{data} {model}",
                    caption="Arrows lead from parameters to what is drawn with them.",
                )
