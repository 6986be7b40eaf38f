"""Gaussian log-densities and weighted moments, each centred on its component's own mean.

Shapes: `x` (d, B); `means` and `sums` (C, d); `constants` (C,). `out` and `resp` (C, m) stand for
the m rows of `x` from `first` on.
"""

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.simd import MEDIUM, REGISTERS, WIDE, load, prefetch, splat, sqrt, store, total
from minorant.kernels.softmax import softmax
from minorant.kernels.tiles import TILE, add_tile

_PANEL = WIDE if REGISTERS >= 32 else MEDIUM  # four such vectors take half of the registers
_CELLS_IN_CACHE_LINE = 8
_CACHED_CELLS = 24_000  # of x
_NEGLIGIBLE = 1e-22  # of a stretch's responsibility: even 100 sd away, such a row adds nothing


@kernel
def stretch(d: int) -> int:
    """How many rows all components go over before the next, so that those stay in the cache.

    Blocks are longer than that, because each one costs a turn at Python's lock.
    """
    return (min(_CACHED_CELLS // d, 1024) // WIDE | 1) * WIDE


@kernel
def _fetch_share(x: np.ndarray, row: int, n_rows: int, k: int, n_components: int) -> None:
    """Ask for component k's share of rows to come: the processor cannot follow many columns."""
    j = k
    while j < len(x):
        for ahead in range(0, n_rows, _CELLS_IN_CACHE_LINE):
            prefetch(x, (j, row + ahead))
        j += n_components


@kernel
def diagonal_log_density(
    x: np.ndarray,
    first: int,
    means: np.ndarray,
    precisions: np.ndarray,
    constants: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = constant − ½ Σ precision·(x − mean)², with `precisions` (C, d)."""
    n_components, d = means.shape
    for row in range(0, out.shape[1], WIDE):
        for k in range(n_components):
            _fetch_share(x, first + row + 2 * WIDE, WIDE, k, n_components)
            distance = splat(0.0, WIDE)
            for j in range(d):
                centred = load(x, (j, first + row), WIDE) - means[k, j]
                distance += centred * precisions[k, j] * centred
            store(out, (k, row), constants[k] - 0.5 * distance)


@kernel
def full_log_density(
    x: np.ndarray,
    first: int,
    means: np.ndarray,
    whiteners: np.ndarray,
    constants: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = constant − ½ |whitener·(x − mean)|², with lower triangular `whiteners` (C, d, d)."""
    n_components, d = means.shape
    spare = d % 4  # the triangle's shortest lines go one at a time, the others four at a time
    for start in range(0, out.shape[1], stretch(d)):
        stop = min(start + stretch(d), out.shape[1])
        for k in range(n_components):
            for row in range(start, stop, WIDE):
                head = splat(0.0, WIDE)
                for i in range(spare):
                    z = (load(x, (i, first + row), WIDE) - means[k, i]) * whiteners[k, i, i]
                    for j in range(i):
                        z += (load(x, (j, first + row), WIDE) - means[k, j]) * whiteners[k, i, j]
                    head += z * z
                store(out, (k, row), constants[k] - 0.5 * head)
            for row in range(start, stop if d > spare else start, _PANEL):
                _fetch_share(x, first + row + stop - start, _PANEL, k, n_components)
                distance = zero = splat(0.0, _PANEL)
                for i in range(spare, d, 4):
                    z0 = z1 = z2 = z3 = zero
                    for j in range(i + 1):
                        centred = load(x, (j, first + row), _PANEL) - means[k, j]
                        z0 += centred * whiteners[k, i, j]
                        z1 += centred * whiteners[k, i + 1, j]
                        z2 += centred * whiteners[k, i + 2, j]
                        z3 += centred * whiteners[k, i + 3, j]
                    centred = load(x, (i + 1, first + row), _PANEL) - means[k, i + 1]
                    z1 += centred * whiteners[k, i + 1, i + 1]
                    z2 += centred * whiteners[k, i + 2, i + 1]
                    z3 += centred * whiteners[k, i + 3, i + 1]
                    centred = load(x, (i + 2, first + row), _PANEL) - means[k, i + 2]
                    z2 += centred * whiteners[k, i + 2, i + 2]
                    z3 += centred * whiteners[k, i + 3, i + 2]
                    centred = load(x, (i + 3, first + row), _PANEL) - means[k, i + 3]
                    z3 += centred * whiteners[k, i + 3, i + 3]
                    distance = distance + z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3
                store(out, (k, row), load(out, (k, row), _PANEL) - 0.5 * distance)


@kernel
def diagonal_moments(
    x: np.ndarray,
    first: int,
    means: np.ndarray,
    resp: np.ndarray,
    sums: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Add Σ resp·(x − mean) to `sums`, and Σ resp·(x − mean)² to `squares` (C, d)."""
    n_components, d = means.shape
    for start in range(0, resp.shape[1], stretch(d)):
        stop = min(start + stretch(d), resp.shape[1])
        for a in range(0, n_components, 2):  # two components share each load of x
            b = min(a + 1, n_components - 1)
            for j in range(d):
                mean_a, mean_b = means[a, j], means[b, j]
                linear_a = square_a = linear_b = square_b = splat(0.0, MEDIUM)
                for row in range(start, stop, MEDIUM):
                    value = load(x, (j, first + row), MEDIUM)
                    weighted = (value - mean_a) * load(resp, (a, row), MEDIUM)
                    linear_a += weighted
                    square_a += weighted * (value - mean_a)
                    weighted = (value - mean_b) * load(resp, (b, row), MEDIUM)
                    linear_b += weighted
                    square_b += weighted * (value - mean_b)
                sums[a, j] += total(linear_a)
                squares[a, j] += total(square_a)
                if b > a:
                    sums[b, j] += total(linear_b)
                    squares[b, j] += total(square_b)


@kernel
def pairwise_moments(
    x: np.ndarray,
    first: int,
    means: np.ndarray,
    resp: np.ndarray,
    sums: np.ndarray,
    scatter: np.ndarray,
) -> None:
    """As `diagonal_moments`, with the whole `scatter` (C, d, d). Fastest for a few columns."""
    n_components, d = means.shape
    for start in range(0, resp.shape[1], stretch(d)):
        stop = min(start + stretch(d), resp.shape[1])
        for k in range(n_components):
            for i in range(d):
                linear = splat(0.0, WIDE)
                for j in range(i + 1):
                    mean_i, mean_j = means[k, i], means[k, j]
                    linear = square = splat(0.0, WIDE)
                    for row in range(start, stop, WIDE):
                        weighted = (load(x, (i, first + row), WIDE) - mean_i) * load(
                            resp, (k, row), WIDE
                        )
                        linear += weighted
                        square += weighted * (load(x, (j, first + row), WIDE) - mean_j)
                    scatter[k, i, j] += total(square)
                    scatter[k, j, i] = scatter[k, i, j]
                sums[k, i] += total(linear)


@kernel
def _few_members(resp: np.ndarray, members: np.ndarray) -> int:
    """List the rows whose `resp` is not lost in rounding, and count them; −1 if they are many.

    With many columns, most rows have no part in most components. The list is padded with row 0.
    """
    mass = splat(0.0, WIDE)
    for row in range(0, len(resp), WIDE):
        mass += load(resp, (row,), WIDE)
    least = _NEGLIGIBLE * total(mass)
    count = 0
    for row in range(len(resp)):
        count += not resp[row] <= least
    if 3 * count > len(resp):
        return -1
    count = 0
    for row in range(len(resp)):
        members[count] = row
        count += not resp[row] <= least
    for i in range(WIDE):
        members[count + i] = 0
    return count


@kernel
def tiled_moments(
    x: np.ndarray,
    first: int,
    means: np.ndarray,
    resp: np.ndarray,
    sums: np.ndarray,
    scatter: np.ndarray,
    work: np.ndarray,
) -> None:
    """As `pairwise_moments`, for many columns, in tiles that stay in registers.

    With D the multiple of `TILE` at or above d, `scatter` is (C, D, D) and `work` is (D + 1,
    `stretch(d)`) with zeros from line d on. Only the lower triangle of `scatter` is complete.
    """
    n_components, d = means.shape
    roots, members = scatter.shape[1], np.empty(stretch(d) + WIDE, dtype=np.uint32)
    for start in range(0, resp.shape[1], stretch(d)):
        stop = min(start + stretch(d), resp.shape[1])
        for k in range(n_components):
            n_members = _few_members(resp[k, start:stop], members)
            if n_members >= 0:
                length, source, offset = -(-n_members // WIDE) * WIDE, work, 0
                for j in range(d):
                    for i in range(length):
                        work[j, i] = x[j, first + start + members[i]]
                for i in range(length):
                    work[roots, i] = np.sqrt(resp[k, start + members[i]]) if i < n_members else 0.0
            else:
                length, source, offset = stop - start, x, first + start
                for row in range(0, length, WIDE):
                    store(work, (roots, row), sqrt(load(resp, (k, start + row), WIDE)))
            for j in range(d):
                mean = means[k, j]
                linear = splat(0.0, WIDE)
                for row in range(0, length, WIDE):
                    root = load(work, (roots, row), WIDE)
                    scaled = (load(source, (j, offset + row), WIDE) - mean) * root
                    store(work, (j, row), scaled)
                    linear += scaled * root
                sums[k, j] += total(linear)

            for i in range(0, d, TILE):
                for j in range(0, i + 1, TILE):
                    add_tile(scatter, k, i, j, work, length)


@kernel
def sweep(
    x: np.ndarray,
    row_weights: np.ndarray,
    log_weights: np.ndarray,
    means: np.ndarray,
    inverses: np.ndarray,
    constants: np.ndarray,
    room: np.ndarray,
    totals: np.ndarray,
    sums: np.ndarray,
    scatter: np.ndarray,
    work: np.ndarray | None,
) -> None:
    """A block's whole E-step, a stretch at a time, so that `resp` never leaves the cache.

    `room` is work space (C + S, `stretch(d)`); the rest is as for `softmax` and the kernels above.
    The arguments' types say which of those to call, and Numba compiles only these.
    """
    n_lines, most = room.shape
    for first in range(0, x.shape[1], most):
        length = min(most, x.shape[1] - first)
        lines = room.reshape(room.size)[: n_lines * length].reshape(n_lines, length)
        resp, row_loglik = lines[: len(means)], lines[len(means) :]
        if inverses.ndim == 2:
            diagonal_log_density(x, first, means, inverses, constants, resp)
        else:
            full_log_density(x, first, means, inverses, constants, resp)
        softmax(resp, log_weights, row_weights[first:], row_loglik, totals)
        if scatter.ndim == 2:
            diagonal_moments(x, first, means, resp, sums, scatter)
        elif work is None:
            pairwise_moments(x, first, means, resp, sums, scatter)
        else:
            tiled_moments(x, first, means, resp, sums, scatter, work)
