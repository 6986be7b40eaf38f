"""Censored and binned values."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.censored.bounded import Bounded
from minorant.params.trees import Array, Params


@dataclass(frozen=True, eq=False)
class Interval(Bounded):
    """One value that is known only to lie between two columns: censored or binned data.

    Parameters
    ----------
    base : a Gaussian, log-normal, exponential, gamma, Weibull or Poisson, as an object or by name.
        The entries are its own, with d = 1.
    lower, upper : the names of those columns. Equal bounds are an exact value, and an empty bound
        is infinite.
    """

    lower: Hashable = "lower"
    upper: Hashable = "upper"

    def __post_init__(self) -> None:
        if self.lower == self.upper:
            raise ValueError(f"lower= and upper= must name two columns, not both {self.lower!r}")

    @property
    def modelled_columns(self) -> Sequence[Hashable]:
        return self.lower, self.upper

    def bind(self, source: Source) -> Self:
        names = [column.name for column in source.columns]
        if set(names) != {self.lower, self.upper}:
            raise ValueError(
                f"Interval takes two columns, its bounds {self.lower!r} and "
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

    def recorded(self, drawn: Array, like: Table) -> Array:
        """Only fixed bins or limits tell how a new value would be recorded.

        One that falls in none of the data's intervals is exact if some rows are, and else lies in
        the gap between two intervals.
        """
        lower, upper = self._bounds(like.values.T, like.columns)
        bounds = np.column_stack([np.fmax(lower, -np.inf), np.fmin(upper, np.inf)])
        is_exact, is_missing = lower == upper, np.isinf(bounds).all(axis=1)
        starts, ends = np.unique(bounds[~is_exact & ~is_missing], axis=0).T
        if self._law.is_discrete:
            starts, ends = starts - 0.5, ends + 0.5
        edges = np.r_[-np.inf, np.column_stack([starts, ends]).ravel(), np.inf]
        exact = lower[is_exact]
        are_hidden = edges.searchsorted(exact, "right") % 2 + edges.searchsorted(exact) % 2 == 0
        if (starts[1:] < ends[:-1]).any() or are_hidden.any():
            raise ValueError(
                "data like this cannot be simulated: its intervals overlap each other or its exact "
                "values, and the model does not say how rows come to be censored. Fixed bins or "
                "limits can be"
            )
        after = edges.searchsorted(drawn[:, :1])
        cells = edges[after + np.array([-1, 0])] + self._law.is_discrete * np.array([0.5, -0.5])
        cells = np.where((after % 2 == 1) & is_exact.any(), drawn, cells)
        cells[np.isinf(cells) | is_missing[:, None]] = np.nan
        return np.column_stack(self._bounds(cells.T, like.columns))

    @property
    def title(self) -> str:
        return f"{self._name} in intervals"

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        return self.inner.describe(params, [Column("–".join(column.label for column in columns))])


def with_bounds(columns: Sequence[Column], families: Sequence[Any]) -> tuple[Column, ...]:
    """`columns`, with those marked that are bounds under any of some values of `family=`."""
    each = [
        f for given in families for f in (given.values() if isinstance(given, Mapping) else [given])
    ]
    bounds = {name for f in each if isinstance(f, Interval) for name in f.modelled_columns}
    return tuple(replace(c, is_bound=True) if c.name in bounds else c for c in columns)
