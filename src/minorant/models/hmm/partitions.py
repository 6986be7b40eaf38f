"""Memberships for a chain to start from. States may differ less in rows than in runs of rows."""

from collections.abc import Iterator
from functools import cache
from itertools import chain, cycle

import numpy as np

from minorant.data.sequences import Sequences
from minorant.models.mixture.partitions import Partitioner
from minorant.params.trees import Array

# Windows of (steps before, steps after). Their number shares no factor with that of the kinds.
_ROW, _PERIODS, _SHORT = (0, 0), None, (2, 2)
_VIEWS = (_ROW, _SHORT, _PERIODS, _ROW, (8, 8), (1, 0), (32, 32))


class SequencePartitioner(Partitioner):
    """It partitions in turn the rows, their averages over windows of time, and time itself."""

    def __init__(
        self, features: Array, sample: Sequences, n_components: int, rng: np.random.Generator
    ) -> None:
        super().__init__(features, sample.row_weights, n_components, rng)
        self._steps, self._lengths = sample.steps, sample.lengths.repeat(sample.lengths)
        self._views, self._over = cycle(_VIEWS), cache(self._over_window)
        self._periods = np.arange(1, n_components) / n_components  # equal ones at first

    def _over_window(self, before: int, after: int) -> Partitioner:
        """By the level and the spread around each row."""
        x, rows = self._standard, np.arange(len(self._steps))
        low = rows - np.minimum(before, self._steps)
        high = rows + np.minimum(after + 1, self._lengths - self._steps)
        sums = np.cumsum(np.pad(np.vstack([x, abs(x)]), ((0, 0), (1, 0))), axis=1)
        means = (sums[:, high] - sums[:, low]) / (high - low)
        features = means if after else np.vstack([x, x[:, low]])
        return Partitioner(features.T, self._weights, self._n_components, self._rng)

    def fresh(self, kind: str) -> Array:
        if (view := next(self._views)) is None:
            labels = self._periods.searchsorted((self._steps + 0.5) / self._lengths)
            self._periods = np.sort(self._rng.random(self._n_components - 1))
            return labels == np.arange(self._n_components)[:, None]
        return super().fresh(kind) if view == _ROW else self._over(*view).fresh(kind)

    def moves(self, log_joint: Array) -> Iterator[Array]:
        by_row, by_run = super().moves(log_joint), self._over(*_SHORT).moves(log_joint)
        return chain.from_iterable(zip(by_row, by_row, by_run, strict=True))
