"""How far the previous choice shifts each parameter, and which shift explains P(repeat)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

import ddmx
from ddmx.compare.history.shifts import FEWEST_SUBJECTS, FOLDS, prepare_folds, shifting
from ddmx.errors import DdmxError
from ddmx.experiments.analyses.common.figures import Axes, bayes_text, grids, p_text
from ddmx.experiments.analyses.common.requirements import SHRUNKEN, fits_that_shift
from ddmx.experiments.analyses.repetition import Repeating
from ddmx.experiments.analysis import Figure, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study, one_row, stacked
from ddmx.experiments.units import Key

CIRCULAR = (
    "This procedure is circular: shifts and P(repeat) come from the same trials, so they correlate "
    "even without a history effect."
)
HALVES = "Shifts are from half of the folds and P(repeat) from the others; r uses every fold."
_SINGLE = ["r", "n", "lower", "upper", "pvalue", "log_bf"]
_PAIR = ["difference", "statistic", "df", "pvalue"]


class Correlations(NamedTuple):
    """One fit's P(repeat) and shifts by subject, and the statistics of each shift and each pair."""

    points: xr.Dataset
    single: dict[str, xr.Dataset]
    pairs: dict[tuple[str, str], xr.Dataset]


@register_analysis("shift_correlations")
class ShiftCorrelations(Repeating):
    """History shifts against P(repeat).

    A shift is a subject's estimate after the upper response minus that after the lower. The
    analysis covers the models in which all the parameters depend on the previous response.

    Parameters
    ----------
    parameters
        The parameters whose shifts are correlated with P(repeat), and compared pair by pair.
    procedure
        ``"cross_fitted"`` is `ddmx.compare.history_test`. ``"circular"`` is that of Urai et al.
        (2018), who took both measures from the same trials; it is significant in most studies
        that have no history effect. Only it uses ``counter``.
    folds
        The number of folds, and of refits, of the cross-fitted test.
    method
        ``"pearson"`` or ``"spearman"``.
    test
        For two correlations: Williams' t (``"williams"``) or Steiger's z (``"steiger"``).
    figures
        Which of ``"scatter"`` and ``"forest"`` to draw. The latter needs several data sets.
    """

    parameters: list[str] = Field(default=["z", "v_bias"], min_length=1)
    procedure: Literal["cross_fitted", "circular"] = "cross_fitted"
    folds: int = Field(FOLDS, ge=2)
    method: Literal["pearson", "spearman"] = "pearson"
    test: Literal["williams", "steiger"] = "williams"
    figures: list[Literal["scatter", "forest"]] = Field(default=["scatter", "forest"])

    def check(self, study: Study) -> None:
        keys = fits_that_shift(study, self.parameters, self.previous)
        if self._circular:
            super().check(study)
        for data, model in keys:
            if (count := study.trials(data).sizes["subject"]) < FEWEST_SUBJECTS:
                raise DdmxError(
                    f"A correlation needs at least {FEWEST_SUBJECTS} subjects; {data} has {count}."
                )
            if not self._circular:
                prepare_folds(study.trials(data, model), self.previous, self.folds, study.seed)

    def run(self, study: Study) -> Iterator[Item]:
        study = study.only(fits_that_shift(study, self.parameters, self.previous))
        analyse = self._on_the_same_trials if self._circular else self._cross_fitted
        results = {key: analyse(study, key) for key in study}
        if not self._circular:
            yield from self._cautions(study, results)
        elif any(study.estimator(*key).registered.sampled for key in study):
            yield Note(SHRUNKEN)
        for item in self._items(study, results):
            if self._circular:
                caption = f"{item.caption} {CIRCULAR}".strip()
                item = replace(item, title=f"{item.title} (circular)", caption=caption)
            if isinstance(item, Table):
                item = replace(item, frame=item.frame.assign(procedure=self.procedure))
            yield item

    def methods(self) -> str:
        statistics = (
            f"({self.method.title()}'s r, with JZS Bayes factors), and dependent correlations were "
            f"compared with {self._statistic}"
        )
        if self._circular:
            return (
                "As in Urai et al. (2018), history shifts were correlated with P(repeat) on the "
                f"same trials {statistics}; this is circular, and overstates the evidence."
            )
        return (
            f"Interleaved blocks of trials were dealt into {self.folds} folds; history shifts from "
            "unpooled maximum-likelihood refits without each fold were correlated with that "
            f"fold's P(repeat), balanced over previous responses and stimuli {statistics}, all "
            "allowing for the dependence between folds."
        )

    @property
    def _circular(self) -> bool:
        return self.procedure == "circular"

    @property
    def _statistic(self) -> str:
        return "Williams' t" if self.test == "williams" else "Steiger's z"

    def _cross_fitted(self, study: Study, key: Key) -> Correlations:
        fit = study.fits(*key)
        options = self.model_dump(include={"previous", "folds", "method", "test"})
        result = ddmx.compare.history_test(fit, seed=study.seed, mapper=study.map, **options)
        single = {name: result.sel(parameter=name) for name in self.parameters}
        pairs = {}
        for first, second in combinations(self.parameters, 2):
            pair = single[first].sel(versus=second)
            tested = {name: pair[f"steiger_{name}"] for name in ("statistic", "df", "pvalue")}
            difference = pair["r"].item() - single[second]["r"].item()
            pairs[first, second] = xr.Dataset({"difference": difference, **tested})
        shifts = result["shift"].sel(parameter=self.parameters).to_dataset("parameter")
        return Correlations(result[["p_repeat"]].assign(shifts), single, pairs)

    def _on_the_same_trials(self, study: Study, key: Key) -> Correlations:
        fit, columns = study.fits(*key), {"p_repeat": self.p_repeat(study.trials(key[0]))}
        pooled = study.estimator(*key).registered.sampled
        for name in self.parameters:
            shift = ddmx.compare.contrast(fit, name, self.previous).isel(model=0)
            # Without its coordinates, a shrunken shift is not refused: the paper compared them.
            columns[name] = shift.where(shift["converged"] | pooled).reset_coords(drop=True)
        points = xr.merge([v.rename(name) for name, v in columns.items()], join="outer")
        repeats, single = points["p_repeat"], {}
        for name in self.parameters:
            result = ddmx.compare.correlate(repeats, points[name], self.method)
            r, n = result["r"].item(), result["n"].item()
            log_bf = ddmx.compare.log_bayes_factor(r, n) if np.isfinite(r) else np.nan
            single[name] = result.assign(log_bf=log_bf)
        compare = partial(ddmx.compare.compare_correlations, method=self.method, test=self.test)
        names = combinations(self.parameters, 2)
        pairs = {(a, b): compare(repeats, points[a], points[b]) for a, b in names}
        return Correlations(points, single, pairs)

    def _cautions(self, study: Study, results: dict[Key, Correlations]) -> Iterator[Note]:
        if self.counter:
            text = f"`counter` serves only the circular procedure; this test reads {self.previous}."
            yield Note(text)
        for (data, model), result in results.items():
            if missing := int(result.points["p_repeat"].isnull().sum()):
                yield Note(
                    f"The test of {model} on {data} leaves out {missing} of "
                    f"{result.points.sizes['subject']} subjects, who have too few trials or no "
                    "converged refit.",
                    warning=True,
                )
            if len(lone := shifting(study.spec(data, model), self.previous)) == 1:
                yield Note(
                    f"In {model} on {data} only {lone[0]} shifts, so it also absorbs a history "
                    "effect on any other parameter. A correlation shows that subjects differ in "
                    f"their history effects, not that these act on {lone[0]}."
                )

    def _items(self, study: Study, results: dict[Key, Correlations]) -> Iterator[Table | Figure]:
        each: dict[tuple[str, ...], pd.DataFrame] = {}
        pairs: dict[tuple[str, ...], pd.DataFrame] = {}
        for key, result in results.items():
            each |= {(*key, name): one_row(one[_SINGLE]) for name, one in result.single.items()}
            pairs |= {(*key, *names): one_row(one[_PAIR]) for names, one in result.pairs.items()}
        single = stacked(each, "data", "model", "parameter")
        combined = _combined(single)
        for model in study.models():
            rows = single[single["model"] == model]
            name = model if len(study.models()) > 1 else ""
            if "scatter" in self.figures:
                yield from self._scatter(study, rows, results, name)
            if "forest" in self.figures and rows["data"].nunique() > 1:
                yield self._forest(study, rows, combined.loc[model], name)
        caption = "With a 95% interval and the JZS Bayes factor for a correlation (natural log)."
        if not self._circular:
            caption += " Shifts and P(repeat) come from different blocks of trials."
        yield Table("Correlations of shifts with P(repeat)", single, caption=caption, main=True)
        if pairs:
            tests = stacked(pairs, "data", "model", "first", "second")
            caption = (
                f"The first parameter's r minus the second's, with {self._statistic}, two-sided."
            )
            yield Table("Steiger's tests", tests, name="steiger", caption=caption, main=True)
        if len(study.data) > 1:
            title = "Combined Bayes factors"
            caption = "The unweighted mean of r, and the product of the data sets' Bayes factors."
            yield Table(title, combined, name="combined", caption=caption, main=True)
        subjects = study.stack_fits(lambda *key: results[key].points.to_dataframe())
        caption = "" if self._circular else HALVES
        yield Table("Shifts of each subject", subjects, name="subjects", caption=caption)

    def _scatter(
        self, study: Study, rows: pd.DataFrame, results: dict[Key, Correlations], name: str
    ) -> Iterator[Figure]:
        def draw(row: dict, ax: Axes) -> str:
            points, parameter = results[row["data"], row["model"]].points, row["parameter"]
            x = points[parameter].rename(f"History shift in {parameter}")
            y = points["p_repeat"].rename("P(repeat)")
            line, colour = row["pvalue"] < 0.05, self._colour(parameter)
            ddmx.plot.scatter(x, y, line=line, origin=(0, 0.5), colour=colour, ax=ax)
            return f"{study.label(row['data'])}\nr = {row['r']:.2f}, {p_text(row['pvalue'])}"

        caption = "Dots: subjects. Crosses: mean ± SEM. A line is drawn where p < 0.05."
        if not self._circular:
            caption += f" {HALVES}"
        title = f"Shifts against P(repeat): {study.model_label(rows['model'].iloc[0])}"
        views, count = rows.to_dict("records"), len(self.parameters)
        yield from grids(title, views, draw, name=f"scatter {name}", caption=caption, columns=count)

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
