"""The set that a fit really lies in: constraints left undeclared, and entries on their bounds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minorant.engine.model import held
from minorant.engine.point import Point
from minorant.engine.stationarity import objective_of, safely
from minorant.params.constraints import Constraint, Simplex
from minorant.params.trees import Array, Params, Path, from_leaves, leaves

_NEAR = 1e-3  # of the range of a probability
_NOTHING = 1e-150  # a share whose logarithm is still finite
_NO_LOSS = 1e-4  # of log-likelihood


def on_boundary(model: Any, data: Any, point: Point, declared: Params, unit: float) -> Params:
    """Masks of the entries whose maximum lies on a bound.

    EM only approaches a bound, so no distance marks it: a probability of 1e-7 may be real. An
    entry is on its bound if nothing is lost by moving it there.
    """
    values, fixed, objective = leaves(point.params), leaves(held(model)), objective_of(model, data)

    def loses(path: Path, value: Array) -> bool:
        there = safely(objective, from_leaves(values | {path: value[()]}))
        return not there > point.objective - _NO_LOSS * unit

    masks = {}
    for path, constraint in leaves(declared).items():
        value = np.asarray(values[path], dtype=float)
        is_free = ~np.broadcast_to(fixed.get(path, False), value.shape)
        masks[path] = _leaf_on_boundary(constraint, value, is_free, partial(loses, path))
    return from_leaves(masks)


def _leaf_on_boundary(
    constraint: Constraint, value: Array, is_free: Array, loses: Callable[[Array], bool]
) -> Array:
    lower, upper = constraint.lower, constraint.upper
    bounds = np.where(upper - value < value - lower, upper, lower)
    is_simplex = isinstance(constraint, Simplex)
    if isinstance(constraint, Simplex):
        # An entry reaches 1 only when the others reach 0.
        is_free, bounds = is_free & constraint.support, np.zeros(value.shape)

    def moved(i: Any, factor: float) -> Array:
        """`value`, with the distance of entry `i` from its bound multiplied."""
        result = value.copy()
        result.flat[i] = bounds.flat[i] + factor * (float(value.flat[i]) - float(bounds.flat[i]))
        return result / result.sum(axis=-1, keepdims=True) if is_simplex else result

    mask = np.array(is_free & constraint.on_boundary(value))
    for i in np.flatnonzero(is_free & ~mask & (abs(value - bounds) < _NEAR * (upper - lower))):
        mask.flat[i] = not loses(moved(i, 1e-3))
        # On a half-line nothing is near or far, so the entry may simply have no effect.
        if mask.flat[i] and np.isinf(upper - lower):
            mask.flat[i] = any(loses(moved(i, 10.0**power)) for power in (2, 8, 32, 128, 256))
    if np.isfinite(lower) and np.isinf(upper):  # the far end is a bound too, as for a t's df
        for i in np.flatnonzero(is_free & ~mask):
            if not loses(moved(i, 1e3)):
                mask.flat[i] = any(loses(moved(i, 10.0**-power)) for power in (2, 8, 16))
    if is_simplex:
        alone = (is_free & ~mask).sum(axis=-1, keepdims=True) == 1
        mask |= is_free & alone & mask.any(axis=-1, keepdims=True)
    return mask


def emptied(model: Any, params: Params, declared: Params, bounded: Params) -> Params | None:
    """`params` with the shares that run to 0 taken there; None if there are none.

    Otherwise a class with a trace of weight would seem to tell of its own parameters.
    """
    values, masks, fixed, changed = leaves(params), leaves(bounded), leaves(held(model)), {}
    for path, constraint in leaves(declared).items():
        value = values[path]
        if isinstance(constraint, Simplex) and (empty := masks[path] & (value < _NEAR)).any():
            kept = np.where(empty, np.minimum(value, _NOTHING), value)
            heirs = np.where(empty | fixed.get(path, False), 0.0, value)
            heirs /= heirs.sum(axis=-1, keepdims=True) + _NOTHING
            changed[path] = kept + heirs * (value - kept).sum(axis=-1, keepdims=True)
    return from_leaves(values | changed) if changed else None


def has_vanishing_scale(declared: Params, bounded: Params) -> bool:
    """Whether an entry on the boundary could be a variance."""
    masks = leaves(bounded)
    return any(np.isinf(c.upper) and masks[path].any() for path, c in leaves(declared).items())
