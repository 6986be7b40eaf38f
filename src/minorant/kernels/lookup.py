"""Sums over categorical items, several items at a time, with vectors along the components.

A table has one line for each of: nothing (line 0), the m levels of all items (lines 1 to m), and
E combinations. Combination e is line 1 + m + e, and joins the two earlier lines `pairs[e]`. The
`codes` (B, G) of a row name one line for each of G groups of items. `table` is work space of
1 + m + E + B lines of `LANES` components; the last B turn rows into columns and back.
"""

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.simd import MEDIUM, load, splat, store

LANES = MEDIUM


@kernel
def find_levels(x: np.ndarray, cells: np.ndarray, sizes: np.ndarray, digits: np.ndarray) -> int:
    """Write to `digits` (d, B) the place of each of `x` among its column's sorted `cells` (d, L).

    A column has `sizes[j]` of them, and that is the digit of NaN. Any other value gets −1, and
    the number of those is returned.
    """
    n_unknown = 0
    for j in range(x.shape[0]):
        size = sizes[j]
        for row in range(x.shape[1]):
            value, place, span = x[j, row], 0, size
            while span > 1:
                half = span >> 1
                place += half * (cells[j, place + half] <= value)
                span -= half
            digit = place if cells[j, place] == value else -1
            digit = digit if value == value else size
            digits[j, row] = digit
            n_unknown += digit < 0
    return n_unknown


@kernel
def look_up(
    codes: np.ndarray, pairs: np.ndarray, logs: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """out (C, B) = the sum of `logs` (C, m) over the levels of each row."""
    n_components, m = logs.shape
    n_rows, n_groups = codes.shape
    turned = 1 + m + len(pairs)
    for first in range(0, n_components, LANES):
        width = min(LANES, n_components - first)
        for line in range(1 + m):
            store(table, (line, 0), splat(0.0, LANES))
        for k in range(width):
            for line in range(m):
                table[1 + line, k] = logs[first + k, line]
        for e in range(len(pairs)):
            joined = load(table, (pairs[e, 0], 0), LANES) + load(table, (pairs[e, 1], 0), LANES)
            store(table, (1 + m + e, 0), joined)
        for row in range(0, n_rows, 2):
            even = odd = splat(0.0, LANES)
            for g in range(n_groups):
                even += load(table, (codes[row, g], 0), LANES)
                odd += load(table, (codes[row + 1, g], 0), LANES)
            store(table, (turned + row, 0), even)
            store(table, (turned + row + 1, 0), odd)
        by_row = table[turned:]
        for k in range(width):
            for row in range(n_rows):
                out[first + k, row] = by_row[row, k]


@kernel
def tally(
    codes: np.ndarray, pairs: np.ndarray, resp: np.ndarray, table: np.ndarray, sums: np.ndarray
) -> None:
    """sums (C, m) = the total of `resp` (C, B) over the rows that have each level."""
    n_components, m = sums.shape
    n_rows, n_groups = codes.shape
    turned = 1 + m + len(pairs)
    by_row = table[turned:]
    for first in range(0, n_components, LANES):
        width = min(LANES, n_components - first)
        for line in range(turned + n_rows * (width < LANES)):
            store(table, (line, 0), splat(0.0, LANES))
        for k in range(width):
            for row in range(n_rows):
                by_row[row, k] = resp[first + k, row]
        for row in range(n_rows):
            share = load(by_row, (row, 0), LANES)
            for g in range(n_groups):
                at = (codes[row, g], 0)
                store(table, at, load(table, at, LANES) + share)
        for e in range(len(pairs) - 1, -1, -1):
            share = load(table, (1 + m + e, 0), LANES)
            for side in range(2):
                at = (pairs[e, side], 0)
                store(table, at, load(table, at, LANES) + share)
        for k in range(width):
            for line in range(m):
                sums[first + k, line] = table[1 + line, k]
