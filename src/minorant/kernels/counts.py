"""Blocks (m, B) of counts: their check, their constants, and the density of large ones."""

import numpy as np

from minorant.kernels.elementary import log
from minorant.kernels.jit import kernel
from minorant.kernels.masks import LOG_ZERO, or_impossible
from minorant.kernels.simd import MEDIUM, load, maximum, store

_MAX_COUNT = 2.0**53
_TINY = 1e-280  # its ratios to counts are normal numbers


@kernel
def mark_non_counts(values: np.ndarray, marks: np.ndarray) -> None:
    """Mark the cells that are neither NaN nor a whole number that a double holds exactly."""
    for j in range(len(values)):
        for row in range(values.shape[1]):
            value = values[j, row]
            marks[j, row] = (value < 0) | (np.floor(value) < value) | (value > _MAX_COUNT)


@kernel
def add_looked_up(counts: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """Add `table[x]` to `out` (B,), for each count x of a row."""
    for j in range(len(counts)):
        for row in range(len(out)):
            out[row] += table[np.uint32(counts[j, row])]


@kernel
def less_deviance(
    counts: np.ndarray,
    exposure: np.ndarray,
    rates: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (C, B) = `offsets` − Σ (x·log(x/μ) − x + μ), over x in `counts`, with μ = rate·exposure.

    `rates` is (C, m), and each line of `exposure` serves an equal run of the m lines of counts.
    With u = x/μ, a term is x·log u − μ·(u − 1). That is stationary in u, so the rounding of u
    cancels, and the error is that of x − μ however large x is.
    """
    n_components, m = rates.shape
    run = m // len(exposure)
    for k in range(n_components):
        for row in range(0, counts.shape[1], MEDIUM):
            store(out, (k, row), load(offsets, (row,), MEDIUM))
        for j in range(m):
            rate, line = rates[k, j], j // run
            penalty = 0.0 if rate > 0 else LOG_ZERO
            for row in range(0, counts.shape[1], MEDIUM):
                x = load(counts, (j, row), MEDIUM)
                mean = load(exposure, (line, row), MEDIUM) * rate
                ratio = maximum(x / maximum(mean, _TINY), _TINY)
                term = mean * (ratio - 1.0) + x * (penalty - log(ratio))
                store(out, (k, row), or_impossible(load(out, (k, row), MEDIUM) + term))
