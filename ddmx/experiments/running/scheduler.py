"""Get fits and other jobs done: from the store where possible, else on the executor."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

import xarray as xr

from ddmx.errors import DdmxError
from ddmx.experiments.output.console import Console
from ddmx.experiments.output.folder import FolderError
from ddmx.experiments.running.executors import Executor, OtherCodeError
from ddmx.experiments.running.store import Keys, Store
from ddmx.experiments.running.units import Key, Unit, convergence_problem, fit_unit


class Scheduler:
    """The fits of one run, what went wrong with any of them, and its parallel `map`."""

    def __init__(self, store: Store, executor: Executor, console: Console, seed: int) -> None:
        self._store, self._executor, self._console, self._seed = store, executor, console, seed
        self._keys = Keys()
        self._declined = False
        self.fits: dict[Key, xr.DataTree] = {}
        self.files: dict[Key, Path] = {}
        self.problems: dict[Key, str] = {}
        """A message for each fit that failed, did not converge or rests on one that did not."""
        self.computed: list[Key] = []
        """The fits that were not in the store."""

    def fit_all(self, units: dict[Key, Unit]) -> None:
        """Fit every unit, each as soon as those that it needs are done, the longest first."""
        needed = {key for unit in units.values() for key in unit.needs}
        waiting = sorted(units, key=lambda key: (key not in needed, -units[key].seconds))
        queue: list[tuple[Unit, str, tuple[Any, ...]]] = []
        running: dict[Future[Any], tuple[Unit, str, tuple[Any, ...]]] = {}
        with self._console.progress("Fitting", len(units)):
            while waiting or queue or running:
                while ready := [key for key in waiting if self._is_ready(units[key])]:
                    waiting = [key for key in waiting if key not in ready]
                    queue += [job for key in ready if (job := self._prepare(units[key]))]
                if not running:
                    left = [unit for unit, *_ in queue] + [units[key] for key in waiting]
                    self._executor.expect([unit.seconds for unit in left])
                while queue and len(running) < self._executor.slots:
                    unit, key, arguments = queue.pop(0)
                    future = self._executor.submit(fit_unit, *arguments, self._executor.threads)
                    running[future] = unit, key, arguments
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    self._collect(future, *running.pop(future))
        self._executor.rest()

    def map(self, function: Callable[..., Any], jobs: list[tuple[Any, ...]]) -> list[Any]:
        """Return ``function(*job)`` for each job, always as read back from the store."""
        digest = Keys()
        keys = [digest(function, job) for job in jobs]
        results = {key: self._store.get(key) for key in keys}
        queue = [(key, job) for key, job in zip(keys, jobs, strict=True) if results[key] is None]
        running: dict[Future[Any], tuple[str, tuple[Any, ...]]] = {}
        started, total = time.monotonic(), len(queue)
        with self._console.progress("Computing", total):
            while queue or running:
                if not running:
                    pace = (time.monotonic() - started) / max(1, total - len(queue))
                    self._executor.expect([pace] * len(queue))
                while queue and len(running) < self._executor.slots:
                    key, job = queue.pop(0)
                    running[self._executor.submit(function, *job)] = key, job
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    key, job = running.pop(future)
                    results[key] = self._keep(key, self._result(future, function, job))
                    self._console.advance()
        return [results[key] for key in keys]

    def finish(self) -> None:
        """Give back the workers' memory once there is nothing more for them to do."""
        self._executor.release()

    def _result(
        self, future: Future[Any], function: Callable[..., Any], job: tuple[Any, ...]
    ) -> Any:
        """Return a job's result, computed here if its worker declined it."""
        try:
            return future.result()
        except OtherCodeError as error:
            if not self._declined:
                self._console.say(str(error), "yellow")
            self._declined = True
        return function(*job)

    def _keep(self, key: str, result: object) -> Any:
        self._store.put(key, result)
        if (stored := self._store.get(key)) is None:
            raise FolderError(
                f"A result that was just written to {self._store.path(key).parent} cannot be read "
                "back. Check the disk, or choose another folder."
            )
        return stored

    def _is_ready(self, unit: Unit) -> bool:
        return all(key in self.fits or key in self.problems for key in unit.needs)

    def _prepare(self, unit: Unit) -> tuple[Unit, str, tuple[Any, ...]] | None:
        """Return the job for a unit, unless the store has it or it cannot be fitted."""
        try:
            for data, model in unit.needs:
                if (data, model) not in self.fits:
                    raise DdmxError(f"It needs {model} on {data}, which failed.")
            arguments = unit.trials, unit.model, unit.spec(self.fits), unit.options(self._seed)
        except DdmxError as error:
            self._fail(unit, error)
            return None
        key = self._keys(*arguments)
        if (fit := self._store.get(key)) is None:
            return unit, key, arguments
        self._accept(unit, key, fit, "reused")
        return None

    def _collect(self, future: Future[Any], unit: Unit, key: str, job: tuple[Any, ...]) -> None:
        try:
            fit = self._result(future, fit_unit, job)
        except Exception as error:
            self._fail(unit, error)
            return
        self._store.put(key, fit)
        self.computed.append((unit.data, unit.model))
        self._accept(unit, key, fit, "fitted")

    def _accept(self, unit: Unit, key: str, fit: xr.DataTree, how: str) -> None:
        name = unit.data, unit.model
        self.fits[name], self.files[name] = fit, self._store.path(key)
        doubtful = [
            f"{model} on {data}" for data, model in unit.needs if (data, model) in self.problems
        ]
        if problem := convergence_problem(fit):
            self.problems[name] = f"{unit} {problem}"
        elif doubtful:
            self.problems[name] = f"{unit} takes values from {doubtful[0]}, which did not converge."
        self._console.advance(f"{how} {unit}" + " (NOT CONVERGED)" * (name in self.problems))

    def _fail(self, unit: Unit, error: Exception) -> None:
        self.problems[unit.data, unit.model] = f"{unit} failed: {explain(error)}"
        self._console.advance(f"FAILED {unit}")


def explain(error: Exception) -> str:
    """Return an error's message, with its type and place if ddmx did not foresee it."""
    import traceback

    if isinstance(error, DdmxError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    local = frames and error.__cause__ is None
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if local else ""
    return f"{type(error).__name__}: {error}{place}"
