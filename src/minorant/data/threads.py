"""Running tasks on several threads, with results that do not depend on how many."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, reduce
from numbers import Integral
from typing import Any, TypeVar

import numba
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_MAX_TASKS = 64  # of a fold; each one's total is held until all are done


@cache
def _usable_cores() -> int:
    # joblib knows a container's quota, and gives its workers their share through Numba's setting.
    return min(cpu_count(), numba.config.NUMBA_NUM_THREADS)


def thread_count(n_jobs: int | None) -> int:
    """None and −1 mean all usable cores, −2 all but one, and so on."""
    if n_jobs is None:
        return _usable_cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}")
    return n_jobs if n_jobs > 0 else max(_usable_cores() + 1 + n_jobs, 1)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each `process`, since threads do not survive a fork. They start on demand."""
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="minorant")


def in_order(task: Callable[[int], T], n_tasks: int, n_threads: int) -> list[T]:
    """`[task(i) for i in range(n_tasks)]`, on the caller's thread and up to `n_threads` in all.

    If tasks fail, the error raised is that of the first.
    """
    if min(n_tasks, n_threads) <= 1:
        return [task(i) for i in range(n_tasks)]
    results: list[Any] = [None] * n_tasks
    errors: dict[int, BaseException] = {}
    waiting = iter(range(n_tasks))

    def work() -> None:
        while not errors and (i := next(waiting, None)) is not None:
            try:
                results[i] = task(i)
            except BaseException as error:
                errors[i] = error

    workers = [_pool(os.getpid()).submit(work) for _ in range(min(n_tasks, n_threads) - 1)]
    work()
    wait([worker for worker in workers if not worker.cancel()])
    if errors:
        raise errors[min(errors)]
    return results


def fold(term: Callable[[int], T], n_terms: int, combine: Callable[[T, T], T], n_threads: int) -> T:
    """Combine `term(0)`, `term(1)`, … in order, in a tree that depends only on their number."""
    n_tasks = min(n_terms, _MAX_TASKS)

    def task(t: int) -> T:
        span = range(n_terms * t // n_tasks, n_terms * (t + 1) // n_tasks)
        return reduce(combine, map(term, span))

    return reduce(combine, in_order(task, n_tasks, n_threads))


def in_turns(
    task: Callable[[int, AbstractContextManager[None]], T], n_tasks: int, n_threads: int
) -> list[T]:
    """As `in_order`. Each task also gets its turn: they enter `with turn:` one by one, in order."""
    if min(n_tasks, n_threads) <= 1:
        return [task(i, nullcontext()) for i in range(n_tasks)]
    are_over = [threading.Event() for _ in range(n_tasks)]

    @contextmanager
    def turn(i: int) -> Iterator[None]:
        if i:
            are_over[i - 1].wait()
        yield
        are_over[i].set()

    def run(i: int) -> T:
        try:
            return task(i, turn(i))
        finally:  # a task that fails must not hold up the others
            are_over[i].set()

    return in_order(run, n_tasks, n_threads)


class _BlasLimit:
    """The limit is global, so the first fit to start sets it and the last to end lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._libraries = ThreadpoolController().select(user_api="blas")

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._holders == 0:
                self._limit = self._libraries.limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._limit.restore_original_limits()


@cache
def _blas_limit(process: int) -> _BlasLimit:
    return _BlasLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's idle threads spin after each call, and would take the cores from ours."""
    with _blas_limit(os.getpid()).held():
        yield
