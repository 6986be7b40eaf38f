"""Finding repeated rows in one pass, and guessing beforehand how many there are."""

import math
from typing import TYPE_CHECKING

import numpy as np

from minorant.kernels.hashing import tally_block
from minorant.params.trees import Array

if TYPE_CHECKING:
    from minorant.data.table import Table

_CELLS = 1 << 16  # in a block


def expected_distinct(sample: Array, n_rows: int) -> float:
    """How many of `n_rows` rows are distinct, from a sample (m, d) of them. It errs low.

    Rows seen once and twice give Chao's estimate of the number that were not seen.
    """
    mix = np.random.default_rng(0).random(sample.shape[1])
    keys = np.einsum("ij,j->i", np.where(np.isnan(sample), math.pi, sample), mix)
    counts = np.unique(keys, return_counts=True)[1]
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    unseen = once**2 / (2 * twice + 1) + 1
    return len(counts) - unseen * math.expm1(-once * (n_rows / len(sample) - 1) / unseen)


def tally(table: "Table", most: int) -> tuple[Array, Array] | None:
    """The first copy of each distinct row, and the weight of all; None if there are over `most`.

    Missing cells are equal to each other. Rows with different labels are distinct.
    """
    # Only the pages that are written take memory.
    slots = np.zeros(1 << (2 * most).bit_length(), dtype=np.int64)
    keys = np.empty((most, len(table.columns) + table.is_labelled), dtype=np.uint64)
    firsts, totals = np.empty(most, dtype=np.int64), np.zeros(most)
    size, count = max(_CELLS // len(table.columns), 256), 0
    for start in range(0, table.n_rows, size):
        block = table.block(start, start + size)
        n_rows = len(block.rows)
        cells = block.values[:, :n_rows] + 0.0  # −0 becomes 0
        if not block.complete:
            cells[np.isnan(cells)] = np.nan  # of the many NaNs, one
        if block.labels is not None:
            cells = np.vstack([cells, block.labels])
        count = tally_block(
            cells.view(np.uint64), block.weights, start, count, slots, keys, firsts, totals
        )
        if count < 0:
            return None
    return firsts[:count].copy(), totals[:count].copy()
