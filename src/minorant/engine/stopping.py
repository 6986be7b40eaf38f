"""When to stop: on the estimated gain that is left, not on the last change."""

import math
import sys

_PLAIN_ROUNDING = 1e-11  # a relative fall this small is rounding in any model
_RELATIVE_ROUNDING = 4 * sys.float_info.epsilon
_CLEAR = 16  # a difference of gains gives a rate once it is this many rounding errors
_HIDDEN_SHARE = 1e-3  # of tol: a steady gain this large must not go unseen beneath faster ones
_QUIET_STEPS = 3  # after leaps, this many steps together must gain less than tol


def rounding(objective: float, floor: float = 1.0) -> float:
    """The least gain that differs from a rounding error.

    An objective below `floor` is taken for a sum of terms of that size, which cancel. Stopping
    uses no floor, since tiny weights make every term tiny.
    """
    return _RELATIVE_ROUNDING * max(abs(objective), floor)


def holds_up(objective: float, gain: float) -> bool:
    """Whether a step from `objective` lost no more than rounding. A gain of NaN did."""
    return gain >= -_PLAIN_ROUNDING * max(abs(objective), 1.0)


class GainLeft:
    """Watches the objective after each accepted step. Only a plain step can end a run."""

    def __init__(self, tol: float, objective: float) -> None:
        self._tol = tol
        self._objectives = [objective]
        self._since_leap = [objective]
        self._slowest: float | None = None  # known once there has been a leap
        self.confirming = False  # a plain step is wanted, to see whether the run has converged

    def after_leap(self, objective: float, slowest: float) -> None:
        """`slowest` is the number of plain steps over which the slowest direction decays."""
        self._objectives.append(objective)
        self._since_leap, self._slowest = [objective], slowest
        self.confirming = self._tol > 0 and self._is_quiet(slowest)

    def after_plain_step(self, objective: float) -> bool:
        """Whether the run has converged."""
        gain = objective - self._objectives[-1]
        self._objectives.append(objective)
        self._since_leap.append(objective)
        self.confirming = False
        noise = rounding(objective, floor=0)
        if self._tol == 0 or gain > max(self._tol, noise):
            return False
        falls_fast = 2 * _aitken(self._since_leap, noise, _HIDDEN_SHARE * self._tol) < self._tol
        if self._slowest is None:
            return falls_fast
        if len(self._since_leap) > _QUIET_STEPS and not falls_fast:
            return False
        # After a leap, fast directions hide slow ones, so the rate of plain gains would mislead.
        # Suppose instead that all of this gain came from the slowest direction.
        is_small = gain <= noise or gain * self._slowest < self._tol
        return is_small and self._is_quiet(self._slowest)

    def _is_quiet(self, slowest: float) -> bool:
        first, *_, last = self._objectives[-_QUIET_STEPS - 1 :]
        noise = rounding(last, floor=0)
        # Where rounding hides the gain of a plain step, this is the only test, so it is stricter.
        allowed = self._tol if noise * slowest < self._tol else self._tol / 10
        return last - first <= max(allowed, noise)


def _aitken(objectives: list[float], noise: float, hidden: float) -> float:
    """The gain left after these plain steps if gains go on falling geometrically; else infinity.

    In a slow run, single gains differ by less than their rounding errors long before the end, so
    the rate comes from the shortest blocks of steps whose gains clearly differ. It counts only if
    they hold no steady part as large as `hidden`.
    """
    block, last = 1, objectives[-1] - objectives[-2]
    while 3 * block < len(objectives):
        a, b, c, d = objectives[-1 - 3 * block :: block]
        first, second, last = b - a, c - b, d - c
        if abs(second - last) > _CLEAR * noise:
            if last <= noise or min(first, second) <= 0:
                break
            rate = last / second
            # A steady gain beneath falling ones, as on a plateau, would make the rate rise.
            surprise = last - second * second / first
            settled = rate < 1 and surprise < max(hidden * (1 - rate) ** 2, noise)
            return last * rate / (1 - rate) if settled else math.inf
        block *= 2
    return 0.0 if last <= noise else math.inf
