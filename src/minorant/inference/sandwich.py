"""The variance of the score, as the rows themselves show it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from minorant.engine.model import require
from minorant.engine.point import Point
from minorant.inference.surface import Surface
from minorant.params.trees import Array, Params

_MAX_CELLS = 1 << 25  # scores that a thread holds at once: 256 MB


def sampling_weights(model: Any, data: Any, point: Point) -> Array:
    """(n,). A model need not give them if its log-likelihood is the plain sum over its rows."""
    feature = 'kind="sandwich"'
    row_loglik = require(model, "row_loglik", feature)
    if not hasattr(model, "row_weights"):
        rows = row_loglik(point.params, data)
        if np.isclose(np.sum(rows), point.loglik, rtol=1e-9):
            return np.ones(len(rows))
    feature += ", where the log-likelihood is not the sum of row_loglik,"
    return np.asarray(require(model, "row_weights", feature)(data), dtype=float)


def score_variance(surface: Surface, weights: Array) -> Array:
    """Σ wᵢ²·sᵢ·sᵢᵀ (p, p), about the mean score, which only a prior moves from 0."""
    model, data = surface.model, surface.data
    sums_over = partial(_sums, model, [surface.either_side(i) for i in range(surface.size)])
    if _OneBlock.can_stand_for(data):
        sums = data.blocks.reduce(
            lambda block: sums_over(rows := _OneBlock(block), model.row_weights(rows))
        )
    else:
        sums = sums_over(data, weights)
    centred = sums["second"] - np.outer(sums["first"], sums["first"] / np.count_nonzero(weights))
    spans = 2 * surface.steps * surface.unit
    return centred / np.outer(spans, spans)


class _OneBlock(NamedTuple):
    """The data of a built-in model, cut down to one block. Its padding has the weight 0."""

    block: Any

    @staticmethod
    def can_stand_for(data: Any) -> bool:
        """Built-in models hold their rows as a named tuple with the `blocks` of a source."""
        return isinstance(data, tuple) and hasattr(getattr(data, "blocks", None), "collect")

    @property
    def blocks(self) -> Self:
        return self

    def collect(self, function: Callable[[Any], Array]) -> Array:
        return function(self.block)


def _sums(model: Any, sides: list[tuple[Params, Params]], data: Any, weights: Array) -> Params:
    """Two moments of the weighted rises of the rows' log-likelihoods across each pair of `sides`.

    Where n × p rises would be too many to hold, it keeps a panel of coordinates at a time and
    computes the later ones again.
    """
    size, is_used = len(sides), weights > 0

    def rises(i: int, out: Array) -> Array:
        ahead, behind = sides[i]
        np.copyto(out, model.row_loglik(ahead, data), where=is_used)
        np.subtract(out, model.row_loglik(behind, data), out=out, where=is_used)
        return np.multiply(out, weights, out=out)

    first, second = np.empty(size), np.empty((size, size))
    n_held = max(min(_MAX_CELLS // len(weights), size), 1)
    store = np.zeros((n_held + 1, len(weights)))
    for start in range(0, size, n_held):
        stop = min(start + n_held, size)
        span, panel = slice(start, stop), store[: stop - start]
        for i in range(start, stop):
            first[i] = rises(i, panel[i - start]).sum()
        second[span, span] = panel @ panel.T
        for i in range(stop, size):
            second[i, span] = second[span, i] = panel @ rises(i, store[-1])
    return {"first": first, "second": second}
