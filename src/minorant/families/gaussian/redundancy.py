"""Constant and exactly collinear columns, which a Gaussian fit names and sets aside.

The density is that of the other columns. The parameters still have all d columns, so that they
line up with the data: those set aside follow from the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.base import Evidence, Family, Flaw, Statistics
from minorant.params.constraints import Chart, Constraint
from minorant.params.trees import Array, Params

_ROUNDING_ULPS = 16
_UNRESOLVED = 1e-6  # of a column's typical spread: a covariance matrix cannot hold less


@dataclass(frozen=True, eq=False)
class Redundancy:
    """All d columns as `offset + mixing @ (the kept ones)`, and one notice for each of the rest."""

    kept: list[int]
    mixing: Array
    offset: Array
    notices: list[str]

    def narrow(self, entry: str, value: Array) -> Array:
        """An entry of the Gaussian's parameters, or a mask of one, on the kept columns."""
        value = value.take(self.kept, axis=-1)
        return value.take(self.kept, axis=-2) if entry == "covariances" else value

    def widen(self, entry: str, value: Array) -> Array:
        if entry == "covariances":
            return self.mixing @ value @ self.mixing.T
        return value @ self.mixing.T + (self.offset if entry == "means" else 0.0)


def find_redundancy(source: Source, collinear: bool) -> Redundancy | None:
    profile, columns = source.profile, source.columns
    size = np.maximum(abs(profile.low), abs(profile.high))
    constant = profile.high - profile.low <= _ROUNDING_ULPS * np.spacing(size)
    if constant.all():
        cause = "X has 1 sample" if source.n_rows == 1 else f"{columns[0]} is constant"
        raise ValueError(f"a Gaussian needs a column that varies, but {cause}")
    varying = np.flatnonzero(~constant).tolist()
    relations = _linear_relations(source, varying, size) if collinear and len(varying) > 1 else {}
    if not relations and not constant.any():
        return None

    mixing, offset, notices = np.eye(len(columns)), np.zeros(len(columns)), []
    for j in np.flatnonzero(constant):
        offset[j] = profile.mean[j]
        notices.append(f"{columns[j]} is constant, and is set aside")
    for j, (coefficients, constant_term) in relations.items():
        mixing[j], offset[j] = coefficients, constant_term
        names = ", ".join(str(columns[i]) for i in np.flatnonzero(coefficients))
        notices.append(
            f"{columns[j]} is collinear with {names} (the data has rank "
            f"{len(varying) - len(relations)}), and is set aside"
        )
    kept = [j for j in varying if j not in relations]
    return Redundancy(kept, mixing[:, kept], offset, notices)


def _linear_relations(
    source: Source, varying: list[int], size: Array
) -> dict[int, tuple[Array, float]]:
    """For each column that earlier ones give to rounding, its (d,) coefficients and constant."""
    rows = source.preview.values
    rounding = _ROUNDING_ULPS * np.finfo(rows.dtype if rows.dtype.kind == "f" else float).eps * size
    rows = rows[~np.isnan(rows[:, varying]).any(axis=1)].astype(float)
    if len(rows) <= len(varying):
        return {}
    centre = np.nan_to_num(rows.mean(axis=0))
    centred = np.nan_to_num(rows - centre)
    if _is_clearly_full_rank(centred[:, varying], rounding[varying]):
        return {}
    if len(np.unique(centred, axis=0)) <= len(varying):
        return {}

    spread, triangle = np.median(abs(centred), axis=0), np.linalg.qr(centred, mode="r")
    basis, kept, relations = np.empty((len(triangle), 0)), [], {}  # type: Array, list[int], dict
    for j in varying:
        rest = triangle[:, j] - basis @ (basis.T @ triangle[:, j])
        rest -= basis @ (basis.T @ rest)  # once more, for what rounding left
        coefficients = np.zeros(len(centre))
        coefficients[kept] = np.linalg.solve(basis.T @ triangle[:, kept], basis.T @ triangle[:, j])
        limit = max(rounding[j] + abs(coefficients) @ rounding, _UNRESOLVED * spread[j])
        if np.linalg.norm(rest) > limit * np.sqrt(len(rows)):
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
            kept.append(j)
            continue
        coefficients[abs(coefficients * centred).max(axis=0) < limit / len(varying)] = 0.0
        constant = centre[j] - coefficients @ centre
        if _holds_everywhere(source, j, coefficients, constant, 16 * limit):
            relations[j] = coefficients, constant
    return relations


def _is_clearly_full_rank(centred: Array, rounding: Array) -> bool:
    """A quick test that spares nearly all data the search for relations."""
    products = centred.T @ centred / len(centred)
    margin = np.maximum(1e-9 * products.diagonal(), len(rounding) ** 2 * rounding**2)
    try:
        np.linalg.cholesky(products - np.diag(margin))
    except np.linalg.LinAlgError:
        return False
    return True


def _holds_everywhere(
    source: Source, j: int, coefficients: Array, constant: float, limit: float
) -> bool:
    used = np.flatnonzero(coefficients)

    def is_broken(block: Block) -> bool:
        errors = block.values[j] - constant - coefficients[used] @ block.values[used]
        return bool((abs(errors) > limit)[block.weights > 0].any())

    return not source.blocks(4096, is_broken).reduce(bool, max)


@dataclass(frozen=True, eq=False)
class _Widened(Constraint):
    """The constraint of an entry on the kept columns, for the entry on all."""

    inner: Constraint
    entry: str
    redundancy: Redundancy

    @property
    def unstructured(self) -> Constraint:
        return self.inner.unstructured

    def chart(self, at: Array, held: Array) -> Chart:
        narrow = self.redundancy.narrow
        return _WidenedChart(
            self, self.inner.chart(narrow(self.entry, at), narrow(self.entry, held))
        )

    def violation(self, value: Array) -> str | None:
        return self.inner.violation(self.redundancy.narrow(self.entry, value))


class _WidenedChart:
    def __init__(self, constraint: _Widened, inner: Chart) -> None:
        self._entry, self._redundancy, self._inner = constraint.entry, constraint.redundancy, inner
        self.size = inner.size

    def to_free(self, value: Array) -> Array:
        return self._inner.to_free(self._redundancy.narrow(self._entry, value))

    def from_free(self, free: Array) -> Array:
        return self._redundancy.widen(self._entry, self._inner.from_free(free))

    def pull_back(self, free: Array, gradient: Array) -> Array:
        return self._inner.pull_back(free, self._redundancy.narrow(self._entry, gradient))


@dataclass(frozen=True, eq=False)
class SetAside(Family):
    """`inner`, a Gaussian that is bound to the kept columns, as a family on all of them."""

    inner: Family
    redundancy: Redundancy

    def _each(self, convert: Callable[[str, Array], Array], params: Params) -> Params:
        entries = ("means", "covariances", "variances")
        return {name: convert(name, v) if name in entries else v for name, v in params.items()}

    def _narrow(self, params: Params) -> Params:
        return self._each(self.redundancy.narrow, params)

    def _widen(self, params: Params) -> Params:
        return self._each(self.redundancy.widen, params)

    def _narrow_stats(self, stats: Statistics) -> Statistics:
        return stats._replace(at=self._narrow(stats.at))

    def bind(self, source: Source) -> Family:
        return self.inner.bind(source)

    def notices(self) -> list[str]:
        return self.redundancy.notices

    def with_prior(self, prior: Any, n_components: int) -> Family:
        return replace(self, inner=self.inner.with_prior(prior, n_components))

    @property
    def constraints(self) -> Params:
        inner = self.inner.constraints
        return {name: _Widened(inner[name], name, self.redundancy) for name in inner}

    def blank(self, n_components: int) -> Params:
        return self._widen(self.inner.blank(n_components))

    def read(self, given: Params, n_components: int) -> Params:
        d = len(self.redundancy.offset)

        def narrow(name: str, value: Array) -> Array:
            if value.shape[-1:] != (d,) or value.ndim == 1:
                return value
            are_matrices = name == "covariances" and value.shape[-2] == d
            return self.redundancy.narrow(name if are_matrices else "variances", value)

        return self._widen(self.inner.read(self._each(narrow, given), n_components))

    def conform(self, given: Params) -> Params:
        return self._widen(self.inner.conform(self._narrow(given)))

    @property
    def title(self) -> str:
        return self.inner.title

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        return self.inner.describe(self._narrow(params), [columns[j] for j in self.redundancy.kept])

    def encode(self, block: Block) -> Any:
        return self.inner.encode(block.select(self.redundancy.kept))

    def prepare(self, params: Params) -> Any:
        return self.inner.prepare(self._narrow(params))

    def log_density(self, prepared: Any, encoded: Any, out: Array) -> Any:
        return self.inner.log_density(prepared, encoded, out)

    def accumulate(self, prepared: Any, encoded: Any, resp: Array, memo: Any) -> Params:
        return self.inner.accumulate(prepared, encoded, resp, memo)

    def update(self, stats: Statistics) -> Params:
        return self._widen(self.inner.update(self._narrow_stats(stats)))

    def project(self, params: Params, n_components: int) -> Params:
        return self._widen(self.inner.project(self._narrow(params), n_components))

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        return self.inner.expected_loglik(self._narrow(params), self._narrow_stats(stats))

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        gradient = self.inner.expected_gradient(self._narrow(params), self._narrow_stats(stats))
        placing = np.eye(len(self.redundancy.offset))[:, self.redundancy.kept]
        padding = replace(self.redundancy, mixing=placing, offset=np.zeros(len(placing)))
        return self._each(padding.widen, gradient)

    def log_prior(self, params: Params) -> Array | None:
        return self.inner.log_prior(self._narrow(params))

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        narrowed = evidence._replace(rows=lambda c: evidence.rows(c).select(self.redundancy.kept))
        return self.inner.flaws(self._narrow_stats(stats), narrowed)

    def features(self, table: Table) -> Array:
        return self.inner.features(table.select(self.redundancy.kept))

    def locations(self, params: Params) -> Array:
        return self.inner.locations(self._narrow(params))

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return self.redundancy.widen("means", self.inner.sample(self._narrow(params), labels, rng))
