"""Constant and exactly collinear columns, which a Gaussian fit names and sets aside.

The density is that of the other columns. The parameters still have all d columns, so that they
line up with the data: those set aside follow from the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minorant.data.distinct import group_rows
from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.base import Family, Statistics
from minorant.families.wrapper import Wrapper
from minorant.params.constraints import Chart, Constraint
from minorant.params.trees import Array, Params

_BY_COLUMN = "means", "covariances", "variances"
_ROUNDING_ULPS = 16
_FEW_ROWS = 200  # a relation that fails on these does not hold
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
        if entry == "variances":
            return value @ self.mixing.T**2
        return value @ self.mixing.T + self.offset

    def kept_part(self, block: Block) -> Block:
        """The kept columns, with each missing cell that the others of its row determine."""
        part = block.select(self.kept)
        aside = np.setdiff1d(np.flatnonzero(self.mixing.any(axis=1)), self.kept)
        if part.complete or not len(aside):
            return part
        values, mixing = part.values.copy(), self.mixing[aside]
        rests = block.values[aside] - self.offset[aside, None] - mixing @ np.nan_to_num(values)
        involved = np.reshape(mixing.any(axis=0), (-1, 1))
        marks = np.vstack([np.isnan(values) & involved, ~np.isnan(rests)])
        firsts, groups = group_rows(marks.T)
        for group, first in enumerate(firsts):
            unknown, given = np.split(marks[:, first], [len(values)])
            if unknown.any() and given.any():
                system, rows = mixing[given][:, unknown], np.flatnonzero(groups == group)
                solver = _solver(system)
                is_fixed = abs((solver @ system).diagonal() - 1) < 1e-9
                solved = solver[is_fixed] @ rests[given][:, rows]
                values[np.flatnonzero(unknown)[is_fixed, None], rows] = solved
        return replace(part, values=values, complete=not np.isnan(values).any())


def _solver(system: Array) -> Array:
    """A pseudo-inverse whose verdict on which unknowns are determined is free of their units."""
    sizes = np.where(system.any(axis=0), abs(system).max(axis=0), 1.0)
    return np.linalg.pinv(system / sizes) / sizes[:, None]


def find_redundancy(source: Source, collinear: bool) -> Redundancy | None:
    profile, columns = source.profile, source.columns
    size = np.maximum(abs(profile.low), abs(profile.high))
    constant = profile.high - profile.low <= _ROUNDING_ULPS * np.spacing(size)
    if constant.all():
        cause = "X has 1 sample" if source.n_rows == 1 else f"{columns[0]} is constant"
        raise ValueError(f"a Gaussian needs a column that varies, but {cause}")
    varying = np.flatnonzero(~constant).tolist()
    relations = _linear_relations(source, varying, size) if collinear and len(varying) > 1 else {}
    if len(relations) > 1 and np.ptp(n_seen := profile.weight.round(6)):
        # Two columns that are set aside might disagree on a gap in a kept one.
        relations = _linear_relations(source, sorted(varying, key=lambda j: -n_seen[j]), size)
    if not relations and not constant.any():
        return None

    mixing, offset, notices = np.eye(len(columns)), np.zeros(len(columns)), []
    for j in np.flatnonzero(constant).tolist():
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
    few = rows[:: max(len(rows) // (_FEW_ROWS + 4 * len(varying)), 1)]
    if any(_is_clearly_full_rank(some[:, varying], rounding[varying]) for some in (few, rows)):
        return {}
    rows = rows[~np.isnan(rows[:, varying]).any(axis=1)].astype(float)
    if len(rows) <= len(varying):
        return {}
    centre = np.nan_to_num(rows.mean(axis=0))
    centred = np.nan_to_num(rows - centre)
    if len(np.unique(centred, axis=0)) <= len(varying):
        return {}

    spread = np.median(abs(centred - np.median(centred, axis=0)), axis=0)  # an outlier leaves it
    triangle = np.asarray(np.linalg.qr(centred, mode="r"))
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


def _is_clearly_full_rank(rows: Array, rounding: Array) -> bool:
    """A quick test that spares nearly all data the search for relations."""
    rows = rows[~np.isnan(rows).any(axis=1)].astype(float)
    if len(rows) <= len(rounding):
        return False
    centred = rows - rows.mean(axis=0)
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
class SetAside(Wrapper):
    """`inner`, a Gaussian that is bound to the kept columns, as a family on all of them."""

    redundancy: Redundancy

    def _each(self, convert: Callable[[str, Array], Array], params: Params) -> Params:
        return {name: convert(name, v) if name in _BY_COLUMN else v for name, v in params.items()}

    def _inward(self, params: Params) -> Params:
        return self._each(self.redundancy.narrow, params)

    def _outward(self, params: Params) -> Params:
        return self._each(self.redundancy.widen, params)

    def _inner_table(self, table: Table) -> Table:
        return table.select(self.redundancy.kept)

    def _outer_rows(self, rows: Array) -> Array:
        return self.redundancy.widen("means", rows)

    def bind(self, source: Source) -> Family:
        return self.inner.bind(source)

    def notices(self) -> list[str]:
        return self.redundancy.notices

    @property
    def constraints(self) -> Params:
        inner = self.inner.constraints
        return inner | {n: _Widened(inner[n], n, self.redundancy) for n in inner if n in _BY_COLUMN}

    def read(self, given: Params, n_components: int) -> Params:
        d = len(self.redundancy.offset)
        if "means" in given and np.shape(given["means"]) != (n_components, d):
            raise ValueError(
                f"'means' must have shape {n_components, d}: {np.shape(given['means'])}"
            )

        def narrow(name: str, value: Array) -> Array:
            if value.shape[-1:] != (d,) or value.ndim == 1:
                return value
            are_matrices = name == "covariances" and value.shape[-2] == d
            return self.redundancy.narrow(name if are_matrices else "variances", value)

        return self._outward(self.inner.read(self._each(narrow, given), n_components))

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        return super().describe(params, [columns[j] for j in self.redundancy.kept])

    def encode(self, block: Block) -> Any:
        return self.inner.encode(self.redundancy.kept_part(block))

    def sweep(self, *arguments: Any) -> Params | None:
        return self.inner.sweep(*arguments)

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        placing = np.eye(len(self.redundancy.offset))[:, self.redundancy.kept]
        padding = replace(self.redundancy, mixing=placing, offset=np.zeros(len(placing)))
        return self._each(padding.widen, super().expected_gradient(params, stats))

    def _filled(self, block: Block, kept: Array) -> Array:
        return np.where(np.isnan(block.values), self._outer_rows(kept.T).T, block.values)

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        part = self.redundancy.kept_part(block)
        return self._filled(block, self.inner.impute(self._inward(params), part, resp))

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        part = self.redundancy.kept_part(block)
        return self._filled(block, self.inner.draw_missing(self._inward(params), part, labels, rng))
