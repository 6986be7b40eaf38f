"""Log-densities that are linear in a block's `lines` (m, B), and the sums that update them."""

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.masks import is_seen, or_impossible, or_zero
from minorant.kernels.simd import MEDIUM, NARROW, load, splat, store, total


@kernel
def linear_forms(
    lines: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (C, B) = `slopes` (C, m) @ lines + `intercepts` (C,) + `offsets` (B,).

    A slope of `LOG_ZERO` stands for −∞, whose product with 0 is 0 here.
    """
    last = len(slopes) - 1
    for a in range(0, last + 1, 4):  # four components share each load
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for row in range(0, lines.shape[1], MEDIUM):
            sum_a = sum_b = sum_c = sum_d = load(offsets, (row,), MEDIUM)
            for j in range(len(lines)):
                value = load(lines, (j, row), MEDIUM)
                sum_a += value * slopes[a, j]
                sum_b += value * slopes[b, j]
                sum_c += value * slopes[c, j]
                sum_d += value * slopes[d, j]
            store(out, (a, row), or_impossible(sum_a + intercepts[a]))
            store(out, (b, row), or_impossible(sum_b + intercepts[b]))
            store(out, (c, row), or_impossible(sum_c + intercepts[c]))
            store(out, (d, row), or_impossible(sum_d + intercepts[d]))


@kernel
def weighted_sums(lines: np.ndarray, resp: np.ndarray, sums: np.ndarray) -> None:
    """sums (C, m) = `resp` (C, B) @ linesᵀ."""
    last, last_line = len(resp) - 1, len(lines) - 1
    for a in range(0, last + 1, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for i in range(0, last_line + 1, 2):
            j = min(i + 1, last_line)
            ai = aj = bi = bj = ci = cj = di = dj = splat(0.0, NARROW)
            for row in range(0, lines.shape[1], NARROW):
                x, y = load(lines, (i, row), NARROW), load(lines, (j, row), NARROW)
                share = load(resp, (a, row), NARROW)
                ai, aj = ai + share * x, aj + share * y
                share = load(resp, (b, row), NARROW)
                bi, bj = bi + share * x, bj + share * y
                share = load(resp, (c, row), NARROW)
                ci, cj = ci + share * x, cj + share * y
                share = load(resp, (d, row), NARROW)
                di, dj = di + share * x, dj + share * y
            sums[a, i], sums[a, j] = total(ai), total(aj)
            sums[b, i], sums[b, j] = total(bi), total(bj)
            sums[c, i], sums[c, j] = total(ci), total(cj)
            sums[d, i], sums[d, j] = total(di), total(dj)


@kernel
def mask_cells(values: np.ndarray, lines: np.ndarray) -> None:
    """`lines` (2d, B) gets `values` (d, B) with 0 for NaN, and then 1 for each cell that is not."""
    for j in range(len(values)):
        for row in range(0, values.shape[1], MEDIUM):
            value = load(values, (j, row), MEDIUM)
            store(lines, (j, row), or_zero(value))
            store(lines, (len(values) + j, row), is_seen(value))
