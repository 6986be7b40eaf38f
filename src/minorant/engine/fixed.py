"""`fixed=`, and the numerical steps that maximise Q, or else L, over the entries that are left."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from minorant.engine.ascent import FreeFunction, ascend
from minorant.engine.climber import Climber
from minorant.engine.model import Model, constraints, held, layout, m_step, project
from minorant.engine.moves import Moves
from minorant.engine.point import Evaluator, Point
from minorant.engine.result import Result
from minorant.engine.stationarity import evident_constraints, objective_of, safely
from minorant.engine.stopping import rounding
from minorant.params.constraints import Simplex
from minorant.params.layout import UNDECLARED, Layout, first_violation, masks_of
from minorant.params.trees import Params, from_leaves, leaves, name_of

_CLEAR_GAIN = 0.1  # of log-likelihood: while putting entries back gains more, nothing is climbed


def read_masks(model: Any, fixed: Any, params: Params) -> Params:
    """The tree of masks that a user's `fixed=` stands for."""
    return masks_of(fixed, params, getattr(model, "synonyms", {}))


def require_values(masks: Params, start: Params) -> None:
    """Refuse fixed entries whose values `start` does not give."""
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
    if climbs_likelihood(model):
        return replace(result, n_passes=model.n_passes)
    return replace(result, n_passes=result.n_passes + getattr(model, "n_inner_passes", 0))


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
            moves = Moves(model, data, typical, self.held_entries)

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
