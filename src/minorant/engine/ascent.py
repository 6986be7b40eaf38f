"""Numerical maximisation under declared constraints, for M-steps with no closed form."""

from collections.abc import Callable

import numpy as np

from minorant.engine.stopping import rounding
from minorant.params.constraints import Real
from minorant.params.layout import Layout
from minorant.params.trees import Array, Params

_ROUNDS, _STEPS = 10, 25  # each round begins with fresh widths
_BLIND_STEPS = 8  # whose gain is below rounding, so that only the gradient guides them
_SHARE_LEFT = 1e-14  # of an ascent's gain, at which it ends
_LONG_WAY = 1e3  # after a gain this large, the widths may mislead
_LONGEST_LOG_MOVE = 4.0


class FreeFunction:
    """A function of the parameters, seen as one of their free vector; −∞ where it fails."""

    def __init__(
        self,
        function: Callable[[Params], float],
        layout: Layout,
        gradient: Callable[[Params], Params] | None = None,
    ) -> None:
        self._function, self.layout, self._gradient = function, layout, gradient
        # A constrained coordinate is like a logarithm: free of units, and far from quadratic over
        # more than 1, however little the function bends.
        self.reach = np.ones(layout.size)
        for path, span in layout.slices.items():
            if isinstance(layout.constraints[path], Real):
                self.reach[span] = np.inf

    def __call__(self, free: Array) -> float:
        try:
            with np.errstate(all="ignore"):
                value = float(self._function(self.layout.from_free(free)))
        except (ArithmeticError, ValueError):
            return -np.inf
        return value if value < np.inf else -np.inf

    def gradient(self, free: Array, widths: Array, share: float = 1e-3) -> Array:
        """Exact if the model gives it, and else by central differences over `share` of `widths`."""
        if self._gradient is not None:
            with np.errstate(all="ignore"):
                return self.layout.pull_back(free, self._gradient(self.layout.from_free(free)))
        slopes = np.zeros(len(free))
        steps = share * np.minimum(widths, np.sqrt(widths) * self.reach)
        steps = np.maximum(np.minimum(steps, self.reach / 4), np.spacing(abs(free)))
        for i, step in enumerate((free + steps) - free):  # as they are after rounding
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
        least = max(1e-6, 1e4 * rounding(centre))
        step = 1e-3 * (abs(free[i]) or 1.0) if np.isinf(self.reach[i]) else 1e-2
        for _ in range(16):
            bend = abs(self(_moved(free, i, step)) + self(_moved(free, i, -step)) - 2 * centre)
            if least <= bend <= 1e6 * least:
                return step / np.sqrt(bend)
            if step >= self.reach[i] and bend < least:
                return step / np.sqrt(bend) if bend > 16 * rounding(centre) else 1.0
            step *= np.sqrt(1e3 * least / np.clip(bend, 1e-3 * least, 1e9 * least))
            step = min(step, self.reach[i])
        return 1.0


def _moved(free: Array, i: int, step: float) -> Array:
    moved = free.copy()
    moved[i] += step
    return moved


def ascend(function: FreeFunction, free: Array, widths: Array) -> Array:
    """A local maximum above `free`, by quasi-Newton steps (L-BFGS) that never go down.

    SciPy's optimisers would stop at the first point where the function fails; this steps back.
    """
    for _ in range(_ROUNDS):
        free, is_done = _round(function, free, widths)
        if is_done:
            break
        widths = function.widths(free)
    return free


def _round(function: FreeFunction, free: Array, widths: Array) -> tuple[Array, bool]:
    """Steps in one set of widths, and whether they reached the maximum.

    The gradient locates a maximum far better than values do. Slow EM needs that accuracy.
    """
    first = value = function(free)
    share = 4 * rounding(value) ** (1 / 3)  # it balances rounding against truncation
    slope, blind_steps = function.gradient(free, widths, share) * widths, 0
    pairs: list[tuple[Array, Array]] = []  # moves, and the falls in slope along them
    for _ in range(_STEPS):
        move, noise = _newton_move(slope, pairs), rounding(value)
        if not move @ slope > max((noise / share) ** 2, _SHARE_LEFT * (value - first)):
            return free, value - first < _LONG_WAY
        move = move / max(1.0, (abs(move) * widths / function.reach).max() / _LONGEST_LOG_MOVE)
        while (reached := function(free + move * widths)) < value + 1e-4 * (move @ slope) - noise:
            if not noise < move @ slope < np.inf:
                return free, value - first < _LONG_WAY
            move = move / 4
        blind_steps += move @ slope < noise
        free, value = free + move * widths, reached
        if blind_steps == _BLIND_STEPS:
            return free, True
        previous, slope = slope, function.gradient(free, widths, share) * widths
        if move @ (previous - slope) > 0:
            pairs.append((move, previous - slope))
    return free, False


def _newton_move(slope: Array, pairs: list[tuple[Array, Array]]) -> Array:
    """The two-loop recursion of Nocedal (1980)."""
    direction, shares = slope, []
    for move, fall in reversed(pairs):
        shares.append(move @ direction / (move @ fall))
        direction = direction - shares[-1] * fall
    for (move, fall), share in zip(pairs, reversed(shares), strict=True):
        direction = direction + move * (share - fall @ direction / (move @ fall))
    return direction
