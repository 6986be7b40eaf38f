"""The Kalman filter and smoother, for T steps, p columns and a state of size q.

`patterns` (T,) numbers each step's set of observed columns, and `is_first` (T + 1,) marks where a
sequence starts. Covariances are formed only as sums of squares, so they stay positive definite.
They do not depend on the data, and are reused once they repeat to rounding.
"""

import math

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.products import cholesky, divide, product, renew, sandwich


@kernel
def times_by_pattern(matrices: np.ndarray, patterns: np.ndarray, rows: np.ndarray) -> None:
    """Multiply each of `rows` (T, p), in place, by its pattern's matrix (p, p)."""
    p = rows.shape[1]
    row = np.empty(p)
    for t in range(len(rows)):
        for j in range(p):
            row[j] = rows[t, j]
        for i in range(p):
            entry = 0.0
            for j in range(p):
                entry += matrices[patterns[t], i, j] * row[j]
            rows[t, i] = entry


@kernel
def kalman_filter(
    y: np.ndarray,
    patterns: np.ndarray,
    is_first: np.ndarray,
    observations: np.ndarray,
    transition: np.ndarray,
    noise: np.ndarray,
    initial_mean: np.ndarray,
    initial_covariance: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    deviances: np.ndarray,
) -> None:
    """Write `means` (T, q), `covariances` (T, q, q), and each step's −2 log p less a constant.

    `y` (T, p) and each pattern's `observations` (p, q) are whitened, so that the columns can be
    taken one by one, by Potter's update of a square root.
    """
    p, q = observations.shape[1:]
    predicted, fresh, filtered = np.zeros((q, q)), np.zeros((q, q)), np.zeros((q, q))
    root, work, gains = np.zeros((q, q)), np.empty((q, q)), np.empty((p, q))
    precisions, lever, state = np.empty(p), np.empty(q), np.empty(q)
    is_steady, log_det = False, 0.0
    for t in range(len(y)):
        pattern = patterns[t]
        goes_on = not is_first[t] and pattern == patterns[t - 1]
        if not (is_steady and goes_on):
            if is_first[t]:
                renew(fresh, initial_covariance)
            else:
                sandwich(transition, filtered, noise, work, fresh)
            is_steady = renew(predicted, fresh) and goes_on
            cholesky(predicted, root)
            log_det = 0.0
            for j in range(p):
                variance = 1.0
                for a in range(q):
                    lever[a] = 0.0
                    for b in range(q):
                        lever[a] += observations[pattern, j, b] * root[b, a]
                    variance += lever[a] * lever[a]
                precisions[j] = 1 / variance
                log_det += math.log(variance)
                damping = 1 / (1 + math.sqrt(precisions[j]))
                for a in range(q):
                    gain = 0.0
                    for b in range(q):
                        gain += root[a, b] * lever[b]
                    gains[j, a] = gain * precisions[j]
                    for b in range(q):
                        root[a, b] -= damping * gains[j, a] * lever[b]
            product(root, root, filtered)

        for a in range(q):
            entry = initial_mean[a] if is_first[t] else 0.0
            for b in range(0 if is_first[t] else q):
                entry += transition[a, b] * means[t - 1, b]
            state[a] = entry
        deviance = log_det
        for j in range(p):
            surprise = y[t, j]
            for a in range(q):
                surprise -= observations[pattern, j, a] * state[a]
            deviance += surprise * surprise * precisions[j]
            for a in range(q):
                state[a] += gains[j, a] * surprise
        deviances[t] = deviance
        for a in range(q):
            means[t, a] = state[a]
            for b in range(q):
                covariances[t, a, b] = filtered[a, b]


@kernel
def kalman_smoother(
    is_first: np.ndarray,
    transition: np.ndarray,
    noise: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Turn the filter's `means` and `covariances` into the smoother's, in place (Rauch et al.).

    Also writes `gains` (T, q, q): the regression of each state on the next, or 0 at an end.
    """
    n_steps, q = means.shape
    known, gain, rest = np.zeros((q, q)), np.zeros((q, q)), np.zeros((q, q))
    smoothed, fresh = np.zeros((q, q)), np.zeros((q, q))
    work, other = np.zeros((q, q)), np.zeros((q, q))
    surprise, is_steady = np.empty(q), False
    for t in range(n_steps - 1, -1, -1):
        if is_first[t + 1]:
            renew(smoothed, covariances[t])
            known[0, 0], is_steady = np.nan, False
            for a in range(q):
                for b in range(q):
                    gains[t, a, b] = 0.0
            continue

        is_known = True
        for a in range(q):
            for b in range(q):
                is_known &= covariances[t, a, b] == known[a, b]
                known[a, b] = covariances[t, a, b]
        if not is_known:
            sandwich(transition, known, noise, work, fresh)
            cholesky(fresh, other)
            product(known, transition, gain)
            divide(gain, other)
            # The covariance given the next state: (I − J·A)·P·(I − J·A)ᵀ + J·Q·Jᵀ.
            for a in range(q):
                for b in range(q):
                    other[a, b] = 1.0 if a == b else 0.0
                    for m in range(q):
                        other[a, b] -= gain[a, m] * transition[m, b]
            product(gain, noise, work)
            product(work, gain, fresh)
            sandwich(other, known, fresh, work, rest)
        if not (is_known and is_steady):
            sandwich(gain, smoothed, rest, work, fresh)
            is_steady = renew(smoothed, fresh) and is_known

        for a in range(q):
            surprise[a] = means[t + 1, a]
            for b in range(q):
                surprise[a] -= transition[a, b] * means[t, b]
        for a in range(q):
            for b in range(q):
                means[t, a] += gain[a, b] * surprise[b]
                covariances[t, a, b] = 0.5 * (smoothed[a, b] + smoothed[b, a])
                gains[t, a, b] = gain[a, b]


@kernel
def add_covariances(
    patterns: np.ndarray,
    weights: np.ndarray,
    covariances: np.ndarray,
    gains: np.ndarray,
    by_pattern: np.ndarray,
    lagged: np.ndarray,
) -> None:
    """Add weighted `covariances` to their pattern's sum, and Cov(next state, state) to `lagged`."""
    n_steps, q, _ = covariances.shape
    for t in range(n_steps):
        for a in range(q):
            for b in range(q):
                by_pattern[patterns[t], a, b] += weights[t] * covariances[t, a, b]
                entry = 0.0
                for m in range(q if t + 1 < n_steps else 0):
                    entry += covariances[t + 1, a, m] * gains[t, b, m]
                lagged[a, b] += weights[t] * entry


@kernel
def follow(transition: np.ndarray, is_first: np.ndarray, states: np.ndarray) -> None:
    """Turn the shocks in `states` (T, q) into the states that they drive, in place."""
    for t in range(len(states)):
        for a in range(states.shape[1]):
            for b in range(0 if is_first[t] else states.shape[1]):
                states[t, a] += transition[a, b] * states[t - 1, b]
