"""Counts of outcomes, out of a number of trials that the model takes as given."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from minorant.data.source import Block, Source
from minorant.families.counts import Counts
from minorant.families.linear import log_slopes
from minorant.families.ratio import RatioFamily, off_zero
from minorant.params.trees import Array, Params


class Chances(NamedTuple):
    """For `Counts.log_density`."""

    probs: Array
    logs: Array
    zeros: Array


@dataclass(frozen=True, eq=False)
class OutOfTrials(RatioFamily):
    """A row that has no number of trials, as in `sample`, gets one of those that the fit saw.

    They are `trials_seen`, with the chances `trial_shares`. Without data, it gets one trial.
    """

    trials_seen: Array = field(default=None, repr=False, kw_only=True)  # type: ignore[arg-type]
    trial_shares: Array = field(default=None, repr=False, kw_only=True)  # type: ignore[arg-type]

    @abstractmethod
    def _counts(self, block: Block) -> Counts:
        """One line for each of a component's probabilities. Refuses impossible cells."""

    def _learn(self, source: Source, trials: Array, shape: tuple[int, ...]) -> Self:
        """`trials` are those of `source.preview`, NaN if unknown; `shape` is that of `overall`."""
        blocks = source.blocks(4096, lambda block: self._counts(block).linear.lines @ block.weights)
        events = blocks.reduce(lambda sums: sums).reshape(shape)
        totals = np.maximum(events.sum(axis=-1, keepdims=True), np.finfo(float).tiny)
        known = ~np.isnan(trials)
        seen, groups = np.unique(trials[known].astype(float), return_inverse=True)
        shares = np.bincount(groups, source.preview.row_weights[known])
        bound = self._assume(self._normalized(off_zero(events / totals)), 1.0)
        if not known.any():
            return bound
        return replace(bound, trials_seen=seen, trial_shares=shares / shares.sum())

    def _assume(self, overall: Array, trials: float) -> Self:
        seen, shares = np.array([trials]), np.ones(1)
        return replace(self, overall=overall, trials_seen=seen, trial_shares=shares)

    def encode(self, block: Block) -> Any:
        return self._counts(block)

    def prepare(self, params: Params) -> Chances:
        probs = self._rates(params)
        probs = np.ascontiguousarray(probs.reshape(len(probs), -1))
        return Chances(probs, log_slopes(probs), np.zeros(len(probs)))

    def log_density(self, prepared: Chances, encoded: Any, out: Array) -> Any:
        encoded.log_density(*prepared, out)

    def accumulate(self, prepared: Chances, encoded: Any, resp: Array, memo: Any) -> Params:
        return {"events": encoded.linear.sums(resp).reshape(-1, *self.overall.shape)}

    def _draw_trials(self, n_rows: int, rng: np.random.Generator) -> Array:
        return rng.choice(self.trials_seen, n_rows, p=self.trial_shares)

    def _or_drawn(self, trials: Array, rng: np.random.Generator) -> Array:
        return np.where(np.isnan(trials), self._draw_trials(len(trials), rng), trials)

    def _or_usual(self, trials: Array) -> Array:
        median = self.trials_seen[np.searchsorted(np.cumsum(self.trial_shares), 0.5)]
        return np.where(np.isnan(trials), median, trials)
