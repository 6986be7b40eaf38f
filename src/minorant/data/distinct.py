"""Distinct rows and their counts: the empirical distribution."""

from typing import Any

import numpy as np

from minorant.data.convert import as_table
from minorant.data.source import Source
from minorant.data.table import Table
from minorant.params.trees import Array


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


def merge_repeats(table: Table) -> Table:
    """The distinct rows in sorted order, each with the weight of all its copies."""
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


def empirical(X: Any, sample_weight: Any = None) -> tuple[Array, Array]:
    """The distinct rows of `X` in sorted order, and how often each occurs.

    The likelihood of the rows, weighted by the counts, is the likelihood of `X`.
    """
    table = as_table(X, sample_weight)
    firsts, groups = group_rows(table.values)
    return np.asarray(X)[firsts], np.bincount(groups, table.weights)
