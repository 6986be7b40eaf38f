"""The categorical family: the items of a latent class model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from minorant.data.checks import require_observed
from minorant.data.distinct import group_cells
from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.base import Family
from minorant.families.items import Items
from minorant.params.constraints import Simplex
from minorant.params.trees import Array, Params

_MAX_LEVELS = 100_000
_MAX_FEATURES = 32  # of one column: its commonest levels
_MAX_NAMED = 20

Frequencies = tuple[Array, Array]  # a column's sorted values, and the weight of each


@dataclass(frozen=True, eq=False)
class Categorical(Items):
    """Independent columns of text or codes, with `probs` (K, d, L).

    `probs[:, j]` is in the order of the values that column j held in the fit, which an estimator
    has in `levels_`. Columns with fewer than L levels are padded with zeros, which are no
    parameters.
    """

    # Each column's values, as users know them.
    levels: tuple[tuple[Any, ...], ...] = field(default=(), repr=False, kw_only=True)

    def bind(self, source: Source) -> Family:
        require_observed(source)
        found = _frequencies(source)
        shape = len(found), max(len(values) for values, _ in found)
        cells, weights, levels = np.full(shape, np.inf), np.zeros(shape), []
        for j, (column, (values, totals)) in enumerate(zip(source.columns, found, strict=True)):
            cells[j, : len(values)], weights[j, : len(values)] = values, totals
            levels.append(tuple(map(column.meaning, values.tolist())))
        return replace(self, overall=self._normalized(weights), cells=cells, levels=tuple(levels))

    def bind_params(self, params: Params) -> Family:
        """The levels are 0, 1, …, up to the last that some component can give."""
        probs = self._given(params)
        probs = probs[:, None] if probs.ndim == 2 else probs
        if probs.ndim != 3:
            raise ValueError(f"'probs' must have shape (K, d, L), not {probs.shape}")
        codes = np.arange(probs.shape[2])
        last = np.where(probs.any(axis=0), codes, 0).max(axis=1)
        support = codes <= last[:, None]
        return replace(
            self,
            overall=self._normalized(support),
            cells=np.where(support, codes, np.inf),
            levels=tuple(tuple(range(code + 1)) for code in last),
        )

    @property
    def constraints(self) -> Params:
        return {"probs": Simplex(support=np.isfinite(self.cells))}

    def read(self, given: Params, n_components: int) -> Params:
        given = super().read(given, n_components)
        if np.shape(given.get("probs", 0))[1:] == self.cells.shape:
            for j in np.flatnonzero((given["probs"] * np.isinf(self.cells)).any(axis=(0, 2))):
                size = self._sizes[j]
                raise ValueError(f"'probs[:, {j}]' must be 0 after that column's {size} levels")
        return given

    def _support_of(self, j: int) -> str:
        more = " and others" * (len(self.levels[j]) > _MAX_NAMED)
        return f"the fit saw only {list(self.levels[j][:_MAX_NAMED])}{more}"

    def features(self, table: Table) -> Array:
        indicators = []
        for values, cells, shares in zip(table.values.T, self.cells, self.overall, strict=True):
            commonest = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
            chosen = cells[commonest[: 1 if len(commonest) == 2 else _MAX_FEATURES]]
            indicators.append(np.where(np.isnan(values), np.nan, values == chosen[:, None]))
        return np.concatenate(indicators).T

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        names = self.subjects(params, columns)["probs"]
        return [(name, params["probs"][:, *at]) for at, name in np.ndenumerate(names) if name]

    def subjects(self, params: Params, columns: Sequence[Column]) -> Params:
        names = np.full(params["probs"].shape[1:], "", dtype=object)
        for line, column, levels in zip(names, columns, self.levels, strict=True):
            line[: len(levels)] = [f"{column.label} = {level}" for level in levels]
        return {"probs": names}


def _frequencies(source: Source) -> list[Frequencies]:
    def add_up(column: Column, values: Array, weights: Array) -> Frequencies:
        distinct, places = group_cells(values)
        totals = np.bincount(places, weights)[: len(distinct)]
        if np.count_nonzero(totals) > _MAX_LEVELS:
            raise ValueError(f"{column} has over {_MAX_LEVELS:,} levels, too many for a category")
        return distinct[totals > 0], totals[totals > 0]

    def in_block(block: Block) -> list[Frequencies]:
        return [add_up(*pair, block.weights) for pair in zip(columns, block.values, strict=True)]

    def merge(a: list[Frequencies], b: list[Frequencies]) -> list[Frequencies]:
        return [add_up(c, *np.hstack(both)) for c, *both in zip(columns, a, b, strict=True)]

    columns = source.columns
    size = max((1 << 19) // len(columns), 256)
    return source.blocks(size, in_block).reduce(lambda found: found, merge)
