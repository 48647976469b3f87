"""The one adapter to nutpie's No-U-Turn sampler."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.parallel import Workers

LogDensity = Callable[[Floats], tuple[float, Floats]]
_STATISTICS = {
    "logp": "lp",
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
}


class Settings(NamedTuple):
    chains: int
    draws: int
    tune: int
    target_accept: float
    maxdepth: int = 10


def sample(
    log_density: LogDensity, size: int, settings: Settings, seed: int, workers: Workers
) -> tuple[Floats, dict[str, np.ndarray]]:
    """Return draws by (chain, draw), and the sampler's statistics under ArviZ's names.

    Chains start from a standard normal. An interrupt is raised, never returned as a short trace.
    """
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

    counter, done = itertools.count(1), [0]

    def keep(x: Floats) -> dict[str, Floats]:
        done[0] = next(counter)
        return {"x": x}

    model = from_pyfunc(
        size,
        lambda: log_density,
        lambda *seeds: keep,
        [np.dtype(float)],
        [(size,)],
        ["x"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).standard_normal(size),
    )
    running: Any = nutpie.sample(
        model,
        **settings._asdict(),
        cores=min(workers.threads, settings.chains),
        seed=int(np.random.SeedSequence(seed).generate_state(1)[0]),
        save_warmup=False,
        progress_bar=False,
        blocking=False,
    )
    with workers.progress(settings.chains * (settings.tune + settings.draws)) as show:
        trace = _wait(running, lambda: show(done[0]))
    draws = np.asarray(trace["posterior"]["x"])
    if draws.shape != (settings.chains, settings.draws, size) or np.isnan(draws).any():
        raise DdmxError("The sampler stopped before it had all its draws. Run the fit again.")
    return draws, {new: np.asarray(trace["sample_stats"][old]) for old, new in _STATISTICS.items()}


def _wait(running: Any, tick: Callable[[], None]) -> Any:
    while True:
        try:
            return running.wait(timeout=0.25)
        except TimeoutError:
            tick()
        except RuntimeError as error:
            raise DdmxError(f"The sampler failed: {error}") from error
        except BaseException:
            running.cancel()
            raise
