"""Columns with a few possible values, which a pass looks up several at a time."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from minorant.data.source import Block
from minorant.data.table import Table
from minorant.families.base import Item, Outcomes
from minorant.families.ratio import RatioFamily, log_of
from minorant.kernels import lookup
from minorant.kernels.memory import Scratch
from minorant.params.cached import cached_property
from minorant.params.trees import Array, Params

_MAX_COMBINATIONS = 128  # of a group of items; more would push the table out of the cache
_ROWS_FOR_EACH = 6  # a block pays for a combination only if it has several rows for it
_scratch = Scratch()


class Packing(NamedTuple):
    """A row's code in group g is `origins[g]` + Σ place·digit, over that group's items."""

    pairs: Array  # see `kernels.lookup`
    origins: Array  # (G, 1)
    groups: Array  # (d,)
    places: Array  # (d,)


class Packed(NamedTuple):
    codes: Array
    pairs: Array


@lru_cache(maxsize=64)
def _packing(sizes: tuple[int, ...], width: int, with_missing: bool, most: int) -> Packing:
    """For items with `sizes` levels, padded to `width`, in groups of at most `most` codes."""
    groups, places = np.empty(len(sizes), dtype=np.intp), np.ones(len(sizes), dtype=np.intp)
    pairs, origins, first = [], [], 0
    n_lines, combined = 1 + len(sizes) * width, np.empty(0, dtype=int)
    for j, size in enumerate(sizes):
        own = np.append(1 + j * width + np.arange(size), np.zeros(int(with_missing), dtype=int))
        if j == 0 or len(combined) * len(own) > most:
            origins.append(0)
            first, combined = j, np.zeros(1, dtype=int)
        groups[j] = len(origins) - 1
        places[first:j] *= len(own)
        pairs.append(np.column_stack([combined.repeat(len(own)), np.tile(own, len(combined))]))
        origins[-1], combined = n_lines, n_lines + np.arange(len(pairs[-1]))
        n_lines += len(combined)
    joined = np.concatenate(pairs).astype(np.uint32)
    return Packing(joined, np.array(origins, dtype=np.intp)[:, None], groups, places)


@dataclass(frozen=True, eq=False)
class Items(RatioFamily):
    """Independent columns whose rates (K, d, L) are the probabilities of their `cells`.

    `cells` (d, L) has each column's values as a `Table` codes them, sorted and padded with ∞.
    """

    cells: Array = field(default=None, repr=False, kw_only=True)  # type: ignore[arg-type]

    @cached_property
    def _sizes(self) -> Array:
        return np.isfinite(self.cells).sum(axis=1)

    @abstractmethod
    def _support_of(self, j: int) -> str:
        """What column j may hold, in words."""

    def encode(self, block: Block) -> Packed:
        sizes, width = self._sizes, len(block.weights)
        most = min(width // _ROWS_FOR_EACH, _MAX_COMBINATIONS)
        pairs, origins, groups, places = _packing(
            tuple(sizes.tolist()), self.cells.shape[1], not block.complete, most
        )
        codes, digits = origins.repeat(width, axis=1), np.empty(width, dtype=np.intp)
        if lookup.pack(block.values, self.cells, sizes, groups, places, digits, codes):
            known = [np.isin(*pair) for pair in zip(block.values, self.cells, strict=True)]
            unknown = ~(known | np.isnan(block.values))
            block.refuse(unknown, self._support_of(np.argwhere(unknown.T)[0, 1]))
        return Packed(codes.T.astype(np.uint32, order="C"), pairs)

    def row_footprint(self, n_columns: int) -> int:
        return n_columns // 8 + 8

    def prepare(self, params: Params) -> Array:
        logs = log_of(self._rates(params))
        return np.ascontiguousarray(logs.reshape(len(logs), -1))

    def _table(self, encoded: Packed) -> Array:
        n_lines = 1 + self.cells.size + len(encoded.pairs) + lookup.RUN
        return _scratch(n_lines, lookup.LANES)

    def log_density(self, prepared: Array, encoded: Packed, out: Array) -> None:
        lookup.look_up(*encoded, prepared, self._table(encoded), out)

    def accumulate(self, prepared: Array, encoded: Packed, resp: Array, memo: None) -> Params:
        events = np.empty(prepared.shape)
        lookup.tally(*encoded, resp, self._table(encoded), events)
        return {"events": events.reshape(-1, *self.cells.shape)}

    def items(self, params: Params) -> dict[int, Item]:
        rates, sizes = self._rates(params), enumerate(self._sizes)
        return {j: Item(self.cells[j, :size], rates[:, j, :size]) for j, size in sizes}

    def outcomes(self, table: Table) -> Outcomes:
        return Outcomes(np.empty((table.n_rows, 0)), ~np.isnan(table.values) @ np.log(self._sizes))

    def _guess(self, params: Params, block: Block, resp: Array) -> Array:
        guesses, missing = np.empty(block.values.shape), np.isnan(block.values)
        for j, (cells, probs) in self.items(params).items():
            rows = np.flatnonzero(missing[j])
            guesses[j, rows] = cells[(resp.take(rows, axis=1).T @ probs).argmax(axis=1)]
        return guesses

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        ends = self._rates(params).reshape(-1, self.cells.shape[1]).cumsum(axis=1)
        starts = np.zeros(ends.shape)
        starts[:, 1:] = ends[:, :-1] / ends[:, -1:]  # exactly 1 after the last possible level
        rows = rng.random((len(labels), len(self.cells)))
        lookup.draw(starts, self.cells, np.ascontiguousarray(labels, dtype=np.intp), rows)
        return rows
