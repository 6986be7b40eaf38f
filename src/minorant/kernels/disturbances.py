"""The slopes of a state-space likelihood, by the disturbance smoother (de Jong 1988).

The *score* of a noise is the slope of the log-likelihood in that noise's mean, and its
*information* is the variance of the score. Both are found without inverting the covariance of a
noise, so they stay exact as that becomes singular. `kalman` has the layout.
"""

from typing import NamedTuple

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.products import cholesky, divide, product, renew, sandwich


class System(NamedTuple):
    transition: np.ndarray
    observation: np.ndarray
    state_covariance: np.ndarray
    observation_covariance: np.ndarray
    initial_mean: np.ndarray
    initial_covariance: np.ndarray


@kernel
def _invert_seen(covariance: np.ndarray, seen: np.ndarray, root: np.ndarray) -> None:
    """Turn `covariance` (p, p) into the precision of the cells that are `seen`, and 0 elsewhere."""
    for i in range(len(seen)):
        for j in range(len(seen)):
            covariance[i, j] *= seen[i] and seen[j]
    cholesky(covariance, root)
    for i in range(len(seen)):
        for j in range(len(seen)):
            covariance[i, j] = i == j
    divide(covariance, root)


@kernel
def _add(total: np.ndarray, weight: float, term: np.ndarray) -> None:
    for i in range(len(term)):
        for j in range(term.shape[1]):
            total[i, j] += weight * term[i, j]


@kernel
def smooth_disturbances(
    system: System,
    seen: np.ndarray,
    patterns: np.ndarray,
    is_first: np.ndarray,
    weights: np.ndarray,
    covariances: np.ndarray,
    means: np.ndarray,
    rows: np.ndarray,
    shocks: np.ndarray,
    sums: System,
) -> None:
    """Turn the filter's `means` into the smoother's, and `rows` (T, p) into their noise's scores.

    Writes the scores of the noise that leads to each state to `shocks` (T, q). To each covariance
    in `sums` it adds the information on that noise, and to each matrix of coefficients the
    covariance, given the data, of that noise's score with the state that they multiply.
    """
    transition, observation, noise, row_noise, initial_mean, initial_covariance = system
    p, q = observation.shape
    back, loadings = transition.T.copy(), observation.T.copy()
    # Information: on the noise of this state, from later rows on the state, and on the row's noise.
    on_shock, later, on_row = np.zeros((q, q)), np.zeros((q, q)), np.empty((p, p))
    predicted, own, passed = np.empty((q, q)), np.empty((q, q)), np.empty((q, q))
    fresh, work, lagged, zero = np.empty((q, q)), np.empty((q, q)), np.empty((q, q)), later.copy()
    precision, root, gain = np.empty((p, p)), np.empty((p, p)), np.empty((p, q))
    tall, wide, doubt = np.empty((p, q)), np.empty((q, p)), np.empty((p, q))
    pull, state, surprise = np.empty(q), np.empty(q), np.empty(p)
    is_steady = False

    for t in range(len(rows) - 1, -1, -1):
        first, last = is_first[t], is_first[t + 1]
        is_same = not (first or last) and patterns[t] == patterns[t + 1]
        for a in range(q):
            for b in range(q):
                is_same &= covariances[t - 1, a, b] == covariances[t, a, b]
        if not is_same:
            if first:
                renew(predicted, initial_covariance)
            else:
                sandwich(transition, covariances[t - 1], noise, work, predicted)
            sandwich(observation, predicted, row_noise, tall, precision)
            _invert_seen(precision, seen[patterns[t]], root)
            product(predicted, observation, wide)
            product(precision, wide, gain)  # the transpose of Kalman's
            sandwich(loadings, precision, zero, wide, own)
            product(own, predicted, passed)
            for a in range(q):
                passed[a, a] -= 1.0  # −(I − gain·C)ᵀ

        if not (is_same and is_steady):
            if last:
                renew(on_shock, zero)
            sandwich(back, on_shock, zero, work, later)
            product(on_shock, back, work)
            product(work, covariances[t], lagged)
            sandwich(gain, later, precision, tall, on_row)
            product(tall, covariances[t], doubt)
            _add(doubt, -1.0, gain)
            sandwich(passed, later, own, work, fresh)
            is_steady = renew(on_shock, fresh) and is_same
        _add(sums.initial_covariance if first else sums.state_covariance, weights[t], on_shock)
        _add(sums.observation_covariance, weights[t], on_row)
        _add(sums.transition, -weights[t], lagged)
        _add(sums.observation, weights[t], doubt)

        for a in range(q):
            ahead, pulled = initial_mean[a] if first else 0.0, 0.0
            for b in range(0 if first else q):
                ahead += transition[a, b] * means[t - 1, b]
            for b in range(0 if last else q):
                pulled += back[a, b] * shocks[t + 1, b]
            state[a], pull[a] = ahead, pulled
        for j in range(p):
            rest = rows[t, j]
            for a in range(q):
                rest -= observation[j, a] * state[a]
            surprise[j] = rest
        for j in range(p):
            score = 0.0
            for i in range(p):
                score += precision[j, i] * surprise[i]
            for a in range(q):
                score -= gain[j, a] * pull[a]
            rows[t, j] = score
        for a in range(q):
            score, shift = pull[a], 0.0
            for j in range(p):
                score += loadings[a, j] * rows[t, j]
            for b in range(q):
                shift += covariances[t, a, b] * pull[b]
            shocks[t, a], means[t, a] = score, means[t, a] + shift
