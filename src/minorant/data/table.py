"""Rows in memory: the `Source` behind arrays and frames."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Generic, Self

import numpy as np

from minorant.data.profile import Profile, profile_of
from minorant.data.repeats import tally
from minorant.data.sampling import Sampled, dealt, redrawn
from minorant.data.source import Block, Column, E, T
from minorant.data.threads import fold, in_order
from minorant.kernels.memory import aligned, padded
from minorant.kernels.transpose import copy_columns, transpose
from minorant.params.cached import cached_property
from minorant.params.trees import Array, tree_map

_FREE_BYTES = 48 << 20  # of kept blocks, whatever the size of the input
_LEAST_COMPILED = 1 << 14  # cells of a block; fewer are not worth the wait for a kernel


@dataclass(frozen=True, eq=False)
class Table(Sampled):
    """`values` (n, d) of any real type and layout, often the user's own array and never written.

    Without `weights` each row counts once. `row_numbers` gives each row's place in the user's
    data, unless the rows run on from `first_row`. `labels` gives each row's known class, or −1.
    """

    values: Array
    columns: tuple[Column, ...]
    weights: Array | None = None
    row_numbers: Array | None = None
    labels: Array | None = None
    n_threads: int = 1
    is_copy: bool = False  # then a second copy, in blocks, would take too much memory
    library: str | None = None
    spares_collinear: bool = True
    first_row: int = 0

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def is_labelled(self) -> bool:
        return self.labels is not None

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None

    @property
    def has_whole_weights(self) -> bool:
        return self.weights is None or bool((self.weights == np.rint(self.weights)).all())

    @property
    def row_weights(self) -> Array:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    @property
    def places(self) -> range | Array:
        if self.row_numbers is None:
            return range(self.first_row, self.first_row + self.n_rows)
        return self.row_numbers

    @cached_property
    def total_weight(self) -> float:
        return float(self.n_rows if self.weights is None else self.weights.sum())

    @cached_property
    def unit_weight(self) -> float:
        if self.weights is None:
            return 1.0
        if self.has_whole_weights and self.weights.max() < 2**53:
            return 1.0 if 1 in self.weights else float(np.gcd.reduce(self.weights.astype(np.int64)))
        return self.total_weight / np.count_nonzero(self.row_weights)

    @cached_property
    def profile(self) -> Profile:
        return profile_of(self)

    def take(self, rows: Array, weights: Array | None = None) -> "Table":
        if weights is None and self.weights is not None:
            weights = self.weights[rows]
        places = rows + np.int64(self.first_row) if self.first_row else rows
        return replace(
            self,
            values=self.values[rows],
            weights=weights,
            row_numbers=places if self.row_numbers is None else self.row_numbers[rows],
            labels=None if self.labels is None else self.labels[rows],
            is_copy=True,
            first_row=0,
        )

    def at_places(self, places: Array) -> "Table":
        if self.row_numbers is None:
            return self.take(places - self.first_row)
        return self.take(self.row_numbers.searchsorted(places))

    def weighty_rows(self) -> "Table":
        return self.take(np.flatnonzero(self.row_weights))

    def under_marks(self, marks: Array) -> "Table":
        drawn = np.searchsorted(np.cumsum(self.row_weights)[:-1], marks, side="right")
        rows, counts = np.unique(drawn, return_counts=True)
        return self.take(rows, counts.astype(float))

    def tallied(self, most: int) -> "Table | None":
        return None if (found := tally(self, most)) is None else self.take(*found)

    def without_weightless_rows(self) -> "Table":
        if self.weights is None or self.weights.all():
            return self
        small = np.int32 if self.n_rows < 2**31 else np.int64  # the row numbers are kept
        return self.take(np.flatnonzero(self.weights).astype(small))

    def resample(self, rng: np.random.Generator) -> "Table":
        are_repeats = self.has_whole_weights
        n_draws = int(self.total_weight) if are_repeats else self.n_rows
        weights = redrawn(self.row_weights, n_draws, are_repeats, rng)
        return replace(self, weights=weights).without_weightless_rows()

    def folds(self, n_folds: int, rng: np.random.Generator) -> list[tuple[Self, Self]]:
        weights, are_repeats = self.row_weights, self.is_weighted and self.has_whole_weights
        return [
            (replace(self, weights=weights - share), replace(self, weights=share))
            for share in dealt(weights, n_folds, are_repeats, rng)
        ]

    def select(self, indices: Sequence[int]) -> Self:
        if list(indices) == list(range(len(self.columns))):
            return self
        columns = tuple(self.columns[j] for j in indices)
        is_run = list(indices) == list(range(indices[0], indices[0] + len(indices)))
        values = self.values[:, slice(indices[0], indices[-1] + 1) if is_run else list(indices)]
        return replace(self, values=values, columns=columns, is_copy=self.is_copy or not is_run)

    def without_cells(self, names: Sequence[Hashable]) -> "Table":
        """The table in which those columns are missing."""
        is_gone = [column.name in names for column in self.columns]
        return replace(self, values=np.where(is_gone, np.nan, self.values), is_copy=True)

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        span = slice(start, stop)
        n_rows = len(places := self.places[span])
        values = aligned(len(self.columns), padded(n_rows))
        complete = _copy_by_column(self.values[span], values)
        values[:, n_rows:] = values[:, n_rows - 1 : n_rows]
        if self.weights is None:
            weights = _unit_weights(n_rows)
        else:
            weights = _pad_weights(self.weights[span], n_rows)
        labels = None if self.labels is None else self.labels[span]
        block = Block(values, weights, places, self.columns, complete, labels)
        if not block.complete:
            are_finite = np.array([[not column.is_bound] for column in self.columns])
            block.refuse(
                np.isinf(values) & are_finite, "infinity cannot be fitted; a missing cell is NaN"
            )
        return block

    def cuts(self, size: int) -> Sequence[int]:
        """Where blocks of `size` rows start, and then where the last one ends."""
        return [*range(0, self.n_rows, size), self.n_rows]

    def blocks(
        self, size: int, encode: Callable[[Block], E], keep: bool = False
    ) -> "_TableBlocks[E]":
        return _TableBlocks(self, size, encode, keep)


def _copy_by_column(rows: Array, out: Array) -> bool:
    """Copy the view `rows` (n, d) to the start of `out` (d, B), and tell whether all is finite."""
    # Numba has neither half nor long doubles.
    is_native = rows.dtype.isnative and rows.flags.aligned and rows.dtype.char not in "eg"
    if is_native and rows.size >= _LEAST_COMPILED:
        rows.flags.writeable = False  # so that there is one signature for each type and layout
        if rows.strides[0] == rows.itemsize:
            return copy_columns(rows.T, out)
        if rows.strides[0] > rows.strides[1] == rows.itemsize:
            return transpose(rows, out)
    out[:, : len(rows)] = rows.T
    return bool(np.isfinite(out[:, : len(rows)]).all())


def _pad_weights(weights: Array | float, n_rows: int) -> Array:
    result = aligned(padded(n_rows))
    result[:n_rows], result[n_rows:] = weights, 0.0
    return result


@functools.lru_cache(maxsize=16)
def _unit_weights(n_rows: int) -> Array:
    return _pad_weights(1.0, n_rows)


def add_trees(a: T, b: T) -> T:
    return tree_map(operator.add, a, b)


def footprint(encoded: Any) -> int:
    """The bytes of the arrays in an encoded block, whatever containers they are in."""
    if isinstance(encoded, np.ndarray):
        return encoded.nbytes
    if isinstance(encoded, dict):
        return footprint(list(encoded.values()))
    if isinstance(encoded, tuple | list):
        return sum(map(footprint, encoded))
    is_record = is_dataclass(encoded) and not isinstance(encoded, Table)  # a table is shared
    return footprint(vars(encoded)) if is_record else 0


class _TableBlocks(Generic[E]):
    def __init__(self, table: Table, size: int, encode: Callable[[Block], E], keep: bool) -> None:
        self._table, self._encode = table, encode
        self._cuts = table.cuts(padded(size))
        self._n_blocks = len(self._cuts) - 1
        budget = _FREE_BYTES + (0 if table.is_copy else table.values.nbytes)
        self._room = budget if keep else 0  # threads may overdraw it by a block each
        self._kept: dict[int, E] = {}

    def _encoded(self, i: int) -> E:
        if i in self._kept:
            return self._kept[i]
        encoded = self._encode(self._table.block(*self._cuts[i : i + 2]))
        if self._room > 0:
            self._room -= footprint(encoded)
            self._kept[i] = encoded
        return encoded

    def reduce(self, function: Callable[[E], T], combine: Callable[[T, T], T] = add_trees) -> T:
        if self._n_blocks == 1:
            return function(self._encoded(0))
        n_threads = self._table.n_threads
        return fold(lambda i: function(self._encoded(i)), self._n_blocks, combine, n_threads)

    def collect(self, function: Callable[[E], Array]) -> Array:
        first = function(self._encoded(0))
        out: Any = np.empty((self._table.n_rows, *first.shape[1:]), dtype=first.dtype)

        def fill(i: int, result: Array) -> None:
            part = out[self._cuts[i] : self._cuts[i + 1]]
            part[:] = result[: len(part)]

        fill(0, first)
        in_order(
            lambda i: fill(i + 1, function(self._encoded(i + 1))),
            self._n_blocks - 1,
            self._table.n_threads,
        )
        return out
