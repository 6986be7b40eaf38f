"""The verdict on a `JointModel`, from its `log_joint` alone and whatever the units."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minorant.engine.model import layout, log_prior
from minorant.engine.point import Point
from minorant.engine.stationarity import safely
from minorant.params.constraints import Positive, PositiveDefinite
from minorant.params.layout import constraints_of
from minorant.params.trees import Array, Params, Path, from_leaves, leaves, name_of, tree_map

_EMPTY = 1e-6  # rows
_LAST_BITS, _JOLT = 4, 1e-2  # a move of so many ulps must not change a row's log-likelihood so much
_RUNG, _FAR = 16.0, 2.0**128  # factors on an entry; powers of 2 are exact even on subnormals
_LEAST_SLOPE = 0.1  # in rows; one row under a vanishing variance gives ½


def degeneracies(model: Any, params: Params, stats: Any, data: Any) -> list[str]:
    weights = model.row_weights(data)
    unit = min(float(weights.mean()), 1.0)
    with np.errstate(all="ignore"):
        collapse = _runaway(model, params, data, unit) or _spike(model, params, data)
        empty = stats.counts < _EMPTY * unit
        idle = _idle_entries(model, params, data, empty) if empty.any() else []
    reasons = [collapse] if collapse else []
    if idle:
        classes = ", ".join(map(str, np.flatnonzero(empty)))
        reasons.append(f"no row is in class {classes}, so none bears on part of {', '.join(idle)}")
    return reasons


def _runaway(model: Any, params: Params, data: Any, unit: float) -> str | None:
    """A scale in whose logarithm the objective still rises in a straight line.

    Towards a bounded optimum, such as a rate of 0, that slope vanishes.
    """
    values = leaves(params)

    def objective(path: Path, chosen: Array, factor: float) -> float:
        scaled = from_leaves(values | {path: values[path] * np.where(chosen, factor, 1.0)})
        return safely(lambda at: Point(model, at, data).objective / unit, scaled)

    for path, constraint in constraints_of(params, model.constraints).items():
        value = np.asarray(values[path], dtype=float)
        if not isinstance(constraint, Positive | PositiveDefinite) or not (value > 0).any():
            continue
        for extreme, way in (value[value > 0].min(), 1), (value.max(), -1):
            if _rises_without_end(partial(objective, path, value == extreme), way):
                name = name_of(path, tuple(np.argwhere(value == extreme)[0]))
                return f"the likelihood has no bound, and {name} ran off to {extreme:.3g}"
    return None


def _rises_without_end(objective: Callable[[float], float], way_back: int) -> bool:
    if objective(_FAR**-way_back) < objective(1.0):  # not if NaN, past the range of floats
        return False
    # The nearest rungs are left out: a mean may not quite have reached its row.
    falls = -np.diff([objective(_RUNG ** (way_back * k)) for k in range(2, 6)])
    return bool(falls.min() > max(_LEAST_SLOPE * np.log(_RUNG), 0.99 * falls.max()))


def _spike(model: Any, params: Params, data: Any) -> str | None:
    """A class as narrow as rounding. An edge, such as a uniform's, is felt from one side only."""
    here, is_jolted = model.row_loglik(params, data), True
    signs = np.random.default_rng(0).choice
    moves = tree_map(lambda v: _LAST_BITS * np.spacing(v) * signs([-1, 1], np.shape(v)), params)
    for nudge in np.add, np.subtract:
        try:
            there = model.row_loglik(tree_map(nudge, params, moves), data)
        except (ArithmeticError, ValueError):  # the nudge crossed a bound
            return None
        is_jolted = is_jolted & (abs(there - here) > _JOLT)
    if not np.any(is_jolted):
        return None
    row = np.flatnonzero(data.row_weights)[np.argmax(is_jolted)]
    return f"a class has collapsed onto row {row}: only rounding limits its likelihood"


def _idle_entries(model: Any, params: Params, data: Any, empty: Array) -> list[str]:
    """Those with a coordinate that shapes only `empty` classes, and that no prior settles.

    A class with no parameters of its own, such as the extra zeros of a count, may well be empty.
    """
    space, joint = layout(model, params, hold_boundary=True), model.log_joint(params, data)
    free, prior = space.to_free(params), log_prior(model, params)

    def is_idle(i: int) -> bool:
        moved = space.from_free(free + 0.01 * (abs(free) + 1) * (np.arange(len(free)) == i))
        try:
            other = model.log_joint(moved, data)
        except (ArithmeticError, ValueError):
            return False
        change = np.where(np.isfinite(joint), other - joint, np.nan)
        spread = np.fmax.reduce(change[:, empty]) - np.fmin.reduce(change[:, empty])
        is_shaped = (spread > 1e-6).any() or np.isneginf(joint[:, empty]).all()
        is_felt = (abs(change[:, ~empty]) > 1e-9).any()
        return is_shaped and not is_felt and abs(log_prior(model, moved) - prior) < 1e-9

    spans = space.slices.items()
    return [repr(name_of(p)) for p, span in spans if any(map(is_idle, range(len(free))[span]))]
