"""The estimates of every fit, per subject and summarised."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.compare.contrasts import summarise_draws
from ddmx.data.columns import label
from ddmx.experiments.analyses.common.requirements import require_estimated
from ddmx.experiments.analysis import Analysis, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study, stacked
from ddmx.inference.results.tree import conditions_of, detail, settings_of
from ddmx.report.wording import listed

BESIDE_ESTIMATE = ("se", "lower", "upper", "at_limit")
FIT_COLUMNS = ("n_trials", "n_params", "loglik", "g_squared", "converged", "status")


@register_analysis("estimates")
class Estimates(Analysis):
    """Parameter estimates.

    Parameters
    ----------
    parameters
        The parameters to show. By default all that are estimated.
    main
        Whether the run prints the summary.
    """

    parameters: list[str] | None = None
    main: bool = True

    def check(self, study: Study) -> None:
        require_estimated(study, self.parameters)

    def run(self, study: Study) -> Iterator[Item]:
        rows = study.stack_fits(partial(self._rows, study))
        if rows.empty:
            yield Note("These models estimate no parameter.")
            return
        table = partial(Table, main=self.main)
        # A split shows part of a joint fit, whose group level belongs to all its subjects.
        if not self.split and len(groups := study.stack_fits(partial(self._group_rows, study))):
            caption = "The posterior mean, SD and 95% interval of each group-level value."
            yield table("Group estimates", groups, name="group", caption=caption)
        alone = rows["subject"].nunique() == 1
        if not alone:
            caption = "Mean, SD and range of the estimates of the subjects whose fit converged."
            yield table("Estimates over subjects", _summary(rows), name="summary", caption=caption)
        caption = (
            "On the natural scale, with the standard error or posterior SD and a 95% interval."
        )
        yield Table("Estimates of each subject", rows, caption=caption, main=self.main and alone)
        if len(slopes := study.stack_fits(partial(_coefficient_rows, study))):
            caption = "Of the formulas with a continuous covariate, on the scale of their link."
            yield table("Coefficients", slopes, name="coefficients", caption=caption)
        if limited := list(rows.loc[rows["at_limit"].astype(bool), "parameter"].unique()):
            text = f"Some estimates of {listed(limited)} lie at a limit of their search range."
            yield Note(text, warning=True)
        fits = study.stack_fits(partial(_fit_rows, study))
        if len(doubts := fits[fits["converged"] & (fits["status"] != "ok")]):
            yield table("Cautions", doubts[["data", "model", "subject", "status"]], name="cautions")
        yield Table("Fit of each subject", fits, name="fit")

    def _names(self, study: Study, data: str, model: str) -> list[str]:
        estimated = study.units[data, model].estimated
        return [name for name in estimated if not self.parameters or name in self.parameters]

    def _group_rows(self, study: Study, data: str, model: str) -> pd.DataFrame:
        fit, names = study.fits(data, model), self._names(study, data, model)
        if not (study.estimator(data, model).registered.sampled and names):
            return pd.DataFrame()
        posterior = detail(fit).children["posterior"].dataset
        tables = {name: _posterior_rows(posterior[f"{name}_group"]) for name in names}
        return stacked(tables, "parameter").assign(converged=bool(fit["converged"].all()))

    def _rows(self, study: Study, data: str, model: str) -> pd.DataFrame:
        names = self._names(study, data, model)
        tables = {name: _parameter_rows(study.fits(data, model), name) for name in names}
        return stacked(tables, "parameter") if tables else pd.DataFrame()


def _parameter_rows(fit: xr.DataTree, name: str) -> pd.DataFrame:
    """Return a row for each subject and each condition that this parameter tells apart."""
    levels = conditions_of(fit)[settings_of(fit)["varies_with"][name]]
    labels = [", ".join(f"{c}={label(v)}" for c, v in row.items()) for _, row in levels.iterrows()]
    pairs = pd.MultiIndex.from_product([[text or "all" for text in labels], fit.indexes["subject"]])
    rows = pairs.to_frame(index=False, name=["condition", "subject"])
    variables = {"estimate": name} | {column: f"{name}_{column}" for column in BESIDE_ESTIMATE}
    for column, variable in variables.items():
        rows[column] = fit[variable].to_numpy()[0].T.ravel()
    rows["converged"] = np.tile(fit["converged"].to_numpy()[0], len(labels))
    rows = rows[rows["estimate"].notna() | ~rows["converged"]]
    return rows.drop_duplicates(["condition", "subject"])


def _posterior_rows(posterior: xr.DataArray) -> pd.DataFrame:
    conditions = [dim for dim in posterior.dims if dim not in ("chain", "draw")]
    labels = posterior[str(conditions[0])].values if conditions else ["all"]
    summary = summarise_draws(posterior)
    columns = {"estimate": "mean", "se": "sd", "lower": "lower", "upper": "upper"}
    return pd.DataFrame({"condition": labels} | {k: summary[name] for k, name in columns.items()})


def _coefficient_rows(study: Study, data: str, model: str) -> pd.DataFrame:
    fit, spec = study.fits(data, model), study.units[data, model].spec()
    discrete = set(settings_of(fit)["discrete"])
    sloped = [name for name in spec.roles if set(spec.columns_of(name)) - discrete]
    if not sloped:
        return pd.DataFrame()
    table = detail(fit).to_dataset()[["coef", "coef_se"]].rename(coef="estimate", coef_se="se")
    table["converged"] = fit["converged"].variable[0]
    rows = table.to_dataframe(["coefficient", "subject"]).query("parameter in @sloped")
    return rows[["link", "estimate", "se", "converged"]]


def _summary(rows: pd.DataFrame) -> pd.DataFrame:
    trusted = rows.assign(estimate=rows["estimate"].where(rows["converged"]))
    statistics = {"subjects": "count", "mean": "mean", "sd": "std", "min": "min", "max": "max"}
    groups = trusted.groupby(["data", "model", "parameter", "condition"], sort=False)
    summary = groups["estimate"].agg(**statistics)
    return summary.assign(sd=summary["sd"].mask(summary["min"] == summary["max"]))


def _fit_rows(study: Study, data: str, model: str) -> pd.DataFrame:
    fit = study.fits(data, model)
    columns = {name: fit[name].to_numpy()[0] for name in FIT_COLUMNS if name in fit.data_vars}
    return pd.DataFrame({"subject": fit["subject"].to_numpy(), **columns})
