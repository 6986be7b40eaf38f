"""The set that a fit really lies in: constraints left undeclared, and entries on their bounds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minorant.engine.model import constraints, held
from minorant.engine.point import Evaluator, Point
from minorant.params.constraints import Constraint, PositiveDefinite, Simplex
from minorant.params.layout import UNDECLARED, constraints_of
from minorant.params.trees import Array, Params, Path, from_leaves, leaves

_NEAR = 1e-3  # of the range of a probability
_NO_LOSS = 1e-4  # of log-likelihood


class _Probe:
    """How much the objective, over `unit`, rises when one leaf takes another value."""

    def __init__(self, model: Any, data: Any, point: Point, unit: float) -> None:
        self._evaluator, self._point, self._unit = Evaluator(model, data), point, unit

    def __call__(self, path: Path, value: Array) -> float:
        params = from_leaves(leaves(self._point.params) | {path: value[()]})
        try:
            with np.errstate(all="ignore"):
                rise = self._evaluator.at(params).objective - self._point.objective
        except (ArithmeticError, ValueError):
            return -np.inf
        return rise / self._unit if np.isfinite(rise) else -np.inf


def evident_constraints(model: Any, data: Any, point: Point, unit: float) -> Params:
    """The declared constraints, with the sums of 1 and the symmetry that the M-step keeps."""
    found, probe = (
        constraints_of(point.params, constraints(model)),
        _Probe(model, data, point, unit),
    )
    simplex, definite = Simplex(), PositiveDefinite()
    for path, leaf in leaves(point.params).items():
        value = np.asarray(leaf)
        if found[path] is not UNDECLARED or value.ndim == 0:
            continue
        both = value, np.asarray(leaves(point.image)[path], dtype=float)
        # A sum of 1 may be chance. It is a constraint if the likelihood pulls against it.
        if not any(map(simplex.violation, both)) and probe(path, value * (1 - 1e-6)) < -1e-7:
            found[path] = simplex
        elif value.shape[-1] > 1 and not any(map(definite.violation, both)):
            found[path] = definite
    return from_leaves(found)


def on_boundary(model: Any, data: Any, point: Point, declared: Params, unit: float) -> Params:
    """Masks of the entries whose maximum lies on a bound.

    EM only approaches a bound, so no distance marks it: a probability of 1e-7 may be real. An
    entry is on its bound if nothing is lost by moving it there.
    """
    probe, fixed, masks = _Probe(model, data, point, unit), leaves(held(model)), {}
    for path, constraint in leaves(declared).items():
        value = np.asarray(leaves(point.params)[path], dtype=float)
        is_free = ~np.broadcast_to(fixed.get(path, False), value.shape)
        if isinstance(constraint, Simplex):
            is_free = is_free & constraint.support
        mask = np.array(is_free & constraint.on_boundary(value))
        bound = np.where(
            constraint.upper - value < value - constraint.lower, constraint.upper, constraint.lower
        )
        if isinstance(constraint, Simplex):
            bound = np.zeros(value.shape)  # an entry reaches 1 only when the others reach 0
        near = abs(value - bound) < _NEAR * (constraint.upper - constraint.lower)
        for i in np.flatnonzero(near & is_free & ~mask):
            rise = _rise_along(probe, path, constraint, value, i, bound.flat[i])
            mask.flat[i] = rise(1e-3) > -_NO_LOSS and _matters(rise, constraint)
        if isinstance(constraint, Simplex):
            alone = (is_free & ~mask).sum(axis=-1, keepdims=True) == 1
            mask |= is_free & alone & mask.any(axis=-1, keepdims=True)
        masks[path] = mask
    return from_leaves(masks)


def _rise_along(
    probe: _Probe, path: Path, constraint: Constraint, value: Array, i: Any, bound: float
) -> Callable[[float], float]:
    """The rise as a function of the factor on the distance of entry `i` from its bound."""

    def rise(factor: float) -> float:
        moved = value.copy()
        moved.flat[i] = bound + factor * (value.flat[i] - bound)
        if isinstance(constraint, Simplex):
            moved /= moved.sum(axis=-1, keepdims=True)
        return probe(path, moved)

    return rise


def _matters(rise: Callable[[float], float], constraint: Constraint) -> bool:
    """A positive entry has no scale on which to be near 0, so it may just have no effect."""
    if np.isfinite(constraint.upper - constraint.lower):
        return True
    return any(rise(10.0**power) < -_NO_LOSS for power in (2, 8, 32, 128, 300))
