"""From log-densities to responsibilities."""

import numpy as np

from minorant.kernels.elementary import exp, log
from minorant.kernels.jit import kernel
from minorant.kernels.simd import WIDE, load, maximum, splat, store, total

_LOWEST = -np.finfo(np.float64).max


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
    a row that no component can give, and `totals` (S, K + 1): each component's summed
    responsibility, then the weighted log-likelihood.
    """
    n_mixtures, n_components = log_weights.shape
    n_rows = densities.shape[1]
    for s in range(n_mixtures):
        first = s * n_components
        loglik = splat(0.0, WIDE)
        for row in range(0, n_rows, WIDE):
            peak = splat(-np.inf, WIDE)
            for k in range(n_components):
                peak = maximum(peak, load(densities, (first + k, row), WIDE) + log_weights[s, k])
            shift = maximum(peak, _LOWEST)
            mass = splat(0.0, WIDE)
            for k in range(n_components):
                term = exp(load(densities, (first + k, row), WIDE) + log_weights[s, k] - shift)
                store(densities, (first + k, row), term)
                mass += term
            mass = maximum(1.0, mass)
            weight = load(row_weights, (row,), WIDE)
            scale = weight / mass
            for k in range(n_components):
                store(densities, (first + k, row), load(densities, (first + k, row), WIDE) * scale)
            row_total = peak + log(mass) + 0.0 * mass  # `log` alone would hide a NaN
            store(row_loglik, (s, row), row_total)
            loglik += weight * row_total
        totals[s, n_components] = total(loglik)

        for k in range(n_components):
            count = splat(0.0, WIDE)
            for row in range(0, n_rows, WIDE):
                count += load(densities, (first + k, row), WIDE)
            totals[s, k] = total(count)


@kernel
def largest(resp: np.ndarray, labels: np.ndarray, peaks: np.ndarray) -> None:
    """Write each row's largest responsibility to `peaks` (B,), and its component to `labels`."""
    for k in range(len(resp)):
        for row in range(len(labels)):
            is_larger = k == 0 or resp[k, row] > peaks[row]
            labels[row] = k if is_larger else labels[row]
            peaks[row] = resp[k, row] if is_larger else peaks[row]
