"""Parameter and model recovery on the study's own design."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import xarray as xr
from pydantic import PositiveInt

import ddmx
from ddmx.errors import DdmxError
from ddmx.experiments.analyses.common.figures import labelled
from ddmx.experiments.analyses.common.requirements import require_comparable
from ddmx.experiments.analysis import Analysis, Figure, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study, columns_on, stacked


@register_analysis("parameter_recovery")
class ParameterRecovery(Analysis):
    """Parameter recovery.

    Parameters
    ----------
    repeats
        The number of studies to simulate from each fit.
    """

    group_level = True

    repeats: PositiveInt = 20

    def check(self, study: Study) -> None:
        for data, model in study:
            if not study.units[data, model].estimated:
                raise DdmxError(f"{model} estimates nothing. Give this analysis other `models`.")

    def run(self, study: Study) -> Iterator[Item]:
        summaries, refits = {}, {}
        for data, model in study:
            options = _options(study, data, model, self.repeats)
            result = ddmx.compare.parameter_recovery(study.fits(data, model), **options)
            summaries[data, model] = columns_on(result, "quantity").drop(columns="parameter")
            rows = result[["true", "estimate", "lower", "upper", "converged"]].to_dataframe()
            refits[data, model] = rows.dropna(subset="true")
            where = f"{study.model_label(model)}, {study.label(data)}"
            figure, name = ddmx.plot.parameter_recovery(result), f"{data} {model}"
            caption = "A point for each subject and repeat. Crosses did not converge."
            yield Figure(f"Parameter recovery: {where}", figure, name=name, caption=caption)
            simulated = result["true"].notnull().any("quantity")
            yield from _unconverged(where, result["converged"], simulated)
        caption = (
            "Over the n converged refits: the mean error (bias), the correlation over subjects, "
            "and the share of 95% intervals that hold the true value."
        )
        table = stacked(summaries, "data", "model")
        yield Table("Parameter recovery", table, caption=caption, main=True)
        yield Table("True values and estimates", stacked(refits, "data", "model"), name="refits")

    def methods(self) -> str:
        return (
            f"Parameter recovery was assessed on {self.repeats} studies simulated from each fit, "
            "with the observed design, and fitted in the same way."
        )


@register_analysis("model_recovery")
class ModelRecovery(Analysis):
    """Model recovery.

    Parameters
    ----------
    repeats
        The number of studies to simulate from each model.
    criteria
        By default AIC and BIC, or DIC and WAIC for hierarchical fits, which also have ``"loo"``.
    """

    group_level = True

    repeats: PositiveInt = 20
    criteria: list[str] | None = None

    def check(self, study: Study) -> None:
        from ddmx.compare.recovery.studies import check_criteria

        require_comparable(study, least=2)
        for key in study:
            check_criteria(self.criteria, study.estimator(*key).method)

    def run(self, study: Study) -> Iterator[Item]:
        tables = {}
        for data in study.data:
            options = _options(study, data, study.models(data)[0], self.repeats)
            result = ddmx.compare.model_recovery(study.fits(data), self.criteria, **options)
            tables[data] = _confusion_rows(result)
            figure = ddmx.plot.model_recovery(labelled(study, result, "generating", "selected"))
            caption = (
                f"The share of {self.repeats} simulated studies, and of their subjects, for which "
                "each model was selected."
            )
            yield Figure(f"Model recovery: {study.label(data)}", figure, name=data, caption=caption)
            yield from _unconverged(study.label(data), result["converged"], result["simulated"])
        caption = "The share of studies, and of subjects, for which each model was selected."
        yield Table("Model recovery", stacked(tables, "data"), caption=caption, main=True)

    def methods(self) -> str:
        return (
            f"Model recovery was assessed by fitting all models to {self.repeats} studies "
            "simulated from each, with the observed design."
        )


def _options(study: Study, data: str, model: str, repeats: int) -> dict[str, Any]:
    sampler = {k: v for k, v in study.estimator(data, model).options.items() if k != "method"}
    return sampler | {"repeats": repeats, "seed": study.seed, "mapper": study.map}


def _confusion_rows(result: xr.Dataset) -> pd.DataFrame:
    """Return each confusion matrix as rows, with a column for each selected model."""
    parts = {}
    for level in ("group", "subject"):
        shares = result[f"by_{level}"].stack(row=["criterion", "generating"]).T.to_pandas()
        undecided = result[f"by_{level}_undecided"].to_series()
        parts[level] = shares.add_prefix("selected ").assign(not_converged=undecided).dropna()
    return stacked(parts, "level")


def _unconverged(where: str, converged: xr.DataArray, simulated: xr.DataArray) -> Iterator[Note]:
    converged, simulated = xr.broadcast(converged, simulated)
    if failed := int((simulated & ~converged).sum()):
        yield Note(
            f"{where}: {failed} of {int(simulated.sum())} refits of a subject did not converge. "
            "They are counted apart.",
            warning=True,
        )
