"""What `ddmx check` prints."""

import pandas as pd

from ddmx.experiments.analysis import covered_by
from ddmx.experiments.experiment import Experiment
from ddmx.experiments.output import overview
from ddmx.experiments.output.console import Console
from ddmx.experiments.planning import check
from ddmx.report.items import Table
from ddmx.report.wording import counted


def print_plan(experiment: Experiment) -> None:
    """Check an experiment, and print its data, its resolved models and its analyses."""
    study = check(experiment)
    console, analyses = Console(), experiment.analyses
    console.say(experiment.title, "bold")
    items = [*overview.data_items(study), *overview.model_items(study)]
    if study.units:
        items.append(overview.settings_table(study))
    for item in items:
        if isinstance(item, Table):
            console.table(item)
        else:
            console.say(item.text)
    rows = [
        (a.kind, a.heading, ", ".join(covered_by(a, study).data) or "(skipped)") for a in analyses
    ]
    console.table(Table("Analyses", pd.DataFrame(rows, columns=["kind", "title", "data"])))
    console.say(f"\nThe experiment is valid. It has {counted(len(study.units), 'fit')}.")
