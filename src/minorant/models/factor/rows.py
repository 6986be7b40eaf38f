"""The data of a factor model. Tall, complete data is read once, into a few equivalent rows."""

from typing import NamedTuple

import numpy as np

from minorant.data.source import Block, Blocks, Source
from minorant.params.trees import Array

_BLOCK_CELLS = 150_000


class Cells(NamedTuple):
    """`values` (d, B) less the model's centre, and 0 where `seen` is 0; None if all are seen."""

    values: Array
    seen: Array | None
    weights: Array


class Rows(NamedTuple):
    source: Source
    blocks: Blocks[Cells]
    equivalent: Cells | None  # it has the likelihood of all the rows, under any parameters


def cells_of(block: Block, centre: Array) -> Cells:
    values = block.values - centre[:, None]
    if block.complete:
        return Cells(values, None, block.weights)
    seen = ~np.isnan(values)
    return Cells(np.where(seen, values, 0.0), seen.astype(float), block.weights)


def block_size(n_columns: int, n_factors: int) -> int:
    return max(_BLOCK_CELLS // (n_columns + n_factors**2), 64)


def equivalent_cells(source: Source, centre: Array) -> Cells | None:
    """2d rows with the data's weight, mean and covariance; None if that has gaps or fewer rows."""
    d = len(centre)
    if source.n_rows <= 2 * d or np.isnan(source.preview.values).any():
        return None

    def add_up(block: Block) -> dict[str, Array]:
        roots = np.sqrt(block.weights)
        scaled = (block.values - centre[:, None]) * roots
        return {"first": scaled @ roots, "second": scaled @ scaled.T}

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
    return Cells(mean[:, None] + np.hstack([arms, -arms]), None, weights)
