"""Each subject's sensitivity and tendency to repeat, and how the drift follows the former."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

import ddmx
from ddmx.data.conditions import combinations
from ddmx.errors import DdmxError
from ddmx.experiments.analyses.common.figures import Axes, fit_title, grids, p_text
from ddmx.experiments.analyses.common.requirements import SHRUNKEN
from ddmx.experiments.analysis import Analysis, Figure, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key
from ddmx.inference.results.tree import estimates_table


class Repeating(Analysis):
    """The options of analyses that measure P(repeat).

    Parameters
    ----------
    previous
        The column of previous responses.
    counter
        A column of trial numbers. If given, P(repeat) compares each response with the row above,
        wherever the number is one higher, instead of with ``previous``.
    """

    needs_two_responses = True

    previous: str = "prevresp"
    counter: str | None = None

    def check(self, study: Study) -> None:
        study.require_columns(self.counter or self.previous)

    def p_repeat(self, trials: xr.Dataset) -> xr.DataArray:
        """Return P(repeat) by subject."""
        if self.counter:
            return ddmx.behavior.p_repeat_adjacent(trials, self.counter).rename("P(repeat)")
        return ddmx.behavior.p_repeat(trials, self.previous).rename("P(repeat)")


@register_analysis("repetition")
class Repetition(Repeating):
    """Choice repetition.

    Each subject's P(repeat), and their d' and criterion if there is a stimulus.
    """

    uses_fits = False

    def run(self, study: Study) -> Iterator[Item]:
        def measures(data: str) -> pd.DataFrame:
            trials = study.trials(data)
            table = self.p_repeat(trials).to_dataframe("p_repeat")
            if "stimulus" in trials:
                table = table.join(ddmx.behavior.signal_detection(trials).to_dataframe())
            return table

        rows = study.stack(measures)
        by_data = rows.groupby("data", sort=False)
        spread = rows.assign(subject=by_data.cumcount()).set_index(["data", "subject"])["p_repeat"]
        values = spread.to_xarray().sel(data=study.data).rename("P(repeat)")
        figure, (ax,) = ddmx.plot.panels(1, size=(6, 0.8 + 0.6 * len(study.data)))
        ddmx.plot.strip(values.assign_coords(data=[*map(study.label, study.data)]), 0.5, ax=ax)
        caption = "Dots: subjects. Triangles: means. Those below 0.5 tend to alternate."
        yield Figure("Probability of repeating a choice", figure, caption=caption)
        summary = by_data["p_repeat"].agg(subjects="count", p_repeat="mean", p_repeat_sd="std")
        if "dprime" in rows:
            summary["dprime"] = by_data["dprime"].mean()
        yield Table("Means over subjects", summary, name="summary")
        yield Table("Repetition and sensitivity of each subject", rows)


@register_analysis("drift_sensitivity")
class DriftSensitivity(Analysis):
    """Drift against d'.

    Where the drift depends on discrete columns, d' is computed for each of their levels, and the
    correlation is partial: the mean of each level is removed from both.

    Parameters
    ----------
    parameter
        The parameter to correlate with d'.
    procedure
        With ``"unpooled"``, a hierarchical fit gets an r but no interval or p-value.
        ``"shrunken"`` tests its estimates as data, as Urai et al. (2018) did.
    """

    needs_two_responses = True

    parameter: str = "v"
    procedure: Literal["unpooled", "shrunken"] = "unpooled"

    def check(self, study: Study) -> None:
        study.require_columns("stimulus")
        for data, model in study:
            spec = study.spec(data, model)
            if self.parameter not in spec.free:
                raise DdmxError(
                    f"{model} does not estimate {self.parameter}. Choose other `models` or "
                    "another `parameter`."
                )
            if "stimulus" in spec.columns_of(self.parameter):
                raise DdmxError(
                    f"In {model}, {self.parameter} depends on the stimulus, but d' needs both "
                    "stimuli. Let it depend on a column of unsigned strengths."
                )

    def run(self, study: Study) -> Iterator[Item]:
        points = {key: self._points(study, key) for key in study}
        results = {key: _partial_correlation(points[key]) for key in study}
        pooled = [key for key in study if study.estimator(*key).registered.sampled]
        if pooled and self.procedure == "shrunken":
            yield Note(SHRUNKEN, warning=True)
        elif pooled:
            yield Note("Estimates from hierarchical fits are shrunken, so their r is not tested.")
            for key in pooled:
                results[key] |= dict.fromkeys(("lower", "upper", "pvalue"), np.nan)

        def draw(key: Key, ax: Axes) -> str:
            result = results[key]
            pair = points[key].squeeze("level") if result["levels"] == 1 else points[key]
            ddmx.plot.scatter(pair["dprime"].rename("d′"), pair[self.parameter], ax=ax)
            r = "partial r" if result["levels"] > 1 else "r"
            p = "" if np.isnan(result["pvalue"]) else f", {p_text(result['pvalue'])}"
            return f"{fit_title(study, *key)}\n{r} = {result['r']:.2f}{p}"

        caption = "Each point is a subject, or a subject at one level."
        title = f"{self.parameter} against d′"
        yield from grids(title, list(study), draw, caption=caption, size=(3.4, 3.0))

        def by_level(key: Key, ax: Axes) -> str:
            ddmx.plot.strip(points[key][self.parameter], 0, ax=ax)
            return fit_title(study, *key)

        graded = [key for key in study if results[key]["levels"] > 1]
        caption = "Dots: subjects. Triangles: means. Levels without a signal are left out."
        title = f"{self.parameter} by level"
        yield from grids(title, graded, by_level, name="levels", caption=caption)
        table = pd.DataFrame([{"data": d, "model": m, **row} for (d, m), row in results.items()])
        caption = (
            "With several levels, r is partial and n counts each subject once for each level, so "
            "the interval and p-value overstate the evidence."
        )
        yield Table(f"Correlation of {self.parameter} with d′", table, caption=caption)

    def methods(self) -> str:
        text = f"Estimates of {self.parameter} were correlated with d′ over subjects."
        return f"{text} {SHRUNKEN}" if self.procedure == "shrunken" else text

    def _points(self, study: Study, key: Key) -> xr.Dataset:
        """Return the parameter and d' on (subject, level)."""
        rows = estimates_table(study.fits(*key), None, self.parameter)
        columns = list(rows.columns[1:-1])
        level, levels = combinations(rows, columns)
        rows = rows.assign(level=levels.index[level]).set_index(["subject", "level"])
        values = rows["value"].to_xarray().sel(level=list(levels.index))
        dprime = ddmx.behavior.dprime(study.trials(key[0]), columns)
        if columns:
            dprime = dprime.reset_coords(drop=True).rename(condition="level")
        values, dprime = xr.broadcast(*xr.align(values, dprime, join="left"))
        pair = xr.Dataset({self.parameter: values, "dprime": dprime})
        return pair.dropna("level", how="all", subset=["dprime"])


def _partial_correlation(points: xr.Dataset) -> dict[str, float]:
    rows = points.to_dataframe().reset_index()
    x, y = (rows[name] for name in points.data_vars)
    dummies = pd.get_dummies(rows["level"], drop_first=True, dtype=float)
    result = ddmx.compare.correlate(x, y, given=[dummies[name] for name in dummies] or None)
    return {"levels": points.sizes["level"], **{str(k): v.item() for k, v in result.items()}}
