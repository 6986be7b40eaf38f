"""The first pass over a store: the levels and profile of each column, and each chunk's weight."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from minorant.data.cells import factorize, sorted_levels
from minorant.data.convert import narrowed
from minorant.data.frames import as_frame
from minorant.data.large.store import Chunk, Pieces, Store
from minorant.data.profile import Profile, merge_profiles
from minorant.data.sequence_input import without_ids
from minorant.data.source import Column
from minorant.data.table import Table

_MAX_LEVELS = 100_000


class Share(NamedTuple):
    """What one chunk holds. `n_weighty` counts the rows that have weight."""

    first_row: int
    n_rows: int
    n_weighty: int
    weight: float


class Census(NamedTuple):
    """`divisor` is the greatest common one of the weights, if they are exact whole numbers."""

    shares: list[Share]
    is_weighted: bool
    has_whole_weights: bool
    divisor: int | None
    profile: Profile

    @classmethod
    def of(cls, table: Table, first_row: int) -> "Census":
        n_weighty = table.n_rows if table.weights is None else np.count_nonzero(table.weights)
        share = Share(first_row, table.n_rows, int(n_weighty), table.total_weight)
        are_whole = table.has_whole_weights
        is_exact = table.weights is None or (are_whole and table.weights.max() < 2**53)
        divisor = int(table.unit_weight) if is_exact else None
        # Whether a column may hold infinity is known only later, with the model.
        lenient = replace(table, columns=tuple(replace(c, is_bound=True) for c in table.columns))
        with np.errstate(invalid="ignore"):
            return cls([share], table.is_weighted, are_whole, divisor, lenient.profile)

    def joined(self, later: "Census") -> "Census":
        with np.errstate(invalid="ignore"):
            profile = merge_profiles(self.profile, later.profile)
        are_whole = self.has_whole_weights and later.has_whole_weights
        divisor = None
        if self.divisor is not None and later.divisor is not None:
            divisor = math.gcd(self.divisor, later.divisor)
        return Census(self.shares + later.shares, self.is_weighted, are_whole, divisor, profile)


class _Kind(NamedTuple):
    """What some chunks show of one column."""

    name: Hashable
    weights: dict[Any, float]  # of each level
    order: list[Any] | None  # as `factorize` gives it
    has_numbers: bool

    def joined(self, later: "_Kind") -> "_Kind":
        weights = dict(self.weights)
        for level, weight in later.weights.items():
            weights[level] = weights.get(level, 0.0) + weight
        has_numbers = self.has_numbers or later.has_numbers
        if weights and has_numbers:
            raise ValueError(
                f"{Column(self.name)} holds numbers in some parts of the data, and values such as "
                f"{next(iter(weights))!r} in others: give it one type"
            )
        if len(weights) > _MAX_LEVELS:
            raise ValueError(
                f"{Column(self.name)} has over {_MAX_LEVELS:,} different values, like an "
                "identifier or free text: leave it out"
            )
        orders = [order for order in (self.order, later.order) if order is not None]
        order = list(dict.fromkeys(level for order in orders for level in order))
        return _Kind(self.name, weights, order if orders else None, has_numbers)


def learn(
    store: Store, only: Sequence[Hashable], skipped: Hashable | None
) -> tuple[tuple[Column, ...], Census]:
    """The columns that `as_table` would find in all the rows, and their census."""

    def whole(chunk: Chunk) -> Pieces[Chunk]:
        cells = chunk.cells if skipped is None else without_ids(chunk.cells, skipped)[0]
        return [(0, chunk._replace(cells=narrowed(cells, only) if only else cells))]

    kinds, census = store.blocks(whole).reduce(
        _survey, lambda a, b: (list(map(_Kind.joined, a[0], b[0])), a[1].joined(b[1]))
    )
    columns, profile = [], np.array(census.profile)
    for j, (name, weights, order, _) in enumerate(kinds):
        order = None if name in store.coded_text else order
        levels = sorted_levels(list(weights), order) or None
        columns.append(Column(name, levels, is_declared=bool(levels) and order is not None))
        if levels:  # each chunk numbered them in its own way
            codes = np.arange(len(levels))[:, None]
            counted = Table(codes, (columns[j],), np.array([weights[level] for level in levels]))
            profile[:, j] = np.ravel(counted.profile)
    return tuple(columns), census._replace(profile=Profile(*profile))


def _survey(chunk: Chunk) -> tuple[list[_Kind], Census]:
    table = chunk.table(None)
    census = Census.of(table, chunk.first_row)
    return [_kind(chunk, table, j, census) for j in range(len(table.columns))], census


def _kind(chunk: Chunk, table: Table, j: int, census: Census) -> _Kind:
    column, order = table.columns[j], None
    if not column.levels:
        return _Kind(column.name, {}, None, bool(census.profile.weight[j]))
    if column.is_declared:
        frame = as_frame(chunk.cells)
        order = factorize(frame.get_column(frame.columns[j])[:1], str(column))[2]
    codes = np.nan_to_num(table.values[:, j], nan=len(column.levels)).astype(np.intp)
    weights = np.bincount(codes, table.weights, len(column.levels)).astype(float).tolist()
    return _Kind(column.name, dict(zip(column.levels, weights, strict=False)), order, False)
