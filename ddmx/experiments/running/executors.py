"""Where units of work run: in this process, in local worker processes, or on Dask."""

import gc
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property, lru_cache
from io import BytesIO
from typing import Any

import cloudpickle
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ddmx.errors import DdmxError
from ddmx.experiments.running.store import Keys
from ddmx.inference.estimators.registry import get_estimator, list_estimators, register_estimator
from ddmx.models.code.imports import from_source
from ddmx.models.code.libraries import is_library
from ddmx.models.registry import plugin_models, register
from ddmx.parallel import count_cores

# Starting a worker and importing the numerical libraries in it takes two to three seconds. The
# seconds of work that repay it, and the wait for a scheduler, are judgements.
WORTH_WORKERS = 8.0
CONNECT_SECONDS = 15
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class OtherCodeError(DdmxError):
    """A worker declined a job, because it would run other code than the job's key stands for."""


class Executor:
    """Runs each job in this process, when it is submitted."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self.slots = 1
        """How many jobs to keep in flight."""

    @property
    def threads(self) -> int:
        """The number of threads that one job may use."""
        return max(1, self.cores // self.slots)

    def expect(self, seconds: list[float]) -> None:
        """Announce the coming jobs, by roughly how long each would take on one core."""

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Start ``function(*args)``."""
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def rest(self) -> None:
        """Free the memory of idle workers. Later jobs start new ones if those repay it."""

    def close(self) -> None:
        """End the run: stop the workers that this executor started, whatever they are doing."""


class LocalExecutor(Executor):
    """Moves from this process to one worker per core once there is enough work to repay them.

    Each worker is a pool of its own, so that one that crashes takes only its own job with it.
    """

    def __init__(self, n_jobs: int | None) -> None:
        super().__init__(count_cores(n_jobs))
        self._drivers = ThreadPoolExecutor(self.cores)
        self._workers: dict[int, Any] = {}
        self._starting = threading.Lock()
        self._closed = False
        # Loky replaces a worker whose memory has grown, which loses nothing.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")

    def expect(self, seconds: list[float]) -> None:
        total = sum(seconds)
        repaid = bool(self._workers) or total >= WORTH_WORKERS
        # A job that outweighs the rest is better off with all the threads.
        abreast = round(total / max(seconds)) if total else len(seconds)
        self.slots = max(1, min(self.cores, abreast)) if repaid else 1

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        if self.slots == 1:
            return super().submit(function, *args)
        return self._drivers.submit(self._drive, _pack(function, args))

    def rest(self) -> None:
        while self._workers:
            self._workers.popitem()[1].shutdown(kill_workers=True)

    def close(self) -> None:
        with self._starting:
            self._closed = True
        self.rest()
        self._drivers.shutdown(cancel_futures=True)

    def _drive(self, payload: bytes) -> Any:
        driver = threading.get_ident()
        with self._starting:
            if self._closed:
                return None
            if driver not in self._workers:
                self._workers[driver] = ProcessPoolExecutor(
                    1,
                    initializer=_serve,
                    initargs=(os.getpid(), gc.get_threshold()),
                    env=dict.fromkeys(THREAD_VARIABLES, "1"),
                )
            future = self._workers[driver].submit(_unpack_and_call, payload)
        try:
            return future.result()
        except BrokenProcessPool:
            self._workers.pop(driver, None)
            raise DdmxError(
                "Its worker process died, perhaps for lack of memory. Try again with fewer jobs."
            ) from None


class DaskExecutor(Executor):
    """Runs jobs on a Dask cluster, which repeats those of a worker that it loses."""

    def __init__(self, client: Any) -> None:
        super().__init__(cores=1)
        self._held = ExitStack()
        if isinstance(client, str):
            client = self._held.enter_context(closing(_connect(client)))
        import dask

        # Under a default client, xarray would ask the scheduler for a lock on every array it saves.
        self._held.enter_context(dask.config.set(scheduler="threads"))
        self._executor = client.get_executor(pure=False)

    def expect(self, seconds: list[float]) -> None:
        # All jobs are queued at once, so that an adaptive cluster sees the demand.
        self.slots = max(1, len(seconds))

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        return self._executor.submit(_unpack_and_call, _pack(function, args))

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        self._held.close()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise DdmxError("A scheduler needs Dask: pip install 'ddmx[dask]'.") from None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DdmxError(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler`."
        ) from None


class _Pickler(cloudpickle.Pickler):
    """Also sends the caching decorators of a plug-in file, which cloudpickle alone cannot."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, cached_property):
            return cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is _CACHED and not is_library(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return lru_cache(**options)(function)


_CACHED: Any = type(_cached(abs, {}))


def _pack(function: Callable[..., Any], args: tuple[Any, ...]) -> bytes:
    """Pickle a job with its key and the user's models and estimators, which a worker lacks."""
    file, estimators = BytesIO(), [get_estimator(name) for name in list_estimators()]
    key = Keys()(function, args, *map(type, estimators))
    _Pickler(file).dump((plugin_models(), estimators, function, args, key))
    return file.getvalue()


def _unpack_and_call(payload: bytes) -> Any:
    with from_source():
        plugins, estimators, function, args, key = cloudpickle.loads(payload)
        for name, cls in plugins.items():
            register(name)(cls)
        for estimator in estimators:
            if estimator.name not in list_estimators():
                register_estimator(estimator)
    if Keys()(function, args, *(type(get_estimator(one.name)) for one in estimators)) != key:
        raise OtherCodeError(
            "A worker has another version of ddmx, of a library or of one of your modules, so its "
            "jobs run in this process. Restart Python after editing a module, and give every "
            "worker the same versions."
        )
    return function(*args)


def _serve(parent: int, collector: tuple[int, ...]) -> None:
    """Leave Ctrl-C to the parent, and exit as soon as the parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(*collector)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
