"""From normal log-densities to those of the t, and the weights that make its update a normal one.

Shapes: `df` and `constants` (C,); `dims` (B,), the number of each row's observed cells; `halves`
(C, B), minus half of each row's squared Mahalanobis distance; `out` and `resp` (C, B).
"""

import numpy as np

from minorant.kernels.elementary import log
from minorant.kernels.jit import kernel
from minorant.kernels.simd import MEDIUM, load, splat, store, total


@kernel
def log_density(
    halves: np.ndarray,
    df: np.ndarray,
    dims: np.ndarray,
    constants: np.ndarray,
    logs: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = constant − ½ (df + dims)·logs, with `logs` (C, B) = log(1 + distance / df)."""
    for k in range(len(df)):
        factor = -2 / df[k]
        for row in range(0, out.shape[1], MEDIUM):
            ratio = load(halves, (k, row), MEDIUM) * factor
            rounded = 1.0 + ratio
            growth = log(rounded) + (ratio - (rounded - 1.0)) / rounded
            store(logs, (k, row), growth)
            power = 0.5 * (load(dims, (row,), MEDIUM) + df[k])
            store(out, (k, row), constants[k] - power * growth)


@kernel
def reweigh(
    halves: np.ndarray,
    df: np.ndarray,
    dims: np.ndarray,
    logs: np.ndarray,
    resp: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Replace `halves` by resp times each row's expected precision, (df + dims) / (df + distance).

    `sums` (C, 4): of resp, of those weights, and of resp times the two derivatives in log df of
    the log-density less its constant.
    """
    for k in range(len(df)):
        nu = df[k]
        count = weight = slope = bend = splat(0.0, MEDIUM)
        for row in range(0, resp.shape[1], MEDIUM):
            share, distance = load(resp, (k, row), MEDIUM), load(halves, (k, row), MEDIUM) * -2.0
            inverse = 1.0 / (distance + nu)
            precision = (load(dims, (row,), MEDIUM) + nu) * inverse
            growth = load(logs, (k, row), MEDIUM)
            store(halves, (k, row), share * precision)
            count += share
            weight += share * precision
            slope += share * (precision * distance - growth * nu)
            bend += share * (distance * inverse * (2.0 - precision) - growth)
        sums[k, 0], sums[k, 1] = total(count), total(weight)
        sums[k, 2], sums[k, 3] = 0.5 * total(slope), 0.5 * nu * total(bend)
