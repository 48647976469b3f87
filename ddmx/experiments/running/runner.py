"""Run an experiment from its declaration to its report."""

import sys
import warnings
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from ddmx.errors import FitWarning
from ddmx.experiments.analysis import Analysis, covered_by
from ddmx.experiments.experiment import Experiment, load_experiment
from ddmx.experiments.output import overview
from ddmx.experiments.output.console import Console
from ddmx.experiments.output.files import REPORT, RESULTS, Outputs
from ddmx.experiments.output.folder import Folder, FolderError, open_folder
from ddmx.experiments.planning import check
from ddmx.experiments.running.analysis_step import analyse
from ddmx.experiments.running.executors import make_executor
from ddmx.experiments.running.scheduler import Scheduler, explain
from ddmx.experiments.running.store import Store
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key
from ddmx.report.items import Note
from ddmx.report.page import Block, Report, Section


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
        closing(make_executor(n_jobs, client)) as executor,
    ):
        for name in (REPORT, RESULTS):
            if folder.is_foreign(name):
                raise FolderError(folder.refusal(name))
        work = Scheduler(Store(folder), executor, console, study.seed)
        outcome = _Run(experiment, study, work, folder, console).complete(skipped)
    if out:
        console.say(f"\nWrote {outcome.report}")
    for problem in outcome.problems:
        print(f"Problem: {problem}", file=sys.stderr)
    return outcome if out else replace(outcome, report=None)


class _Run:
    def __init__(
        self,
        experiment: Experiment,
        study: Study,
        work: Scheduler,
        folder: Folder,
        console: Console,
    ) -> None:
        self.experiment, self.study = experiment, replace(study, mapper=work.map)
        self.work, self.folder, self.console = work, folder, console
        self.outputs = Outputs(folder, console, experiment.figure_formats)
        self.problems: list[str] = []
        self.sentences: list[str] = []

    def complete(self, skipped: list[str]) -> Outcome:
        notes = [Note(line, warning=True) for line in skipped]
        data = Section(
            "Data", self.outputs.add_all([*notes, *overview.data_items(self.study)], "data")
        )
        self._fit()
        results = self._analyse_all()
        self.work.finish()
        parts = {
            "Study": [data, *self._fit_sections()],
            "Results": results,
            "Record": self._record(),
        }
        experiment = self.experiment
        report = Report(
            experiment.title, experiment.description, self._facts(), self.problems, parts
        )
        self.folder.stage(REPORT, report.html())
        self.outputs.add_results(self.study, self.work.files)
        self.problems += map(self.folder.refusal, self.folder.publish())
        study = replace(self.study.only(list(self.study.fitted), self.study.data), mapper=None)
        return Outcome(
            self.folder.root / REPORT, study, self.outputs.tables, self.problems, self.work.computed
        )

    def _fit(self) -> None:
        self.console.say("")
        self.work.fit_all(self.study.units)
        # Declared order, so that no output depends on which fit finished first.
        fitted = {key: self.work.fits[key] for key in self.study if key in self.work.fits}
        self.study = replace(self.study, fitted=fitted)
        self.problems += [
            self.work.problems[key] for key in self.study if key in self.work.problems
        ]

    def _analyse_all(self) -> list[Section]:
        analyses, sections = self.experiment.analyses, []
        # An unconverged fit is already named in every table and figure that uses it.
        with (
            self.console.progress("Analysing", len(analyses)),
            warnings.catch_warnings(action="ignore", category=FitWarning),
        ):
            for analysis in analyses:
                sections.append(self._analyse(analysis))
                self.console.advance()
        return sections

    def _analyse(self, analysis: Analysis) -> Section:
        blocks: list[Block] = []
        try:
            for item in analyse(analysis, self.study, self.work.problems):
                blocks.append(
                    self.outputs.add(item, analysis.name or analysis.kind or analysis.heading)
                )
            if covered_by(analysis, self.study).data:
                self.sentences.append(analysis.methods())
        except FolderError:
            raise
        except Exception as error:
            problem = f"The analysis “{analysis.heading}” failed: {explain(error)}"
            self.problems.append(problem)
            return Section(analysis.heading, [Block(Note(problem, warning=True)), *blocks], True)
        return Section(analysis.heading, blocks)

    def _fit_sections(self) -> list[Section]:
        if not self.study.units:
            return []
        models = list(overview.model_items(self.study))
        blocks = self.outputs.add_all(models, "model", folded=len(models) > 1)
        blocks.append(self.outputs.add(overview.settings_table(self.study), "fit", folded=True))
        state = self.outputs.add(
            overview.convergence_table(self.study, self.work.problems), "convergence"
        )
        return [
            Section("Models", blocks),
            Section("Convergence", [state], bool(self.work.problems)),
        ]

    def _record(self) -> list[Section]:
        methods = overview.methods_note(self.study, self.work.problems, self.sentences)
        provenance = self.outputs.add(overview.provenance_table(self.study), "provenance")
        return [Section("Methods", [Block(methods)]), Section("Provenance", [provenance])]

    def _facts(self) -> dict[str, str]:
        data_sets = self.study.data_sets.values()
        return {
            "Data sets": str(len(data_sets)),
            "Trials": f"{sum(map(overview.count_trials, data_sets)):,}",
            "Models": str(len(self.study.models())),
            "Fits": str(len(self.study.fitted)),
            "Run on": date.today().isoformat(),
        }
