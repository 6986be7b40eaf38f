"""Blocks of cells on which a log-density is linear."""

from typing import NamedTuple

import numpy as np

from minorant.data.source import Block
from minorant.families.ratio import log_of
from minorant.kernels import linear as kernels
from minorant.kernels.masks import LOG_ZERO
from minorant.kernels.memory import aligned
from minorant.params.trees import Array


class Linear(NamedTuple):
    """A log-density of `offsets` (B,) + slopes @ `lines` (m, B) + an intercept."""

    lines: Array
    offsets: Array

    def log_density(self, slopes: Array, intercepts: Array, out: Array) -> None:
        kernels.linear_forms(self.lines, slopes, intercepts, self.offsets, out)

    def sums(self, resp: Array) -> Array:
        """(C, m)."""
        sums = np.empty((len(resp), len(self.lines)))
        kernels.weighted_sums(self.lines, resp, sums)
        return sums


def masked_lines(block: Block) -> Array:
    """The d columns. If cells are missing they are 0, and d more lines hold 1 for the others."""
    if block.complete:
        return block.values
    lines = aligned(2 * len(block.values), len(block.weights))
    kernels.mask_cells(block.values, lines)
    return lines


def log_slopes(rates: Array) -> Array:
    """The logs of `rates`, as slopes."""
    return np.maximum(log_of(rates), LOG_ZERO, order="C")
