"""Information criteria against a baseline model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import ddmx
from ddmx.experiments.analyses.common.figures import grids, model_colours
from ddmx.experiments.analyses.common.requirements import require_comparable
from ddmx.experiments.analysis import Analysis, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study
from ddmx.report.methods import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@register_analysis("information_criteria")
class InformationCriteria(Analysis):
    """Model comparison.

    AIC and BIC, or DIC for hierarchical fits, of each model in each data set.

    Parameters
    ----------
    baseline
        The model that differences are taken from. By default the best one.
    """

    group_level = True

    baseline: str | None = None

    def check(self, study: Study) -> None:
        if self.baseline:
            study.require_models(self.baseline)
        require_comparable(study)

    def run(self, study: Study) -> Iterator[Item]:
        compare = ddmx.compare.information_criteria
        criteria = {data: compare(study.fits(data), self.baseline) for data in study.data}

        def draw(data: str, ax: "Axes") -> str:
            models = study.models(data)
            table = criteria[data].assign_coords(model=[*map(study.model_label, models)])
            ddmx.plot.criteria_bars(table, colours=model_colours(study, models), ax=ax)
            return study.label(data)

        reference = self.baseline or "the best model"
        caption = f"Lower is better. Each delta is the difference from {reference}."
        table = study.stack(lambda data: criteria[data].to_dataframe())
        yield Table("Information criteria", table, caption=caption, main=True)
        for unit in study.units.values():
            if own := [name for name, ((data, _), _) in unit.staged.items() if data == unit.data]:
                yield Note(
                    f"{unit} takes {listed(own)} from a fit to the same data. That is not counted "
                    "among its parameters, which favours it.",
                    warning=True,
                )
        rivals = [data for data in study.data if len(study.models(data)) > 1]
        size = 3.4, 1.0 + 0.3 * len(study.models())
        caption = f"Each bar is the difference from {reference}. The best is outlined."
        yield from grids("Differences between models", rivals, draw, caption=caption, size=size)

    def methods(self) -> str:
        return "Models were compared by information criteria."
