"""Whether a fixed point of EM is a maximum, under constraints that nobody may have declared.

The gradient need not vanish across a sum of 1, a tie or a floor. But the M-step knows them all:
when its statistics are shaken a little, it moves only in directions that the model allows. Along
those, the slope must be 0.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from minorant.engine.model import Model, constraints, layout, m_step, project
from minorant.engine.point import Point
from minorant.engine.stopping import rounding
from minorant.params.constraints import TOLERANCE, Elementwise, PositiveDefinite, Simplex
from minorant.params.layout import UNDECLARED, constraints_of
from minorant.params.trees import Array, Params, Path, from_leaves, leaves, name_of

_SHAKE = 1e-6  # relative
_DIRECTIONS, _WITNESSES = 8, 3  # tried, and needed for a verdict
_LEAST_GAIN = 1e-5  # a move of a few thousandths of a standard error
_MOST_SCALARS = 12  # among which to look for a sum of 1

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
    return lambda params: Point(model, params, data).objective


def unit_sums(value: Array) -> list[tuple[int, ...]]:
    """The sets of axes over which an array's entries are probabilities."""
    sets = [s for size in range(value.ndim) for s in combinations(range(value.ndim), size + 1)]
    return [s for s in sets if (value >= 0).all() and (abs(value.sum(s) - 1) <= TOLERANCE).all()]


def is_symmetric(value: Any) -> bool:
    is_square = np.ndim(value) > 1 and value.shape[-1] == value.shape[-2]
    return is_square and np.allclose(value, value.mT, rtol=TOLERANCE, atol=0)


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
    slope, longest = parts[0] / t, (_room(value)[move != 0] / abs(move[move != 0])).min() / 2
    while t < min(longest, 1e9):
        odd, even = odd_and_even(t)
        if abs(odd) - even > best.gain:
            best = Rise(best.name, abs(odd) - even, at(np.copysign(t, odd)))
        if not even < max(abs(odd), least):
            break
        t *= 3
    return float(np.nan_to_num(slope)), best


def _room(value: Array) -> Array:
    """Each entry's distance from 0 and 1, where those may be bounds."""
    if value.min() < 0:
        return np.full(value.shape, np.inf)
    return np.minimum(value, abs(1 - value)) if value.max() <= 1 + TOLERANCE else value


class Directions:
    """Up to `count` small moves that the model allows at a point, each as a dict of leaves."""

    def __init__(self, model: Model, data: Any, point: Point, count: int = _DIRECTIONS) -> None:
        self._count = count
        self._model, self._data, self._point = model, data, point
        self._rng = np.random.default_rng(0)
        self._values = {path: np.asarray(v, float) for path, v in leaves(point.params).items()}
        self._space = layout(model, point.params, hold_boundary=True)
        self._still = {path: np.zeros(v.shape, dtype=bool) for path, v in self._values.items()}
        for _ in range(_DIRECTIONS):
            with np.errstate(all="ignore"), suppress(Exception):
                self._find_still_entries()

    def _nearby(self, size: float) -> Params:
        free = self._space.to_free(self._point.params)
        return self._space.from_free(free + size * (abs(free) + 1e-3) * self._noise(free.shape))

    def _noise(self, shape: tuple[int, ...]) -> Array:
        return self._rng.standard_normal(shape)

    def _find_still_entries(self) -> None:
        """Those that the M-step hands back as it gets them, and leaves that `project` limits."""
        nearby = self._nearby(1e-2)
        given, projected = leaves(nearby), leaves(project(self._model, nearby))
        for path in self._still:
            self._still[path] |= not np.array_equal(given[path], projected[path])
        image = leaves(Point(self._model, nearby, self._data).image)
        for path, value in self._values.items():
            self._still[path] |= (given[path] == image[path]) & (given[path] != value)

    def __iter__(self) -> Iterator[dict[Path, Array]]:
        for _ in range(self._count):
            direction = None
            with np.errstate(all="ignore"), suppress(Exception):
                direction = self._draw()
            if direction:
                yield direction

    def _draw(self) -> dict[Path, Array]:
        point = self._point
        stats = self._shaken(point.stats)
        if stats is point.stats:  # they are of a kind that cannot be opened
            stats = self._model.e_step(self._nearby(1e3 * _SHAKE), self._data)[0]
        moved, image = leaves(m_step(self._model, point.params, stats)), leaves(point.image)
        moves = {path: self._allowed(path, moved[path] - image[path]) for path in self._values}
        for group in self._scalar_sums():
            excess = sum(moves[path] for path in group)
            moves |= {path: moves[path] - self._values[path] * excess for path in group}
        return {path: np.asarray(move) for path, move in moves.items()}

    def _shaken(self, stats: Any) -> Any:
        if isinstance(stats, float | np.ndarray) and np.asarray(stats).dtype.kind == "f":
            spread = np.ptp(stats) if np.size(stats) else 0.0  # it ignores an offset
            moves = np.fmin(np.abs(stats), spread or np.inf) * self._noise(np.shape(stats))
            return stats + _SHAKE * ((moves + moves.mT) / 2 if is_symmetric(stats) else moves)
        if isinstance(stats, dict):
            return {key: self._shaken(part) for key, part in stats.items()}
        if isinstance(stats, tuple | list):
            return getattr(stats, "_make", type(stats))([self._shaken(part) for part in stats])
        if is_dataclass(stats) and not isinstance(stats, type):
            parts = {f.name: self._shaken(getattr(stats, f.name)) for f in fields(stats) if f.init}
            return replace(stats, **parts)
        return stats

    def _allowed(self, path: Path, move: Array) -> Array:
        """Shaken statistics disagree with each other, which can break a sum or a symmetry."""
        value = self._values[path]
        move = np.where(self._still[path] | ~(abs(move) < 1e-2 * _room(value)), 0.0, move)
        move = (move + move.mT) / 2 if is_symmetric(value) else move
        if move.any() and not isinstance(self._space.constraints[path], Elementwise | Simplex):
            chart = self._space.charts[path]
            ahead, behind = (chart.from_free(chart.to_free(value + m)) for m in (move, -move))
            return np.where(self._still[path], 0.0, ahead - behind) / 2
        for axes in unit_sums(value):
            shares = np.where(move != 0, value, 0.0)
            shares = shares / (shares.sum(axes, keepdims=True) + 1e-300)
            move = move - shares * move.sum(axes, keepdims=True)
            move = np.where(abs(move) > 1e-6 * _SHAKE * value, move, 0.0)
        return move

    def _scalar_sums(self) -> list[tuple[Path, ...]]:
        values = {p: float(v) for p, v in self._values.items() if v.ndim == 0 and 0 < v < 1}
        paths = list(values)[:_MOST_SCALARS]
        groups = (g for size in range(2, len(paths) + 1) for g in combinations(paths, size))
        return [g for g in groups if abs(sum(values[path] for path in g) - 1) <= TOLERANCE]
