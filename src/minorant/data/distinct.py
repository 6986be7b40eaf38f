"""Distinct rows and their counts: the empirical distribution."""

from typing import Any

import numpy as np

from minorant.data.convert import as_table
from minorant.data.frames import take_rows
from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.params.trees import Array

_MOST_SORTED = 4096


def group_rows(values: Array) -> tuple[Array, Array]:
    """The first row of each group of equal rows, in sorted order, and each row's group.

    Missing cells are equal to each other.
    """
    order = np.lexsort(values.T[::-1])
    before, after = values[order[:-1]], values[order[1:]]
    differs = (before != after) & ((before == before) | (after == after))
    opens = np.concatenate([[True], differs.any(axis=1)])
    groups = np.empty(len(values), dtype=np.intp)
    groups[order] = np.cumsum(opens) - 1
    return order[opens], groups


def group_cells(cells: Array) -> tuple[Array, Array]:
    """The distinct values in sorted order, and each cell's place among them. NaN comes after."""
    low, high = np.fmin.reduce(cells, initial=np.nan), np.fmax.reduce(cells, initial=np.nan)
    if -len(cells) < low and high < len(cells):  # whole numbers can then be counted, not sorted
        filled = np.fmin(cells, high + 1)
        if ((places := filled.astype(np.intp)) == filled).all():
            places -= int(low)
            is_held = np.bincount(places) > 0
            values = low + np.flatnonzero(is_held)
            return values[values <= high], (np.cumsum(is_held) - 1).take(places)
    values, places = np.unique(cells, return_inverse=True)
    return values[~np.isnan(values)], places


def merge_repeats(table: Table) -> Table:
    """The distinct rows in sorted order, each with the weight of all its copies; sequences stay."""
    if table.is_ordered:
        return table
    keys = table.values if table.labels is None else np.column_stack([table.values, table.labels])
    firsts, groups = group_rows(keys)
    return table.take(firsts, np.bincount(groups, table.row_weights))


def count_distinct(source: Source, enough: int) -> int:
    """The number of distinct rows that have weight, or any number from `enough` up."""
    n_seen = len(group_rows(source.preview.values[: 8 * enough])[0])
    if n_seen >= enough:
        return n_seen

    def some(rows: Array) -> Array:
        return rows[group_rows(rows)[0][:enough]] if len(rows) else rows

    blocks = source.blocks(4096, lambda block: block.values.T[block.weights > 0])
    return len(blocks.reduce(some, lambda a, b: some(np.concatenate([a, b]))))


def count_values(source: Source, enough: int) -> Array:
    """(d,): the number of distinct values in each column, or `enough` if that is less."""

    def some(cells: Array) -> Array:
        return np.unique(cells[~np.isnan(cells)])[:enough]

    seen = [some(cells) for cells in source.preview.values.T]
    counts = np.array([len(values) for values in seen])
    profile = source.profile
    is_full = (profile.n_fractional == 0) & (profile.high - profile.low + 1 == counts)
    doubtful = np.flatnonzero((counts < enough) & ~is_full).tolist()

    def values_in(block: Block) -> list[Array]:
        return [some(block.values[j, block.weights > 0]) for j in doubtful]

    if doubtful and source.preview.n_rows < source.n_rows:
        found = source.blocks(8192, values_in).reduce(
            list, lambda a, b: [some(np.append(*pair)) for pair in zip(a, b, strict=True)]
        )
        counts[doubtful] = [len(values) for values in found]
    return counts


def distinct_rows(source: Source) -> Table:
    """As `merge_repeats`, but quick on many rows, of which it sorts only the distinct ones."""
    if isinstance(source, Table) and source.n_rows <= _MOST_SORTED:
        return merge_repeats(source)
    if (rows := source.tallied(most := source.most_tallied(source.n_rows))) is None:
        raise ValueError(f"the data has over {most:,} distinct rows, too many to gather in memory")
    return merge_repeats(rows)


def empirical(X: Any, sample_weight: Any = None) -> tuple[Any, Array]:
    """The m distinct rows of `X` in sorted order, as an array or frame like it, and counts (m,).

    A count adds up the `sample_weight` of a row's copies. The likelihood of the rows, weighted by
    the counts, is the likelihood of `X`.
    """
    rows = distinct_rows(as_table(X, sample_weight))
    counts = rows.row_weights.astype(int if sample_weight is None else float)
    return take_rows(X, np.asarray(rows.places)), counts
