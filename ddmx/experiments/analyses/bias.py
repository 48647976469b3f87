"""Conditional bias functions of the trials and of each model's simulations."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
import xarray as xr
from pydantic import Field, PositiveInt

import ddmx
from ddmx.behavior.bias_function import mean_and_sem
from ddmx.experiments.analyses.common.figures import Axes, grids, model_colours
from ddmx.experiments.analysis import Analysis, Item, Table, register_analysis
from ddmx.experiments.study import Study, one_row, stacked

SUMMARIES = ["fast_mean", "fast_sem", "slow_mean", "slow_sem", "chance"]
SUMMARY_TITLE = "Bias on fast and slow trials"
SPEEDS = ("fast", "slow")
OBSERVED, ALL = "(observed)", "(mean)"
"""No model or data set can have these names."""
Curves = dict[str, dict[str, xr.Dataset]]
_BINNING = {"previous", "quantiles", "drop_slowest", "fast", "slow", "pool_repeats", "within"}


@register_analysis("conditional_bias")
class ConditionalBias(Analysis):
    """Conditional bias functions.

    Parameters
    ----------
    previous, quantiles, drop_slowest, fast, slow, pool_repeats
        As in `ddmx.behavior.conditional_bias`.
    within
        A column, such as difficulty. In the data sets that have it, subjects are classed and
        binned at each of its levels, and the levels are averaged.
    simulations
        The number of times that each model answers every trial.
    lapses
        Whether the simulations include the model's share of lapses.
    """

    needs_two_responses = True

    previous: str = "prevresp"
    quantiles: list[float] = Field(default=[0.1, 0.3, 0.5, 0.7, 0.9])
    drop_slowest: bool = False
    fast: list[int] | None = None
    slow: list[int] | None = None
    pool_repeats: bool = False
    within: str | None = None
    simulations: PositiveInt = 100
    lapses: bool = True

    def check(self, study: Study) -> None:
        study.require_columns(self.previous)
        # Unless a data set was skipped, a column that none has must be a slip.
        complete = set(self.data or study.experiment.data) <= set(study.data)
        if self.within and complete and not any(self.within in t for t in study.data_sets.values()):
            study.require_columns(self.within)
        for data in study.data[:1]:
            _curve(study.trials(data), **self.model_dump(include=_BINNING))

    def run(self, study: Study) -> Iterator[Item]:
        binning = self.model_dump(include=_BINNING)
        curves = {data: {OBSERVED: _curve(study.trials(data), **binning)} for data in study.data}
        options: Any = {"repeats": self.simulations, "seed": study.seed, "lapses": self.lapses}
        # One at a time: each is quick, and holds all its simulated trials in memory.
        for data, model in study:
            fit = study.fits(data, model)
            curves[data][model] = _curve(ddmx.simulate(fit, **options), **binning)
        yield from self._functions(study, curves)
        bins = _table(curves, lambda c: c[["mean", "sem", "rt"]].mean("subject").to_dataframe())
        if len(curves) > 1:
            curves[ALL] = _over_data_sets(curves)
        yield from self._summaries(study, curves)
        caption = (
            "The mean and SEM over subjects, or over data sets in the rows (mean). chance is what "
            "a fair coin would score, since subjects are classed on the choices that are scored."
        )
        table = _table(curves, lambda curve: one_row(curve[SUMMARIES]))
        yield Table(SUMMARY_TITLE, table, name="summary", caption=caption, main=True)
        yield Table("Bias in each bin", bins)

    def methods(self) -> str:
        cuts = ", ".join(f"{q:g}" for q in self.quantiles)
        dropped = ", without the slowest bin" * self.drop_slowest
        return (
            f"Conditional bias functions (RTs cut at the quantiles {cuts}{dropped}) were computed "
            f"for the trials and for {self.simulations} simulations of each trial by each model."
        )

    def _functions(self, study: Study, curves: Curves) -> Iterator[Item]:
        def draw(data: str, ax: Axes) -> str:
            has_all = len(curves[data]) == max(map(len, curves.values()))
            legend = has_all and not ax.figure.legends
            ddmx.plot.conditional_bias(**_arguments(study, curves[data]), legend=legend, ax=ax)
            return study.label(data)

        caption = (
            "The share of choices that follow each subject's own tendency to repeat or to "
            "alternate. Bars are 1.96 SEM over subjects."
        )
        pooled = " The models are classed on all their simulations, so chance lifts them less."
        caption += pooled if self.pool_repeats else ""
        yield from grids("Bias by response time", study.data, draw, caption=caption)

    def _summaries(self, study: Study, curves: Curves) -> Iterator[Item]:
        data = list(curves)[-1]
        label = "Mean over data sets" if data == ALL else study.label(data)

        def draw(which: str, ax: Axes) -> str:
            ddmx.plot.bias_summary(**_arguments(study, curves[data]), which=which, ax=ax)
            return f"{label}\n{which} trials"

        caption = "Bars: models. Dot: observed ± 1.96 SEM. Dotted: its chance level."
        layout: Any = {"size": (3.4, 1.3 + 0.25 * len(curves[data])), "sharex": True}
        yield from grids(SUMMARY_TITLE, SPEEDS, draw, name="summary", caption=caption, **layout)


def _curve(trials: xr.Dataset, within: str | None, **binning: Any) -> xr.Dataset:
    if within not in trials:
        return ddmx.behavior.conditional_bias(trials, **binning)
    previous, column = binning["previous"], trials[within]
    levels = [x for x in pd.Series(column.values.ravel()).dropna().unique() if x != ""]
    parts = [trials.assign({previous: trials[previous].where(column == x)}) for x in levels]
    curves = [ddmx.behavior.conditional_bias(part, **binning) for part in parts]
    curve = xr.concat(curves, "level", data_vars="all").mean("level")
    for prefix, name in (("", "bias"), ("fast_", "fast"), ("slow_", "slow")):
        curve.update(mean_and_sem(curve[name], prefix))
    return curve


def _over_data_sets(curves: Curves) -> dict[str, xr.Dataset]:
    """Average the summaries of each source that all data sets have."""
    means = {}
    for source in next(iter(curves.values())):
        if all(source in one for one in curves.values()):
            rows = pd.concat(one_row(one[source][SUMMARIES]) for one in curves.values())
            errors = {f"{name}_sem": rows[f"{name}_mean"].sem() for name in SPEEDS}
            means[source] = xr.Dataset(rows.mean().to_dict() | errors)
    return means


def _arguments(study: Study, curves: dict[str, xr.Dataset]) -> dict[str, Any]:
    names = [name for name in curves if name != OBSERVED]
    labels = [study.model_label(name) for name in names]
    labels = labels if len(set(labels)) == len(labels) else names
    models = {label: curves[name] for label, name in zip(labels, names, strict=True)}
    return {"observed": curves[OBSERVED], "models": models, "colours": model_colours(study, names)}


def _table(curves: Curves, rows: Callable[[xr.Dataset], pd.DataFrame]) -> pd.DataFrame:
    tables = {(data, source): rows(c) for data, one in curves.items() for source, c in one.items()}
    return stacked(tables, "data", "source")
