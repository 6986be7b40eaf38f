"""One column of negative binomial counts, worked out once for each of its distinct `counts` (U,).

`codes` (B,) gives each cell's place among those, or U if it is missing. `means` and `sizes` are
(C,). The density has the saddle-point form of Loader (2000), in which no large terms cancel.
"""

import math

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.stirling import remainder


@kernel
def _log_ratio(above: float, below: float, difference: float) -> float:
    return math.log1p(difference / below) if 2 * above > below else math.log(above / below)


@kernel
def add_log_density(
    counts: np.ndarray, codes: np.ndarray, means: np.ndarray, sizes: np.ndarray, out: np.ndarray
) -> None:
    table, constants = np.zeros(len(counts) + 1), np.zeros(len(counts))
    for i, x in enumerate(counts):
        if x > 0:
            constants[i] = -0.5 * math.log(2 * math.pi * x) - remainder(x)[0]
    for k in range(len(means)):
        mean, size, own = means[k], sizes[k], remainder(sizes[k])[0]
        for i, x in enumerate(counts):
            both = size + x
            table[i] = size * _log_ratio(both, size + mean, x - mean)
            if x > 0:
                table[i] -= x * _log_ratio(x * (size + mean), both * mean, size * (x - mean))
                table[i] += constants[i] - 0.5 * math.log1p(x / size) + remainder(both)[0] - own
        for row in range(len(codes)):
            out[k, row] += table[codes[row]]


@kernel
def add_up(
    counts: np.ndarray,
    codes: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
    resp: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums` (C, 9): three moments about the mean, the gradient and the Hessian.

    The derivatives are in the logs of the mean and the size.
    """
    shares = np.empty(len(counts) + 1)
    for k in range(len(means)):
        shares[:] = 0.0
        for row in range(len(codes)):
            shares[codes[row]] += resp[k, row]
        mean, size, own = means[k], sizes[k], remainder(sizes[k])
        odds = mean / (size + mean)
        for i, x in enumerate(counts):
            both, miss = size + x, x - mean
            t, part, ahead = miss / (size + mean), x / both, remainder(both)
            excess = _log_ratio(both, size + mean, miss) - t
            in_size = size * (excess + (ahead[1] - own[1])) + 0.5 * part
            bend = size * size * (t * t / both + (ahead[2] - own[2])) - 0.5 * part * (2 - part)
            in_mean, mixed = size * t, size * t * odds
            mean_bend, size_bend = -size * odds * both / (size + mean), in_size + bend
            terms = 1.0, miss, miss * miss, in_mean, in_size, mean_bend, mixed, mixed, size_bend
            for m, term in enumerate(terms):
                sums[k, m] += shares[i] * term
