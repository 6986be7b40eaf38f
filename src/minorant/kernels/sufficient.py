"""Cells whose log-density is linear in two `functions` (2, d, B) of them, NaN where missing.

A cell's terms are added before its row's cells are, as they may be large and nearly cancel.
"""

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.masks import is_seen, or_zero
from minorant.kernels.simd import MEDIUM, load, splat, store, total


@kernel
def log_density(functions: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """`terms` (C, 3, d) holds the two slopes and the level."""
    for k in range(len(terms)):
        for row in range(0, out.shape[1], MEDIUM):
            cells = splat(0.0, MEDIUM)
            for j in range(terms.shape[2]):
                cell = load(functions, (0, j, row), MEDIUM) * terms[k, 0, j] + terms[k, 2, j]
                cells += or_zero(load(functions, (1, j, row), MEDIUM) * terms[k, 1, j] + cell)
            store(out, (k, row), cells)


@kernel
def add_up(functions: np.ndarray, resp: np.ndarray, sums: np.ndarray) -> None:
    """`sums` (C, 3, d): over the observed cells, of resp times each function, and of resp."""
    for k in range(len(sums)):
        for j in range(sums.shape[2]):
            first = second = seen = splat(0.0, MEDIUM)
            for row in range(0, resp.shape[1], MEDIUM):
                share, value = load(resp, (k, row), MEDIUM), load(functions, (0, j, row), MEDIUM)
                first += share * or_zero(value)
                second += share * or_zero(load(functions, (1, j, row), MEDIUM))
                seen += share * is_seen(value)
            sums[k, 0, j], sums[k, 1, j], sums[k, 2, j] = total(first), total(second), total(seen)
