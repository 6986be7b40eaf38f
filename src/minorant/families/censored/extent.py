"""Where values that are known by their bounds lie, and what scales a component may have there."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.censored.laws import Law
from minorant.families.gaussian.degeneracy import variance_floor
from minorant.params.trees import Array

_BEYOND = 0.25  # of the data's spread: where a start puts a value past its only bound
_WIDEST = 300.0  # of the data's spread: the largest scale


class Extent(NamedTuple):
    """Where the data lies, as positions, and the range of the last column of `theta`."""

    centre: float = 0.0
    spread: float = 1.0
    floor: float = -math.inf
    ceiling: float = math.inf

    @classmethod
    def of(cls, law: Law, source: Source, lines_of: Callable[[Block], Array]) -> "Extent":
        """`lines_of` gives the `Law.lines` of a block."""

        def extremes(block: Block) -> Array:
            ends = law.ends(lines_of(block))
            return np.array([np.fmin.reduce(ends, None), np.fmax.reduce(ends, None)])

        low, high = source.blocks(8192, extremes).reduce(
            np.array, lambda a, b: np.array([np.fmin(a[0], b[0]), np.fmax(a[1], b[1])])
        )
        where = " and ".join(map(str, source.columns))
        if np.isnan(low):
            raise ValueError(f"{where} has no value: every cell is missing or tells nothing")
        if not law.has_scale:
            floor = -math.inf if law.is_discrete else low - math.log(1e3)
            return cls((low + high) / 2, max((high - low) / 4, 0.5), floor)
        if low == high:
            raise ValueError(f"{where} holds only one number, which cannot determine a spread")
        preview = source.preview
        lines = lines_of(preview.block())[:, : preview.n_rows]
        # The extremes make sure of some spread, and count for next to nothing.
        weights = np.append(np.tile(preview.row_weights, 2), [1e-9 * preview.total_weight] * 2)
        ends = Table(np.append(law.ends(lines), [low, high])[:, None], (Column(0),), weights)
        centre, spread = float(ends.profile.mean[0]), math.sqrt(ends.profile.variance[0])
        # Only exact values can make the likelihood unbounded.
        floor = math.sqrt(variance_floor(ends)[0]) * (1.0 if (lines[2] == 0).any() else 0.01)
        scales = np.clip([floor, _WIDEST * spread], *law.scale_range)
        return cls(centre, spread, *np.log(scales).tolist())

    def positions(self, law: Law, lines: Array) -> tuple[Array, Array]:
        """A rough position for each row, or NaN if it is missing, and the variance about it."""
        (low, high), reach = law.ends(lines), _BEYOND * self.spread
        is_open = np.isnan(low + high)
        positions = np.where(is_open, np.fmax(low + reach, high - reach), (low + high) / 2)
        positions[np.isnan(positions) & (lines[2] == 0)] = self.floor
        return positions, np.where(is_open, reach**2, (high - low) ** 2 / 12)
