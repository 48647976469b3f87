"""Get fits and other jobs done: from the store where possible, else on the executor."""

import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from ddmx.errors import DdmxError
from ddmx.experiments.output.console import Console
from ddmx.experiments.output.folder import FolderError
from ddmx.experiments.running.executors import Executor, OtherCodeError
from ddmx.experiments.running.store import Keys, Store
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key, Unit, convergence_problem, fit_unit


class _Job(NamedTuple):
    key: str
    """What the store keeps its result under."""
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    unit: Unit | None = None
    """What it fits, if it is one of the experiment's fits."""


class Scheduler:
    """The fits of one run, what went wrong with any of them, and its parallel `map`."""

    def __init__(self, store: Store, executor: Executor, console: Console, seed: int) -> None:
        self._store, self._executor, self._console, self._seed = store, executor, console, seed
        self._keys = Keys()
        self._declined = False
        self._fits: dict[Key, xr.DataTree] = {}
        self._problems: dict[Key, str] = {}
        self.files: dict[Key, Path] = {}
        self.computed: list[Key] = []
        """The fits that were not in the store."""

    def fit_all(self, study: Study) -> Study:
        """Fit every unit, each as soon as those that it needs are done, the longest first."""
        units = study.units
        needed = {key for unit in units.values() for key in unit.needs}
        waiting = sorted(units, key=lambda key: (key not in needed, -units[key].seconds))
        queue: list[_Job] = []

        def queue_what_is_ready() -> None:
            while ready := [key for key in waiting if self._is_ready(units[key])]:
                waiting[:] = [key for key in waiting if key not in ready]
                queue.extend(job for key in ready if (job := self._prepare(units[key])))

        def seconds() -> list[float]:
            left = [job.unit for job in queue if job.unit] + [units[key] for key in waiting]
            return [unit.seconds for unit in left]

        with self._console.progress("Fitting", len(units)):
            queue_what_is_ready()
            for job, future in self._as_completed(queue, seconds):
                self._collect(job, future)
                queue_what_is_ready()
        self._executor.rest()
        # Declared order, so that no output depends on which fit finished first.
        fitted = {key: self._fits[key] for key in study if key in self._fits}
        problems = {key: self._problems[key] for key in study if key in self._problems}
        return replace(study, fitted=fitted, problems=problems, mapper=self.map)

    def map(self, function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Return ``function(*job)`` for each job, always as read back from the store."""
        digest = Keys()
        asked = [_Job(digest(function, job), function, job) for job in jobs]
        results = {job.key: self._store.get(job.key) for job in asked}
        queue = [job for job in asked if results[job.key] is None]
        started, total = time.monotonic(), len(queue)

        def seconds() -> list[float]:
            return [(time.monotonic() - started) / max(1, total - len(queue))] * len(queue)

        with self._console.progress("Computing", total):
            for job, future in self._as_completed(queue, seconds):
                results[job.key] = self._keep(job.key, self._result(job, future))
                self._console.advance()
        return [results[job.key] for job in asked]

    def _as_completed(
        self, queue: list[_Job], seconds: Callable[[], list[float]]
    ) -> Iterator[tuple[_Job, Future[Any]]]:
        """Empty a queue that may grow meanwhile. ``seconds`` guesses at the jobs still to come."""
        running: dict[Future[Any], _Job] = {}
        while queue or running:
            if not running:
                self._executor.expect(seconds())
            while queue and len(running) < self._executor.slots:
                job = queue.pop(0)
                threads = [self._executor.threads] if job.unit else []
                running[self._executor.submit(job.function, *job.arguments, *threads)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future

    def _result(self, job: _Job, future: Future[Any]) -> Any:
        """Return a job's result, computed here if its worker declined it."""
        try:
            return future.result()
        except OtherCodeError as error:
            if not self._declined:
                self._console.say(str(error), "yellow")
            self._declined = True
        return job.function(*job.arguments)

    def _keep(self, key: str, result: object) -> Any:
        self._store.put(key, result)
        if (stored := self._store.get(key)) is None:
            raise FolderError(
                f"A result that was just written to {self._store.path(key).parent} cannot be read "
                "back. Check the disk, or choose another folder."
            )
        return stored

    def _is_ready(self, unit: Unit) -> bool:
        return all(key in self._fits or key in self._problems for key in unit.needs)

    def _prepare(self, unit: Unit) -> _Job | None:
        """Return the job for a unit, unless the store has it or it cannot be fitted."""
        try:
            for data, model in unit.needs:
                if (data, model) not in self._fits:
                    raise DdmxError(f"It needs {model} on {data}, which failed.")
            arguments = unit.trials, unit.model, unit.spec(self._fits), unit.options(self._seed)
        except DdmxError as error:
            self._fail(unit, error)
            return None
        key = self._keys(*arguments, type(unit.estimator.registered))
        if (fit := self._store.get(key)) is None:
            return _Job(key, fit_unit, arguments, unit)
        self._accept(unit, key, fit, "reused")
        return None

    def _collect(self, job: _Job, future: Future[Any]) -> None:
        unit, key = job.unit, job.key
        assert unit is not None
        try:
            fit = self._result(job, future)
        except Exception as error:
            self._fail(unit, error)
            return
        self._store.put(key, fit)
        self.computed.append(unit.key)
        self._accept(unit, key, fit, "fitted")

    def _accept(self, unit: Unit, key: str, fit: xr.DataTree, how: str) -> None:
        self._fits[unit.key], self.files[unit.key] = fit, self._store.path(key)
        problem = convergence_problem(fit)
        for data, model in unit.needs:
            if not problem and (data, model) in self._problems:
                problem = f"takes values from {model} on {data}, which did not converge."
        if problem:
            self._problems[unit.key] = f"{unit} {problem}"
        self._console.advance(f"{how} {unit}" + " (NOT CONVERGED)" * bool(problem))

    def _fail(self, unit: Unit, error: Exception) -> None:
        self._problems[unit.key] = f"{unit} failed: {explain(error)}"
        self._console.advance(f"FAILED {unit}")


def explain(error: Exception) -> str:
    """Return an error's message, with its type and place if ddmx did not foresee it."""
    if isinstance(error, DdmxError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    local = frames and error.__cause__ is None
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if local else ""
    return f"{type(error).__name__}: {error}{place}"
