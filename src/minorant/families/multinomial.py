"""The multinomial family."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minorant.data.checks import require_numbers, require_observed
from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.families.base import Family, Outcomes
from minorant.families.counts import Counts, as_counts, refuse_non_counts
from minorant.families.linear import Linear, masked_lines
from minorant.families.trials import Chances, OutOfTrials
from minorant.kernels.memory import Scratch
from minorant.params.constraints import Simplex
from minorant.params.trees import Array, Params

_TINY = 1e-150
_scratch = Scratch()


class Gapped(NamedTuple):
    counts: Counts  # with 0 in the missing cells
    totals: Array
    seen: Linear | None  # lines of 1 and 0; None if no cell is missing


@dataclass(frozen=True, eq=False)
class Multinomial(OutOfTrials):
    """A row of counts, given their total, with `probs` (K, d) that sum to 1.

    A missing cell leaves the total unknown. The other cells are then multinomial given their own
    total, with their probabilities scaled to sum to 1.
    """

    def bind(self, source: Source) -> Family:
        require_numbers(source)
        require_observed(source)
        if len(source.columns) < 2:
            raise ValueError(
                "a multinomial needs a column of counts for each outcome, and has only "
                f"{source.columns[0]}; for a column of codes, use the categorical family"
            )
        totals = source.preview.values.sum(axis=1, dtype=float)
        return self._learn(source, totals, (len(source.columns),))

    def bind_params(self, params: Params) -> Family:
        d = self._given(params).shape[1]
        return self._assume(np.full(d, 1 / d), 1.0)

    @property
    def constraints(self) -> Params:
        return {"probs": Simplex()}

    def _counts(self, block: Block) -> Counts:
        return self.encode(block).counts

    def encode(self, block: Block) -> Gapped:
        refuse_non_counts(block)
        lines, d = masked_lines(block), len(block.values)
        totals = lines[:d].sum(axis=0)
        seen = None if block.complete else Linear(lines[d:], np.zeros(len(totals)))
        return Gapped(as_counts(lines[:d], d, totals[None], n_totals=1), totals, seen)

    def log_density(self, prepared: Chances, encoded: Gapped, out: Array) -> Any:
        """Returns the probability (C, B) of the outcomes whose counts are seen."""
        super().log_density(prepared, encoded.counts, out)
        if encoded.seen is None:
            return None
        shares = np.empty(out.shape)
        encoded.seen.log_density(prepared.probs, prepared.zeros, shares)
        logs = np.log(np.maximum(shares, _TINY, out=shares), out=_scratch(*out.shape))
        out -= np.multiply(logs, encoded.totals, out=logs)
        return shares

    def accumulate(self, prepared: Chances, encoded: Gapped, resp: Array, memo: Any) -> Params:
        events = encoded.counts.linear.sums(resp)
        if encoded.seen is not None:
            trials = resp * encoded.totals / memo  # expected, with the unseen ones
            unseen = trials.sum(axis=1, keepdims=True) - encoded.seen.sums(trials)
            events += prepared.probs * np.maximum(unseen, 0.0)
        return {"events": events}

    def features(self, table: Table) -> Array:
        totals = np.nansum(table.values, axis=1, keepdims=True, dtype=float)
        return np.sqrt(table.values / np.where(totals > 0, totals, np.nan))

    def outcomes(self, table: Table) -> Outcomes:
        from scipy.special import gammaln

        totals = np.nansum(table.values, axis=1, dtype=float)
        cells = np.maximum((~np.isnan(table.values)).sum(axis=1), 1)
        log_count = gammaln(totals + cells) - gammaln(totals + 1) - gammaln(cells)
        return Outcomes(totals[:, None], log_count)

    def _guess(self, params: Params, block: Block, resp: Array) -> Array:
        shares = params["probs"] @ ~np.isnan(block.values)
        trials = np.nansum(block.values, axis=0) / np.where(shares > 0, shares, np.nan)
        return params["probs"].T @ (resp * self._or_usual(trials))

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        """The counts of the other outcomes, in trials that go on until the seen total is met."""
        probs, missing = params["probs"][labels].T, np.isnan(block.values)
        shares = (probs * ~missing).sum(axis=0)
        waits = rng.gamma(np.nansum(block.values, axis=0)) / np.maximum(shares, _TINY)
        drawn = np.where(shares > 0, rng.poisson(probs * waits), self.sample(params, labels, rng).T)
        return np.where(missing, drawn, block.values)

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        trials = self._draw_trials(len(labels), rng).astype(np.int64)
        return rng.multinomial(trials, self._normalized(params["probs"])[labels]).astype(float)
