"""A family that is another one, seen through a change of its data or its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from minorant.data.source import Column
from minorant.data.table import Table
from minorant.families.base import Evidence, Family, Flaw, Statistics
from minorant.params.trees import Array, Params


@dataclass(frozen=True, eq=False)
class Wrapper(Family):
    """Hands each call to `inner`. A subclass supplies the changes, and the methods on blocks."""

    inner: Family = field(default=None, repr=False, kw_only=True)  # type: ignore[assignment]

    def _inward(self, params: Params) -> Params:
        return params

    def _outward(self, params: Params) -> Params:
        return params

    def _inner_table(self, table: Table) -> Table:
        return table

    def _outer_rows(self, rows: Array) -> Array:
        """From (n, ·) cells of the inner family."""
        return rows

    def _inner_stats(self, stats: Statistics) -> Statistics:
        return stats._replace(at=self._inward(stats.at))

    def with_prior(self, prior: Any, n_components: int) -> Family:
        return replace(self, inner=self.inner.with_prior(prior, n_components))

    @property
    def constraints(self) -> Params:
        return self.inner.constraints

    def blank(self, n_components: int) -> Params:
        return self._outward(self.inner.blank(n_components))

    def read(self, given: Params, n_components: int) -> Params:
        return self._outward(self.inner.read(self._inward(given), n_components))

    def conform(self, given: Params) -> Params:
        return self._outward(self.inner.conform(self._inward(given)))

    def prepare(self, params: Params) -> Any:
        return self.inner.prepare(self._inward(params))

    def log_density(self, prepared: Any, encoded: Any, out: Array) -> Any:
        return self.inner.log_density(prepared, encoded, out)

    def accumulate(self, prepared: Any, encoded: Any, resp: Array, memo: Any) -> Params:
        return self.inner.accumulate(prepared, encoded, resp, memo)

    def update(self, stats: Statistics) -> Params:
        return self._outward(self.inner.update(self._inner_stats(stats)))

    def halve(self, before: Params, after: Params) -> Params:
        return self._outward(self.inner.halve(self._inward(before), self._inward(after)))

    def first_update(self, stats: Statistics) -> Params:
        return self._outward(self.inner.first_update(self._inner_stats(stats)))

    def smoothed(self, stats: Statistics, unit: float) -> Params:
        return self._outward(self.inner.smoothed(self._inner_stats(stats), unit))

    def project(self, params: Params, n_components: int) -> Params:
        return self._outward(self.inner.project(self._inward(params), n_components))

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        return self.inner.expected_loglik(self._inward(params), self._inner_stats(stats))

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        return self.inner.expected_gradient(self._inward(params), self._inner_stats(stats))

    def log_prior(self, params: Params) -> Array | None:
        return self.inner.log_prior(self._inward(params))

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        inner = evidence._replace(rows=lambda c: self._inner_table(evidence.rows(c)))
        return self.inner.flaws(self._inner_stats(stats), inner)

    def features(self, table: Table) -> Array:
        return self.inner.features(self._inner_table(table))

    def locations(self, params: Params) -> Array:
        return self.inner.locations(self._inward(params))

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return self._outer_rows(self.inner.sample(self._inward(params), labels, rng))

    @property
    def title(self) -> str:
        return self.inner.title

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        return self.inner.describe(self._inward(params), columns)

    def notices(self) -> list[str]:
        return self.inner.notices()
