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
_MAX_SCANNED = 32  # levels; up to here, vectors of comparisons beat a binary search


@kernel
def pack(
    x: np.ndarray,
    cells: np.ndarray,
    sizes: np.ndarray,
    groups: np.ndarray,
    places: np.ndarray,
    digits: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Add each cell's digit times `places[j]` to `codes[groups[j]]`, which is (G, B) here.

    A digit is a position among the column's `sizes[j]` sorted `cells` (d, L), and that size for
    NaN. Returns how many cells have none. `digits` (B,) is work space.
    """
    n_unknown = 0
    for j in range(x.shape[0]):
        size, group, place = sizes[j], groups[j], places[j]
        for row in range(x.shape[1]):
            digits[row] = -1 if x[j, row] == x[j, row] else size
        if size <= _MAX_SCANNED:
            for digit in range(size):
                cell = cells[j, digit]
                for row in range(x.shape[1]):
                    digits[row] = digit if x[j, row] == cell else digits[row]
        else:
            for row in range(x.shape[1]):
                digit, span = 0, size
                while span > 1:
                    digit += (span >> 1) * (cells[j, digit + (span >> 1)] <= x[j, row])
                    span -= span >> 1
                digits[row] = digit if x[j, row] == cells[j, digit] else digits[row]
        for row in range(x.shape[1]):
            n_unknown += digits[row] < 0
            codes[group, row] += digits[row] * place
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
