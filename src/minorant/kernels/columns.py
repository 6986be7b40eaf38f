"""What each column of a block holds."""

import numpy as np

from minorant.kernels.jit import kernel


@kernel
def describe_columns(x: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Write `out` (6, d), over the cells that are not NaN and have weight.

    Its lines: total weight, mean, weighted sum of squares about the mean, least value, greatest
    value, and the count of cells that are not whole numbers.
    """
    for j in range(x.shape[0]):
        pivot = 0.0
        for row in range(x.shape[1]):
            if weights[row] > 0 and x[j, row] == x[j, row]:
                pivot = x[j, row]
                break
        low = high = pivot
        mass = first = second = fractions = 0.0
        for row in range(x.shape[1]):
            seen = (weights[row] > 0) & (x[j, row] == x[j, row])
            value = x[j, row] if seen else pivot
            weight = weights[row] if seen else 0.0
            mass += weight
            first += weight * (value - pivot)
            second += weight * (value - pivot) * (value - pivot)
            fractions += value != np.floor(value)
            low = value if value < low else low
            high = value if value > high else high
        shift = first / mass if mass > 0 else 0.0
        out[0, j], out[1, j], out[2, j] = mass, pivot + shift, second - first * shift
        out[3, j] = low if mass > 0 else np.inf
        out[4, j] = high if mass > 0 else -np.inf
        out[5, j] = fractions
