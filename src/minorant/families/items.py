"""Columns with a few possible values, which a pass looks up several at a time."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from minorant.data.source import Block
from minorant.data.table import Table
from minorant.families.base import Item, Outcomes
from minorant.families.ratio import RatioFamily, log_of
from minorant.kernels import lookup
from minorant.kernels.memory import Scratch
from minorant.params.trees import Array, Params

_MAX_COMBINATIONS = 256  # of a group of items
_ROWS_FOR_EACH = 6  # a block pays for a combination only if it has several rows for it
_scratch = Scratch()


class Packing(NamedTuple):
    """A row's code in group g is `origins[g]` + Σ place·digit, over the items from `starts[g]`."""

    pairs: Array  # see `kernels.lookup`
    starts: Array
    origins: Array
    places: Array  # (d, 1)


class Packed(NamedTuple):
    codes: Array
    pairs: Array


@lru_cache(maxsize=64)
def _packing(sizes: tuple[int, ...], width: int, with_missing: bool, most: int) -> Packing:
    """For items with `sizes` levels, padded to `width`, in groups of at most `most` codes."""
    pairs, starts, origins, places = [], [], [], np.ones(len(sizes), dtype=np.int32)
    n_lines, combined = 1 + len(sizes) * width, np.empty(0, dtype=int)
    for j, size in enumerate(sizes):
        own = np.append(1 + j * width + np.arange(size), np.zeros(int(with_missing), dtype=int))
        if j == 0 or len(combined) * len(own) > most:
            starts.append(j)
            origins.append(0)
            combined = np.zeros(1, dtype=int)
        places[starts[-1] : j] *= len(own)
        pairs.append(np.column_stack([combined.repeat(len(own)), np.tile(own, len(combined))]))
        origins[-1], combined = n_lines, n_lines + np.arange(len(pairs[-1]))
        n_lines += len(combined)
    joined = np.concatenate(pairs).astype(np.uint32)
    return Packing(joined, np.array(starts), np.array(origins), places[:, None])


@dataclass(frozen=True, eq=False)
class Items(RatioFamily):
    """Independent columns whose rates (K, d, L) are the probabilities of their `cells`.

    `cells` (d, L) has each column's values as a `Table` codes them, sorted and padded with ∞.
    """

    cells: Array = field(default=None, repr=False, kw_only=True)  # type: ignore[assignment]

    @cached_property
    def _sizes(self) -> Array:
        return np.isfinite(self.cells).sum(axis=1)

    @abstractmethod
    def _support_of(self, j: int) -> str:
        """What column j may hold, in words."""

    def digits(self, block: Block) -> Array:
        """(d, B): each cell's place among its column's values, or their number if missing."""
        digits = np.empty(block.values.shape, dtype=np.int32)
        if lookup.find_levels(block.values, self.cells, self._sizes, digits):
            block.refuse(digits < 0, self._support_of(np.argwhere(digits.T < 0)[0, 1]))
        return digits

    def encode(self, block: Block) -> Packed:
        most = min(len(block.weights) // _ROWS_FOR_EACH, _MAX_COMBINATIONS)
        sizes, width = tuple(self._sizes.tolist()), self.cells.shape[1]
        packing = _packing(sizes, width, not block.complete, most)
        codes = np.add.reduceat(self.digits(block) * packing.places, packing.starts).T
        return Packed((codes + packing.origins).astype(np.uint32, order="C"), packing.pairs)

    def prepare(self, params: Params) -> Array:
        logs = log_of(self._rates(params))
        return np.ascontiguousarray(logs.reshape(len(logs), -1))

    def _table(self, encoded: Packed) -> Array:
        n_lines = 1 + self.cells.size + len(encoded.pairs) + len(encoded.codes)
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
        items = self.items(params).values()
        return np.array([cells[(resp.T @ probs).argmax(axis=1)] for cells, probs in items])

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        rows = np.empty((len(labels), len(self.cells)))
        items = self.items(params)
        for k in np.unique(labels):
            members = np.flatnonzero(labels == k)
            for j, (cells, probs) in items.items():
                rows[members, j] = rng.choice(cells, len(members), p=probs[k])
        return rows
