"""Threads for work whose kernels release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from ddmx.errors import DdmxError

Item = TypeVar("Item")
Result = TypeVar("Result")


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

    @contextmanager
    def progress(self, total: int | None) -> Iterator[Callable[[int], None]]:
        """Show a bar, and yield a function that takes how much of ``total`` is done."""
        if self.label is None or total == 1:
            yield lambda done: None
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(self.label), total=total)
            yield lambda done: bar.update(task, completed=done)
