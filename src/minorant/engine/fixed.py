"""`fixed=`, and the numerical M-step that maximises Q over the entries that are left."""

from typing import Any

import numpy as np

from minorant.engine.ascent import FreeFunction, ascend
from minorant.engine.model import Model, held, layout, log_prior, m_step, project, require
from minorant.engine.stopping import rounding
from minorant.params.layout import Layout, masks_of
from minorant.params.trees import Array, Params, from_leaves, leaves, name_of, tree_map


def read_masks(model: Any, fixed: Any, params: Params) -> Params:
    return masks_of(fixed, params, getattr(model, "synonyms", {}))


def require_values(masks: Params, start: Params) -> None:
    if lacking := leaves(masks).keys() - leaves(start).keys():
        names = ", ".join(sorted(map(name_of, lacking)))
        raise ValueError(f"fixed= takes its values from start, which lacks: {names}")


def holding(model: Model, masks: Params) -> Model:
    """`model`, with the entries marked in the tree `masks` held fixed."""
    if not masks:
        return model
    if isinstance(model, _Holding):
        earlier = leaves(held(model))
        joined = {path: mask | earlier.get(path, False) for path, mask in leaves(masks).items()}
        return _Holding(model._model, from_leaves(earlier | joined))
    return _Holding(model, masks)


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
    def __init__(self, model: Model, masks: Params) -> None:
        require(model, "expected_loglik", "fixed=")
        self._model, self.held_entries = model, masks
        self._climber = Climber(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "bind":
            raise AttributeError(name)
        if name == "project" and hasattr(self._model, name):
            return lambda params: restore(project(self._model, params), params, self.held_entries)
        return getattr(self._model, name)

    def e_step(self, params: Params, data: Any) -> tuple[Any, float]:
        return self._model.e_step(params, data)

    def m_step(self, params: Params, stats: Any) -> Params:
        """Put the held entries back into the free M-step, then climb Q from there.

        Where they do not interact with the others, that is the maximum already, and the climb
        ends at its first gradient.
        """
        climber, best = self._climber, params
        if not getattr(self._model, "m_step_is_numerical", False):
            moved = put_back(self, m_step(self._model, params, stats), params)
            with np.errstate(all="ignore"):
                before = climber.objective(params, stats)
                if climber.objective(moved, stats) >= before - rounding(before):
                    best = moved
        return climber.climb(best, stats)


def put_back(model: Model, moved: Params, params: Params) -> Params:
    """`moved` with the held entries of `params`; their whole leaf, if the constraints need it."""
    space, values, originals = layout(model, params), leaves(moved), leaves(params)
    for path in leaves(held(model)):
        chart = space.charts[path]
        with np.errstate(all="ignore"):
            value = chart.from_free(chart.to_free(np.asarray(values[path], dtype=float)))
        is_broken = space.constraints[path].violation(value)
        values[path] = originals[path] if is_broken else value[()]
    return from_leaves(values)


def restore(params: Params, source: Params, masks: Params) -> Params:
    """`params`, with the entries marked in `masks` taken from `source`."""
    values, originals = leaves(params), leaves(source)
    for path, mask in leaves(masks).items():
        values[path] = np.where(mask, originals[path], values[path])[()]
    return from_leaves(values)
