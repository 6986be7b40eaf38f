"""From log-densities to responsibilities."""

import numpy as np

from minorant.kernels.elementary import exp, log
from minorant.kernels.jit import kernel
from minorant.kernels.simd import WIDE, load, maximum, splat, store, total

_LOWEST = -np.finfo(np.float64).max
_STRETCH = 256  # rows that go through all four short loops while they are in the nearest cache


@kernel
def softmax(
    densities: np.ndarray,
    log_weights: np.ndarray,
    row_weights: np.ndarray,
    row_loglik: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Turn the log-densities of S mixtures into responsibilities times `row_weights`, in place.

    `densities` is (S·K, B) and `log_weights` (S, K). Writes `row_loglik` (S, B), which is −∞ for
    a row that no component can give, and adds to `totals` (S, K + 1): each component's summed
    responsibility, then the weighted log-likelihood.
    """
    n_mixtures, n_components = log_weights.shape
    shifts, masses = np.empty(_STRETCH), np.empty(_STRETCH)
    for s in range(n_mixtures):
        first = s * n_components
        for start in range(0, densities.shape[1], _STRETCH):
            length = min(_STRETCH, densities.shape[1] - start)
            for i in range(0, length, WIDE):
                peak = splat(-np.inf, WIDE)
                for k in range(n_components):
                    joint = load(densities, (first + k, start + i), WIDE) + log_weights[s, k]
                    peak = maximum(peak, joint)
                store(row_loglik, (s, start + i), peak)
                store(shifts, (i,), maximum(peak, _LOWEST))
                store(masses, (i,), splat(0.0, WIDE))

            for k in range(n_components):
                for i in range(0, length, WIDE):
                    joint = load(densities, (first + k, start + i), WIDE) + log_weights[s, k]
                    term = exp(joint - load(shifts, (i,), WIDE))
                    store(densities, (first + k, start + i), term)
                    store(masses, (i,), load(masses, (i,), WIDE) + term)

            loglik, scales = splat(0.0, WIDE), masses
            for i in range(0, length, WIDE):
                mass = maximum(1.0, load(masses, (i,), WIDE))
                weight = load(row_weights, (start + i,), WIDE)
                store(scales, (i,), weight / mass)
                # `log` alone would hide a NaN.
                row_total = load(row_loglik, (s, start + i), WIDE) + log(mass) + 0.0 * mass
                store(row_loglik, (s, start + i), row_total)
                loglik += weight * row_total
            totals[s, n_components] += total(loglik)

            for k in range(n_components):
                count = splat(0.0, WIDE)
                for i in range(0, length, WIDE):
                    resp = load(densities, (first + k, start + i), WIDE) * load(scales, (i,), WIDE)
                    store(densities, (first + k, start + i), resp)
                    count += resp
                totals[s, k] += total(count)


@kernel
def largest(
    densities: np.ndarray, log_weights: np.ndarray, labels: np.ndarray, peaks: np.ndarray
) -> None:
    """Write each row's largest log-density plus log-weight to `peaks`, and its k to `labels`."""
    for start in range(0, len(labels), _STRETCH):
        best, peak = labels[start : start + _STRETCH], peaks[start : start + _STRETCH]
        for k in range(len(densities)):
            line, log_weight = densities[k, start:], log_weights[k]
            for i in range(len(best)):
                joint = line[i] + log_weight
                is_larger = (k == 0) | (joint > peak[i])
                best[i], peak[i] = (k, joint) if is_larger else (best[i], peak[i])
