"""The binomial family."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from minorant.data.checks import require_numbers, require_observed
from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.base import Family, Outcomes
from minorant.families.counts import Counts, as_counts, refuse_non_counts
from minorant.families.ratio import TwoOutcomes
from minorant.families.trials import OutOfTrials
from minorant.kernels.memory import aligned
from minorant.params.trees import Array, Params


@dataclass(frozen=True, eq=False)
class Binomial(TwoOutcomes, OutOfTrials):
    """Independent columns of successes, with `probs` (K, d).

    `trials` is one number for all cells, or the name of a column that has each row's. That column
    is not modelled, and is none of the d. It comes last in a model that is built from parameters.
    """

    trials: str | int
    place: int | None = field(default=None, repr=False, kw_only=True)  # of that column

    def __post_init__(self) -> None:
        trials = self.trials
        is_count = isinstance(trials, Real) and trials >= 1 and float(trials).is_integer()
        if not (is_count or isinstance(trials, str)):
            raise ValueError(
                f"trials must be the name of a column or a whole number from 1 up, not {trials!r}"
            )

    @property
    def named_columns(self) -> Sequence[Hashable]:
        return (self.trials,) if isinstance(self.trials, str) else ()

    def bind(self, source: Source) -> Family:
        names = [column.name for column in source.columns]
        if self.named_columns and self.trials not in names:
            raise ValueError(f"the trials {self.trials!r} are none of the columns {names}")
        if self.named_columns and len(names) == 1:
            raise ValueError(f"a binomial needs a column of successes beside {source.columns[0]}")
        require_numbers(source)
        require_observed(source)
        placed = replace(self, place=names.index(self.trials) if self.named_columns else None)
        successes, trials = placed._split(source.preview.values.T)
        return placed._learn(source, trials, (len(successes), 2))

    def bind_params(self, params: Params) -> Family:
        d = self._given(params).shape[1]
        place, trials = (d, 1) if self.named_columns else (None, self.trials)
        return replace(self, place=place)._assume(np.full((d, 2), 0.5), float(trials))

    def _split(self, values: Array) -> tuple[Array, Array]:
        """The successes (d, B) and the trials (B,)."""
        if self.place is None:
            return values, np.full(values.shape[1], float(self.trials))
        return np.delete(values, self.place, axis=0), values[self.place]

    def _join(self, successes: Array, trials: Any) -> Array:
        return successes if self.place is None else np.insert(successes, self.place, trials, axis=0)

    def _check(self, block: Block, successes: Array, trials: Array) -> None:
        names = [column.name for column in block.columns]
        if self.place is not None and self.trials in names and names[self.place] != self.trials:
            raise ValueError(f"the trials {self.trials!r} must be column {self.place} of {names}")
        refuse_non_counts(block)
        if (excess := successes > trials).any():
            n_trials = trials[excess.any(axis=0).argmax()]
            block.refuse(self._join(excess, False), f"that is more than its {n_trials:.0f} trials")
        if not block.complete:
            untried = np.isnan(trials) & ~np.isnan(successes)
            block.refuse(self._join(untried, False), f"its trials, {self.trials!r}, are missing")

    def _counts(self, block: Block) -> Counts:
        successes, trials = self._split(block.values)
        self._check(block, successes, trials)
        lines = aligned(2 * len(successes), len(trials))
        lines[0::2], lines[1::2], exposure = trials - successes, successes, trials[None].copy()
        if not block.complete:
            lines[np.isnan(lines)] = 0.0
            exposure = lines[0::2] + lines[1::2]
        return as_counts(lines, len(lines), exposure, n_totals=len(successes))

    def features(self, table: Table) -> Array:
        successes, trials = self._split(table.values.T.astype(float))
        return np.arcsin(np.sqrt(successes / np.where(trials > 0, trials, np.nan))).T

    def outcomes(self, table: Table) -> Outcomes:
        successes, trials = self._split(table.values.T.astype(float))
        trials = np.nan_to_num(trials)
        return Outcomes(trials[:, None], (~np.isnan(successes)).sum(axis=0) * np.log1p(trials))

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        return super().describe(params, [c for j, c in enumerate(columns) if j != self.place])

    def _guess(self, params: Params, block: Block, resp: Array) -> Array:
        trials = self._or_usual(self._split(block.values)[1])
        return self._join(params["probs"].T @ resp * trials, trials)

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        trials = self._or_drawn(self._split(block.values)[1], rng)
        drawn = self._draw(params, labels, trials, rng)
        return np.where(np.isnan(block.values), drawn, block.values)

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return self._draw(params, labels, self._draw_trials(len(labels), rng), rng).T

    def _draw(
        self, params: Params, labels: Array, trials: Array, rng: np.random.Generator
    ) -> Array:
        successes = rng.binomial(trials.astype(np.int64), params["probs"][labels].T)
        return self._join(successes.astype(float), trials)
