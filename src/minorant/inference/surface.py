"""The objective around a maximum, and its derivatives in free coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minorant.engine.ascent import FreeFunction
from minorant.engine.model import log_prior
from minorant.engine.point import Point
from minorant.params.cached import cached_property
from minorant.params.layout import Layout
from minorant.params.trees import Array, Params, flatten

_SHORT_STEP = 1e-3  # in widths
_TOO_STEEP = 100.0  # a ratio of widths
_LEAST_ULPS = 1e4  # in a step, so that a large offset does not round it away


class Surface:
    """The objective over `unit`, as a function of a move away from `point`.

    A move is in widths: 1 in a coordinate is about its standard error, were all else known, the
    latent variables included. So nothing here depends on the units or the offset of the data.

    Beside a variance of 0, Q is so much steeper than L that its rounding hides L's curvature.
    `doubt_q` asks to look for that, and then to do without Q.
    """

    def __init__(
        self, model: Any, data: Any, point: Point, layout: Layout, unit: float, doubt_q: bool
    ) -> None:
        self.model, self.data, self.layout, self.unit = model, data, layout, unit
        self.size, self.height = layout.size, point.objective / unit
        self._centre = layout.to_free(point.params)
        self._objective = self._scaled(lambda at: Point(model, at, data).objective)
        self.uses_q = getattr(model, "expected_loglik", None) is not None
        self._uses_gradient = getattr(model, "expected_gradient", None) is not None
        guide = self._bound(point.stats) if self.uses_q else self._objective
        self._widths = guide.widths(self._centre)
        if doubt_q and self.uses_q:
            widths = self._objective.widths(self._centre)
            if (widths > _TOO_STEEP * self._widths).any():
                self._widths, self.uses_q, self._uses_gradient = widths, False, False
        self.resolution = np.spacing(abs(self._centre)) / self._widths
        least = np.minimum(_LEAST_ULPS * self.resolution, 1.0)
        # A first difference can take short steps. A second must outgrow the rounding of L.
        self.steps = np.maximum(_SHORT_STEP, least)
        self.long_step = float(np.clip(3e-4 * np.sqrt(abs(self.height)), 3e-3, 0.3))
        self._long_steps = np.maximum(self.long_step, least)

    def _scaled(self, function: Callable[[Params], float]) -> FreeFunction:
        return FreeFunction(lambda at: function(at) / self.unit, self.layout)

    def _bound(self, stats: Any) -> FreeFunction:
        model = self.model
        return self._scaled(lambda at: model.expected_loglik(at, stats) + log_prior(model, at))

    def _free(self, move: Array) -> Array:
        return self._centre + move * self._widths

    def __call__(self, move: Array) -> float:
        return self._objective(self._free(move))

    def params(self, move: Array) -> Params:
        return self.layout.from_free(self._free(move))

    def em_step(self, move: Array) -> Array:
        """Where EM goes from `move`."""
        image = Point(self.model, self.params(move), self.data).image
        return (self.layout.to_free(image) - self._centre) / self._widths

    def either_side(self, i: int) -> tuple[Params, Params]:
        """The parameters `steps[i]` ahead and behind in coordinate `i`."""
        move = _axis(self.steps, i)
        return self.params(move), self.params(-move)

    @cached_property
    def jacobian(self) -> Array:
        """(entries, p)."""
        jacobian = np.empty((len(flatten(self.params(np.zeros(self.size)))), self.size))
        for i, step in enumerate(self.steps):
            ahead, behind = map(flatten, self.either_side(i))
            jacobian[:, i] = (ahead - behind) / (2 * step)
        return jacobian

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient (p,) and the Hessian (p, p); not finite where the model fails."""
        with np.errstate(all="ignore"):
            if self._uses_gradient:
                return self._from_gradient_of_q()
            if self.uses_q:
                return self._from_q()
            return differences(self, self._long_steps)

    def _stats(self, move: Array) -> Any:
        return Point(self.model, self.params(move), self.data).stats

    def _from_gradient_of_q(self) -> tuple[Array, Array]:
        """The gradient of Q(· | θ) at θ is that of L, and differencing it is Oakes's identity."""

        def score(move: Array) -> Array:
            in_entries = self.model.expected_gradient(self.params(move), self._stats(move))
            return self.layout.pull_back(self._free(move), in_entries) * self._widths / self.unit

        gradient, hessian = score(np.zeros(self.size)), np.empty((self.size, self.size))
        for i, step in enumerate(self.steps):
            move = _axis(self.steps, i)
            hessian[i] = (score(move) - score(-move)) / (2 * step)
        hessian = (hessian + hessian.T) / 2
        if getattr(self.model, "log_prior", None) is None:
            return gradient, hessian
        prior = self._scaled(self.model.log_prior)
        slopes, bends = differences(lambda m: prior(self._free(m)), self._long_steps, sparse=True)
        return gradient + slopes, hessian + bends

    def _from_q(self) -> tuple[Array, Array]:
        steps = self._long_steps

        def score(move: Array, count: int) -> Array:
            bound, asides = self._bound(self._stats(move)), np.diag(steps)[:count]
            rises = [bound(self._free(move + a)) - bound(self._free(move - a)) for a in asides]
            return np.array(rises) / (2 * steps[:count])

        hessian = np.empty((self.size, self.size))
        for i, step in enumerate(steps):
            move = _axis(steps, i)
            row = (score(move, i + 1) - score(-move, i + 1)) / (2 * step)
            hessian[i, : i + 1] = hessian[: i + 1, i] = row
        return score(np.zeros(self.size), self.size), hessian


def _axis(steps: Array, i: int) -> Array:
    move = np.zeros(len(steps))
    move[i] = steps[i]
    return move


def differences(
    function: Callable[[Array], float], steps: Array, sparse: bool = False
) -> tuple[Array, Array]:
    """The gradient and the Hessian at 0, from p² + p + 1 values.

    With `sparse`, runs of coordinates are first moved together, and skipped if that shows no
    interaction. A prior, which is a sum of small terms, then needs far fewer values.
    """
    size = len(steps)
    centre = function(np.zeros(size))
    ups, downs = (np.array([function(m) for m in sign * np.diag(steps)]) for sign in (1, -1))
    bends = ups + downs - 2 * centre
    hessian = np.diag(bends)
    rounding = 64 * np.spacing(abs(centre))
    uneven = steps * np.random.default_rng(0).uniform(0.5, 1.0, size)  # so that nothing cancels

    def bend(move: Array) -> float:
        return function(move) + function(-move) - 2 * centre

    run = max(int(np.sqrt(size)), 1)
    for start in range(0, size, run):
        together = np.where(np.arange(size) // run == start // run, uneven, 0.0)
        own_bend = bend(together) if sparse else 0.0
        for i in range(start + 1, size):
            move = _axis(steps, i)
            if sparse and abs(bend(together + move) - own_bend - bends[i]) <= rounding:
                continue
            for j in range(start, min(start + run, i)):
                mixed = (bend(move + _axis(steps, j)) - bends[i] - bends[j]) / 2
                hessian[i, j] = hessian[j, i] = mixed
    return (ups - downs) / (2 * steps), hessian / np.outer(steps, steps)
