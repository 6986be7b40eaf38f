"""What the sweeps of S Markov chains over the same T steps work on.

Sweeps run along time, so their vectors run along the K states, padded to P. The probabilities in a
`Trellis` are *coded*: one below `FAINT` is stored as its logarithm, which the sign tells apart.
"""

import math
from typing import NamedTuple

import numpy as np

from minorant.kernels.elementary import exp
from minorant.kernels.jit import inlined, kernel
from minorant.kernels.simd import (
    WIDE,
    elementwise,
    like,
    load,
    maximum,
    splat,
    store,
    total,
    transposed,
)

LANES = 4
FAINT = 1e-100  # a product of three larger numbers is not subnormal, on which processors are slow
LOG_FAINT = math.log(FAINT)
LOWEST = -1e290  # stands for −∞, which cannot be subtracted


class Trellis(NamedTuple):
    """`ahead` times `odds` is proportional to a step's filtered probabilities.

    The first four have their steps padded like the rows of a block. Pieces start on a vector.
    """

    odds: np.ndarray  # (S, T, P): the densities over their largest; later the posterior
    ahead: np.ndarray  # (S, T, P): the predictions from the past, up to a factor
    peaks: np.ndarray  # (S, T): the log of the largest density
    lifts: np.ndarray  # (S, T): the log of what `ahead` was divided by; NaN if it was not
    is_first: np.ndarray  # (T + 1,): a sequence starts here, or the data has ended
    weights: np.ndarray  # (T,), the same throughout a sequence


class Moves(NamedTuple):
    """The transition matrices into the steps of a sweep: one for each, or n = 1 for all."""

    forth: np.ndarray  # (S, n, P, P or more): from row to column, with 0 for what is faint
    back: np.ndarray  # their transposes
    logs: np.ndarray  # like `forth`, but exact
    logs_back: np.ndarray  # their transposes
    first: np.ndarray  # (S, K): the logs of the start probabilities


@inlined
def move_into(t: int, start: int, matrices: np.ndarray) -> int:
    """Which of the `matrices` in a sweep's `Moves` leads into step `t`."""
    return min(t - start, matrices.shape[1] - 1)


@elementwise
def _faint_part(builder, x):  # type: ignore[no-untyped-def]
    return builder.select(builder.fcmp_ordered("<", x, like(x, LOG_FAINT)), x, like(x, 0.0))


@kernel
def lay(
    densities: np.ndarray,
    weights: np.ndarray,
    trellis: Trellis,
    start: int,
    stop: int,
    as_logs: bool,
    totals: np.ndarray,
) -> None:
    """Move a block's log-`densities` (S·K, B) into `odds`, and sum its `peaks` to `totals` (S,)."""
    odds, peaks = trellis.odds, trellis.peaks
    size = len(densities) // len(odds)
    for s in range(len(odds)):
        first, last, added = s * size, (s + 1) * size - 1, splat(0.0, WIDE)
        for row in range(0, stop - start, WIDE):
            peak = splat(LOWEST, WIDE)
            for k in range(first, first + size):
                peak = maximum(peak, load(densities, (k, row), WIDE))
            for k in range(first, first + size):
                value = load(densities, (k, row), WIDE) - peak
                if not as_logs:
                    faint = _faint_part(value)
                    ratio = exp(value + 2.0 * faint)  # which is 0 where it is faint
                    added += 0.0 * ratio  # a NaN must show
                    value = ratio + faint
                store(densities, (k, row), value)
            added += load(weights, (row,), WIDE) * peak
            store(peaks, (s, start + row), peak)
            for k in range(0, odds.shape[2], LANES):
                for i in range(row, row + WIDE, LANES):
                    a, b, c, d = transposed(
                        load(densities, (first + k, i), LANES),
                        load(densities, (min(first + k + 1, last), i), LANES),
                        load(densities, (min(first + k + 2, last), i), LANES),
                        load(densities, (min(first + k + 3, last), i), LANES),
                    )
                    store(odds, (s, start + i, k), a)
                    store(odds, (s, start + i + 1, k), b)
                    store(odds, (s, start + i + 2, k), c)
                    store(odds, (s, start + i + 3, k), d)
        totals[s] = total(added)


@kernel
def unlay(posterior: np.ndarray, start: int, stop: int, resp: np.ndarray, sums: np.ndarray) -> None:
    """The way back: some steps of `posterior` (S, T, P) as `resp` (S·K, B), with `sums` (S·K,)."""
    size = len(resp) // len(posterior)
    for s in range(len(posterior)):
        first, last = s * size, (s + 1) * size - 1
        for row in range(0, stop - start, WIDE):
            for k in range(0, size, LANES):
                for i in range(row, row + WIDE, LANES):
                    a, b, c, d = transposed(
                        load(posterior, (s, start + i, k), LANES),
                        load(posterior, (s, start + i + 1, k), LANES),
                        load(posterior, (s, start + i + 2, k), LANES),
                        load(posterior, (s, start + i + 3, k), LANES),
                    )
                    # The padding lands on the last state, whose own line comes after it.
                    store(resp, (min(first + k + 3, last), i), d)
                    store(resp, (min(first + k + 2, last), i), c)
                    store(resp, (min(first + k + 1, last), i), b)
                    store(resp, (first + k, i), a)
    for line in range(len(resp)):
        for i in range(stop - start, resp.shape[1]):
            resp[line, i] = 0.0
        added = splat(0.0, WIDE)
        for row in range(0, resp.shape[1], WIDE):
            added += load(resp, (line, row), WIDE)
        sums[line] = total(added)
