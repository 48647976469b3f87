"""Independent jobs of a comparison, run on threads or by an experiment's own parallel map."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from ddmx.errors import FitWarning
from ddmx.parallel import Workers, count_cores

Mapper = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], list[Any]]
"""Returns ``[function(*job) for job in jobs]``, as `ddmx.experiments.Study.map` does."""


def run_jobs(
    function: Callable[..., Any],
    jobs: list[tuple[Any, ...]],
    n_jobs: int | None,
    mapper: Mapper | None,
) -> list[Any]:
    """Return ``function(*job)`` for each job, in order."""
    from threadpoolctl import threadpool_limits

    if mapper is not None:
        return mapper(function, jobs)
    # Both settings are global. Making them here means that no job can restore a looser one.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=FitWarning):
        return Workers(count_cores(n_jobs)).map(lambda job: function(*job), jobs)
