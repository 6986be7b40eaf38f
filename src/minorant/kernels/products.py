"""Arithmetic on the small matrices of one Kalman step, for which a call of BLAS takes too long."""

import math

import numpy as np

from minorant.kernels.jit import kernel

_STEADY = 4e-15  # a relative change in a covariance
_ROUNDING = 1e-15  # of a variance


@kernel
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a·bᵀ."""
    for i in range(len(a)):
        for j in range(len(b)):
            entry = 0.0
            for m in range(a.shape[1]):
                entry += a[i, m] * b[j, m]
            out[i, j] = entry


@kernel
def sandwich(
    a: np.ndarray, middle: np.ndarray, added: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """out = a·middle·aᵀ + added, of which all but `a` are symmetric. Leaves a·middle in `work`."""
    product(a, middle, work)
    for i in range(len(a)):
        for j in range(i + 1):
            entry = added[i, j]
            for m in range(a.shape[1]):
                entry += work[i, m] * a[j, m]
            out[i, j] = out[j, i] = entry


@kernel
def renew(old: np.ndarray, new: np.ndarray) -> bool:
    """Copy the covariance `new` over `old`, and tell whether they were the same to rounding."""
    same = True
    for i in range(len(new)):
        for j in range(len(new)):
            same &= (new[i, j] - old[i, j]) ** 2 <= _STEADY**2 * new[i, i] * new[j, j]
            old[i, j] = new[i, j]
    return same


@kernel
def cholesky(matrix: np.ndarray, root: np.ndarray) -> None:
    """A square root, in which a direction that rounding has left no variance gets none."""
    for j in range(len(matrix)):
        inverse = 0.0
        for i in range(j, len(matrix)):
            rest = matrix[i, j]
            for m in range(j):
                rest -= root[i, m] * root[j, m]
            if i == j and not rest <= _ROUNDING * matrix[j, j]:
                inverse = 1 / math.sqrt(rest)
            root[j, i], root[i, j] = 0.0, rest * inverse


@kernel
def divide(rows: np.ndarray, root: np.ndarray) -> None:
    """Multiply `rows` by the inverse of root·rootᵀ, with 0 for a direction that has no variance."""
    size = len(root)
    for j in range(size):
        inverse = 1 / root[j, j] if root[j, j] else 0.0
        for i in range(len(rows)):
            rest = rows[i, j]
            for m in range(j):
                rest -= rows[i, m] * root[j, m]
            rows[i, j] = rest * inverse
    for j in range(size - 1, -1, -1):
        inverse = 1 / root[j, j] if root[j, j] else 0.0
        for i in range(len(rows)):
            rest = rows[i, j]
            for m in range(j + 1, size):
                rest -= rows[i, m] * root[m, j]
            rows[i, j] = rest * inverse
