"""What `ddmx check` and `ddmx models` print."""

import inspect
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

import ddmx
from ddmx.experiments.output.console import Console
from ddmx.report.items import Note, Table
from ddmx.report.methods import counted

if TYPE_CHECKING:
    from ddmx.experiments.study import Study


def print_plan(study: "Study") -> None:
    """Print the data, the resolved models and the analyses of a checked experiment."""
    from ddmx.experiments.output import overview

    console, analyses = Console(), study.experiment.analyses
    console.say(study.experiment.title, "bold")
    items = [*overview.data_items(study), *overview.model_items(study)]
    if study.units:
        items.append(overview.settings_table(study))
    for item in items:
        if isinstance(item, Table):
            console.table(item)
        elif isinstance(item, Note):
            console.say(item.text)
    rows = [
        (a.kind, a.heading, ", ".join(study.covered_by(a).data) or "(skipped)") for a in analyses
    ]
    console.table(Table("Analyses", pd.DataFrame(rows, columns=["kind", "title", "data"])))
    console.say(f"\nThe experiment is valid. It has {counted(len(study.units), 'fit')}.")


def print_models(names: Iterable[str]) -> None:
    """Print each model's summary and parameters."""
    console = Console()
    for model in [ddmx.get_model(name) for name in names]:
        rows = [
            {
                "parameter": name,
                "if not given": "free" if parameter.default is None else f"{parameter.default:g}",
                "search range": "{:g} to {:g}".format(*parameter.bounds),
                "meaning": parameter.doc + " (signed by the stimulus)" * parameter.signed,
            }
            for name, parameter in model.parameters.items()
        ]
        summary = inspect.cleandoc(type(model).__doc__ or "").partition("\n\n")[0]
        summary = " ".join(summary.replace("``", "").split())
        console.table(Table(f"{model.name}: {summary}".rstrip(": "), pd.DataFrame(rows)))
