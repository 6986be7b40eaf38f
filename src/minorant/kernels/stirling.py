"""Ratios of gamma functions that keep their digits when the arguments are large.

That is where the t nears the normal, and the negative binomial the Poisson.
"""

import math

import numpy as np

from minorant.kernels.jit import kernel

_SERIES_FROM = 16.0


@kernel
def remainder(a: float) -> tuple[float, float, float]:
    """S(a) = log Γ(a) − (a − ½)·log a + a − ½ log 2π, with S′ and S″."""
    value = slope = bend = 0.0
    while a < _SERIES_FROM:
        step, both = math.log1p(1 / a), 1 / (a * (a + 1))
        value += (a + 0.5) * step - 1
        slope += step - (a + 0.5) * both
        bend += 0.5 * both * both
        a += 1
    t = 1 / (a * a)
    value += (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t * (1 / 1680 - t / 1188)))) / a
    slope -= t * (1 / 12 - t * (1 / 120 - t * (1 / 252 - t * (1 / 240 - t / 132))))
    bend += t * (1 / 6 - t * (1 / 30 - t * (1 / 42 - t * (1 / 30 - t * 5 / 66)))) / a
    return value, slope, bend


@kernel
def rising(a: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """log Γ(a + x) − log Γ(a) − x·log a and its two derivatives in log a, in `out` (3, C, U)."""
    for k in range(len(a)):
        own, (value, slope, bend) = a[k], remainder(a[k])
        for i in range(len(x)):
            ahead = remainder(own + x[i])
            growth, share = math.log1p(x[i] / own), x[i] / (own + x[i])
            common = own * (growth + (ahead[1] - slope))
            out[0, k, i] = (own + x[i] - 0.5) * growth - x[i] + (ahead[0] - value)
            out[1, k, i] = common - x[i] + 0.5 * share
            out[2, k, i] = (
                common - share * (own + 0.5 * (1 - share)) + own * own * (ahead[2] - bend)
            )
