"""Small symmetric matrices, in batches where one failure must not stop the rest."""

import math

import numpy as np

from minorant.kernels.jit import kernel

# A column with less than this share of its variance left, given the columns before it, makes a
# matrix singular to rounding.
SINGULAR = 1e-12


@kernel
def factorize(
    matrices: np.ndarray, floor: np.ndarray, whiteners: np.ndarray, log_dets: np.ndarray
) -> int:
    """For each of `matrices` (C, d, d) less diag(`floor`), its inverse Cholesky factor.

    The log-determinant is NaN for a matrix that is not positive definite beyond rounding.
    Returns how many those are.
    """
    n_matrices, d, _ = matrices.shape
    n_failed = 0
    for c in range(n_matrices):
        factor = whiteners[c]
        log_det = 0.0
        for i in range(d):
            for j in range(i + 1):
                rest = matrices[c, i, j]
                for m in range(j):
                    rest -= factor[i, m] * factor[j, m]
                if j < i:
                    factor[i, j] = rest * factor[j, j]
                else:
                    rest -= floor[i]
                    if not rest > SINGULAR * matrices[c, i, i] or rest == np.inf:
                        rest = np.nan
                    log_det += math.log(rest)
                    factor[i, i] = 1 / math.sqrt(rest)
        log_dets[c] = log_det
        n_failed += log_det != log_det

        # Invert in place, line by line; the diagonal holds its inverse already.
        for i in range(d):
            for m in range(i):
                share = -factor[i, m] * factor[i, i]
                factor[i, m] = 0.0
                for j in range(m + 1):
                    factor[i, j] += share * factor[m, j]
            for j in range(i + 1, d):
                factor[i, j] = 0.0
    return n_failed
