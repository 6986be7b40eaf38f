"""Independent columns that each have the same few parameters, and two ways to update them.

`theta` (C, d, p) holds the p entries side by side, and `overall` (d, p) is one rough component for
all the data.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from minorant.data.checks import require_numbers, require_observed
from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.base import Evidence, Family, Flaw, Statistics
from minorant.families.gaussian.degeneracy import find_flaws
from minorant.families.gaussian.forms import DIAGONAL
from minorant.families.newton import Quadratic
from minorant.kernels import sufficient as kernels
from minorant.kernels.memory import aligned
from minorant.params.constraints import Elementwise, Positive
from minorant.params.trees import Array, Params

# Where a shape stops. With more, a component's spread would be lost in rounding.
MAX_SHAPE = 1e8
_LEAST_SEEN = 1e-200
_LARGE_TERMS, _ROUNDING = 1e4, 4 * np.finfo(float).eps


class Entry(NamedTuple):
    """One of the parameters, (K, d). Updates keep it from `low` to `high`."""

    name: str
    word: str  # in a summary
    constraint: Elementwise = Positive()
    low: Any = 1e-290
    high: Any = np.inf


@dataclass(frozen=True, eq=False)
class Columnwise(Family):
    overall: Array = field(default=None, repr=False, kw_only=True)  # type: ignore[arg-type]

    @property
    @abstractmethod
    def entries(self) -> Sequence[Entry]: ...

    @abstractmethod
    def _refuse(self, block: Block) -> None:
        """Raise an error at a cell outside the support."""

    @abstractmethod
    def _overall(self, source: Source) -> Array: ...

    @abstractmethod
    def _means(self, params: Params) -> Array:
        """(C, d)."""

    def _spreads(self, stats: Statistics) -> Array | None:
        """(C, d): about the variances of the `features`. None if no component can collapse."""
        return None

    def _theta(self, params: Params) -> Array:
        return np.stack([params[entry.name] for entry in self.entries], axis=-1)

    def _params(self, theta: Array) -> Params:
        return {entry.name: theta[..., i].copy() for i, entry in enumerate(self.entries)}

    def bind(self, source: Source) -> Self:
        require_numbers(source)
        require_observed(source)
        source.blocks(4096, self._refuse).reduce(bool, max)
        return replace(self, overall=self._overall(source))

    def bind_params(self, params: Params) -> Self:
        if lacking := [entry.name for entry in self.entries if entry.name not in params]:
            raise ValueError(f"the parameters lack {lacking[0]!r}")
        d = np.size(np.atleast_1d(params[self.entries[0].name])[0])
        return replace(self, overall=np.full((d, len(self.entries)), 0.5))

    @property
    def constraints(self) -> Params:
        return {entry.name: entry.constraint for entry in self.entries}

    def blank(self, n_components: int) -> Params:
        return self._params(self.overall[None].repeat(n_components, axis=0))

    def read(self, given: Params, n_components: int) -> Params:
        """With one column, its axis may be left out."""
        own = {name: given[name] for name in self.constraints if name in given}
        for name, value in own.items():
            if np.any(self.constraints[name].on_boundary(value)):
                raise ValueError(f"{name!r} must lie inside its range, but holds {value.tolist()}")
            if len(self.overall) == 1 and np.shape(value) == (n_components,):
                own[name] = np.reshape(value, (-1, 1))
        return given | own

    def project(self, params: Params, n_components: int) -> Params:
        return {e.name: np.clip(params[e.name], e.low, e.high) for e in self.entries}

    def _has_collapsed(self, stats: Statistics) -> Array:
        """(C, d)."""
        return np.any([stats.at[e.name] > 0.999 * e.high for e in self.entries], axis=0)

    @property
    def _limit(self) -> str:
        """What has stopped a component that `_has_collapsed`."""
        capped = [entry for entry in self.entries if np.isfinite(entry.high)]
        return f"its {' or '.join(e.word for e in capped)} has reached {capped[0].high:.0e}"

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        if (spreads := self._spreads(stats)) is None:
            return []

        def rows(component: int) -> Table:
            table = evidence.rows(component)
            features = self.features(table)[:, : len(self.overall)]
            return replace(table, values=features, is_copy=True)

        collapsed = self._has_collapsed(stats).max(axis=1)
        evidence_in_features = evidence._replace(rows=rows)
        flaws = find_flaws(DIAGONAL, spreads, collapsed, evidence_in_features, stats.n_components)
        reason = f"has collapsed onto tied values, or is too narrow for this family: {self._limit}"
        return [f._replace(reason=reason) if collapsed[f.component] else f for f in flaws]

    def locations(self, params: Params) -> Array:
        return np.hstack([e.constraint.link(params[e.name]) for e in self.entries])

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        return np.where(np.isnan(block.values), self._means(params).T @ resp, block.values)

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        lines = self._derived(params) | {entry.word: params[entry.name] for entry in self.entries}
        return [
            (f"{column.label}: {word}", values[:, j])
            for j, column in enumerate(columns)
            for word, values in lines.items()
        ]

    def _derived(self, params: Params) -> dict[str, Array]:
        """Further lines of a summary. An entry replaces one that has its word."""
        return {"mean": self._means(params)}


def per_cell(sums: Array, seen: Array) -> Array:
    return sums / np.maximum(seen, _LEAST_SEEN)


class Sufficient(Columnwise):
    """A cell has the log-density slopes·t(x) + level, with two functions t. The update is exact."""

    @abstractmethod
    def _functions(self, values: Array) -> list[Array]: ...

    @abstractmethod
    def _terms(self, *entries: Array) -> list[Array]:
        """The two slopes and the level, each (C, d)."""

    @abstractmethod
    def _score(self, first: Array, second: Array, *entries: Array) -> list[Array]:
        """A cell's gradient in each entry, where its functions t have those values."""

    @abstractmethod
    def _solve(self, first: Array, second: Array) -> Array:
        """`theta` from the means (C, d) of the functions t."""

    def _entries(self, params: Params) -> list[Array]:
        return [params[entry.name] for entry in self.entries]

    def encode(self, block: Block) -> Array:
        self._refuse(block)
        return np.stack(self._functions(block.values), out=aligned(2, *block.values.shape))

    def prepare(self, params: Params) -> Array:
        return np.ascontiguousarray(np.stack(self._terms(*self._entries(params)), axis=1))

    def log_density(self, prepared: Array, encoded: Array, out: Array) -> None:
        kernels.log_density(encoded, prepared, out)

    def accumulate(self, prepared: Array, encoded: Array, resp: Array, memo: None) -> Params:
        sums = np.empty_like(prepared)
        kernels.add_up(encoded, resp, sums)
        return {"lines": sums}

    def update(self, stats: Statistics) -> Params:
        """A column that a component never sees stays as it was."""
        first, second, seen = stats.sums["lines"].swapaxes(0, 1)
        theta, known = self._theta(stats.at), seen > _LEAST_SEEN
        if known.any():
            theta[known] = self._solve(first[known] / seen[known], second[known] / seen[known])
        before, after = (self._parts_of_q(p, stats) for p in (stats.at, self._params(theta)))
        size = abs(after).sum(axis=1)
        # A very tight component's density is a difference of large terms. To move it for a gain
        # below their rounding could lower the likelihood.
        stays = (size > _LARGE_TERMS * seen) & ((after - before).sum(axis=1) < _ROUNDING * size)
        return self._params(np.where(stays[..., None], self._theta(stats.at), theta))

    def _parts_of_q(self, params: Params, stats: Statistics) -> Array:
        return self.prepare(params) * stats.sums["lines"]

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        return float(self._parts_of_q(params, stats).sum())

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        first, second, seen = stats.sums["lines"].swapaxes(0, 1)
        score = self._score(per_cell(first, seen), per_cell(second, seen), *self._entries(params))
        return self._params(np.stack(score, axis=-1) * seen[..., None])


class Stepped(Columnwise):
    """The update is a Newton step in the free coordinates of the entries' constraints."""

    def _derivatives(self, stats: Statistics) -> tuple[Array, Array]:
        """Q's gradient (C, d, p) and Hessian (C, d, p, p) in those coordinates."""
        return stats.sums["gradient"], stats.sums["hessian"]

    def _free(self, params: Params) -> Array:
        return np.stack([e.constraint.link(params[e.name]) for e in self.entries], axis=-1)

    def _from_free(self, free: Array) -> Params:
        return {e.name: e.constraint.inverse_link(free[..., i]) for i, e in enumerate(self.entries)}

    def _limits(self) -> tuple[Array, Array]:
        """In free coordinates, (d, p) each."""
        ones = np.ones(len(self.overall))
        low = {entry.name: entry.low * ones for entry in self.entries}
        high = {entry.name: entry.high * ones for entry in self.entries}
        return self._free(low), self._free(high)

    def _local(self, stats: Statistics) -> Quadratic:
        return Quadratic.of(self._free(stats.at), *self._derivatives(stats))

    def update(self, stats: Statistics) -> Params:
        return self._from_free(self._local(stats).peak_within(*self._limits()))

    def halve(self, before: Params, after: Params) -> Params:
        halved = self._from_free((self._free(before) + self._free(after)) / 2)
        return {k: np.where(before[k] == after[k], before[k], half) for k, half in halved.items()}

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        return self._local(stats).value(self._free(params))

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        slopes = self._params(self._local(stats).slope(self._free(params)))
        return {e.name: slopes[e.name] / e.constraint.slope(params[e.name]) for e in self.entries}
