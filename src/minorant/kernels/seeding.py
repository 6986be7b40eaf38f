"""Partitions to start from: k-means++ (Arthur and Vassilvitskii 2007), then Lloyd's steps."""

import numpy as np

from minorant.kernels.jit import kernel


@kernel
def _squared_distances(x: np.ndarray, centre: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = 0.0
    for j in range(len(x)):
        value = centre[j]
        for row in range(len(out)):
            out[row] += (x[j, row] - value) * (x[j, row] - value)


@kernel
def seed_partition(
    x: np.ndarray,
    weights: np.ndarray,
    draws: np.ndarray,
    n_steps: int,
    labels: np.ndarray,
    centres: np.ndarray,
    work: np.ndarray,
) -> None:
    """Write `labels` (n,) for the rows of `x` (m, n), in `centres` (K, m + 1) and `work` (3, n).

    Each seed is the best of T rows, which the uniform `draws` (K, T) pick. A centre's last entry
    is its weight.
    """
    m, n_rows = x.shape
    nearest, distances, cumulated = work[0], work[1], work[2]
    for k in range(len(centres)):
        mass = 0.0
        for row in range(n_rows):
            mass += weights[row] * (nearest[row] if k else 1.0)
            cumulated[row] = mass
        least, best = np.inf, 0
        for trial in range(draws.shape[1] if k else 1):
            pick = 0
            for row in range(n_rows - 1):
                pick += cumulated[row] <= draws[k, trial] * mass
            for j in range(m):
                centres[k, j] = x[j, pick]
            _squared_distances(x, centres[k], distances)
            left = 0.0
            for row in range(n_rows):
                left += weights[row] * (min(nearest[row], distances[row]) if k else 0.0)
            if left < least:
                least, best = left, pick
        for j in range(m):
            centres[k, j] = x[j, best]
        _claim(x, centres, k, labels, nearest, distances)

    for _ in range(n_steps):
        for k in range(len(centres)):
            for j in range(m + 1):
                centres[k, j] = 0.0
        for row in range(n_rows):
            centres[labels[row], m] += weights[row]
            for j in range(m):
                centres[labels[row], j] += weights[row] * x[j, row]
        for k in range(len(centres)):
            for j in range(m):
                centres[k, j] /= centres[k, m] + 1e-300
            _claim(x, centres, k, labels, nearest, distances)


@kernel
def _claim(
    x: np.ndarray,
    centres: np.ndarray,
    k: int,
    labels: np.ndarray,
    nearest: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Give centre k the rows that are nearer to it than to the centres before it."""
    _squared_distances(x, centres[k], distances)
    for row in range(len(labels)):
        is_nearer = k == 0 or distances[row] < nearest[row]
        labels[row] = k if is_nearer else labels[row]
        nearest[row] = distances[row] if is_nearer else nearest[row]
