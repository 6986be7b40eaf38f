"""Counts with more zeros than their family allows.

The base is shown the counts above 0 and, for each column, one zero with the weight of all that
are its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlog1py, xlogy

from minorant.data.source import Block, Column, Source
from minorant.data.table import Table, add_trees
from minorant.families.base import Family, Outcomes, Statistics
from minorant.families.binomial import Binomial
from minorant.families.choice import as_family
from minorant.families.linear import Linear, log_slopes
from minorant.families.negative_binomial import NegativeBinomial
from minorant.families.poisson import Poisson
from minorant.families.wrapper import Wrapper
from minorant.kernels.memory import Scratch, aligned
from minorant.params.cached import cached_property
from minorant.params.constraints import UnitInterval
from minorant.params.trees import Array, Params

_BLANK = 0.3
_START_RANGE = 0.02, 0.98  # EM is slow to leave 0 or 1
_scratch = Scratch()


class Split(NamedTuple):
    counts: Any  # encoded for the base, with the zeros as missing cells
    marks: Linear  # d lines that mark the zeros, and d that mark the other counts


class Terms(NamedTuple):
    inner: Any
    slopes: Array  # (C, 2d), for the marks
    extra: Array  # (C, d): the probability that a zero is an extra one


@dataclass(frozen=True, eq=False)
class ZeroInflated(Wrapper):
    """Each cell is an extra zero with one of the `zero_probs` (K, d), and else a count of `base`.

    `base` is a Poisson, a negative binomial, or a binomial with one number of trials, as an object
    or by name. Its entries stand beside `zero_probs`.
    """

    base: Family | str = "poisson"

    def _base(self) -> Family:
        base = as_family(self.base)
        if not isinstance(base, Poisson | NegativeBinomial | Binomial) or base.named_columns:
            raise ValueError(
                "ZeroInflated takes a Poisson, a negative binomial, or a binomial with one number "
                f"of trials, not {base!r}"
            )
        return base

    def bind(self, source: Source) -> Family:
        return replace(self, inner=self._base().bind(source))

    def bind_params(self, params: Params) -> Family:
        return replace(self, inner=self._base().bind_params(params))

    @cached_property
    def _d(self) -> int:
        return int(self.inner.locations(self.inner.blank(1)).shape[1])

    @cached_property
    def _zeros(self) -> tuple[Any, int]:
        """An encoded block whose row j is one zero, in column j; and its width."""
        rows = np.where(np.eye(self._d), 0.0, np.nan)
        block = Table(rows, tuple(map(Column, range(self._d)))).block()
        return self.inner.encode(block), len(block.weights)

    @property
    def constraints(self) -> Params:
        return self.inner.constraints | {"zero_probs": UnitInterval()}

    def blank(self, n_components: int) -> Params:
        zero_probs = np.full((n_components, self._d), _BLANK)
        return self.inner.blank(n_components) | {"zero_probs": zero_probs}

    def read(self, given: Params, n_components: int) -> Params:
        if self._d == 1 and np.ndim(given.get("zero_probs", 0.0)) == 1:
            given = given | {"zero_probs": given["zero_probs"][:, None]}
        return self.inner.read(given, n_components)

    def encode(self, block: Block) -> Split:
        is_zero, marks = block.values == 0, aligned(2 * self._d, len(block.weights))
        marks[: self._d], marks[self._d :] = is_zero, block.values > 0
        counts = replace(block, values=np.where(is_zero, np.nan, block.values), complete=False)
        return Split(self.inner.encode(counts), Linear(marks, np.zeros(len(block.weights))))

    def row_footprint(self, n_columns: int) -> int:
        return self.inner.row_footprint(n_columns) + 2 * n_columns

    def prepare(self, params: Params) -> Terms:
        inner, probs, (zeros, width) = self.inner.prepare(params), params["zero_probs"], self._zeros
        at_zero = np.empty((len(probs), width))
        self.inner.log_density(inner, zeros, at_zero)
        extra, others = log_slopes(probs), log_slopes(1 - probs)
        either = np.logaddexp(extra, others + at_zero[:, : self._d])
        return Terms(inner, np.hstack([either, others]), np.exp(extra - either))

    def log_density(self, prepared: Terms, encoded: Split, out: Array) -> None:
        self.inner.log_density(prepared.inner, encoded.counts, out)
        from_marks = _scratch(*out.shape)
        encoded.marks.log_density(prepared.slopes, np.zeros(len(out)), from_marks)
        out += from_marks

    def accumulate(self, prepared: Terms, encoded: Split, resp: Array, memo: None) -> Params:
        n_zeros, n_others = np.hsplit(encoded.marks.sums(resp), 2)
        zeros, width = self._zeros
        own = np.zeros((len(resp), width))
        own[:, : self._d] = n_zeros * (1 - prepared.extra)
        sums = add_trees(
            self.inner.accumulate(prepared.inner, encoded.counts, resp, None),
            self.inner.accumulate(prepared.inner, zeros, own, None),
        )
        return sums | {"extra": n_zeros * prepared.extra, "ordinary": own[:, : self._d] + n_others}

    def _zero_probs(self, stats: Statistics) -> Array:
        extra, seen = stats.sums["extra"], stats.sums["extra"] + stats.sums["ordinary"]
        return np.divide(extra, seen, out=stats.at["zero_probs"].copy(), where=seen > 0)

    def update(self, stats: Statistics) -> Params:
        return self.inner.update(stats) | {"zero_probs": self._zero_probs(stats)}

    def first_update(self, stats: Statistics) -> Params:
        zero_probs = np.clip(self._zero_probs(stats), *_START_RANGE)
        return self.inner.first_update(stats) | {"zero_probs": zero_probs}

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        probs = params["zero_probs"]
        own = xlogy(stats.sums["extra"], probs) + xlog1py(stats.sums["ordinary"], -probs)
        return self.inner.expected_loglik(params, stats) + float(own.sum())

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        probs, rest = np.maximum([params["zero_probs"], 1 - params["zero_probs"]], 1e-280)
        own = stats.sums["extra"] / probs - stats.sums["ordinary"] / rest
        return self.inner.expected_gradient(params, stats) | {"zero_probs": own}

    def locations(self, params: Params) -> Array:
        return np.hstack([self.inner.locations(params), params["zero_probs"]])

    def outcomes(self, table: Table) -> Outcomes | None:
        return self.inner.outcomes(table)

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        counts = self.inner.sample(params, labels, rng)
        return counts * (rng.random(counts.shape) >= params["zero_probs"][labels])

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        values = block.values.copy()
        for j in np.flatnonzero(np.isnan(values).any(axis=1)):
            ordinary = resp * (1 - params["zero_probs"][:, j, None])
            values[j] = self.inner.impute(params, block, ordinary)[j]
        return values

    @property
    def title(self) -> str:
        return f"{self._base().title} with extra zeros"

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        lines = zip(columns, params["zero_probs"].T, strict=True)
        own = [(f"{column.label}: extra zeros", line) for column, line in lines]
        return self.inner.describe(params, columns) + own
