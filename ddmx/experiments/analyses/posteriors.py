"""Group-level posteriors of hierarchical fits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

import ddmx
from ddmx.compare.contrasts import summarise_draws
from ddmx.experiments.analyses.common import requirements
from ddmx.experiments.analyses.common.figures import Axes, fit_title, grids, p_text
from ddmx.experiments.analysis import Analysis, Figure, Item, Table, register_analysis
from ddmx.experiments.study import Study, one_row, stacked
from ddmx.experiments.units import Key
from ddmx.inference.results.tree import detail


@register_analysis("shift_posteriors")
class ShiftPosteriors(Analysis):
    """Group posteriors of the shifts.

    Parameters
    ----------
    parameters
        The analysis covers the hierarchical models in which all of these depend on ``column``.
    column
        A shift is the parameter at its higher level minus that at its lower. It may vary within
        or between subjects.
    levels
        The pair (low, high), if the column has more levels or their order is not the one wanted.
    """

    group_level = True

    parameters: list[str] = Field(default=["z", "v_bias"], min_length=1)
    column: str = "prevresp"
    levels: list[float | str] | None = Field(default=None, min_length=2, max_length=2)

    def check(self, study: Study) -> None:
        requirements.fits_that_shift(requirements.sampled(study), self.parameters, self.column)

    def run(self, study: Study) -> Iterator[Item]:
        keys = requirements.fits_that_shift(
            requirements.sampled(study), self.parameters, self.column
        )
        contrast = partial(ddmx.compare.group_contrast, column=self.column, levels=self.levels)
        views = [(*key, name) for name in dict.fromkeys(self.parameters) for key in keys]
        shifts = {view: contrast(study.fits(*view[:2]), view[2]) for view in views}

        def draw(key: tuple[str, str, str], ax: Axes) -> str:
            shift, colour = shifts[key], ddmx.plot.style.colour(1 + self.parameters.index(key[2]))
            draws = shift["draws"].rename(f"Shift in {key[2]} with {self.column}")
            ddmx.plot.posterior(draws, 0, colours=[colour], ax=ax)
            p = p_text(shift["p_two_sided"].item(), max(0.001, 2 / draws.size))
            return f"{fit_title(study, *key[:2])}: {p}"

        caption = "Shaded: the central 95%. p is twice the smaller tail beyond zero."
        columns = len(keys) if len(keys) > 1 else len(self.parameters)
        title = "Shifts at the group level"
        yield from grids(title, views, draw, caption=caption, columns=columns, size=(2.6, 2.1))
        rows = {view: one_row(shifts[view].drop_vars(["draws", "converged"])) for view in views}
        table = stacked(rows, "data", "model", "parameter")
        caption = (
            "p_above and p_below are the shares of draws on each side of zero: one-sided p-values."
        )
        yield Table(title, table, caption=caption, main=True)

    def methods(self) -> str:
        return f"Effects of {self.column} were tested by the tails of their group-level posteriors."


@register_analysis("posteriors")
class Posteriors(Analysis):
    """Group posteriors and traces.

    A table of the group-level coefficients, which include the effects of between-subject columns,
    and a figure for each hierarchical fit.

    Parameters
    ----------
    parameters
        The parameters to show. By default all that are estimated.
    main
        Whether the run prints the table.
    """

    group_level = True

    parameters: list[str] | None = None
    main: bool = False

    def check(self, study: Study) -> None:
        requirements.require_estimated(requirements.sampled(study), self.parameters)

    def run(self, study: Study) -> Iterator[Item]:
        study = requirements.sampled(study)
        for key in study:
            yield from self._figure(study, key)
        table = study.stack_fits(lambda *key: self._rows(study.fits(*key)))
        caption = (
            "On the scale of each link, with a 95% interval. p is twice the smaller tail beyond "
            "zero. spread is the SD over subjects, which a shared coefficient lacks."
        )
        yield Table("Group-level coefficients", table, caption=caption, main=self.main)

    def _figure(self, study: Study, key: Key) -> Iterator[Figure]:
        posterior = detail(study.fits(*key))["posterior"]
        names = self.parameters or study.spec(*key).free
        draws = [posterior[f"{n}_group"].rename(n) for n in names if f"{n}_group" in posterior]

        def draw(view: tuple[xr.DataArray, Any], ax: Axes) -> str:
            view[1](view[0], ax=ax)
            return ""

        views = [(one, plot) for one in draws for plot in (ddmx.plot.posterior, ddmx.plot.trace)]
        title = f"Posteriors and traces: {study.label(key[0])}, {study.model_label(key[1])}"
        caption = "The group's values on the natural scale. Traces have a colour for each chain."
        columns, size = (4, (2.5, 1.9)) if len(draws) > 2 else (2, (3.6, 2.6))
        name = " ".join(key)
        yield from grids(title, views, draw, name=name, caption=caption, columns=columns, size=size)

    def _rows(self, fit: xr.DataTree) -> pd.DataFrame:
        node = detail(fit)
        posterior, names = node["posterior"], node["coefficient"].to_index()
        summary = summarise_draws(posterior["group_mean"])
        columns = {
            "link": node["link"].values,
            **{name: summary[name] for name in ("mean", "sd", "lower", "upper")},
            "p": summary["p_two_sided"],
            "spread": posterior["group_sd"].mean(("chain", "draw")).to_series().reindex(names),
            "rhat": node["group_mean_rhat"].values,
            "ess": node["group_mean_ess"].values,
        }
        parameter = node["parameter"].to_numpy()
        return pd.DataFrame(columns, names)[np.isin(parameter, self.parameters or parameter)]
