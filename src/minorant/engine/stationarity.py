"""Whether a fixed point of EM is a maximum, under constraints that nobody may have declared.

The gradient need not vanish across a sum of 1, a tie or a floor. Along the moves that the M-step
can make, it must.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from minorant.engine.model import Model, constraints
from minorant.engine.moves import Directions, room
from minorant.engine.point import Point
from minorant.engine.stopping import rounding
from minorant.params.constraints import PositiveDefinite, Simplex
from minorant.params.layout import UNDECLARED, constraints_of
from minorant.params.trees import Array, Params, Path, from_leaves, leaves, name_of

_WITNESSES = 3  # directions that a verdict needs
_LEAST_GAIN = 1e-5  # a move of a few thousandths of a standard error

Objective = Callable[[Params], float]


class Rise(NamedTuple):
    """A better point that differs in one leaf."""

    name: str
    gain: float
    params: Params


def safely(function: Objective, params: Params) -> float:
    """The value at parameters that EM did not produce; NaN if a user's code refuses them."""
    with np.errstate(all="ignore"), suppress(Exception):
        return float(function(params))
    return np.nan


def acts_as_probabilities(function: Objective, params: Params, path: Path) -> bool:
    """Whether scaling a leaf by c adds N·log c to a log-likelihood, as it does for weights."""
    values = leaves(params)
    if np.size(values[path]) < 2 or np.min(values[path]) < 0:
        return False
    a, b, c = (safely(function, from_leaves(values | {path: values[path] * k})) for k in (1, 8, 64))
    return b - a > 1e6 * rounding(a) and abs((c - b) / (b - a) - 1) < 1e-6


def evident_constraints(model: Any, data: Any, point: Point) -> Params:
    """The declared constraints, with the sums of 1 and the symmetry that the M-step keeps."""
    found, objective = constraints_of(point.params, constraints(model)), objective_of(model, data)
    simplex, definite = Simplex(), PositiveDefinite()
    for path, leaf in leaves(point.params).items():
        value = np.asarray(leaf)
        if found[path] is not UNDECLARED or value.ndim == 0:
            continue
        both = value, np.asarray(leaves(point.image)[path], dtype=float)
        sums_to_one = not any(map(simplex.violation, both))  # which may be chance
        if sums_to_one and acts_as_probabilities(objective, point.params, path):
            found[path] = simplex
        elif value.shape[-1] > 1 and not any(map(definite.violation, both)):
            found[path] = definite
    return from_leaves(found)


def objective_of(model: Any, data: Any) -> Objective:
    """The log-likelihood plus the log-prior, as a function of the parameters."""
    return lambda params: Point(model, params, data).objective


def find_rise(
    model: Model, data: Any, point: Point, objective: Objective, noise: float
) -> Rise | None:
    """A way up from the fixed point `point`, within what the M-step can reach."""
    least = max(_LEAST_GAIN, 1e3 * noise)
    found = []
    for direction in Directions(model, data, point):
        probes = {
            path: _probe(objective, point.params, path, move, least)
            for path, move in direction.items()
            if move.any()
        }
        slopes = np.array([slope for slope, _ in probes.values()])
        rises = [rise for _, rise in probes.values() if rise.gain > least]
        # Under a constraint that joins several leaves, their slopes cancel.
        if rises and abs(slopes.sum()) > 0.05 * abs(slopes).sum():
            found.append(max(rises, key=lambda rise: rise.gain))
    if len(found) < _WITNESSES:
        return None
    name = Counter(rise.name for rise in found).most_common(1)[0][0]
    return max((rise for rise in found if rise.name == name), key=lambda rise: rise.gain)


def _probe(
    objective: Objective, params: Params, path: Path, move: Array, least: float
) -> tuple[float, Rise]:
    """The slope along `move`, and the best gain that the slope accounts for."""
    values, centre = leaves(params), objective(params)
    value = np.asarray(values[path])

    def at(t: float) -> Params:
        return from_leaves(values | {path: (value + t * move)[()]})

    def odd_and_even(t: float) -> tuple[float, float]:
        ahead, behind = safely(objective, at(t)), safely(objective, at(-t))
        return (ahead - behind) / 2, abs((ahead + behind) / 2 - centre)

    t, best = 1.0, Rise(name_of(path), 0.0, params)
    while not (parts := odd_and_even(t))[1] < least / 10 and t > 1e-12:
        t /= 30
    slope, longest = parts[0] / t, (room(value)[move != 0] / abs(move[move != 0])).min() / 2
    while t < min(longest, 1e9):
        odd, even = odd_and_even(t)
        if abs(odd) - even > best.gain:
            best = Rise(best.name, abs(odd) - even, at(np.copysign(t, odd)))
        if not even < max(abs(odd), least):
            break
        t *= 3
    return float(np.nan_to_num(slope)), best
