"""The data of a factor model. Tall, complete data is read once, into a few equivalent rows."""

from typing import NamedTuple

import numpy as np

from minorant.data.source import Block, Blocks, Source
from minorant.data.table import Table
from minorant.params.trees import Array

_BLOCK_CELLS = 100_000


class Cells(NamedTuple):
    """`values` (d, B) less an `origin`, and 0 where `seen` is 0; that is None if all are seen."""

    values: Array
    seen: Array | None
    weights: Array
    origin: Array | float = 0.0


class Rows(NamedTuple):
    source: Source
    blocks: Blocks[Cells]
    equivalent: Cells | None  # it has the likelihood of all the rows, under any parameters


def cells_of(block: Block) -> Cells:
    if block.complete:
        return Cells(block.values, None, block.weights)
    seen = ~np.isnan(block.values)
    return Cells(np.where(seen, block.values, 0.0), seen.astype(float), block.weights)


def block_size(n_columns: int, n_factors: int) -> int:
    return max(_BLOCK_CELLS // (n_columns + n_factors**2), 64)


def equivalent_cells(source: Table) -> Cells | None:
    """2d rows with the data's weight, mean and covariance; None if that has gaps or fewer rows."""
    d, some = len(source.columns), source.values[:101].astype(float)
    if source.n_rows <= 2 * d or not np.isfinite(some).all():
        return None
    centre = np.sort(some, axis=0)[(len(some) - 1) // 2]  # exact, if a column is constant

    def add_up(block: Block) -> dict[str, Array]:
        n_rows = len(block.rows)
        centred, weights = block.values[:, :n_rows], block.weights[:n_rows]
        centred -= centre[:, None]
        first = centred @ weights
        if source.is_weighted:
            centred *= np.sqrt(weights)
        return {"first": first, "second": centred @ centred.T}

    sums = source.blocks(max(_BLOCK_CELLS // d, 2 * d), add_up).reduce(lambda each: each)
    mean = sums["first"] / source.total_weight
    if np.isnan(mean).any():
        return None
    covariance = sums["second"] / source.total_weight - np.outer(mean, mean)
    spread = np.sqrt(np.maximum(covariance.diagonal(), 0.0))
    units = np.where(spread > 0, spread, 1.0)
    variances, axes = np.linalg.eigh(covariance / np.outer(units, units))
    arms = spread[:, None] * axes * np.sqrt(d * np.maximum(variances, 0.0))
    weights = np.full(2 * d, source.total_weight / (2 * d))
    return Cells(mean[:, None] + np.hstack([arms, -arms]), None, weights, centre)
