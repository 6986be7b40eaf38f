"""The exponential family of waiting times."""

from dataclasses import dataclass, field, replace

import numpy as np

from minorant.data.checks import require_numbers, require_observed
from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.families.base import Evidence, Family, Flaw, Statistics
from minorant.families.linear import Linear, log_slopes, masked_lines
from minorant.families.rated import Rated, Terms
from minorant.params.trees import Array, Params

_LEAST_MEAN = 0.1  # of a column's least time above 0, or of its mean


@dataclass(frozen=True, eq=False)
class Exponential(Rated):
    """Independent columns of times from 0 up, with `rates` (K, d), the inverses of their means.

    A component on times of exactly 0 has an unbounded likelihood. Its rate stops at a ceiling that
    no other component comes near, and the fit is then degenerate.
    """

    # (d,): the largest rates.
    ceiling: Array = field(default=None, repr=False, kw_only=True)  # type: ignore[arg-type]

    def bind(self, source: Source) -> Family:
        require_numbers(source)
        require_observed(source)
        blocks = source.blocks(4096, lambda block: block)
        least = blocks.reduce(_least_times, lambda a, b: np.minimum(a, b))
        for j in np.flatnonzero(np.isinf(least)):
            raise ValueError(f"{source.columns[j]} holds only 0, which no exponential rate fits")
        means = source.profile.mean
        shortest = np.maximum(_LEAST_MEAN * np.minimum(least, means), 1e-200 * means)
        return replace(self, overall=1 / means, ceiling=1 / shortest)

    def bind_params(self, params: Params) -> Family:
        d = self._given(params).shape[1]
        return replace(self, overall=np.ones(d), ceiling=np.full(d, np.inf))

    def read(self, given: Params, n_components: int) -> Params:
        if np.any(given.get("rates", 1.0) == 0):
            raise ValueError("the exponential 'rates' must be above 0")
        return super().read(given, n_components)

    def encode(self, block: Block) -> Linear:
        _refuse_negatives(block)
        return Linear(masked_lines(block), np.zeros(len(block.weights)))

    def prepare(self, params: Params) -> Terms:
        rates = np.ascontiguousarray(params["rates"])
        return self._terms(rates, -rates, log_slopes(rates))

    def log_density(self, prepared: Terms, encoded: Linear, out: Array) -> None:
        encoded.log_density(*prepared.of(encoded), out)

    def accumulate(self, prepared: Terms, encoded: Linear, resp: Array, memo: None) -> Params:
        return self._sums(encoded, resp)

    def _tally(self, stats: Statistics) -> tuple[Array, Array]:
        return stats.sums["seen"], stats.sums["cells"]

    def _estimate(self, stats: Statistics) -> Array:
        seen, time = self._tally(stats)
        rates = np.where(seen > 0, self.ceiling, stats.at["rates"])
        return np.divide(seen, time, out=rates, where=time > seen / self.ceiling)

    def first_update(self, stats: Statistics) -> Params:
        return self.update(stats)

    def project(self, params: Params, n_components: int) -> Params:
        return {"rates": np.minimum(params["rates"], self.ceiling)}

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        return [
            Flaw(c, f"has collapsed onto the zeros of {evidence.rows(c).columns[j]}")
            for c, j in np.argwhere(self._estimate(stats) >= self.ceiling).tolist()
        ]

    def locations(self, params: Params) -> Array:
        return np.log(self.overall / params["rates"])

    def features(self, table: Table) -> Array:
        return np.log(table.values * self.overall + self.overall / self.ceiling)

    def _guess(self, params: Params, block: Block, resp: Array) -> Array:
        return (1 / params["rates"]).T @ resp

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return rng.exponential(1 / params["rates"][labels])


def _refuse_negatives(block: Block) -> None:
    block.refuse(block.values < 0, "an exponential time cannot be negative")


def _least_times(block: Block) -> Array:
    _refuse_negatives(block)
    return block.values.min(axis=1, initial=np.inf, where=(block.values > 0) & (block.weights > 0))
