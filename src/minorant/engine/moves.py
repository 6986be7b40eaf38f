"""The moves that a model allows, under constraints that nobody may have declared.

The M-step knows every sum, tie and floor: when its statistics are shaken a little, it moves only in
directions that keep them.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import null_space

from minorant.engine.model import Model, layout, m_step, project
from minorant.engine.point import Point
from minorant.params.constraints import TOLERANCE, Elementwise, Simplex
from minorant.params.trees import Array, Params, Path, leaves, tree_map, unflatten

_SHAKE = 1e-6  # relative
_DIRECTIONS = 8
_MOST_SCALARS = 12  # among which to look for a sum of 1
_RANK = 1e-7  # of the moves that an M-step makes, each entry's being of length 1


def unit_sums(value: Array) -> list[tuple[int, ...]]:
    """The sets of axes over which an array's entries are probabilities."""
    sets = [s for size in range(value.ndim) for s in combinations(range(value.ndim), size + 1)]
    return [s for s in sets if (value >= 0).all() and (abs(value.sum(s) - 1) <= TOLERANCE).all()]


def is_symmetric(value: Any) -> bool:
    """Whether a leaf holds symmetric matrices on its last two axes."""
    is_square = np.ndim(value) > 1 and value.shape[-1] == value.shape[-2]
    return is_square and np.allclose(value, value.mT, rtol=TOLERANCE, atol=0)


def room(value: Array) -> Array:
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
        move = np.where(self._still[path] | ~(abs(move) < 1e-2 * room(value)), 0.0, move)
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


class Moves:
    """The linear space of the moves that an M-step can make while the held entries stay.

    It keeps the ties, sums and constants that nobody declared, and that a climb would break.
    """

    def __init__(self, model: Model, data: Any, at: Point, masks: Params) -> None:
        self._like = at.params
        unheld = tree_map(lambda leaf: np.zeros(np.shape(leaf), dtype=bool), at.params)
        self._is_held = self._vector(leaves(unheld) | leaves(masks))
        count = len(self._is_held) + 8
        drawn = [self._vector(move) for move in Directions(model, data, at, count)]
        if len(drawn) < len(self._is_held):
            raise TypeError(
                "fixed= needs the method expected_loglik here, as m_step fails on statistics "
                "that differ slightly from those of e_step"
            )
        self._scale = np.linalg.norm(drawn, axis=0)
        scaled = np.array(drawn) / np.where(self._scale > 0, self._scale, 1.0)
        keeping = null_space(scaled[:, self._is_held].T, _RANK).T @ scaled
        _, lengths, axes = np.linalg.svd(keeping, full_matrices=False)
        self._axes = np.where(self._is_held, 0.0, axes[lengths > _RANK])
        self.size = len(self._axes)

    def _vector(self, found: dict[Path, Any]) -> Array:
        return np.concatenate([found[path] for path in leaves(self._like)], axis=None)

    def made(self, origin: Params, shares: Array) -> Params:
        """`origin`, moved by (size,) `shares` of the axes of this space."""
        entries = self._vector(leaves(origin)) + shares @ self._axes * self._scale
        return unflatten(entries, self._like)

    def nearest(self, target: Params, origin: Params) -> Params:
        """Entries that no statistic moves are taken from `target` as they are."""
        there, here, moves = self._vector(leaves(target)), self._vector(leaves(origin)), self._scale
        wanted = np.where(moves > 0, (there - here) / moves, 0.0)
        base = unflatten(np.where(moves > 0, here, there), self._like)
        return self.made(base, self._axes @ wanted)
