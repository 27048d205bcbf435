"""How a fit uses the cores. Its result never depends on them."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from importlib import import_module
from threading import Event
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from coverset._core.arrays import cores

Done = TypeVar("Done")

_n_jobs = ContextVar[int | None]("n_jobs", default=None)
_abandoned = ContextVar[Event | None]("abandoned", default=None)


@cache
def _thread_pools() -> ThreadpoolController:
    # It sees only the libraries that are loaded, and this loads SciPy's own BLAS. It also leaves
    # little for the threads of a fit to import, which they could not safely do at once.
    import_module("sklearn.base")
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """Our matrices are small: threads slow them down, and would make a fit depend on the cores."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@contextmanager
def obeying(n_jobs: int | None) -> Iterator[None]:
    """Keep our own models to one thread meanwhile, if `n_jobs` is 1."""
    token = _n_jobs.set(n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


def may_use_threads() -> bool:
    """Joblib gives each worker its share of the cores in `OMP_NUM_THREADS`, so that counts too."""
    return cores() > 1 and _n_jobs.get() != 1


@contextmanager
def aside(work: Callable[[], Done]) -> Iterator[Callable[[], Done]]:
    """A function that gives what `work` does, which another thread starts on now, if one may."""
    if not may_use_threads():
        yield work
        return
    abandoned = Event()

    def run() -> Done:
        _abandoned.set(abandoned)
        with one_blas_thread():  # some builds keep that limit for each thread
            return work()

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(copy_context().run, run).result
        finally:
            abandoned.set()


def in_halves(work: Callable[[int], Done], count: int) -> list[Done]:
    """`work` for each number below `count`. The later half is done `aside`."""
    half = (count + 1) // 2
    with aside(lambda: [work(k) for k in range(half, count)]) as later:
        return [work(k) for k in range(half)] + later()


def stop_if_abandoned() -> None:
    """End work that runs `aside` once nobody waits for it, so that Ctrl-C takes effect soon."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError
