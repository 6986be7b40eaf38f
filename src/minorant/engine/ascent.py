"""Numerical maximisation under declared constraints, for M-steps with no closed form."""

from collections.abc import Callable

import numpy as np

from minorant.params.layout import Layout
from minorant.params.trees import Array, Params

_MAX_STEPS = 50
_ROUNDING = 4 * np.finfo(float).eps


class FreeFunction:
    """A function of the parameters, seen as one of their free vector; −∞ where it fails."""

    def __init__(
        self,
        function: Callable[[Params], float],
        layout: Layout,
        gradient: Callable[[Params], Params] | None = None,
    ) -> None:
        self._function, self.layout, self._gradient = function, layout, gradient

    def __call__(self, free: Array) -> float:
        try:
            with np.errstate(all="ignore"):
                value = float(self._function(self.layout.from_free(free)))
        except (ArithmeticError, ValueError):
            return -np.inf
        return value if value < np.inf else -np.inf

    def gradient(self, free: Array, widths: Array) -> Array:
        """Exact if the model gives it, and else by central differences within `widths`."""
        if self._gradient is not None:
            with np.errstate(all="ignore"):
                return self.layout.pull_back(free, self._gradient(self.layout.from_free(free)))
        slopes = np.zeros(len(free))
        for i, step in enumerate(1e-3 * widths):
            rise = self(_moved(free, i, step)) - self(_moved(free, i, -step))
            slopes[i] = rise / (2 * step) if np.isfinite(rise) else 0.0
        return slopes

    def widths(self, free: Array) -> Array:
        """For each coordinate, about the move that bends the function by ½.

        On a log-likelihood that is a standard error, so steps in these widths are free of units.
        A coordinate on which the function is flat gets the width 1.
        """
        centre = self(free)
        return np.array([self._width(free, i, centre) for i in range(len(free))])

    def _width(self, free: Array, i: int, centre: float) -> float:
        least = max(1e-6, 1e4 * _ROUNDING * abs(centre))
        step = 1e-3 * (abs(free[i]) or 1.0)
        for _ in range(12):
            bend = abs(self(_moved(free, i, step)) + self(_moved(free, i, -step)) - 2 * centre)
            if least <= bend <= 1e6 * least:
                return step / np.sqrt(bend)
            step *= np.sqrt(1e3 * least / np.clip(bend, 1e-3 * least, 1e9 * least))
        return 1.0


def _moved(free: Array, i: int, step: float) -> Array:
    moved = free.copy()
    moved[i] += step
    return moved


def ascend(function: FreeFunction, free: Array, widths: Array) -> Array:
    """A local maximum above `free`, by quasi-Newton steps (L-BFGS) that never go down.

    SciPy's optimisers would stop at the first point where the function fails; this steps back.
    """
    value, slope = function(free), function.gradient(free, widths) * widths
    pairs: list[tuple[Array, Array]] = []  # moves, and the falls in slope along them
    for _ in range(_MAX_STEPS):
        move = _newton_move(slope, pairs)
        least = _ROUNDING * max(abs(value), 1.0)
        while move @ slope > least:
            reached = function(free + move * widths)
            if reached >= value + 1e-4 * (move @ slope):
                break
            move = move / 4
        else:
            break
        free, value = free + move * widths, reached
        previous, slope = slope, function.gradient(free, widths) * widths
        if move @ (previous - slope) > 0:
            pairs = [*pairs[-19:], (move, previous - slope)]
    return free


def _newton_move(slope: Array, pairs: list[tuple[Array, Array]]) -> Array:
    """The two-loop recursion of Nocedal (1980)."""
    direction, shares = slope, []
    for move, fall in reversed(pairs):
        shares.append(move @ direction / (move @ fall))
        direction = direction - shares[-1] * fall
    for (move, fall), share in zip(pairs, reversed(shares), strict=True):
        direction = direction + move * (share - fall @ direction / (move @ fall))
    return direction
