"""The numerical M-step, for models that give Q."""

from typing import Any

import numpy as np

from minorant.engine.ascent import FreeFunction, ascend
from minorant.engine.model import layout, log_prior, project
from minorant.engine.stopping import rounding
from minorant.params.layout import Layout
from minorant.params.trees import Array, Params, tree_map


class Climber:
    """Maximises Q plus the log-prior over the entries that are free."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._widths: Array | None = None

    def objective(self, params: Params, stats: Any) -> float:
        """Q plus the log-prior."""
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
