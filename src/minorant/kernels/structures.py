"""The covariance updates of Celeux and Govaert (1995) that share volume, shape or orientation.

Each kernel treats S mixtures, with `counts` (S, K), and minimises for each
Σk counts·log|Σk| + tr(Σk⁻¹·scatter). Those with no closed form alternate exact partial
minimisations from the previous estimate, so that they never end above it.
"""

import math

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.matrices import factorize

SPHERICAL, EQUAL, VARYING = range(3)
_MAX_ROUNDS, _MAX_SWEEPS = 100, 12
_SETTLED = 1e-9  # a relative change; what it leaves to gain is of the order of its square


@kernel
def pool_variances(
    squares: np.ndarray, counts: np.ndarray, equal_volume: bool, shape: int, variances: np.ndarray
) -> None:
    """Variances (S, K, d) along given axes, from the sums of `squares` along them."""
    n_mixtures, n_components, d = squares.shape
    volumes = np.empty(n_components)
    for s in range(n_mixtures):
        for k in range(n_components):
            volumes[k] = 1.0
        for _ in range(_MAX_ROUNDS):
            for j in range(d):
                shared = 0.0
                for k in range(n_components):
                    shared += squares[s, k, j] / volumes[k]
                for k in range(n_components):
                    own = squares[s, k, j] if shape == VARYING else 1.0
                    variances[s, k, j] = shared if shape == EQUAL else own

            change = spread = count = 0.0
            for k in range(n_components):
                log_volume = trace = 0.0
                for j in range(d):
                    log_volume += math.log(variances[s, k, j]) / d
                scale = math.exp(-log_volume)
                for j in range(d):
                    variances[s, k, j] *= scale
                    trace += squares[s, k, j] / variances[s, k, j] / d
                change = max(change, abs(trace / counts[s, k] / volumes[k] - 1))
                volumes[k] = trace / counts[s, k]
                spread += trace
                count += counts[s, k]
            if equal_volume or shape != EQUAL or not change > _SETTLED:
                break
        for k in range(n_components):
            for j in range(d):
                variances[s, k, j] *= spread / count if equal_volume else volumes[k]


@kernel
def proportional_covariances(
    scatter: np.ndarray, counts: np.ndarray, covariances: np.ndarray
) -> None:
    """Update `covariances` (S, K, d, d), which are multiples of one matrix, in place."""
    n_mixtures, n_components, d, _ = scatter.shape
    shared, whitener = np.empty((1, d, d)), np.empty((1, d, d))
    volumes, no_floor, log_det = np.empty(n_components), np.zeros(d), np.empty(1)
    for s in range(n_mixtures):
        for k in range(n_components):
            volumes[k] = covariances[s, k, 0, 0]
        for _ in range(_MAX_ROUNDS):
            for i in range(d):
                for j in range(d):
                    entry = count = 0.0
                    for k in range(n_components):
                        entry += scatter[s, k, i, j] / volumes[k]
                        count += counts[s, k]
                    shared[0, i, j] = entry / count
            factorize(shared, no_floor, whitener, log_det)

            change = 0.0
            for k in range(n_components):
                trace = 0.0
                for m in range(d):
                    for i in range(m + 1):
                        for j in range(m + 1):
                            trace += whitener[0, m, i] * scatter[s, k, i, j] * whitener[0, m, j]
                volume = trace / (d * counts[s, k])
                change = max(change, abs(volume / volumes[k] - 1))
                volumes[k] = volume
            if not change > _SETTLED:
                break
        for k in range(n_components):
            for i in range(d):
                for j in range(d):
                    covariances[s, k, i, j] = volumes[k] * shared[0, i, j]


@kernel
def common_axes(
    scatter: np.ndarray,
    counts: np.ndarray,
    equal_volume: bool,
    axes: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Turn the columns of `axes` (S, d, d), which all components share, and fit `variances`.

    `scatter` (S, K, d, d) is given along the axes, and turns with them. Each rotation in the plane
    of two axes is the best one for the current variances.
    """
    n_mixtures, n_components, d, _ = scatter.shape
    squares = np.empty((1, n_components, d))
    for s in range(n_mixtures):
        turned = np.inf
        for sweep in range(_MAX_ROUNDS + 1):
            for k in range(n_components):
                for j in range(d):
                    squares[0, k, j] = scatter[s, k, j, j]
            pool_variances(
                squares, counts[s : s + 1], equal_volume, np.intp(VARYING), variances[s : s + 1]
            )
            if sweep == _MAX_ROUNDS or not turned > _SETTLED:
                break
            turned = 0.0
            for i in range(d):
                for j in range(i):
                    # Turning by θ changes the objective by even·cos 2θ + odd·sin 2θ.
                    even = odd = 0.0
                    for k in range(n_components):
                        contrast = 1 / variances[s, k, i] - 1 / variances[s, k, j]
                        even += contrast * (scatter[s, k, i, i] - scatter[s, k, j, j]) / 2
                        odd += contrast * scatter[s, k, i, j]
                    angle = math.atan2(-odd, -even) / 2 if odd != 0 else 0.0
                    cos, sin = math.cos(angle), math.sin(angle)
                    # Between axes of unlike variances, even a tiny turn matters.
                    ratio = variances[s, 0, i] / variances[s, 0, j]
                    turned = max(turned, abs(sin) * math.sqrt(max(ratio, 1 / ratio)))
                    _turn_columns(axes[s], i, j, cos, sin)
                    for k in range(n_components):
                        _turn_symmetric(scatter[s, k], i, j, cos, sin)


@kernel
def diagonalize(matrices: np.ndarray, axes: np.ndarray) -> None:
    """Jacobi's rotations of nearly diagonal `matrices` (C, d, d), and of their `axes` with them."""
    for c in range(len(matrices)):
        matrix = matrices[c]
        for _ in range(_MAX_SWEEPS):
            is_diagonal = True
            for i in range(len(matrix)):
                for j in range(i):
                    if matrix[i, j] ** 2 > 1e-28 * abs(matrix[i, i] * matrix[j, j]):
                        angle = math.atan(2 * matrix[i, j] / (matrix[i, i] - matrix[j, j])) / 2
                        _turn_columns(axes[c], i, j, math.cos(angle), math.sin(angle))
                        _turn_symmetric(matrix, i, j, math.cos(angle), math.sin(angle))
                        matrix[i, j] = matrix[j, i] = 0.0
                        is_diagonal = False
            if is_diagonal:
                break


@kernel
def _turn_symmetric(matrix: np.ndarray, i: int, j: int, cos: float, sin: float) -> None:
    _turn_columns(matrix, i, j, cos, sin)
    for m in range(len(matrix)):
        a, b = matrix[i, m], matrix[j, m]
        matrix[i, m], matrix[j, m] = cos * a + sin * b, cos * b - sin * a


@kernel
def _turn_columns(matrix: np.ndarray, i: int, j: int, cos: float, sin: float) -> None:
    for m in range(len(matrix)):
        a, b = matrix[m, i], matrix[m, j]
        matrix[m, i], matrix[m, j] = cos * a + sin * b, cos * b - sin * a
