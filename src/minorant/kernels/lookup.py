"""Sums over categorical items, several items at a time, with vectors along the components.

A table has one line for each of: nothing (line 0), the m levels of all items (lines 1 to m), and
E combinations. Combination e is line 1 + m + e, and joins the two earlier lines `pairs[e]`. The
`codes` (B, G) of a row name one line for each of G groups of items. `table` is work space of
1 + m + E + `RUN` lines of `LANES` components; the last ones turn rows into columns and back.
"""

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.simd import MEDIUM, WIDE, load, splat, store, transposed

LANES = MEDIUM
RUN = WIDE  # rows; it divides B
_TILE = 4  # rows, and components, that are turned at a time

Corner = tuple[int, int]


@kernel
def _turn(source: np.ndarray, at: Corner, target: np.ndarray, to: Corner) -> None:
    """Copy a tile, with its lines as columns. An array's last line stands for those beyond it."""
    (i, j), last = at, len(source) - 1
    a, b = load(source, (i, j), _TILE), load(source, (min(i + 1, last), j), _TILE)
    c = load(source, (min(i + 2, last), j), _TILE)
    columns = transposed(a, b, c, load(source, (min(i + 3, last), j), _TILE))
    for line in range(_TILE - 1, -1, -1):  # so that the last line's own cells are written last
        store(target, (min(to[0] + line, len(target) - 1), to[1]), columns[line])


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
        least, is_run = cells[j, 0], True  # as 0, 1, 2 are, which need no search
        for digit in range(size):
            is_run &= cells[j, digit] == least + digit
        for row in range(x.shape[1]):
            digits[row] = -1 if x[j, row] == x[j, row] else size
        if is_run:
            for row in range(x.shape[1]):
                offset = x[j, row] - least
                guess = np.int32(offset if (offset > 0) & (offset < size) else 0.0)
                digits[row] = guess if x[j, row] == least + guess else digits[row]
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
        for row in range(0, n_rows, _TILE):
            for i in range(0, _TILE, 2):
                even = odd = splat(0.0, LANES)
                for g in range(n_groups):
                    even += load(table, (codes[row + i, g], 0), LANES)
                    odd += load(table, (codes[row + i + 1, g], 0), LANES)
                store(table, (turned + i, 0), even)
                store(table, (turned + i + 1, 0), odd)
            for k in range(0, width, _TILE):
                _turn(table, (turned, k), out, (first + k, row))


@kernel
def tally(
    codes: np.ndarray, pairs: np.ndarray, resp: np.ndarray, table: np.ndarray, sums: np.ndarray
) -> None:
    """sums (C, m) = the total of `resp` (C, B) over the rows that have each level."""
    n_components, m = sums.shape
    n_rows, n_groups = codes.shape
    turned = 1 + m + len(pairs)
    for first in range(0, n_components, LANES):
        width = min(LANES, n_components - first)
        for line in range(turned + RUN):
            store(table, (line, 0), splat(0.0, LANES))
        for start in range(0, n_rows, RUN):
            for k in range(0, width, _TILE):
                for i in range(0, RUN, _TILE):
                    _turn(resp, (first + k, start + i), table, (turned + i, k))
            for i in range(RUN):
                share = load(table, (turned + i, 0), LANES)
                for g in range(n_groups):
                    at = (codes[start + i, g], 0)
                    store(table, at, load(table, at, LANES) + share)
        for e in range(len(pairs) - 1, -1, -1):
            share = load(table, (1 + m + e, 0), LANES)
            for side in range(2):
                at = (pairs[e, side], 0)
                store(table, at, load(table, at, LANES) + share)
        for k in range(width):
            for line in range(m):
                sums[first + k, line] = table[1 + line, k]


@kernel
def draw(starts: np.ndarray, cells: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> None:
    """Turn uniform `rows` (n, d) into the `cells` (d, L) on which they fall.

    `starts` (K·d, L) holds, for each component and item, the probability of the levels before each.
    All cells take each step of the bisection together, which leaves no branch to mispredict.
    """
    (d, span), digits = cells.shape, np.zeros(rows.shape, np.uint32)
    while span > 1:
        half = np.uint32(span >> 1)
        for i in range(len(rows)):
            first = np.uint32(labels[i] * d)
            for j in range(d):
                start = starts[first + np.uint32(j), digits[i, j] + half]
                digits[i, j] += half * (start <= rows[i, j])
        span -= half
    for i in range(len(rows)):
        for j in range(d):
            rows[i, j] = cells[j, digits[i, j]]
