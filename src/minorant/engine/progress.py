"""Progress on standard error: a bar at a terminal once work grows long, or lines on request."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_QUIET_SECONDS = 2.0


class Progress:
    """Shared by a task and all the fits inside it, so that there is one display."""

    def __init__(self, verbose: int | None, interval: int) -> None:
        self._interval = interval if verbose else 0
        self._wants_bar = verbose is None and sys.stderr is not None and sys.stderr.isatty()
        self._due = time.monotonic() + _QUIET_SECONDS
        self._bar: Any = None
        self._task, self._done = "Fitting", 0
        self._total: int | None = None

    def count(self, task: str, done: int, total: int) -> None:
        """Report that `done` of the `total` fits of `task` are finished."""
        self._task, self._done, self._total = task, done, total
        if self._interval:
            print(f"{task}: {done} of {total}", file=sys.stderr)

    def step(self, iteration: int, loglik: float) -> None:
        """Report an accepted step of the running fit."""
        if self._interval and iteration % self._interval == 0:
            print(_describe(iteration, loglik), file=sys.stderr)
        elif self._wants_bar and time.monotonic() > self._due:
            self._due = time.monotonic() + 0.1
            self._draw(_describe(iteration, loglik))

    def _draw(self, detail: str) -> None:
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=20),
                progress.TextColumn("{task.fields[detail]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task("", total=None, detail="")
            self._bar.start()
        self._bar.update(
            0, description=self._task, completed=self._done, total=self._total, detail=detail
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def _describe(iteration: int, loglik: float) -> str:
    return f"step {iteration}, log-likelihood {loglik:.6f}"


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def showing_progress(verbose: int | None = None, interval: int = 10) -> Iterator[Progress]:
    """The display of the task that is running, or a new one.

    `verbose`: None for a bar at a terminal, 0 for silence, 1 for a line every `interval` steps.
    """
    if (running := _current.get()) is not None:
        yield running
        return
    progress = Progress(verbose, interval)
    token = _current.set(progress)
    try:
        yield progress
    finally:
        _current.reset(token)
        progress.close()
