"""What `ddmx models` prints."""

import inspect
from collections.abc import Iterable

import pandas as pd

import ddmx
from ddmx.experiments.output.console import Console
from ddmx.report.items import Table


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
