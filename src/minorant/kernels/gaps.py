"""The Gaussian kernels for a block with missing cells. Shapes are as in `kernels.gaussian`.

With a full covariance, a row's density is that of the row with its holes filled by their
conditional means, over the holes' conditional density there. Both come from the precision P: the
holes' covariance is (P_mm)⁻¹, and their centred mean is −(P_mm)⁻¹·P_mo·(x − mean)_o.

Rows are grouped by pattern. Pattern p has the rows `rows[starts[p] : starts[p + 1]]` and the
missing columns `holes[hole_starts[p] : hole_starts[p + 1]]`, in falling order. The H missing cells
are listed by row and hole, and those of `rows[i]` begin at `first_cells[i]`. The block is filled a
stretch at a time in the work space `filled` (d, m): stretch s has the cells from `ends[s]` to
`ends[s + 1]`, and `cells` gives their places in the flattened `filled`.

Work on patterns has vectors along the components, which come in N sets of `LANES`: `means` are then
(N, d, LANES), `precisions` and the transposed whiteners `columns` (N, d, d, LANES), and the
`fills` (N, H, LANES). With at most M holes in a row, `basis` (M, d + M, LANES) and `work`
(d, LANES) are work space.
"""

import math

import numpy as np

from minorant.kernels.elementary import log
from minorant.kernels.gaussian import full_log_density, tiled_moments
from minorant.kernels.jit import kernel
from minorant.kernels.masks import is_seen, or_zero
from minorant.kernels.simd import MEDIUM, WIDE, load, splat, sqrt, store, total

LANES = 8
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


@kernel
def diagonal_log_density(
    x: np.ndarray, means: np.ndarray, precisions: np.ndarray, constants: np.ndarray, out: np.ndarray
) -> None:
    """Over the observed cells, each of which has its own of the `constants` (C, d)."""
    n_components, d = means.shape
    for row in range(0, x.shape[1], MEDIUM):
        for k in range(n_components):
            distance = constant = splat(0.0, MEDIUM)
            for j in range(d):
                value = load(x, (j, row), MEDIUM)
                centred = or_zero(value - means[k, j])
                distance += centred * precisions[k, j] * centred
                constant += is_seen(value) * constants[k, j]
            store(out, (k, row), constant - 0.5 * distance)


@kernel
def diagonal_moments(x: np.ndarray, means: np.ndarray, resp: np.ndarray, sums: np.ndarray) -> None:
    """`sums` (3, C, d): the two moments of the observed cells, and the weight of the others."""
    n_components, d = means.shape
    for k in range(n_components):
        for j in range(d):
            mean = means[k, j]
            first = second = missing = splat(0.0, MEDIUM)
            for row in range(0, x.shape[1], MEDIUM):
                value, share = load(x, (j, row), MEDIUM), load(resp, (k, row), MEDIUM)
                centred = or_zero(value - mean)
                first += centred * share
                second += centred * share * centred
                missing += (1.0 - is_seen(value)) * share
            sums[0, k, j], sums[1, k, j], sums[2, k, j] = (
                total(first),
                total(second),
                total(missing),
            )


@kernel
def _factor(
    columns: np.ndarray, n: int, holes: np.ndarray, first: int, m: int, basis: np.ndarray
) -> None:
    """Write vectors u_a = `basis[a, d : d + a + 1]` for the m holes, with (P_mm)⁻¹ = Σ u_a·u_aᵀ.

    Gram–Schmidt on the whitener's columns loses half the digits that a Cholesky factor of P_mm
    would, when columns that are nearly collinear are missing together.
    """
    d = columns.shape[1]
    for a in range(m):
        top = holes[first + a]  # the column is 0 above it
        for i in range(top, d):
            store(basis, (a, i, 0), load(columns, (n, top, i, 0), LANES))
        for i in range(a + 1):
            store(basis, (a, d + i, 0), splat(1.0 if i == a else 0.0, LANES))
        for b in range(a + 1):
            dot = splat(0.0, LANES)
            for i in range(holes[first + b], d):
                dot += load(basis, (a, i, 0), LANES) * load(basis, (b, i, 0), LANES)
            if b < a:
                for i in range(holes[first + b], d + b + 1):
                    rest = load(basis, (a, i, 0), LANES) - dot * load(basis, (b, i, 0), LANES)
                    store(basis, (a, i, 0), rest)
            else:
                scale = 1.0 / sqrt(dot)
                for i in range(top, d + a + 1):
                    store(basis, (a, i, 0), load(basis, (a, i, 0), LANES) * scale)


@kernel
def fill_holes(
    x: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    holes: np.ndarray,
    hole_starts: np.ndarray,
    first_cells: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    columns: np.ndarray,
    basis: np.ndarray,
    work: np.ndarray,
    fills: np.ndarray,
    corrections: np.ndarray,
) -> None:
    """Write `fills`, and what each pattern's log-density lacks to `corrections` (N, P, LANES)."""
    d = len(x)
    for n in range(len(means)):
        for p in range(len(starts) - 1):
            first, m = hole_starts[p], hole_starts[p + 1] - hole_starts[p]
            _factor(columns, n, holes, first, m, basis)
            correction = splat(0.0, LANES)
            for a in range(m):
                correction += log(load(basis, (a, d + a, 0), LANES)) + _HALF_LOG_2PI
            store(corrections, (n, p, 0), correction)
            for i in range(starts[p], starts[p + 1] if m else 0):
                row, cell = rows[i], first_cells[i]
                for a in range(m):
                    hole, pull = holes[first + a], splat(0.0, LANES)
                    for j in range(d):
                        centred = or_zero(x[j, row] - load(means, (n, j, 0), LANES))
                        pull += load(precisions, (n, hole, j, 0), LANES) * centred
                    store(work, (a, 0), pull)
                    store(fills, (n, cell + a, 0), load(means, (n, hole, 0), LANES))
                    along = splat(0.0, LANES)
                    for b in range(a + 1):
                        along += load(basis, (a, d + b, 0), LANES) * load(work, (b, 0), LANES)
                    for b in range(a + 1):
                        step = along * load(basis, (a, d + b, 0), LANES)
                        store(fills, (n, cell + b, 0), load(fills, (n, cell + b, 0), LANES) - step)


@kernel
def add_hole_covariances(
    resp: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    holes: np.ndarray,
    hole_starts: np.ndarray,
    columns: np.ndarray,
    basis: np.ndarray,
    work: np.ndarray,
    scatter: np.ndarray,
) -> None:
    """Add Σ resp·(P_mm)⁻¹ to the lower triangles of `scatter` (N, d, d, LANES)."""
    d = columns.shape[1]
    for n in range(len(columns)):
        for p in range(len(starts) - 1):
            first, m = hole_starts[p], hole_starts[p + 1] - hole_starts[p]
            _factor(columns, n, holes, first, m, basis)
            for lane in range(min(LANES, len(resp) - n * LANES) if m else 0):
                k, weight = n * LANES + lane, 0.0
                for i in range(starts[p], starts[p + 1]):
                    weight += resp[k, rows[i]]
                work[0, lane] = weight
            for b in range(m):
                for c in range(b + 1):
                    entry = splat(0.0, LANES)
                    for a in range(b, m):
                        entry += load(basis, (a, d + b, 0), LANES) * load(
                            basis, (a, d + c, 0), LANES
                        )
                    at = (n, holes[first + c], holes[first + b], 0)
                    store(scatter, at, load(scatter, at, LANES) + entry * load(work, (0, 0), LANES))


@kernel
def _fill(
    x: np.ndarray,
    cells: np.ndarray,
    ends: np.ndarray,
    fills: np.ndarray,
    start: int,
    k: int,
    out: np.ndarray,
) -> None:
    """Make `out` the stretch of `x` from `start` as component k fills it, after those before k."""
    most = out.shape[1]
    for j in range(len(x) if k == 0 else 0):
        for row in range(0, min(most, x.shape[1] - start), WIDE):
            store(out, (j, row), load(x, (j, start + row), WIDE))
    n, lane, flat = k // LANES, k % LANES, out.reshape(out.size)
    for cell in range(ends[start // most], ends[start // most + 1]):
        flat[cells[cell]] = fills[n, cell, lane]


@kernel
def filled_log_density(
    x: np.ndarray,
    cells: np.ndarray,
    ends: np.ndarray,
    fills: np.ndarray,
    filled: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
    constants: np.ndarray,
    pattern_of: np.ndarray,
    corrections: np.ndarray,
    out: np.ndarray,
) -> None:
    """`full_log_density` of the observed cells. `pattern_of` (B,) gives each row's pattern."""
    for start in range(0, x.shape[1], filled.shape[1]):
        for k in range(len(means)):
            _fill(x, cells, ends, fills, start, k, filled)
            one, line = slice(k, k + 1), out[k, start : start + filled.shape[1]]
            own = line.reshape(1, len(line))
            full_log_density(filled, np.intp(0), means[one], whiteners[one], constants[one], own)
            n, lane, patterns = k // LANES, k % LANES, pattern_of[start:]
            for row in range(len(line)):
                line[row] += corrections[n, patterns[row], lane]


@kernel
def filled_moments(
    x: np.ndarray,
    cells: np.ndarray,
    ends: np.ndarray,
    fills: np.ndarray,
    filled: np.ndarray,
    means: np.ndarray,
    resp: np.ndarray,
    sums: np.ndarray,
    scatter: np.ndarray,
    work: np.ndarray,
) -> None:
    """`tiled_moments` of the block as each component fills it."""
    for start in range(0, x.shape[1], filled.shape[1]):
        for k in range(len(means)):
            _fill(x, cells, ends, fills, start, k, filled)
            one, line = slice(k, k + 1), resp[k, start : start + filled.shape[1]]
            own = line.reshape(1, len(line))
            tiled_moments(filled, np.intp(0), means[one], own, sums[one], scatter[one], work)
