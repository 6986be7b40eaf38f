"""Weibull cells in the form z = shape·(log x − log scale), whose density is exp(z − eᶻ).

Shapes: `logs` (d, B), with NaN for a missing cell; `shapes` and `log_scales` (C, d).
"""

import math

import numpy as np

from minorant.kernels.elementary import exp
from minorant.kernels.jit import kernel
from minorant.kernels.masks import is_seen, or_zero
from minorant.kernels.simd import MEDIUM, load, maximum, splat, store, total

_MAX_Z = 300.0  # the density is 0 long before, and sums of eᶻ·z² stay finite


@kernel
def log_density(
    logs: np.ndarray, shapes: np.ndarray, log_scales: np.ndarray, out: np.ndarray
) -> None:
    out[:] = 0.0
    for k in range(len(shapes)):
        for j in range(len(logs)):
            shape, centre, level = shapes[k, j], log_scales[k, j], math.log(shapes[k, j])
            for row in range(0, logs.shape[1], MEDIUM):
                value = load(logs, (j, row), MEDIUM)
                z = or_zero(value - centre) * shape
                power = exp(0.0 - maximum(0.0 - z, -_MAX_Z))
                cell = is_seen(value) * (level + z - power) - or_zero(value)
                store(out, (k, row), load(out, (k, row), MEDIUM) + cell)


@kernel
def moments(
    logs: np.ndarray, shapes: np.ndarray, log_scales: np.ndarray, resp: np.ndarray, sums: np.ndarray
) -> None:
    """`sums` (6, C, d): of resp times 1, z and z², and of the same times eᶻ."""
    for k in range(len(shapes)):
        for j in range(len(logs)):
            shape, centre = shapes[k, j], log_scales[k, j]
            z0 = z1 = z2 = e0 = e1 = e2 = splat(0.0, MEDIUM)
            for row in range(0, logs.shape[1], MEDIUM):
                value = load(logs, (j, row), MEDIUM)
                z = or_zero(value - centre) * shape
                share = is_seen(value) * load(resp, (k, row), MEDIUM)
                power = share * exp(0.0 - maximum(0.0 - z, -_MAX_Z))
                z0, z1, z2 = z0 + share, z1 + share * z, z2 + share * z * z
                e0, e1, e2 = e0 + power, e1 + power * z, e2 + power * z * z
            for i, each in enumerate((z0, z1, z2, e0, e1, e2)):
                sums[i, k, j] = total(each)
