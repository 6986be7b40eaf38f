"""The samples and the merged rows of a source, which do not depend on where its rows are kept."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from minorant.data.repeats import expected_distinct
from minorant.data.source import Column
from minorant.params.cached import cached_property
from minorant.params.trees import Array

if TYPE_CHECKING:
    from minorant.data.table import Table

_PREVIEW_ROWS = 10_000
_LEAST_MERGED = 4096  # rows; a pass over fewer costs little more than Python's overhead
_MOST_DISTINCT = 0.5  # of the rows, for merging to pay


class Sampled(ABC):
    """Those members of `Source`, from a few ways to fetch rows."""

    columns: tuple[Column, ...]
    is_ordered: ClassVar[bool] = False  # whether the order of the rows means anything

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @property
    @abstractmethod
    def is_weighted(self) -> bool: ...

    @property
    @abstractmethod
    def total_weight(self) -> float: ...

    @property
    @abstractmethod
    def unit_weight(self) -> float: ...

    @abstractmethod
    def weighty_rows(self) -> "Table":
        """All the rows that have weight."""

    @abstractmethod
    def take(self, rows: Array, weights: Array | None = None) -> "Table":
        """The table of those rows, with their own weights unless others are given."""

    @abstractmethod
    def under_marks(self, marks: Array) -> "Table":
        """The rows at rising `marks` on the running total of weight, weighted by their marks."""

    @abstractmethod
    def tallied(self, most: int) -> "Table | None": ...

    def changed(self: Any, **fields: Any) -> Any:
        return replace(self, **fields)

    def subsample(self, n_rows: int, rng: np.random.Generator) -> "Table":
        if self.n_rows <= n_rows:
            return self.weighty_rows()
        share = self.total_weight / n_rows
        if not self.is_weighted:
            rows = np.sort(rng.choice(self.n_rows, n_rows, replace=False, shuffle=False))
            return self.take(rows, np.full(n_rows, share))
        # One draw from each of `n_rows` equal slices of the weight.
        drawn = self.under_marks((np.arange(n_rows) + rng.random(n_rows)) * share)
        return replace(drawn, weights=drawn.row_weights * share)

    @cached_property
    def preview(self) -> "Table":
        size = max(_PREVIEW_ROWS, 4 * len(self.columns))
        return self.subsample(size, np.random.default_rng(0))

    @cached_property
    def merged(self) -> Any:
        if self.n_rows < _LEAST_MERGED:
            return self
        most = self.most_tallied(int(_MOST_DISTINCT * self.n_rows))
        if expected_distinct(self.preview.values, self.n_rows) > most:
            return self
        if (merged := self.tallied(most)) is None:
            return self
        merged.__dict__["unit_weight"] = self.unit_weight  # which summed weights no longer show
        return merged

    def most_tallied(self, wanted: int) -> int:
        return wanted


def dealt(weights: Array, n_folds: int, are_repeats: bool, rng: np.random.Generator) -> Array:
    """(n_folds, n): the weights in each fold. The repeats of a row are dealt out one by one."""
    if are_repeats:
        return rng.multinomial(weights.astype(int), np.full(n_folds, 1 / n_folds)).T.astype(float)
    return weights * (rng.permutation(len(weights)) % n_folds == np.arange(n_folds)[:, None])


def redrawn(weights: Array, n_draws: int, are_repeats: bool, rng: np.random.Generator) -> Array:
    """The weights of a bootstrap sample, whose draws are of repeats or else of whole rows."""
    if are_repeats:
        return rng.multinomial(n_draws, weights / weights.sum()).astype(float)
    return weights * np.bincount(rng.choice(len(weights), n_draws), None, len(weights))
