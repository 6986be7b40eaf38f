"""From standard normal draws to those of a mixture's components."""

import numpy as np

from minorant.kernels.jit import kernel


@kernel
def colour(rows: np.ndarray, labels: np.ndarray, means: np.ndarray, roots: np.ndarray) -> None:
    """Turn each of the `rows` (n, d) into mean + root·row, in place, for its label's component.

    `roots` are lower triangular (K, d, d), or only their diagonals (K, d).
    """
    for row in range(len(rows)):
        k = labels[row]
        for i in range(rows.shape[1] - 1, -1, -1):
            if roots.ndim == 2:
                offset = roots[k, i] * rows[row, i]
            else:
                offset = 0.0
                for j in range(i + 1):
                    offset += roots[k, i, j] * rows[row, j]
            rows[row, i] = means[k, i] + offset
