"""Gaussian blocks with missing cells, for either form of covariance.

`kernels.gaps` has the mathematics and the layout of the full form.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minorant.families.base import Statistics
from minorant.families.gaussian.forms import FULL, tiled_room
from minorant.kernels import gaps as kernels
from minorant.kernels.gaps import LANES
from minorant.kernels.gaussian import stretch
from minorant.kernels.memory import Scratch, aligned
from minorant.params.cached import cached_property
from minorant.params.trees import Array, Params

_LEAST_SEEN = 0.01  # of a component's weight; with less in a column, its steps there are damped
_cached, _basis = Scratch(), Scratch()


class Lanes(NamedTuple):
    means: Array
    precisions: Array
    columns: Array


@dataclass(eq=False)
class Prepared:
    """What only missing cells need is worked out when the first of them is met."""

    means: Array
    inverses: Array
    constants: Array

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.means, self.inverses, self.constants

    @cached_property
    def cell_constants(self) -> Array:
        return 0.5 * np.log(self.inverses / (2 * math.pi))

    @cached_property
    def lanes(self) -> Lanes:
        count, columns = len(self.means), self.inverses.mT
        sets = np.minimum(np.arange(count + -count % LANES), count - 1).reshape(-1, LANES)
        entries = self.means, columns @ self.inverses, columns
        return Lanes(*(e[sets].transpose(0, *range(2, e.ndim + 1), 1).copy() for e in entries))


def _from_lanes(array: Array, n_components: int) -> Array:
    components = np.arange(n_components)
    return array[components // LANES, ..., components % LANES]


class IndependentGaps(NamedTuple):
    """Under diagonal covariances. The sums are of the observed cells; see `completed`."""

    values: Array

    def log_density(self, at: Prepared, out: Array) -> None:
        kernels.diagonal_log_density(self.values, at.means, at.inverses, at.cell_constants, out)

    def accumulate(self, at: Prepared, resp: Array, memo: None) -> Params:
        sums = np.empty((3, *at.means.shape))
        kernels.diagonal_moments(self.values, at.means, resp, sums)
        return {"first": sums[0], "second": sums[1], "missing": sums[2]}

    def accumulate_scaled(self, at: Prepared, scaled: Array, memo: None, resp: Array) -> Params:
        """The sums expected of complete rows, whose precisions are `scaled` / `resp` times `at`."""
        sums = self.accumulate(at, scaled, memo)
        unknown = resp @ np.isnan(self.values).T / at.inverses
        return sums | {"second": sums["second"] + unknown, "missing": np.zeros(unknown.shape)}

    def conditional_means(self, at: Prepared, resp: Array) -> Array:
        return np.where(np.isnan(self.values), at.means.T @ resp, self.values)


class Patterns(NamedTuple):
    rows: Array
    starts: Array
    holes: Array
    hole_starts: Array


@dataclass(init=False, eq=False)  # so that a source can count the bytes that it keeps
class CorrelatedGaps:
    """Under full covariances. The sums are those expected of complete rows."""

    def __init__(self, values: Array) -> None:
        (d, width), missing = values.shape, np.isnan(values)
        keys = np.packbits(missing, axis=0)
        rows = np.lexsort(keys)
        keys = keys.take(rows, axis=1)
        opens = np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0))
        starts, by_row = np.flatnonzero(opens), missing[::-1].T  # with the last column first
        counts = missing.sum(axis=0, dtype=np.uint32)
        first_cells, sizes = counts.cumsum(dtype=np.uint32) - counts, counts[rows[starts]]
        holes = d - 1 - np.flatnonzero(by_row[rows[starts]]) % d
        lists = rows, np.append(starts, width), holes, np.append(0, sizes.cumsum())
        cell_rows, backwards = np.divmod(np.flatnonzero(by_row).astype(np.uint32), d)

        self.values, self._stretch = values, min(stretch(d), width)
        self._patterns = Patterns(*(numbers.astype(np.uint32) for numbers in lists))
        self._pattern_of = np.empty(width, dtype=np.uint32)
        self._pattern_of[rows] = opens.cumsum() - 1
        self._first_cells = first_cells[rows]
        self._cells = (d - 1 - backwards) * self._stretch + cell_rows % self._stretch
        self._ends = np.append(first_cells[:: self._stretch], len(self._cells))
        self._most = int(sizes.max())
        self._empty_rows = np.flatnonzero(counts == d)

    def _work(self) -> tuple[Array, Array]:
        d, most = len(self.values), self._most
        room = _basis(most * (d + most) + d, LANES)
        return room[d:].reshape(most, d + most, LANES), room[:d]

    def _fill(self, at: Prepared) -> tuple[Array, Array]:
        n_sets = len(at.lanes.means)
        fills = aligned(n_sets, len(self._cells), LANES)
        corrections = np.empty((n_sets, len(self._patterns.starts) - 1, LANES))
        cached = _cached(*self.values.shape)
        cached[:] = self.values  # read in order, since the kernel's jumps would wait for memory
        lists = *self._patterns, self._first_cells
        kernels.fill_holes(cached, *lists, *at.lanes, *self._work(), fills, corrections)
        return fills, corrections

    def _filled(self, fills: Array) -> tuple[Array, ...]:
        return self.values, self._cells, self._ends, fills, _cached(len(self.values), self._stretch)

    def log_density(self, at: Prepared, out: Array) -> Array:
        fills, corrections = self._fill(at)
        kernels.filled_log_density(
            *self._filled(fills), *at.arrays, self._pattern_of, corrections, out
        )
        out[:, self._empty_rows] = 0.0
        return fills

    def accumulate(self, at: Prepared, resp: Array, memo: Array) -> Params:
        return self.accumulate_scaled(at, resp, memo, resp)

    def accumulate_scaled(self, at: Prepared, scaled: Array, memo: Array, resp: Array) -> Params:
        (count, d), columns = at.means.shape, at.lanes.columns
        sums, (scatter, work) = np.zeros((count, d)), tiled_room(count, d)
        kernels.filled_moments(*self._filled(memo), at.means, scaled, sums, scatter, work)
        unknown = np.zeros(columns.shape)
        kernels.add_hole_covariances(resp, *self._patterns, columns, *self._work(), unknown)
        scatter[:, :d, :d] += _from_lanes(unknown, count)
        return {"first": sums, "second": FULL.from_tiled(scatter, d)}

    def conditional_means(self, at: Prepared, resp: Array) -> Array:
        columns, rows = np.divmod(self._cells, self._stretch)
        rows = rows + np.arange(0, self.values.shape[1], self._stretch).repeat(np.diff(self._ends))
        each = _from_lanes(self._fill(at)[0], len(resp))
        values = self.values.copy()
        values[columns, rows] = (each * resp.take(rows, axis=1)).sum(axis=0)
        return values


Gaps = IndependentGaps | CorrelatedGaps


def has_gaps(stats: Statistics) -> bool:
    return "missing" in stats.sums and bool(stats.sums["missing"].any())


def completed(stats: Statistics, means: Array, variances: Array) -> Statistics:
    """The sums of `IndependentGaps`, with the missing cells as draws from the given normals.

    Up to a constant, their Q lies below that of the observed cells, and touches it there.
    """
    sums, shift = stats.sums, means - stats.at["means"]
    first = sums["first"] + sums["missing"] * shift
    second = sums["second"] + sums["missing"] * (variances + shift**2)
    return stats._replace(sums={"first": first, "second": second})


def entropy(stats: Statistics, params: Params) -> float:
    """That of the missing cells: what the Q of `completed` lacks, where it touches."""
    each = np.log(2 * math.pi * math.e * params["variances"]) / 2
    return float((stats.sums["missing"] * each).sum())


def completed_ahead(stats: Statistics, floor: Array | None) -> Statistics:
    """`completed` at the best means for the observed cells, so that gaps do not slow EM down.

    Variances that are free but for a `floor` go ahead too.
    """
    counts, sums, variances = stats.counts[:, None], stats.sums, stats.at["variances"]
    seen = np.maximum(counts - sums["missing"], 0.0)
    pace = 1 / np.maximum(seen, _LEAST_SEEN * counts)
    shift = sums["first"] * pace
    if floor is not None:
        squares = sums["second"] - shift * (2 * sums["first"] - seen * shift)
        variances = np.maximum(variances + (squares - seen * variances) * pace, floor)
    return completed(stats, stats.at["means"] + shift, variances)
