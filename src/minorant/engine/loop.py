"""The EM loop. Every fit of every model runs through `climb`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from minorant.engine.acceleration import Accelerator
from minorant.engine.checkpoint import Checkpoint, Saved
from minorant.engine.model import Model
from minorant.engine.point import Evaluator, Point
from minorant.engine.progress import showing_progress
from minorant.engine.result import AscentError, Interrupted, Record, Result, Status, Step, Trace
from minorant.engine.stopping import GainLeft, holds_up
from minorant.params.trees import Params, first_not_finite


@dataclass(frozen=True)
class Settings:
    """How one run goes; `em` documents the options.

    `split_gain(before, after)` gives (ΔQ, KL) for the trace.
    """

    tol: float = 1e-10
    max_iter: int = 10_000
    accelerate: bool = True
    callback: Callable[[Step], Any] | None = None
    split_gain: Callable[[Point, Point], tuple[float, float]] | None = None
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.tol, Real) or not self.tol >= 0:
            raise ValueError(f"tol must be a number, 0 or more, not {self.tol!r}")
        if not isinstance(self.max_iter, Integral) or self.max_iter < 0:
            raise ValueError(f"max_iter must be a whole number, 0 or more, not {self.max_iter!r}")


def climb(model: Model, data: Any, start: Params, settings: Settings) -> Result:
    """Run EM from `start`."""
    with showing_progress() as progress:
        checkpoint = settings.checkpoint if settings.max_iter else None
        saved = checkpoint.next_run(start, settings.max_iter) if checkpoint else None
        run = _Run(Evaluator(model, data), start, settings, saved)
        if saved and run.resume(saved):
            return run.result("converged")
        try:
            while run.n_iter < settings.max_iter:
                converged = run.step()
                point = run.point
                if checkpoint:
                    checkpoint.save(run.saved)
                progress.step(run.n_iter, point.loglik)
                step = Step(run.n_iter, point.params, point.loglik, point.stats)
                answer = settings.callback(step) if settings.callback else None
                if isinstance(answer, bool | np.bool_) and answer and not converged:
                    return run.result("interrupted")
                if converged:
                    return run.result("converged")
        except KeyboardInterrupt:
            raise Interrupted(run.result("interrupted")) from None
        return run.result("max_iter")


class _Run:
    """The state that one run carries from step to step."""

    def __init__(
        self, evaluator: Evaluator, start: Params, settings: Settings, saved: Saved | None
    ) -> None:
        self._evaluator, self._settings = evaluator, settings
        self._accelerator = Accelerator(evaluator, settings.tol) if settings.accelerate else None
        point = evaluator.at(saved.params if saved else start)
        if saved and settings.checkpoint:
            settings.checkpoint.confirm(saved, point.objective)
        if not math.isfinite(point.objective):
            raise ValueError(f"the log-likelihood at the start is {point.objective}")
        self._gain_left = GainLeft(settings.tol, point.objective)
        self._records = [Record(point.loglik, point.objective, accelerated=False)]
        # One assignment moves both, so that Ctrl-C cannot part a point from its place in the trace.
        self.point, self.n_iter = point, 0
        self._before_leaps: tuple[Point, int] | None = None
        self._slowest = math.nan

    @property
    def saved(self) -> Saved:
        return Saved(self.point.params, self._records[: self.n_iter + 1], self._slowest)

    def resume(self, saved: Saved) -> bool:
        """Take up the steps that led here, and tell whether the run had converged."""
        _, self._records, self._slowest = saved
        self.n_iter, converged = len(self._records) - 1, False
        self._gain_left = GainLeft(self._settings.tol, self._records[0].objective)
        for record in self._records[1:]:
            if record.accelerated:
                self._gain_left.after_leap(record.objective, self._slowest)
            converged = not record.accelerated and self._gain_left.after_plain_step(
                record.objective
            )
        return converged

    def step(self) -> bool:
        """Take one step, and tell whether the run has converged."""
        here = self.point
        may_leap = self.n_iter + 1 < self._settings.max_iter and not self._gain_left.confirming
        if self._accelerator and may_leap and (leap := self._accelerator.leap(here)):
            self._before_leaps = self._before_leaps or (here, self.n_iter)
            self._accept(leap.point, accelerated=True)
            self._gain_left.after_leap(leap.point.objective, leap.slowest)
            self._slowest = leap.slowest
            return False

        there = self._evaluator.step_from(here)
        gain = there.objective - here.objective
        if not math.isfinite(gain) or self._is_fall(here, gain):
            if self._before_leaps is None:
                raise AscentError(self._explain(there, gain), self.result("interrupted"))
            self._go_back(*self._before_leaps)
            return self.step()
        self._accept(there, accelerated=False)
        self._before_leaps = None
        return self._gain_left.after_plain_step(there.objective)

    def _go_back(self, point: Point, n_iter: int) -> None:
        """Leaps gained by breaking an undeclared constraint: go on warily, and then with none."""
        self.point, self.n_iter, self._before_leaps = point, n_iter, None
        tol, was_bold = self._settings.tol, self._accelerator and not self._accelerator.wary
        self._accelerator = Accelerator(self._evaluator, tol, wary=True) if was_bold else None
        self._gain_left = GainLeft(tol, point.objective)

    def _is_fall(self, here: Point, gain: float) -> bool:
        if holds_up(here.objective, gain):
            return False
        return gain < -10 * self._evaluator.noise(here)

    def _accept(self, point: Point, accelerated: bool) -> None:
        split = self._settings.split_gain
        parts = split(self.point, point) if split else ()
        self._records[self.n_iter + 1 :] = [
            Record(point.loglik, point.objective, accelerated, *parts)
        ]
        self.point, self.n_iter = point, self.n_iter + 1

    def _explain(self, there: Point, gain: float) -> str:
        what = "log-likelihood" if there.objective == there.loglik else "log-posterior"
        if entry := first_not_finite(there.params):
            event = f"the M-step made {entry} NaN or infinite"
        elif math.isfinite(gain):
            event = f"the {what} fell by {-gain:.3g}, from {self.point.objective:.10g}"
        else:
            event = f"the log-likelihood became {there.objective}"
        return (
            f"At step {self.n_iter + 1}, {event}. minorant.check_model can tell which step is "
            "wrong; the last good fit is on this error's .result"
        )

    def result(self, status: Status) -> Result:
        trace = Trace.of(self._records[: self.n_iter + 1], self._settings.split_gain is not None)
        point, n_passes = self.point, self._evaluator.n_passes
        return Result(point.params, point.loglik, status, self.n_iter, n_passes, trace, point.stats)
