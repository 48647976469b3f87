"""Paired tests of two models' losses, over the fits of all data sets."""

from collections.abc import Iterator
from itertools import product
from typing import Literal

import pandas as pd
import xarray as xr
from pydantic import Field, NonNegativeFloat

import ddmx
from ddmx.data.columns import as_text, require_column
from ddmx.errors import DdmxError, require_known
from ddmx.experiments.analyses.common.requirements import require_comparable
from ddmx.experiments.analyses.common.results_table import FitsOrTable, ResultsTable, numbers
from ddmx.experiments.analysis import Figure, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study, stacked
from ddmx.options import Options
from ddmx.report.wording import listed

Loss = Literal["nll", "aic", "bic", "performance"]
LABELS = {
    "nll": "Negative log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "performance": "Performance loss",
}


class LossTable(ResultsTable):
    """Losses that were computed elsewhere.

    Parameters
    ----------
    losses
        For each loss, the column of each of the two models, as ``{"nll": {"A": "a", "B": "b"}}``.
    group
        The column that names the data set of each row.
    """

    losses: dict[str, dict[str, str]] = Field(min_length=1)
    group: str | None = None


class Exclusion(Options):
    """Leaves out the fits whose loss is ``sds`` standard deviations or more above the mean.

    Parameters
    ----------
    models
        The models whose losses are judged, each against its own mean. By default both.
    """

    loss: str = "nll"
    models: list[str] | None = Field(None, min_length=1)
    sds: NonNegativeFloat = 1.0


@register_analysis("paired_losses")
class PairedLosses(FitsOrTable):
    """Paired comparison of losses.

    Tests the first of two models minus the second. A pair is one subject in one data set.

    Parameters
    ----------
    losses
        Any of ``"nll"``, ``"aic"``, ``"bic"`` and ``"performance"``.
    alternative
        ``"greater"`` tests whether the second model is the better one.
    by, observed_rt
        The options of `ddmx.compare.performance_loss`.
    exclude
        An `Exclusion`. The tests of all fits are shown too.
    table
        A `LossTable` to test instead of the study's fits.
    """

    losses: list[Loss] = Field(default=["nll", "bic"], min_length=1)
    alternative: Literal["greater", "less", "two-sided"] = "two-sided"
    by: list[str] = Field(default_factory=list)
    observed_rt: Literal["correct", "all"] = "correct"
    exclude: Exclusion | None = None
    table: LossTable | None = None

    def check(self, study: Study) -> None:
        if self.table:
            if unused := self.model_fields_set & {"losses", "by", "observed_rt"}:
                raise DdmxError(f"`{min(unused)}` cannot apply to a table; see `table.losses`.")
            losses = list(self.table.losses)
            models = list(_from_table(self.table, study).columns.unique("model"))
        else:
            losses, models = list(self.losses), study.models()
            self._check_fits(study)
        if self.exclude:
            require_known("loss to exclude by", [self.exclude.loss], losses)
            require_known("model to exclude by", self.exclude.models or (), models)

    def _check_fits(self, study: Study) -> None:
        if len(models := study.models()) != 2:
            raise DdmxError(f"It compares two models, not {listed(models)}. Name two in `models`.")
        study.require_models(*models)
        study.require_columns(*self.by, *["stimulus"] * ("performance" in self.losses))
        require_comparable(study, lambda estimator: not estimator.sampled)

    def run(self, study: Study) -> Iterator[Item]:
        if self.table:
            frame = _from_table(self.table, study)
        else:
            self._check_fits(study)
            frame = pd.concat({d: self._of_fits(study, d) for d in study.data}, names=["data"])
        names = list(frame.columns.unique("model"))
        labels = names if self.table else [study.model_label(name) for name in names]
        complete = frame.notna().all(axis="columns").to_numpy()
        if not complete.all():
            text = f"Left out for want of a loss: subjects {_named(frame[~complete])}."
            yield Note(text, warning=True)
        frame = frame[complete]
        kept = _passing(frame, self.exclude) if self.exclude else frame
        if len(kept) < len(frame):
            yield Note(f"The exclusion rule leaves out subjects {_named(frame.drop(kept.index))}.")
        difference = f"{labels[0]} minus {labels[1]}"
        caption = (
            f"{difference}; alternative: {self.alternative}. Lower losses are better, so n_greater "
            f"counts the fits that {labels[1]} wins. The correction covers the losses of one scope."
        )
        yield Table("Paired t tests", self._tests(frame, kept), caption=caption, main=True)
        if len(kept):
            yield _figure(kept if self.table else kept.rename(study.label, level="data"), labels)
        each = frame.stack("model")
        each = each.assign(kept=each.index.droplevel("model").isin(kept.index))
        yield Table("Losses of each fit", each.rename_axis(columns=None), name="each")

    def methods(self) -> str:
        source = f" in {self.table.origin}" if self.table else ""
        models = listed(self.models) if self.models else "the two models"
        sides = "two-sided" if self.alternative == "two-sided" else "one-sided"
        text = f"The losses of {models}{source} were compared by {sides} paired t tests"
        if rule := self.exclude:
            judged = " or ".join(rule.models or ["either model"])
            text += (
                f", with and without the fits whose {rule.loss} under {judged} was {rule.sds:g} SD "
                "or more above the mean"
            )
        return text + "."

    def _of_fits(self, study: Study, data: str) -> pd.DataFrame:
        fits = study.fits(data)
        values = ddmx.compare.information_criteria(fits, per_subject=True)
        values["nll"] = -values["loglik"]
        if "performance" in self.losses:
            options = self.model_dump(include={"by", "observed_rt"})
            values["performance"] = ddmx.compare.performance_loss(fits, **options)
        pairs = product(self.losses, study.models(data))
        columns = {(loss, name): values[loss].sel(model=name).to_series() for loss, name in pairs}
        return pd.DataFrame(columns).rename_axis(columns=["loss", "model"])

    def _tests(self, frame: pd.DataFrame, kept: pd.DataFrame) -> pd.DataFrame:
        """Test the kept fits, all fits, and all fits of each data set."""
        scopes = {"kept fits": kept} if self.exclude else {}
        scopes["all fits"] = frame
        if len(groups := frame.groupby("data", sort=False)) > 1:
            scopes |= {f"all of {data}": rows for data, rows in groups}
        tests = {}
        for scope, rows in scopes.items():
            first, second = _as_array(rows).transpose("model", ...)
            test = ddmx.compare.paired_test(first, second, self.alternative, dim="fit")
            tests[scope] = test.to_dataframe().rename(columns={"statistic": "t"})
        return stacked(tests, "scope")


def _from_table(table: LossTable, study: Study) -> pd.DataFrame:
    """Return the losses by (data, subject), with a column for each (loss, model)."""
    rows, models = table.read(study.experiment.folder), list(next(iter(table.losses.values())))
    if len(models) != 2 or any(set(pair) != set(models) for pair in table.losses.values()):
        raise DdmxError("Each of `table.losses` must give the columns of the same two models.")
    data = as_text(rows[require_column(rows, table.group)]).fillna("") if table.group else "table"
    names = rows[[]].assign(data=data).reset_index()
    rows = rows.set_axis(pd.MultiIndex.from_frame(names[["data", "subject"]]))
    if not rows.index.is_unique:
        raise DdmxError(
            f"Subject {rows.index[rows.index.duplicated()][0][1]} has several rows in "
            f"{table.origin}. Name the column that tells them apart in `table.group`."
        )
    pairs = product(table.losses, models)
    columns = {(loss, name): numbers(rows, table.losses[loss][name]) for loss, name in pairs}
    return pd.DataFrame(columns).rename_axis(columns=["loss", "model"])


def _passing(frame: pd.DataFrame, rule: Exclusion) -> pd.DataFrame:
    judged = frame[rule.loss]
    loss = xr.DataArray(judged[rule.models or judged.columns].to_numpy(), dims=("subject", "model"))
    return frame[ddmx.compare.keep_fits(loss, rule.sds).to_numpy()]


def _as_array(frame: pd.DataFrame) -> xr.DataArray:
    losses = frame.columns.unique("loss").tolist()
    values = frame.to_numpy().reshape(len(frame), len(losses), 2)
    return xr.DataArray(values, {"loss": losses}, ("fit", "loss", "model"))


def _named(frame: pd.DataFrame) -> str:
    subjects = frame.index.to_frame(index=False).groupby("data", sort=False)["subject"]
    return "; ".join(f"{listed(map(str, ids))} in {data}" for data, ids in subjects)


def _figure(frame: pd.DataFrame, labels: list[str]) -> Figure:
    values = _as_array(frame).assign_coords(model=labels)
    losses = values["loss"].values.tolist()
    figure, axes = ddmx.plot.panels(2 * len(losses), columns=len(losses), size=(3.3, 2.6))
    for loss, above, below in zip(losses, axes, axes[len(losses) :], strict=False):
        ddmx.plot.paired(values.sel(loss=loss).rename(LABELS.get(loss, loss)), ax=above)
        gaps = frame[loss].iloc[:, 0] - frame[loss].iloc[:, 1]
        by_data = xr.DataArray(gaps.unstack("subject", sort=False))
        ddmx.plot.strip(by_data.rename(f"{labels[0]} − {labels[1]}"), reference=0, ax=below)
        below.tick_params(labelleft=loss == losses[0])
        below.locator_params(axis="x", nbins=4)
    caption = (
        "Above, a line for each fit that was kept, and the means with 95% intervals. Below, the "
        f"differences and their mean: points right of the line favour {labels[1]}."
    )
    return Figure("Losses of the two models", figure, caption=caption)
