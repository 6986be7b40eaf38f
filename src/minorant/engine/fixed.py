"""`fixed=`: a model whose M-step maximises Q with some entries held at their start."""

from typing import Any

import numpy as np

from minorant.engine.ascent import FreeFunction, ascend
from minorant.engine.model import Model, constraints, log_prior, project, require
from minorant.params.layout import Layout
from minorant.params.trees import Array, Params, from_leaves, leaves


def holding(model: Model, masks: Params) -> Model:
    """`model`, with the entries marked in the tree `masks` held fixed."""
    return _Holding(model, masks) if masks else model


class _Holding:
    def __init__(self, model: Model, masks: Params) -> None:
        self._model, self.held_entries = model, masks
        self._expected_loglik = require(model, "expected_loglik", "fixed=")
        self._widths: Array | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "bind":
            raise AttributeError(name)
        if name == "project" and hasattr(self._model, name):
            return lambda params: restore(self._model.project(params), params, self.held_entries)
        return getattr(self._model, name)

    def e_step(self, params: Params, data: Any) -> tuple[Any, float]:
        return self._model.e_step(params, data)

    def m_step(self, params: Params, stats: Any) -> Params:
        """Put the held entries back into the free M-step, then climb Q from there.

        Where they do not interact with the others, that is the maximum already, and the climb
        ends at its first gradient.
        """
        model = self._model

        def objective(at: Params) -> float:
            return self._expected_loglik(at, stats) + log_prior(model, at)

        # Entries that the free step takes to their boundary stay there during the climb.
        best = self._put_back(model.m_step(params, stats), params)
        if best is None or not objective(best) >= objective(params):
            best = params
        layout = Layout(best, constraints(model), self.held_entries, hold_boundary=True)
        if layout.size == 0:
            return best
        exact = hasattr(model, "expected_gradient") and not getattr(model, "log_prior", None)
        gradient = (lambda at: self.expected_gradient(at, stats)) if exact else None
        function = FreeFunction(objective, layout, gradient)
        with np.errstate(all="ignore"):
            free = layout.to_free(best)
            if self._widths is None or len(self._widths) != layout.size:
                self._widths = function.widths(free)
            climbed = project(self, layout.from_free(ascend(function, free, self._widths)))
        return climbed if objective(climbed) > objective(best) else best

    def _put_back(self, moved: Params, params: Params) -> Params | None:
        """`moved` with the held entries of `params`, within the constraints if that can be."""
        layout = Layout(params, constraints(self._model), self.held_entries)
        values = leaves(moved)
        for path in leaves(self.held_entries):
            chart = layout.charts[path]
            with np.errstate(all="ignore"):
                value = chart.from_free(chart.to_free(np.asarray(values[path], dtype=float)))
            if layout.constraints[path].violation(value):
                return None
            values[path] = value[()]
        return from_leaves(values)


def restore(params: Params, source: Params, masks: Params) -> Params:
    """`params`, with the entries marked in `masks` taken from `source`."""
    values, originals = leaves(params), leaves(source)
    for path, mask in leaves(masks).items():
        values[path] = np.where(mask, originals[path], values[path])[()]
    return from_leaves(values)
