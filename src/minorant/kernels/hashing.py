"""A hash table of rows, with open addressing."""

import numpy as np

from minorant.kernels.jit import kernel

_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_HALF = np.uint64(32)


@kernel
def tally_block(
    cells: np.ndarray,
    weights: np.ndarray,
    start: int,
    count: int,
    slots: np.ndarray,
    keys: np.ndarray,
    firsts: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Add rows, given as the bits `cells` (d, n), to a table that has `count` distinct ones.

    Distinct row g has the bits `keys[g]`, its first copy at `firsts[g]`, the weight `totals[g]`,
    and g + 1 in one of `slots`, whose length is a power of 2. Returns the new count, or −1 if
    `keys` is full.
    """
    d, n_rows = cells.shape
    hashes = np.zeros(n_rows, dtype=np.uint64)
    for j in range(d):
        for i in range(n_rows):
            mixed = hashes[i] ^ cells[j, i]
            hashes[i] = (mixed ^ (mixed >> _HALF)) * _MIX
    mask = len(slots) - 1
    for i in range(n_rows):
        slot = np.int64(((hashes[i] ^ (hashes[i] >> _HALF)) * _MIX) >> np.uint64(24)) & mask
        while slots[slot]:
            difference = np.uint64(0)
            for j in range(d):
                difference |= keys[slots[slot] - 1, j] ^ cells[j, i]
            if not difference:
                break
            slot = (slot + 1) & mask
        if not slots[slot]:
            if count == len(keys):
                return -1
            for j in range(d):
                keys[count, j] = cells[j, i]
            firsts[count] = start + i
            count += 1
            slots[slot] = count
        totals[slots[slot] - 1] += weights[i]
    return count
