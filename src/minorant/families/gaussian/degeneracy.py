"""What keeps a Gaussian component from collapsing, and what gives a spurious one away.

No rule here depends on units. docs/degeneracy.md gives the reasons.
"""

from functools import cache

import numpy as np

from minorant.data.source import Source
from minorant.data.table import Table
from minorant.families.base import Evidence, Flaw
from minorant.families.gaussian.forms import FULL, Form
from minorant.params.trees import Array

_TIED = 1024 * np.finfo(float).eps  # values this close are one value, computed in two ways
_MAX_FLOOR = 0.01  # of a column's variance
_SMALL_ROWS = 5  # for each column and one more
_THIN = 0.1  # of the pooled variance, in some direction
_NARROW = 0.01  # of the pooled variance, in one column
_LUMPED = 0.9  # of a component's weight, on two values
_NO_PART = 1e-12  # of a component's heaviest row; lighter ones need not be sorted
_STRETCHED = 0.99  # of a component's sum of squares in one column, from one row


def _gaps(ordered: Array) -> Array:
    """The steps between sorted values along the first axis; 0 between ties, and at NaN."""
    steps = np.diff(ordered, axis=0)
    return np.where(steps > _TIED * abs(ordered[1:]), steps, 0.0)


def variance_floor(source: Source) -> Array:
    """(d,): the variance of rounding to each column's finest step, but well below its variance."""
    ordered = np.sort(source.preview.values.T.astype(float, order="C")).T
    gaps, variance = _gaps(ordered), source.profile.variance
    finest = np.min(gaps, axis=0, initial=np.inf, where=gaps > 0)
    # Where all steps count as ties, the data is as fine as its numbers can be.
    is_dense = np.isinf(finest) & (np.diff(ordered, axis=0) > 0).any(axis=0)
    finest = np.where(is_dense, np.spacing(abs(source.profile.mean)), finest)
    return np.minimum(finest**2 / 12, _MAX_FLOOR * variance)


def find_flaws(
    form: Form, covariances: Array, collapsed: Array, evidence: Evidence, n_components: int
) -> list[Flaw]:
    """The flaws of C components, of which those marked in `collapsed` rest on the floor."""
    sizes, d = evidence.sizes, covariances.shape[-1]
    flaws = [Flaw(c, _collapse(form, sizes[c], d)) for c in np.flatnonzero(collapsed).tolist()]
    if n_components == 1:
        return flaws

    by_mixture = sizes.reshape(-1, n_components)
    shares = (by_mixture / by_mixture.sum(axis=1, keepdims=True))[:, None, :]
    pooled = shares @ covariances.reshape(len(shares), n_components, -1)
    pooled = pooled.repeat(n_components, axis=0).reshape(covariances.shape)

    small = np.flatnonzero((sizes < _SMALL_ROWS * (d + 1)) & ~collapsed)
    if len(small):
        thin = form.least_ratio(covariances[small], pooled[small]) < _THIN
        reason = "is small and thin, and so probably fits a chance pattern"
        flaws += [Flaw(c, reason, bool(sizes[c] < d + 1.5)) for c in small[thin].tolist()]

    variances = form.diagonals(covariances)
    narrow = variances < _NARROW * form.diagonals(pooled)
    rows_of, beside = cache(evidence.rows), set()
    for c, j in np.argwhere(narrow & ~collapsed[:, None]).tolist():
        if _is_lumped(rows := rows_of(c), j):
            flaws.append(Flaw(c, f"rests on one or two values of {rows.columns[j]}"))
        first = c - c % n_components
        beside.add((first + int(variances[first : first + n_components, j].argmax()), j))
    # Or it only looks narrow, beside a component that one outlier has stretched.
    for widest, j in sorted(beside):
        if (row := _stretching_row(rows := rows_of(widest), j)) is not None:
            flaws.append(Flaw(widest, f"owes its spread in {rows.columns[j]} to row {row} alone"))
    return flaws


def _collapse(form: Form, size: float, d: int) -> str:
    if form is FULL and 1.5 < size < d + 0.5:
        return (
            f"has too few rows for a covariance matrix of {d} columns (use a diagonal covariance "
            "type, or prior=True)"
        )
    return "has collapsed to the variance floor"


def _is_lumped(rows: Table, j: int) -> bool:
    members = np.flatnonzero(rows.row_weights > _NO_PART * rows.row_weights.max())
    seen = members[~np.isnan(rows.values[members, j])]
    order = seen[np.argsort(rows.values[seen, j])]
    groups = np.cumsum(np.append(False, _gaps(rows.values[order, j].astype(float)) > 0))
    weights = np.sort(np.bincount(groups[: len(order)], rows.row_weights[order]))
    return bool(weights[-2:].sum() > _LUMPED * weights.sum())


def _stretching_row(rows: Table, j: int) -> int | None:
    values, weights = rows.values[:, j], rows.row_weights
    weights = np.where(np.isnan(values), 1e-300, weights)
    squares = np.nan_to_num(weights * (values - np.nansum(weights * values) / weights.sum()) ** 2)
    row = int(squares.argmax())
    return int(rows.places[row]) if squares[row] > _STRETCHED * squares.sum() else None
