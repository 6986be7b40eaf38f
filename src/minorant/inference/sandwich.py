"""The variance of the score, as the rows themselves show it."""

from typing import Any

import numpy as np

from minorant.engine.model import require
from minorant.engine.point import Point
from minorant.inference.surface import Surface
from minorant.params.trees import Array

_MAX_CELLS = 1 << 25  # scores held at once: 256 MB


def sampling_weights(model: Any, data: Any, point: Point) -> Array:
    """(n,). A model need not give them if its log-likelihood is the plain sum over its rows."""
    feature = 'kind="sandwich"'
    rows = require(model, "row_loglik", feature)(point.params, data)
    if not hasattr(model, "row_weights") and np.isclose(np.sum(rows), point.loglik, rtol=1e-9):
        return np.ones(len(rows))
    feature += ", where the log-likelihood is not the sum of row_loglik,"
    return np.asarray(require(model, "row_weights", feature)(data), dtype=float)


def score_variance(surface: Surface, weights: Array) -> Array:
    """Σ wᵢ²·sᵢ·sᵢᵀ (p, p), about the mean score, which only a prior moves from 0.

    Where n × p scores would be too many to hold, it keeps a panel of coordinates at a time and
    computes the later ones again.
    """
    model, size, is_used = surface.model, surface.size, weights > 0
    weights = weights[is_used] / surface.unit

    def row_loglik(at: Any) -> Array:
        return np.asarray(model.row_loglik(at, surface.data))[is_used]

    def scores(i: int) -> Array:
        terms = surface.slope_of(row_loglik, i)
        terms *= weights
        return terms - terms.mean()

    variance = np.empty((size, size))
    store = np.empty((min(max(_MAX_CELLS // len(weights), 1), size), len(weights)))
    for start in range(0, size, len(store) or 1):
        stop = min(start + len(store), size)
        span, panel = slice(start, stop), store[: stop - start]
        for i in range(start, stop):
            panel[i - start] = scores(i)
        variance[span, span] = panel @ panel.T
        for i in range(stop, size):
            variance[i, span] = variance[span, i] = panel @ scores(i)
    return variance
