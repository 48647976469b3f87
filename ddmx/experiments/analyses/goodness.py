"""Observed choices and response times against each fit's predictions."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

import ddmx
from ddmx.errors import DdmxError
from ddmx.experiments.analyses.common.figures import Axes, fit_title, grids
from ddmx.experiments.analysis import Analysis, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study, stacked
from ddmx.experiments.units import Key
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.tree import detail, settings_of

# Judgements: what one panel can show, how many trials give smooth curves, and the cells of a
# subject beyond which simulating is quicker than solving.
MOST_CONDITIONS = 24
_SIMULATED_TRIALS = 300_000
_MOST_CELLS = 50
Pair = tuple[xr.Dataset, xr.Dataset]
Kind = Literal["distributions", "quantiles"]


@register_analysis("goodness_of_fit")
class GoodnessOfFit(Analysis):
    """Goodness of fit.

    Parameters
    ----------
    by
        The columns whose combinations are the conditions. By default the stimulus and, for the
        quantiles, the model's own discrete columns.
    figures
        Which of ``"distributions"`` and ``"quantiles"`` to draw.
    per_subject
        Whether each subject gets a panel. Otherwise subjects are pooled.
    lapses
        Whether the predictions include the model's share of lapses.
    """

    by: list[str] | None = None
    figures: list[Kind] = Field(default=["distributions", "quantiles"])
    per_subject: bool = False
    lapses: bool = True

    def check(self, study: Study) -> None:
        require_levels(study, self.by or ())

    def run(self, study: Study) -> Iterator[Item]:
        columns = {key: self._columns(study, key) for key in study}
        pairs = {key: fit_and_prediction(study, key, columns[key], self.lapses) for key in study}
        pairs = {key: pair for key, pair in pairs.items() if pair[0]["rt"].notnull().any()}
        if not pairs:
            yield Note("There are no estimates to predict from.")
            return
        views = [(key, subject) for key in pairs for subject in self._subjects(pairs[key][0])]

        def draw(kind: Kind, view: tuple[Key, Any], ax: Axes) -> str:
            key, subject = view
            pair = [a if subject is None else a.sel(subject=[subject]) for a in pairs[key]]
            if kind == "distributions":
                ddmx.plot.rt_distributions(pair[0], pair[1], self.by, ax=ax)
            else:
                ddmx.plot.quantile_probability(pair[0], pair[1], columns[key], ax=ax)
            return fit_title(study, *key) + ("" if subject is None else f", subject {subject}")

        tail = " Subjects are pooled." * (not self.per_subject)
        tail += f" Predictions {'include' if self.lapses else 'leave out'} the lapses."
        for kind in dict.fromkeys(self.figures):
            title, caption = _HEADINGS[kind]
            shown = views if kind == "quantiles" else [v for v in views if _sided(pairs[v[0]][0])]
            if len(shown) < len(views):
                yield Note(f"{title} are drawn only for trials with two responses.")
            yield from grids(title, shown, partial(draw, kind), name=kind, caption=caption + tail)
        table = stacked({key: _rows(pairs[key], columns[key]) for key in pairs}, "data", "model")
        caption = "Share and RT quantiles of each response, over the trials of all subjects."
        yield Table("Observed and predicted", table, caption=caption)

    def methods(self) -> str:
        return "Fits were checked against the observed choices and RT distributions."

    def _subjects(self, trials: xr.Dataset) -> list[Any]:
        fitted = trials["rt"].notnull().any("trial")
        return trials["subject"][fitted].values.tolist() if self.per_subject else [None]

    def _columns(self, study: Study, key: Key) -> list[str]:
        if self.by is not None:
            return self.by
        trials = study.trials(*key)
        stimulus = ["stimulus"] if "stimulus" in trials else []
        columns = list(dict.fromkeys([*stimulus, *settings_of(study.fits(*key))["discrete"]]))
        frame = ddmx.data.to_frame(trials, columns)[columns]
        return columns if len(frame.drop_duplicates()) <= MOST_CONDITIONS else stimulus


_HEADINGS = {
    "distributions": (
        "RT distributions",
        "Shaded: observed. Lines: predicted. Upper responses are above zero and lower responses "
        "below; the two areas of a colour add up to 1.",
    ),
    "quantiles": (
        "Quantile-probability plots",
        "Each column of points is one response in one condition, with errors usually on the left. "
        "Filled: observed. Open: predicted. A perfect fit puts each dot in its ring.",
    ),
}


@register_analysis("psychometric")
class Psychometric(Analysis):
    """Psychometric and chronometric curves.

    Parameters
    ----------
    x
        The column along the horizontal axis.
    by
        A column that gets a curve for each level.
    lapses
        Whether the predictions include the model's share of lapses.
    """

    needs_two_responses = True

    x: str = "stimulus"
    by: str | None = None
    lapses: bool = True

    @property
    def columns(self) -> list[str]:
        return [self.x, self.by] if self.by else [self.x]

    def check(self, study: Study) -> None:
        require_levels(study, self.columns)

    def run(self, study: Study) -> Iterator[Item]:
        pairs = {k: fit_and_prediction(study, k, self.columns, self.lapses, True) for k in study}

        def draw(view: tuple[Key, Any], ax: Axes) -> str:
            key, plot = view
            plot(*pairs[key], self.x, self.by, ax=ax)
            return fit_title(study, *key)

        plots = ddmx.plot.psychometric, ddmx.plot.chronometric
        views = [(key, plot) for key in study for plot in plots]
        caption = "Points: observed. Lines: predicted. Subjects are pooled."
        yield from grids("Choices and mean RTs", views, draw, caption=caption, columns=2)


def require_levels(study: Study, columns: Sequence[str]) -> None:
    """Raise unless these columns exist and take few enough values to form conditions."""
    study.require_columns(*columns)
    for data in study.data:
        frame = ddmx.data.to_frame(study.trials(data), list(columns))
        for name in columns:
            if (count := frame[name].nunique()) > MOST_CONDITIONS:
                raise DdmxError(
                    f"{name} takes {count} values in {data}, more than the {MOST_CONDITIONS} that "
                    "a figure can show. Bin it with a recode when reading."
                )


def fit_and_prediction(
    study: Study, key: Key, by: list[str], lapses: bool, keep_strength: bool = False
) -> Pair:
    """Return the trials that a fit used, and its prediction for them."""
    fit = study.fits(*key)
    fitted = FittedModel.of(fit)
    trials, times = fitted.trials, fitted.times
    used = fitted.on_trials(fitted.estimated[fitted.places[0]]) == 1
    graded = "stimulus" in by and not keep_strength and _sided(trials)
    graded = graded and len(np.unique(trials["stimulus"].values[used.values])) > MOST_CONDITIONS / 2
    many = fitted.n_cells > _MOST_CELLS * len(fitted.subjects)
    if graded or many or not used.any():
        # Where nearly every trial has a distribution of its own, sampling them is quicker.
        repeats = -(-_SIMULATED_TRIALS // used.size)
        predicted = ddmx.simulate(fit, repeats=repeats, seed=study.seed, lapses=lapses)
    else:
        most, last = 1.1 * np.quantile(times, 0.99), 2 * times.max()
        tail = np.geomspace(most, max(last, float(detail(fit)["outlier_window"].max())), 60)[1:]
        grid = np.r_[np.linspace(0, most, 150), tail]
        predicted = ddmx.predict(fit, by=by, times=grid, lapses=lapses)
    trials = trials.assign({name: trials[name].where(used) for name in ("rt", "response")})
    if graded:
        trials, predicted = (a.assign(stimulus=np.sign(a["stimulus"])) for a in (trials, predicted))
    return trials, predicted


def _sided(trials: xr.Dataset) -> bool:
    return ddmx.data.response_labels(trials) is None


def _rows(pair: Pair, by: list[str]) -> pd.DataFrame:
    observed, predicted = (ddmx.behavior.pool(source, by) for source in pair)
    columns = {"trials": observed["n"].to_series().astype(int)}
    for name, pooled in (("observed", observed), ("predicted", predicted)):
        columns[f"p_{name}"] = pooled["probability"].to_series()
    for q in (0.1, 0.5, 0.9):
        for name, pooled in (("observed", observed), ("predicted", predicted)):
            columns[f"q{100 * q:.0f}_{name}"] = pooled["rt_quantile"].sel(quantile=q).to_series()
    return pd.DataFrame(columns).rename(int, level="response")
