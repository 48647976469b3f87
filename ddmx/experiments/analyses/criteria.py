"""Information criteria against a baseline model."""

from collections.abc import Iterator

import ddmx
from ddmx.experiments.analyses.common.comparisons import AgainstBaseline, labelled
from ddmx.experiments.analyses.common.figures import Axes, grids, model_colours
from ddmx.experiments.analysis import Item, Note, Table, register_analysis
from ddmx.experiments.study import Study
from ddmx.report.wording import listed


@register_analysis("information_criteria")
class InformationCriteria(AgainstBaseline):
    """Model comparison.

    AIC and BIC, or DIC for hierarchical fits, of each model in each data set.
    """

    def run(self, study: Study) -> Iterator[Item]:
        compare = ddmx.compare.information_criteria
        criteria = {data: compare(study.fits(data), self.baseline) for data in study.data}

        def draw(data: str, ax: Axes) -> str:
            table = labelled(study, criteria[data], "model")
            ddmx.plot.criteria_bars(table, colours=model_colours(study, study.models(data)), ax=ax)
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
        several = [data for data in study.data if len(study.models(data)) > 1]
        size = 3.4, 1.0 + 0.3 * len(study.models())
        caption = f"Each bar is the difference from {reference}. The best is outlined."
        yield from grids("Differences between models", several, draw, caption=caption, size=size)

    def methods(self) -> str:
        return "Models were compared by information criteria."
