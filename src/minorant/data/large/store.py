"""The Store protocol: where the chunks of a partitioned source are kept, and who works on them."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from minorant.data.convert import as_table, checked_weights
from minorant.data.source import Blocks, Column, E, RowError, T
from minorant.data.table import Table
from minorant.params.trees import Array


class Chunk(NamedTuple):
    """One or more consecutive rows, as an array or a frame that fits in memory."""

    cells: Any
    weights: Any
    first_row: int

    def table(self, like: tuple[Column, ...] | None) -> Table:
        try:
            table = as_table(self.cells, like=like, n_jobs=1)
            weights = None if self.weights is None else checked_weights(self.weights, table.n_rows)
        except RowError as error:
            raise RowError(self.first_row + error.args[0], error.args[1]) from None
        return replace(table, weights=weights, first_row=self.first_row)


Pieces: TypeAlias = Iterable[tuple[int, E]]  # each with its number of rows


class Store(Protocol):
    """The chunks are the same on every pass."""

    @property
    def n_rows(self) -> int: ...

    @property
    def library(self) -> str | None: ...

    @property
    def n_threads(self) -> int:
        """For work in this process."""

    @property
    def coded_text(self) -> frozenset[Hashable]:
        """The columns of plain text that chunks hold as categories, for speed."""

    def blocks(
        self, cut: Callable[[Chunk], Pieces[E]], keep: bool = False, all_rows: bool = True
    ) -> Blocks[E]:
        """The pieces that `cut` makes of each chunk, which need not hold `all_rows`."""


def total_of(
    pieces: Pieces[E], function: Callable[[E], T], combine: Callable[[T, T], T]
) -> list[T]:
    """The combined results, as a list of one, or of none if there is no piece."""
    total: list[T] = []
    for _, piece in pieces:
        total = joined(combine, total, [function(piece)])
    return total


def joined(combine: Callable[[T, T], T], *totals: list[T]) -> list[T]:
    """The total of several results of `total_of`."""
    total: list[T] = []
    for other in totals:
        total = [combine(*total, *other)] if total and other else total or other
    return total


def rows_of(pieces: Pieces[E], function: Callable[[E], Array]) -> list[Array]:
    """The results less their padding, copied before the next piece reuses the work space."""
    return [np.array(function(piece)[:n_rows], order="C") for n_rows, piece in pieces]
