"""Independent jobs on threads, since the kernels release the GIL, and their progress."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from ddmx.errors import DdmxError, FitWarning

Item = TypeVar("Item")
Result = TypeVar("Result")
Mapper = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], list[Any]]
"""Returns ``[function(*job) for job in jobs]``, as `ddmx.experiments.Study.map` does."""
ShowProgress = Callable[[int], None]
"""Takes the number of steps that are done."""


def count_cores(n_jobs: int | None) -> int:
    """Return the number of threads to use: all available cores for None or -1."""
    if n_jobs in (None, -1):
        from joblib import cpu_count

        return cpu_count()
    if not isinstance(n_jobs, int) or n_jobs < 1:
        raise DdmxError(f"n_jobs must be a positive number of cores, or None; got {n_jobs!r}.")
    return n_jobs


@dataclass(frozen=True)
class Workers:
    """How many threads a fit may use, and the label of its progress bars, if it shows any."""

    threads: int = 1
    label: str | None = None

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return ``function(item)`` for each item, in order."""
        with self.progress(len(items)) as show:
            if min(self.threads, len(items)) <= 1:
                return [(function(item), show(i + 1))[0] for i, item in enumerate(items)]
            pool = ThreadPoolExecutor(self.threads)
            try:
                return [(r, show(i + 1))[0] for i, r in enumerate(pool.map(function, items))]
            finally:
                pool.shutdown(cancel_futures=True)

    def progress(self, total: int | None) -> AbstractContextManager[ShowProgress]:
        """Show a bar of ``total`` steps, if there is a label."""
        if self.label is None or total == 1:
            return nullcontext(lambda done: None)
        return progress_bar(self.label, total)


def run_jobs(
    function: Callable[..., Any],
    jobs: list[tuple[Any, ...]],
    n_jobs: int | None,
    mapper: Mapper | None,
) -> list[Any]:
    """Return ``function(*job)`` for each job, from ``mapper`` or else on threads."""
    from threadpoolctl import threadpool_limits

    if mapper is not None:
        return mapper(function, jobs)
    # Both settings are global. Making them here means that no job can restore a looser one.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=FitWarning):
        return Workers(count_cores(n_jobs)).map(lambda job: function(*job), jobs)


@contextmanager
def progress_bar(title: str, total: int | None, console: Any = None) -> Iterator[ShowProgress]:
    """Show a bar on a rich ``console``, below any that it has, or else on standard error."""
    from rich import progress
    from rich.console import Console
    from rich.markup import escape

    columns = *progress.Progress.get_default_columns(), progress.TimeElapsedColumn()
    console = console or Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(escape(title), total=total)
        yield lambda done: bar.update(task, completed=done)
