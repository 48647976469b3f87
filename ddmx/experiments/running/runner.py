"""Run an experiment from its declaration to its report."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from ddmx.errors import DdmxError, FitWarning
from ddmx.experiments.analysis import Analysis, covered_by
from ddmx.experiments.experiment import Experiment, load_experiment
from ddmx.experiments.output import overview
from ddmx.experiments.output.console import Console
from ddmx.experiments.output.files import REPORT, RESULTS, Outputs
from ddmx.experiments.output.folder import FolderError, open_folder
from ddmx.experiments.output.methods import methods_paragraph
from ddmx.experiments.planning import check
from ddmx.experiments.running.executors import DaskExecutor, LocalExecutor
from ddmx.experiments.running.scheduler import Scheduler, explain
from ddmx.experiments.running.store import Store
from ddmx.experiments.splitting import by_group
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key
from ddmx.report.items import Figure, Item, Note, Table
from ddmx.report.page import Block, Report, Section
from ddmx.report.wording import listed


@dataclass(frozen=True, repr=False)
class Outcome:
    """What a run produced.

    Attributes
    ----------
    report
        The path of the report, if there is a folder.
    study
        The trials and the fits that finished: ``study.fits(name)``.
    tables
        Every table, by the stem of its file name.
    problems
        A message for each failed or unconverged fit, failed analysis and file in the way.
    computed
        The data set and model of each fit that was made rather than reused.
    """

    report: Path | None
    study: Study
    tables: dict[str, pd.DataFrame]
    problems: list[str]
    computed: list[Key]

    @property
    def ok(self) -> bool:
        """Whether everything finished and every fit converged."""
        return not self.problems

    def __repr__(self) -> str:
        return f"Outcome(report={self.report}, problems={self.problems})"


def run(
    experiment: Experiment | str | Path,
    out: str | Path | None = None,
    *,
    n_jobs: int | None = None,
    client: Any = None,
    quiet: bool = False,
) -> Outcome:
    """Fit an experiment's models, run its analyses and write the results to ``out``.

    Fits that ``out`` already holds are reused. A fit or analysis that fails does not raise: it is
    listed in the report and in ``Outcome.problems``, and the rest goes on.

    Parameters
    ----------
    experiment
        An `Experiment`, or the path of an experiment file.
    out
        The folder for report.html, results.nc, tables/ and figures/. Without one nothing is kept.
    n_jobs
        The number of local cores to use. By default all.
    client
        A Dask client, or the address of a scheduler, to run the work on instead.
    quiet
        Whether to print nothing but problems.
    """
    if not isinstance(experiment, Experiment):
        experiment = load_experiment(experiment)
    console, skipped = Console(quiet), list[str]()
    study = check(experiment, skipped.append)
    with (
        nullcontext(out) if out else TemporaryDirectory() as root,
        open_folder(Path(root)) as folder,
        closing(LocalExecutor(n_jobs) if client is None else DaskExecutor(client)) as executor,
    ):
        for name in (REPORT, RESULTS):
            if folder.is_foreign(name):
                raise FolderError(folder.refusal(name))
        outputs = Outputs(folder, console, experiment.figure_formats)
        notes = [Note(line, warning=True) for line in skipped]
        data = Section("Data", outputs.add_all([*notes, *overview.data_items(study)], "data"))
        console.say("")
        work = Scheduler(Store(folder), executor, console, study.seed)
        study = work.fit_all(study)
        results, sentences, failures = _analyse_all(experiment.analyses, study, outputs, console)
        executor.rest()

        problems = [*study.problems.values(), *failures]
        parts = {"Study": [data, *_fit_sections(study, outputs)], "Results": results}
        parts["Record"] = _record_sections(study, outputs, sentences)
        page = Report(experiment.title, experiment.description, _facts(study), problems, parts)
        folder.stage(REPORT, page.html())
        outputs.add_results(study, work.files)
        problems += map(folder.refusal, folder.publish())
    report = folder.root / REPORT if out else None
    if report:
        console.say(f"\nWrote {report}")
    for problem in problems:
        print(f"Problem: {problem}", file=sys.stderr)
    study = replace(study.only(list(study.fitted), study.data), mapper=None)
    return Outcome(report, study, outputs.tables, problems, work.computed)


def _analyse_all(
    analyses: list[Analysis], study: Study, outputs: Outputs, console: Console
) -> tuple[list[Section], list[str], list[str]]:
    """Return the analyses' sections, their sentences for the methods, and their failures."""
    sections, sentences, failures = [], [], []
    # An unconverged fit is already named in every table and figure that uses it.
    silenced = warnings.catch_warnings(action="ignore", category=FitWarning)
    with console.progress("Analysing", len(analyses)), silenced:
        for analysis in analyses:
            heading, blocks = analysis.heading, []
            try:
                for item in _analyse(analysis, study):
                    blocks.append(outputs.add(item, analysis.name or analysis.kind or heading))
                if covered_by(analysis, study).data:
                    sentences.append(analysis.methods())
                sections.append(Section(heading, blocks))
            except FolderError:
                raise
            except Exception as error:
                failures.append(f"The analysis “{heading}” failed: {explain(error)}")
                warning = Block(Note(failures[-1], warning=True))
                sections.append(Section(heading, [warning, *blocks], failed=True))
            console.advance()
    return sections, sentences, failures


def _analyse(analysis: Analysis, study: Study) -> Iterator[Item]:
    """Yield an analysis's items, marked wherever they rest on a fit with a problem."""
    covered = covered_by(analysis, study)
    if not covered.data:
        yield Note(f"“{analysis.heading}” was skipped with its data.", warning=True)
        return
    failed = [str(covered.units[key]) for key in covered if key not in covered.fitted]
    doubtful = [str(covered.units[key]) for key in covered.fitted if key in study.problems]
    if failed:
        covered = covered.only(list(covered.fitted))
        if not covered.data:
            raise DdmxError("Every fit that it needs failed.")
        yield Note(f"“{analysis.heading}” lacks {listed(failed)}, which failed.", warning=True)
    if doubtful:
        warning = f"Do not rely on “{analysis.heading}”: {listed(doubtful)} did not converge."
        yield Note(warning, warning=True)
    column = analysis.split
    for item in by_group(analysis, covered, column) if column else analysis.run(covered):
        if doubtful and isinstance(item, Table | Figure):
            item = replace(item, title=f"{item.title} (includes unconverged fits)")
        yield item


def _fit_sections(study: Study, outputs: Outputs) -> list[Section]:
    if not study.units:
        return []
    models = outputs.add_all(overview.model_items(study), "model", folded=len(study.models()) > 1)
    models.append(outputs.add(overview.settings_table(study), "fit", folded=True))
    state = outputs.add(overview.convergence_table(study), "convergence")
    return [Section("Models", models), Section("Convergence", [state], failed=bool(study.problems))]


def _record_sections(study: Study, outputs: Outputs, sentences: list[str]) -> list[Section]:
    methods = Block(Note(methods_paragraph(study, sentences)))
    provenance = outputs.add(overview.provenance_table(study), "provenance")
    return [Section("Methods", [methods]), Section("Provenance", [provenance])]


def _facts(study: Study) -> dict[str, str]:
    return {
        "Data sets": str(len(study.data)),
        "Trials": f"{sum(map(overview.count_trials, study.data_sets.values())):,}",
        "Models": str(len(study.models())),
        "Fits": str(len(study.fitted)),
        "Run on": date.today().isoformat(),
    }
