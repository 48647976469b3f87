"""The estimates of every fit, per subject and summarised."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.errors import unknown
from ddmx.experiments.analysis import Analysis, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study, stacked

COLUMNS = {
    "estimate": "",
    "se": "_se",
    "lower": "_lower",
    "upper": "_upper",
    "at_limit": "_at_limit",
}
KEYS = ["data", "model", "parameter", "condition"]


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
        estimated = {name: None for key in study for name in _estimated(study, *key)}
        for name in self.parameters or ():
            if name not in estimated:
                raise unknown("estimated parameter", name, estimated)

    def run(self, study: Study) -> Iterator[Item]:
        rows = study.stack(
            lambda data: stacked(
                {m: self._rows(study, data, m) for m in study.models(data)}, "model"
            )
        )
        alone = rows["subject"].nunique() == 1
        if not alone:
            caption = "Mean, SD and range of the estimates of the subjects whose fit converged."
            yield Table(
                "Estimates over subjects",
                _summary(rows),
                name="summary",
                caption=caption,
                main=self.main,
            )
        caption = (
            "On the natural scale, with the standard error or posterior SD and a 95% interval."
        )
        yield Table("Estimates of each subject", rows, caption=caption, main=self.main and alone)
        if limited := list(rows.loc[rows["at_limit"], "parameter"].unique()):
            text = f"Some estimates of {', '.join(limited)} lie at a limit of their search range."
            yield Note(text, warning=True)
        yield Table(
            "Fit of each subject", study.stack(lambda data: _fit_rows(study, data)), name="fit"
        )

    def _rows(self, study: Study, data: str, model: str) -> pd.DataFrame:
        fit = study.fits(data, model).to_dataset().isel(model=0)
        names = [
            name for name in _estimated(study, data, model) if name in (self.parameters or [name])
        ]
        if not names:
            return pd.DataFrame()
        return stacked({name: _parameter_rows(fit, name) for name in names}, "parameter")


def _estimated(study: Study, data: str, model: str) -> list[str]:
    table = study.units[data, model].description
    return list(table.loc[table["role"].isin(["free", "shared"]), "parameter"])


def _parameter_rows(fit: xr.Dataset, name: str) -> pd.DataFrame:
    """Return a row for each subject and each condition that this parameter tells apart."""
    labels = _own_conditions(fit, name)
    n_subjects = fit.sizes["subject"]
    rows = pd.DataFrame(
        {
            "condition": np.repeat(labels, n_subjects),
            "subject": np.tile(fit["subject"].to_numpy(), len(labels)),
            **{
                column: fit[name + suffix].transpose("condition", "subject").to_numpy().ravel()
                for column, suffix in COLUMNS.items()
            },
            "converged": np.tile(fit["converged"].to_numpy(), len(labels)),
        }
    )
    rows = rows[rows["estimate"].notna() | ~rows["converged"]]
    return rows.drop_duplicates(["condition", "subject"]).reset_index(drop=True)


def _own_conditions(fit: xr.Dataset, name: str) -> list[str]:
    """Label the conditions by just the columns on which the parameter's estimates depend."""
    columns = [
        c for c in fit["condition"].coords if c != "condition" and fit[c].dims == ("condition",)
    ]
    levels = pd.DataFrame({column: fit[column].to_numpy() for column in columns})
    values = pd.DataFrame(fit[name].transpose("condition", "subject").to_numpy())
    for column in columns:
        others = [levels[other] for other in levels if other != column]
        groups = values.groupby(others or np.zeros(len(values)))
        if not (groups.max() - groups.min() > 1e-12).any(axis=None):
            levels = levels.drop(columns=column)
    if levels.columns.empty:
        return ["all"] * len(values)
    return [
        ", ".join(f"{c}={_level(v)}" for c, v in row.items()) for row in levels.to_dict("records")
    ]


def _level(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _summary(rows: pd.DataFrame) -> pd.DataFrame:
    trusted = rows.assign(estimate=rows["estimate"].where(rows["converged"]))
    statistics = {"subjects": "count", "mean": "mean", "sd": "std", "min": "min", "max": "max"}
    summary = trusted.groupby(KEYS, sort=False)["estimate"].agg(**statistics)
    return summary.assign(sd=summary["sd"].mask(summary["min"] == summary["max"]))


def _fit_rows(study: Study, data: str) -> pd.DataFrame:
    columns = ["n_trials", "n_params", "loglik", "converged", "status"]
    fits = {model: study.fits(data, model).to_dataset()[columns] for model in study.models(data)}
    return stacked(
        {m: fit.isel(model=0).to_dataframe()[columns] for m, fit in fits.items()}, "model"
    )
