"""How far the previous choice shifts each parameter, and which shift explains P(repeat)."""

from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

import ddmx
from ddmx.errors import DdmxError
from ddmx.experiments.analyses.repetition import Repeating
from ddmx.experiments.analysis import Figure, Item, Table, register_analysis
from ddmx.experiments.drawing import bayes_text, grids, p_text
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEWEST_SUBJECTS = 4


def fits_that_shift(study: Study, parameters: list[str], column: str) -> list[Key]:
    """Return the fits in which all these parameters depend on ``column``, or raise if none."""
    specs = {key: study.spec(*key) for key in study}
    keys = [
        key
        for key, spec in specs.items()
        if all(name in spec.roles and column in spec.columns_of(name) for name in parameters)
    ]
    if not keys:
        raise DdmxError(
            f"No model lets {' and '.join(parameters)} depend on {column}. Add one with a formula "
            f"such as '~ {column}', or choose other `parameters`."
        )
    return keys


@register_analysis("shift_correlations")
class ShiftCorrelations(Repeating):
    """History shifts against P(repeat).

    A shift is a subject's estimate after the upper response minus that after the lower. The
    analysis covers the models in which all the parameters depend on the previous response.

    Parameters
    ----------
    parameters
        The parameters whose shifts are correlated with P(repeat), and compared pair by pair.
    method
        ``"pearson"`` or ``"spearman"``.
    test
        For two correlations: Williams' t (``"williams"``) or Steiger's z (``"steiger"``).
    figures
        Which of ``"scatter"`` and ``"forest"`` to draw. The latter needs several data sets.
    """

    parameters: list[str] = Field(default=["z", "v_bias"], min_length=1)
    method: Literal["pearson", "spearman"] = "pearson"
    test: Literal["williams", "steiger"] = "williams"
    figures: list[Literal["scatter", "forest"]] = Field(default=["scatter", "forest"])

    def check(self, study: Study) -> None:
        super().check(study)
        for data, _ in fits_that_shift(study, self.parameters, self.previous):
            if (count := study.trials(data).sizes["subject"]) < FEWEST_SUBJECTS:
                raise DdmxError(
                    f"A correlation needs at least {FEWEST_SUBJECTS} subjects; {data} has {count}."
                )

    def run(self, study: Study) -> Iterator[Item]:
        study = study.only(fits_that_shift(study, self.parameters, self.previous))
        values = {key: self._values(study, key) for key in study}
        single = pd.DataFrame([row for k in study for row in self._correlations(k, values[k])])
        tests = pd.DataFrame([row for k in study for row in self._differences(k, values[k])])
        combined = _combined(single)
        for model in study.models():
            rows = single[single["model"] == model]
            name = model if len(study.models()) > 1 else ""
            if "scatter" in self.figures:
                yield from self._scatter(study, rows, values, name)
            if "forest" in self.figures and rows["data"].nunique() > 1:
                yield self._forest(study, rows, combined.loc[model], name)
        caption = (
            "With Fisher's 95% interval and the JZS Bayes factor for a correlation (natural log)."
        )
        yield Table("Correlations of shifts with P(repeat)", single, caption=caption, main=True)
        if len(tests):
            statistic = "Williams' t" if self.test == "williams" else "Steiger's z"
            caption = f"The first parameter's r minus the second's, with {statistic}, two-sided."
            yield Table("Steiger's tests", tests, name="steiger", caption=caption, main=True)
        if len(study.data) > 1:
            caption = "The unweighted mean of r, and the product of the data sets' Bayes factors."
            yield Table(
                "Combined Bayes factors", combined, name="combined", caption=caption, main=True
            )
        frames = {key: table.to_dataframe() for key, table in values.items()}
        subjects = pd.concat(frames, names=["data", "model"])
        yield Table("Shifts of each subject", subjects, name="subjects")

    def methods(self) -> str:
        test = "Williams' t" if self.test == "williams" else "Steiger's z"
        return (
            f"History shifts were correlated with P(repeat) ({self.method.title()}'s r, with JZS "
            f"Bayes factors), and dependent correlations were compared with {test}."
        )

    def _values(self, study: Study, key: Key) -> xr.Dataset:
        """Return P(repeat) and the shifts by subject, without subjects whose own fit failed."""
        fit, columns = study.fits(*key), {"p_repeat": self.p_repeat(study.trials(key[0]))}
        pooled = study.estimator(*key).method == "hierarchical"
        for name in self.parameters:
            shift = ddmx.compare.contrast(fit, name, self.previous).isel(model=0)
            columns[name] = shift.where(shift["converged"] | pooled).reset_coords(drop=True)
        return xr.merge([v.rename(name) for name, v in columns.items()], join="outer")

    def _correlations(self, key: Key, values: xr.Dataset) -> Iterator[dict[str, object]]:
        for name in self.parameters:
            result = ddmx.compare.correlate(values["p_repeat"], values[name], self.method)
            r, n = result["r"].item(), result["n"].item()
            log_bf = ddmx.compare.log_bayes_factor(r, n) if np.isfinite(r) else np.nan
            row = {str(column): value.item() for column, value in result.items()}
            yield {"data": key[0], "model": key[1], "parameter": name, **row, "log_bf": log_bf}

    def _differences(self, key: Key, values: xr.Dataset) -> Iterator[dict[str, object]]:
        for first, second in combinations(self.parameters, 2):
            samples = values["p_repeat"], values[first], values[second]
            result = ddmx.compare.compare_correlations(*samples, self.method, self.test)
            row = {
                name: result[name].item() for name in ("difference", "statistic", "df", "pvalue")
            }
            yield {"data": key[0], "model": key[1], "first": first, "second": second, **row}

    def _scatter(
        self, study: Study, rows: pd.DataFrame, values: dict[Key, xr.Dataset], name: str
    ) -> Iterator[Figure]:
        def draw(row: dict, ax: "Axes") -> str:
            table, parameter = values[row["data"], row["model"]], row["parameter"]
            ddmx.plot.scatter(
                table[parameter].rename(f"History shift in {parameter}"),
                table["p_repeat"].rename("P(repeat)"),
                line=row["pvalue"] < 0.05,
                origin=(0, 0.5),
                colour=self._colour(parameter),
                ax=ax,
            )
            return f"{study.label(row['data'])}\nr = {row['r']:.2f}, {p_text(row['pvalue'])}"

        yield from grids(
            f"Shifts against P(repeat): {study.model_label(rows['model'].iloc[0])}",
            rows.to_dict("records"),
            draw,
            name=f"scatter {name}",
            caption="Dots: subjects. Crosses: mean ± SEM. A line is drawn where p < 0.05.",
            columns=len(self.parameters),
        )

    def _forest(
        self, study: Study, rows: pd.DataFrame, combined: pd.DataFrame, name: str
    ) -> Figure:
        count = len(self.parameters)
        size = (3.0 + 1.5 / count, 1.5 + 0.3 * rows["data"].nunique())
        figure, axes = ddmx.plot.panels(count, size=size, sharey=True)
        for parameter, ax in zip(self.parameters, axes, strict=True):
            own = rows[rows["parameter"] == parameter]
            table = own.set_axis(own["data"].map(study.label))[["r", "lower", "upper"]]
            ddmx.plot.forest(xr.Dataset(table), colour=self._colour(parameter), ax=ax)
            evidence = bayes_text(combined.loc[parameter, "log_bf"])
            ddmx.plot.style.describe(ax, title=f"History shift in {parameter}\n{evidence}")
        title = f"Correlations with P(repeat): {study.model_label(rows['model'].iloc[0])}"
        caption = "BF₁₀ is the product over data sets. Above 1 it favours a correlation."
        return Figure(title, figure, name=f"forest {name}", caption=caption)

    def _colour(self, parameter: str) -> str:
        return ddmx.plot.style.colour(1 + self.parameters.index(parameter))


def _combined(single: pd.DataFrame) -> pd.DataFrame:
    groups = single.groupby(["model", "parameter"], sort=False)
    log_bf = groups["log_bf"].sum(skipna=False)
    with np.errstate(over="ignore"):
        columns = {"data_sets": groups.size(), "mean_r": groups["r"].mean(skipna=False)}
        return pd.DataFrame({**columns, "log_bf": log_bf, "bf": np.exp(log_bf)})
