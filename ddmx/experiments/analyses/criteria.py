"""Information criteria against a baseline model."""

from collections.abc import Iterator

import pandas as pd

import ddmx
from ddmx.errors import DdmxError
from ddmx.experiments.analysis import Analysis, Item, Table, register_analysis
from ddmx.experiments.study import Study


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
        for data in study.data:
            methods = {study.estimator(data, model).method for model in study.models(data)}
            if len(methods) > 1 or len(study.same_rows(data)) > 1:
                raise DdmxError(
                    f"The models of {data} differ in their estimator or row filter, so their "
                    "criteria cannot be compared. Give this analysis `models` that are alike."
                )

    def run(self, study: Study) -> Iterator[Item]:
        def criteria(data: str) -> pd.DataFrame:
            return ddmx.compare.information_criteria(study.fits(data), self.baseline).to_dataframe()

        reference = self.baseline or "the best model"
        caption = f"Lower is better. Each delta is the difference from {reference}."
        yield Table("Information criteria", study.stack(criteria), caption=caption, main=True)

    def methods(self) -> str:
        return "Models were compared by information criteria."
