"""Accuracy and response times: their means over subjects, and their analysis of variance."""

from collections.abc import Iterator
from typing import Literal

import pandas as pd
import xarray as xr
from pydantic import Field

import ddmx
from ddmx.errors import require_known
from ddmx.experiments.analysis import Analysis, Item, Table, register_analysis
from ddmx.experiments.study import Study, stacked


@register_analysis("descriptives")
class Descriptives(Analysis):
    """Descriptive statistics.

    Parameters
    ----------
    measures
        Variables of `ddmx.behavior.descriptives`. By default the mean RT, and the accuracy or,
        without a stimulus and with two responses, the share of upper ones.
    by
        Columns whose levels each get rows of their own, one column at a time.
    sd
        Whether the SD over subjects divides by n - 1 (``"sample"``) or by n (``"population"``).
    """

    uses_fits = False

    measures: list[str] | None = Field(None, min_length=1)
    by: list[str] = Field(default_factory=list)
    sd: Literal["sample", "population"] = "sample"

    def check(self, study: Study) -> None:
        study.require_columns(*self.by)
        for data in study.data:
            self._rows(study.trials(data), None)

    def run(self, study: Study) -> Iterator[Item]:
        def table(data: str) -> pd.DataFrame:
            parts = [self._rows(study.trials(data), column) for column in (None, *self.by)]
            return pd.concat(parts, ignore_index=True)

        caption = f"Each subject counts equally. Times are in seconds; the SD is the {self.sd} SD."
        yield Table("Means over subjects", study.stack(table), caption=caption)

    def _rows(self, trials: xr.Dataset, column: str | None) -> pd.DataFrame:
        values = ddmx.behavior.descriptives(trials, column).reset_coords(drop=True)
        choices = [name for name in ("accuracy", "p_upper") if name in values]
        measures = self.measures or ["mean_rt", *choices[:1]]
        require_known("measure", measures, values.data_vars)
        if column is None:
            values = values.expand_dims(condition=["all"])
        present = values.where(values["n_trials"] > 0)
        summary = ddmx.behavior.across_subjects(present, ddof=int(self.sd == "sample"))
        summary = summary.transpose("condition", "statistic")
        tables = {name: pd.DataFrame(summary[name].to_pandas()) for name in measures}
        table = stacked(tables, "measure")
        return table.rename(columns={"n": "subjects"}).rename_axis(columns=None)


@register_analysis("anova")
class Anova(Analysis):
    """Analysis of variance.

    Parameters
    ----------
    measure
        A variable of `ddmx.behavior.descriptives`, such as ``"accuracy"``, or a numeric column.
    within, between
        The column that varies within subjects, and the one that does not, if any.
    """

    uses_fits = False

    measure: str
    within: str
    between: str | None = None

    def check(self, study: Study) -> None:
        study.require_columns(*filter(None, [self.within, self.between]))
        self._table(study)

    def run(self, study: Study) -> Iterator[Item]:
        caption = "Type III sums of squares of the subjects' means."
        yield Table(f"ANOVA of {self.measure}", self._table(study), caption=caption, main=True)

    def methods(self) -> str:
        between = f" and {self.between} between subjects" if self.between else ""
        return (
            f"Subjects' means of {self.measure} entered an ANOVA (Type III sums of squares) with "
            f"{self.within} within subjects{between}."
        )

    def _table(self, study: Study) -> pd.DataFrame:
        def effects(data: str) -> pd.DataFrame:
            columns = self.measure, self.within, self.between
            return ddmx.behavior.mixed_anova(study.trials(data), *columns).to_dataframe()

        table = study.stack(effects)
        # With two levels, sphericity holds by construction.
        spherical = (table["epsilon"] == 1).all()
        return table.drop(columns=["epsilon", "pvalue_corrected"]) if spherical else table
