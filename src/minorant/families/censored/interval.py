"""Censored and binned values."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.censored.bounded import Bounded
from minorant.params.trees import Array, Params


@dataclass(frozen=True, eq=False)
class Interval(Bounded):
    """A value of the family `base` that is known to lie between the columns `lower` and `upper`.

    Equal bounds are an exact value, and an empty bound is infinite. The entries are the base's.
    """

    lower: Hashable = "lower"
    upper: Hashable = "upper"

    @property
    def named_columns(self) -> Sequence[Hashable]:
        return self.lower, self.upper

    def bind(self, source: Source) -> Self:
        names = [column.name for column in source.columns]
        if self.lower == self.upper or set(names) != {self.lower, self.upper}:
            raise ValueError(
                f"Interval takes two different columns, its bounds {self.lower!r} and "
                f"{self.upper!r}, but it is given {names}"
            )
        return super().bind(source)

    def _bounds(self, values: Array, columns: tuple[Column, ...]) -> tuple[Array, Array]:
        return (values[1], values[0]) if columns[0].name == self.upper else (values[0], values[1])

    def _refuse(self, block: Block) -> None:
        lower, upper = self._bounds(block.values, block.columns)
        for row in np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
            raise ValueError(
                f"row {block.rows[row]}: its lower bound, {lower[row]:.15g} in "
                f"{Column(self.lower)}, is not below its upper bound, "
                f"{np.fmin(upper[row], np.inf):.15g} in {Column(self.upper)}"
            )
        if self._law.is_logged:
            is_empty = (upper == 0) & (lower != 0)
            block.refuse(is_empty & (block.values == 0), "no value lies below that upper bound")
        self._refuse_outside_support(block, lower == upper)

    def _how_lost(self, rows: Table) -> str:
        is_open = np.isinf(self._lines(rows)[2])
        if np.average(is_open, weights=rows.weights) > 0.5:
            return "has run away beyond the censoring, where the data cannot place it"
        return "has collapsed inside one or two bins, which cannot determine it"

    def _outer_rows(self, rows: Array) -> Array:
        return rows.repeat(2, axis=1)

    @property
    def title(self) -> str:
        return f"{self._name} in intervals"

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        return self.inner.describe(params, [Column("–".join(column.label for column in columns))])
