"""The Poisson family."""

from dataclasses import dataclass, replace

import numpy as np

from minorant.data.checks import require_numbers, require_observed
from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.families.base import Family, Outcomes
from minorant.families.counts import Counts, as_counts, refuse_non_counts
from minorant.families.linear import log_slopes, masked_lines
from minorant.families.rated import Rated, Terms
from minorant.families.ratio import off_zero
from minorant.params.trees import Array, Params


@dataclass(frozen=True, eq=False)
class Poisson(Rated):
    """Independent columns of counts, with `rates` (K, d)."""

    def bind(self, source: Source) -> Family:
        require_numbers(source)
        require_observed(source)
        source.blocks(4096, refuse_non_counts).reduce(bool, max)
        return replace(self, overall=off_zero(source.profile.mean))

    def encode(self, block: Block) -> Counts:
        refuse_non_counts(block)
        lines, d = masked_lines(block), len(block.values)
        exposure = np.ones((1, len(block.weights))) if block.complete else lines[d:]
        return as_counts(lines, d, exposure)

    def prepare(self, params: Params) -> Terms:
        rates = np.ascontiguousarray(params["rates"])
        return self._terms(rates, log_slopes(rates), -rates)

    def log_density(self, prepared: Terms, encoded: Counts, out: Array) -> None:
        encoded.log_density(prepared.rates, *prepared.of(encoded.linear), out)

    def accumulate(self, prepared: Terms, encoded: Counts, resp: Array, memo: None) -> Params:
        return self._sums(encoded.linear, resp)

    def features(self, table: Table) -> Array:
        return np.sqrt(table.values, dtype=float)  # whose spread is the same at any rate

    def outcomes(self, table: Table) -> Outcomes:
        log_count = np.where(np.isnan(table.values).all(axis=1), 0.0, np.inf)
        return Outcomes(np.empty((table.n_rows, 0)), log_count)

    def _guess(self, params: Params, block: Block, resp: Array) -> Array:
        return params["rates"].T @ resp

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(params["rates"][labels]).astype(float)
