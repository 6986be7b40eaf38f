"""The safeguarded Newton update, for entries whose M-step has no closed form.

Add up Q's gradient (..., p) and Hessian (..., p, p) in `accumulate`, in coordinates that have no
constraint. The leading axes are separate problems, such as components. Then, with
`local = Quadratic.of(at, gradient, hessian)`,

- `update` returns `local.peak`;
- `expected_loglik` is `local.value(x)`, and `expected_gradient` is `local.slope(x)`;
- `halve` returns the midpoint of two values in those same coordinates. That declares the step as
  one that may overshoot, and the engine halves it until the likelihood does not fall.

A start needs a `first_update` of its own, as one step from `blank` goes only part of the way.
Where the gradient and Hessian come from sufficient statistics, call `maximize` instead.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minorant.params.trees import Array

_REACH = 2.0  # the longest step along any one axis of the Hessian
_FLAT = 1e-14  # of the largest curvature: less than this is rounding
_MAX_STEPS = 100
_ON_BOUND = 1e-9
_SETTLED = 1e-6  # the next step would be about the square of this


class Quadratic(NamedTuple):
    """A concave model of Q around `at`, with Q's own gradient there."""

    at: Array  # (..., p)
    gradient: Array  # (..., p)
    curvature: Array  # (..., p, p): near a maximum, minus the Hessian
    step: Array  # (..., p), from `at` to the model's maximum

    @classmethod
    def of(
        cls, at: Array, gradient: Array, hessian: Array, metric: Array | None = None
    ) -> "Quadratic":
        """Along each axis of the Hessian, the model bends down, and enough to bound the step.

        `metric` (p, p) or (..., p, p) removes the units: it is positive definite, and a step s with
        sᵀ·metric·s = 1 is a large one. For coefficients, give the mean of xxᵀ over the rows. The
        default, the identity, suits logs and logits. A problem that is not finite takes no step.
        """
        usable = np.isfinite(gradient.sum(axis=-1) + hessian.sum(axis=(-2, -1)))
        if not usable.all():
            gradient = np.where(usable[..., None], gradient, 0.0)
            hessian = np.where(usable[..., None, None], hessian, 0.0)
        if metric is None:
            bends, axes = np.linalg.eigh(hessian)
            duals = axes
        else:
            root = np.linalg.cholesky(metric)
            whiten = np.linalg.inv(root)
            bends, axes = np.linalg.eigh(whiten @ hessian @ _transposed(whiten))
            axes, duals = _transposed(whiten) @ axes, root @ axes
        slopes, bends = _times(_transposed(axes), gradient), abs(bends)
        least = _FLAT * bends.max(axis=-1, keepdims=True) + 1e-300
        bends = np.maximum(np.maximum(bends, least), abs(slopes) / _REACH)
        curvature = (duals * bends[..., None, :]) @ _transposed(duals)
        return cls(at, gradient, curvature, _times(axes, slopes / bends))

    @property
    def peak(self) -> Array:
        return self.at + self.step

    def peak_within(self, lower: Array | float, upper: Array | float) -> Array:
        """The step stops at the first bound. From there, only the other coordinates move."""
        peak = self.peak
        if peak.shape[-1] == 1 or ((lower <= peak) & (peak <= upper)).all():
            return np.minimum(np.maximum(peak, lower), upper)
        free = np.where(self.step > 0, upper - self.at, self.at - lower) > _ON_BOUND
        hessian = -self.curvature * free[..., None] * free[..., None, :]
        rest = Quadratic.of(self.at, self.gradient * free, hessian).step * free
        step = np.where(free.all(axis=-1, keepdims=True), self.step, rest)
        room = np.maximum(np.where(step > 0, upper - self.at, self.at - lower), 0.0)
        shares = np.divide(room, abs(step), out=np.ones_like(step), where=abs(step) > room)
        return self.at + step * shares.min(axis=-1, keepdims=True)

    def value(self, x: Array) -> float:
        """The gain from `at` to `x`, summed over the problems."""
        return float(((x - self.at) * (self.gradient + self.slope(x))).sum() / 2)

    def slope(self, x: Array) -> Array:
        return self.gradient - _times(self.curvature, x - self.at)


def maximize(
    derivatives: Callable[[Array], tuple[Array, Array]],
    start: Array,
    lower: Array | float = -np.inf,
    upper: Array | float = np.inf,
) -> Array:
    """The maximum within the bounds, by Newton steps from a good `start` (..., p)."""
    x = np.clip(start, lower, upper)
    for _ in range(_MAX_STEPS):
        x, previous = Quadratic.of(x, *derivatives(x)).peak_within(lower, upper), x
        if abs(x - previous).max() < _SETTLED:
            break
    return x


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


def _transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)
