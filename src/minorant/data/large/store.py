"""The Store protocol: where the chunks of a partitioned source are kept, and who works on them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from minorant.data.convert import as_table, checked_weights
from minorant.data.sequences import Sequences
from minorant.data.source import Blocks, Column, E, RowError, T
from minorant.data.table import Table
from minorant.params.trees import Array


class Runs(NamedTuple):
    """Sequences: the rows (m + 1,) at which they start and the last one ends, and their ids."""

    edges: Array
    names: Array

    def edge_from(self, row: int) -> int:
        return int(self.edges[self.edges.searchsorted(row)])

    def edge_until(self, row: int) -> int:
        return int(self.edges[self.edges.searchsorted(row, "right") - 1])

    def between(self, start: int, stop: int) -> "Runs":
        first, last = self.edges.searchsorted([start, stop])
        return Runs(self.edges[first : last + 1], self.names[first:last])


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

    @property
    def stop(self) -> int:
        return self.first_row + len(self.cells)

    def between(self, start: int, stop: int) -> "Chunk":
        """Its share of those rows of all the data."""
        span = slice(max(start - self.first_row, 0), max(stop - self.first_row, 0))
        weights = None if self.weights is None else np.asarray(self.weights)[span]
        return Chunk(
            getattr(self.cells, "iloc", self.cells)[span], weights, max(start, self.first_row)
        )


class Spliced(NamedTuple):
    """A chunk of whole sequences, from the ends of some that were stored."""

    chunks: Sequence[Chunk]
    runs: Runs

    @property
    def first_row(self) -> int:
        return self.chunks[0].first_row

    def table(self, like: tuple[Column, ...] | None) -> Table:
        rows = joined_tables([chunk.table(like) for chunk in self.chunks])
        return Sequences.of(rows, np.diff(self.runs.edges), self.runs.names).with_steady_weights()


def joined_tables(tables: Sequence[Table]) -> Table:
    """The rows of tables that follow each other, or that `take` made."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(table, name) for table in tables])
        for name in ("values", "weights", "row_numbers", "labels")
        if len(tables) > 1 and getattr(tables[0], name) is not None
    }
    return replace(tables[0], **arrays)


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

    def spliced(self, runs: Runs) -> "Store":
        """The same rows, in `Spliced` chunks."""

    def blocks(
        self, cut: Callable[[Any], Pieces[E]], keep: bool = False, all_rows: bool = True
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
