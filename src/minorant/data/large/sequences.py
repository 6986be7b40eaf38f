"""Many sequences in files or on Dask. The rows of each are adjacent, and it fits in memory."""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from minorant.data.convert import as_weights
from minorant.data.large.opening import Opened, as_store, is_large
from minorant.data.large.partitioned import Partitioned
from minorant.data.large.store import Chunk, Runs, Store, joined_tables
from minorant.data.sequence_input import read_groups, read_lengths, without_ids
from minorant.data.sequences import InSequences, Sequences
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.params.cached import cached_property
from minorant.params.trees import Array


@dataclass(frozen=True, eq=False)
class PartitionedSequences(InSequences, Partitioned):
    """Each chunk is a `Sequences`. A sequence is known by the place of its first row."""

    id_column: Hashable | None = field(default=None, kw_only=True)
    is_ordered: ClassVar[bool] = True
    row_numbers: ClassVar[None] = None  # the rows are never sorted

    @cached_property
    def _starts_and_weights(self) -> Array:
        def own(table: Any, _: int) -> list[Array]:
            return [np.stack([_starts(table), table.units.row_weights])]

        return np.hstack(self.reduce(own, operator.add))

    @cached_property
    def units(self) -> Table:
        starts, weights = self._starts_and_weights
        numbers = np.arange(len(starts))[:, None]
        return Table(numbers, (Column("sequence"),), weights if self.is_weighted else None)

    def reweighted(self, weights: Array) -> Self:
        starts = self._starts_and_weights[0]

        def edit(table: Any, _: int) -> Table:
            return table.reweighted(weights[starts.searchsorted(_starts(table))])

        return self.edited(edit)

    def chosen(self, indices: Array) -> Sequences:
        unique, again = np.unique(indices, return_inverse=True)
        starts = self._starts_and_weights[0][unique]

        def own(table: Any, _: int) -> list[Sequences]:
            return [table.chosen(np.flatnonzero(np.isin(_starts(table), starts)))]

        parts = self.reduce(own, operator.add)
        lengths, names = (np.hstack([getattr(p, n) for p in parts]) for n in ("lengths", "names"))
        return Sequences.of(self.local(joined_tables(parts)), lengths, names).chosen(again)

    def _redrawn(self, drawn: Table) -> Self:
        weights = np.bincount(drawn.values[:, 0], drawn.row_weights, self.units.n_rows)
        return self.reweighted(weights).without_weightless_rows()

    def later_rows(self) -> Partitioned:
        rows = Partitioned(self.store, self.stored, self.columns, None, self.edits)
        return rows.edited(lambda table, _: table.later_rows(), drops_rows=True)  # type: ignore[attr-defined]

    def in_users_order(self, by_row: Array) -> Array:
        return by_row


def _starts(table: Sequences) -> Array:
    places = table.places
    return places.start + table.firsts if isinstance(places, range) else places[table.firsts]


def as_partitioned_sequences(
    X: Any,
    sample_weight: Any,
    lengths: Any,
    groups: Any,
    read: Callable[[Any], Any],
    n_jobs: int | None,
) -> PartitionedSequences:
    """As `as_sequences`, for large input. `read` makes its `Partitioned` rows."""
    if isinstance(X, PartitionedSequences):
        return X
    if (lengths is None) == (groups is None):
        raise ValueError(
            "rows in files or on Dask are shared out in whole sequences: give lengths= or groups=, "
            "or load a single sequence into memory"
        )
    store = as_store(X, None, n_jobs)
    id_column = groups if groups is not None and np.ndim(groups) == 0 else None
    runs = _runs(store, lengths, groups, id_column)
    is_by_sequence = not is_large(sample_weight) and np.shape(sample_weight) == runs.names.shape
    if sample_weight is not None and not is_by_sequence:
        store = as_store(X, sample_weight, n_jobs)
    rows = read(Opened(store, id_column))
    source = PartitionedSequences(
        store.spliced(runs), rows.stored, rows.columns, id_column=id_column
    )
    weights = as_weights(sample_weight, len(runs.names)) if is_by_sequence else None
    return source if weights is None else source.reweighted(weights)


def _runs(store: Store, lengths: Any, groups: Any, id_column: Hashable | None) -> Runs:
    import pandas as pd

    if groups is None:
        lengths = read_lengths(lengths, store.n_rows)
        return Runs(np.append(0, np.cumsum(lengths)), np.arange(len(lengths)))

    def in_chunk(chunk: Chunk) -> list[Runs]:
        return [_runs_of(without_ids(chunk.cells, id_column)[1], len(chunk.cells), chunk.first_row)]

    if id_column is None:
        found = [_runs_of(groups, store.n_rows, 0)]
    else:
        found = store.blocks(lambda chunk: [(0, chunk)]).reduce(in_chunk, operator.add)
    starts, names = map(np.concatenate, zip(*found, strict=True))
    is_new = np.append(True, names[1:] != names[:-1])  # a sequence may go on in the next chunk
    starts, names = starts[is_new], names[is_new]
    if (is_back := pd.Index(names).duplicated()).any():
        raise ValueError(
            f"sequence {names[is_back][0]!r} comes again at row {starts[is_back][0]}: in files or "
            "on Dask the rows of a sequence must be adjacent, so sort them by id and then by time"
        )
    return Runs(np.append(starts, store.n_rows), names)


def _runs_of(ids: Any, n_rows: int, first_row: int) -> Runs:
    """Without the closing edge."""
    codes, names = read_groups(ids, n_rows, first_row)
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return Runs(first_row + starts, names[codes[starts]])
