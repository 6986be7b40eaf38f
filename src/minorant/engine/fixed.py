"""`fixed=`, and the numerical steps that maximise Q, or else L, over the entries that are left."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import null_space

from minorant.engine.ascent import FreeFunction, ascend
from minorant.engine.model import Model, constraints, held, layout, log_prior, m_step, project
from minorant.engine.point import Evaluator, Point
from minorant.engine.result import Result
from minorant.engine.stationarity import Directions, evident_constraints, objective_of, safely
from minorant.engine.stopping import rounding
from minorant.params.constraints import Simplex
from minorant.params.layout import UNDECLARED, Layout, first_violation, masks_of
from minorant.params.trees import Array, Params, from_leaves, leaves, name_of, tree_map

_CLEAR_GAIN = 0.1  # of log-likelihood: while putting entries back gains more, nothing is climbed
_RANK = 1e-7  # of the moves that an M-step makes, each entry's being of length 1


def read_masks(model: Any, fixed: Any, params: Params) -> Params:
    return masks_of(fixed, params, getattr(model, "synonyms", {}))


def require_values(masks: Params, start: Params) -> None:
    if lacking := leaves(masks).keys() - leaves(start).keys():
        names = ", ".join(sorted(map(name_of, lacking)))
        raise ValueError(f"fixed= takes its values from start, which lacks: {names}")


def holding(model: Model, masks: Params, rough: bool = False) -> Model:
    """`model`, with the entries marked in the tree `masks` held fixed.

    `rough` steps are cheaper and still ascend, but a run of them may stop short of the maximum.
    """
    if not masks:
        return model
    if isinstance(model, _Holding):
        earlier = leaves(held(model))
        joined = {path: mask | earlier.get(path, False) for path, mask in leaves(masks).items()}
        model, masks = model._model, from_leaves(earlier | joined)
    if getattr(model, "expected_loglik", None):
        return _HoldingWithQ(model, masks, rough)
    return _HoldingWithoutQ(_Counted(model), masks)


def climbs_likelihood(model: Model) -> bool:
    """Whether its M-step is a search on L itself, and so no step of EM."""
    return isinstance(model, _HoldingWithoutQ)


def with_all_passes(result: Result, model: Any) -> Result:
    """`result`, counting also the passes that were made within M-steps."""
    return replace(result, n_passes=model.n_passes) if climbs_likelihood(model) else result


class Climber:
    """The numerical M-step: it maximises Q plus the log-prior over the entries that are free."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._widths: Array | None = None

    def objective(self, params: Params, stats: Any) -> float:
        return self._model.expected_loglik(params, stats) + log_prior(self._model, params)

    def climb(self, params: Params, stats: Any) -> Params:
        """Entries on their boundary stay there, as they do in an exact M-step."""
        model, space = self._model, layout(self._model, params, hold_boundary=True)
        if space.size == 0:
            return params
        exact = getattr(model, "expected_gradient", None) and not getattr(model, "log_prior", None)

        def gradient(at: Params) -> Params:
            return tree_map(lambda leaf: leaf / unit, model.expected_gradient(at, stats))

        with np.errstate(all="ignore"):
            free, widths = space.to_free(params), self._widths
            before = self.objective(params, stats)
            unit = 1.0 if abs(before) >= 1 else self._unit(space, free, stats)
            function = FreeFunction(
                lambda at: self.objective(at, stats) / unit, space, gradient if exact else None
            )
            # Widths cost as much as a numerical gradient, but far more than an exact one.
            if not exact or widths is None or len(widths) != space.size:
                widths = self._widths = function.widths(free)
            climbed = project(model, space.from_free(ascend(function, free, widths)))
            gain = (self.objective(climbed, stats) - before) / unit
        return climbed if gain >= -4 * rounding(before / unit) else params

    def _unit(self, space: Layout, free: Array, stats: Any) -> float:
        """The size of a small Q. Tiny weights make it small everywhere, and chance only here."""
        function = FreeFunction(lambda at: self.objective(at, stats), space)
        return min(max(abs(function(free)), abs(function(1.1 * free + 0.1))), 1.0) or 1.0


class _Holding:
    def __init__(self, model: Any, masks: Params) -> None:
        self._model, self.held_entries = model, masks

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "bind":
            raise AttributeError(name)
        if name == "project" and hasattr(self._model, name):
            return lambda params: restore(project(self._model, params), params, self.held_entries)
        return getattr(self._model, name)

    def e_step(self, params: Params, data: Any) -> tuple[Any, float]:
        return self._model.e_step(params, data)


class _HoldingWithQ(_Holding):
    def __init__(self, model: Model, masks: Params, rough: bool) -> None:
        super().__init__(model, masks)
        self._climber, self._rough = Climber(self), rough

    def m_step(self, params: Params, stats: Any) -> Params:
        """Put the held entries back into the free M-step, then climb Q if they interact."""
        climber = self._climber
        if getattr(self._model, "m_step_is_numerical", False):
            return climber.climb(params, stats)
        image = m_step(self._model, params, stats)
        moved = put_back(self, image, params)
        with np.errstate(all="ignore"):
            before = climber.objective(params, stats)
            gain, noise = climber.objective(moved, stats) - before, rounding(before)
            if not gain >= -noise:
                return climber.climb(params, stats)
            if (self._rough and gain > noise) or self._has_slopes_of(image, moved, stats, before):
                return moved
        return climber.climb(moved, stats)

    def _has_slopes_of(self, image: Params, moved: Params, stats: Any, height: float) -> bool:
        """Whether putting back changed no slope of Q in a free direction, so that none is new."""
        gradient = getattr(self._model, "expected_gradient", None)
        if gradient is None or getattr(self._model, "log_prior", None):
            return False
        old, new = leaves(gradient(image, stats)), leaves(gradient(moved, stats))
        masks, declared = leaves(self.held_entries), leaves(constraints(self))
        for path, leaf in leaves(moved).items():
            value, change = np.asarray(leaf), np.subtract(new[path], old[path])
            mask = masks.get(path, np.zeros(value.shape, dtype=bool))
            if not np.any(change, where=~mask):
                continue
            chart = declared.get(path, UNDECLARED).chart(value, mask)
            free = chart.to_free(value)
            rises = abs(chart.pull_back(free, change)) * (1 + abs(free))
            if not (rises <= 1e3 * rounding(height, floor=0)).all():
                return False
        return True


class _Counted:
    """A model that counts its passes, and remembers their data."""

    def __init__(self, model: Model) -> None:
        self._model, self.n_passes = model, 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._model, name)

    def e_step(self, params: Params, data: Any) -> tuple[Any, float]:
        self.latest_data, self.n_passes = data, self.n_passes + 1
        return self._model.e_step(params, data)


class _HoldingWithoutQ(_Holding):
    def m_step(self, params: Params, stats: Any) -> Params:
        """Put the held entries back into the free M-step; once that gains little, climb L (ECME).

        Nothing else can be right: putting back alone ends wherever the free M-step would have
        moved only the held entries, which is no maximum if they interact with the others.
        """
        model, data = self._model, self.latest_data
        if layout(self, params).size == 0:
            return params
        with np.errstate(all="ignore"):
            image = m_step(model, params, stats)
            # A start has sums and ties by chance, and a result of the M-step only by design.
            typical = Evaluator(model, data).attempt(image) or Point(model, params, data)
            declared = evident_constraints(model, data, typical)
            moves = _Moves(model, data, typical, self.held_entries)

            def objective(at: Params) -> float:
                if first_violation(at, declared):
                    return -np.inf
                return safely(objective_of(model, data), project(self, at))

            is_tied = moves.size < Layout(params, declared, self.held_entries, True).size
            moved = put_back(self, image, params)
            moved = moves.nearest(moved, params) if is_tied else moved
            before, after = objective(params), objective(moved)
            if after > before + _CLEAR_GAIN:
                return project(self, moved)
            best = moved if after > before else params
            if is_tied:
                origin = {"shares": np.zeros(moves.size)}
                shares = _maximum(lambda at: objective(moves.made(best, **at)), origin, {}, {})
                climbed = moves.made(best, **shares)
            else:
                climbed = _maximum(objective, best, declared, self.held_entries)
            is_higher = objective(climbed) > before + rounding(before, floor=0)
        return project(self, climbed) if is_higher else params


def _maximum(
    objective: Callable[[Params], float], start: Params, declared: Params, masks: Params
) -> Params:
    space = Layout(start, declared, masks, hold_boundary=True)
    function, free = FreeFunction(objective, space), space.to_free(start)
    return space.from_free(ascend(function, free, function.widths(free)))


class _Moves:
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

    def _vector(self, found: Params) -> Array:
        return np.concatenate([np.ravel(found[path]) for path in leaves(self._like)])

    def _tree(self, vector: Array) -> Params:
        like = leaves(self._like)
        parts = np.split(vector, np.cumsum([np.size(leaf) for leaf in like.values()])[:-1])
        pairs = zip(like.items(), parts, strict=True)
        return from_leaves({path: part.reshape(np.shape(leaf))[()] for (path, leaf), part in pairs})

    def made(self, origin: Params, shares: Array) -> Params:
        return self._tree(self._vector(leaves(origin)) + shares @ self._axes * self._scale)

    def nearest(self, target: Params, origin: Params) -> Params:
        """Entries that no statistic moves are taken from `target` as they are."""
        there, here, moves = self._vector(leaves(target)), self._vector(leaves(origin)), self._scale
        wanted = np.where(moves > 0, (there - here) / moves, 0.0)
        return self.made(self._tree(np.where(moves > 0, here, there)), self._axes @ wanted)


def put_back(model: Model, moved: Params, params: Params) -> Params:
    """`moved` with the held entries of `params`; their whole leaf, if the constraints need it."""
    values, originals, declared = leaves(moved), leaves(params), leaves(constraints(model))
    for path, mask in leaves(held(model)).items():
        value, original = (np.asarray(tree[path], dtype=float) for tree in (values, originals))
        values[path] = originals[path]
        if mask.all():
            continue
        constraint = declared.get(path, UNDECLARED)
        if constraint is UNDECLARED and not any(map(Simplex().violation, (value, original))):
            constraint = Simplex()
        chart = constraint.chart(original, mask)
        with np.errstate(all="ignore"):
            value = chart.from_free(chart.to_free(value))
        if not constraint.violation(value):
            values[path] = value[()]
    return from_leaves(values)


def restore(params: Params, source: Params, masks: Params) -> Params:
    """`params`, with the entries marked in `masks` taken from `source`."""
    values, originals = leaves(params), leaves(source)
    for path, mask in leaves(masks).items():
        values[path] = np.where(mask, originals[path], values[path])[()]
    return from_leaves(values)
