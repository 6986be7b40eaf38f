"""When to stop: on the estimated gain that is left, not on the last change."""

import sys


class GainLeft:
    """Aitken's estimate, from the gains of consecutive plain steps."""

    def __init__(self, tol: float) -> None:
        self._tol = tol
        self._gains: list[float] = []
        self._slowest = 0.0
        self.confirming = False  # plain steps are wanted, to see whether the run has converged

    def after_leap(self, gain: float) -> None:
        self._gains = []
        self.confirming = gain < self._tol

    def after_plain_step(self, gain: float, objective: float) -> bool:
        """Whether the run has converged."""
        if self._tol == 0:
            return False
        if gain <= 4 * sys.float_info.epsilon * abs(objective):
            return True
        self._gains = [*self._gains[-2:], gain]
        if len(self._gains) < 3:
            return False
        self.confirming = False
        first, second, third = self._gains
        rate = max(second / first, third / second)
        if rate >= 1:
            return False
        self._slowest = max(self._slowest, rate)
        return gain / (1 - self._slowest) < self._tol
