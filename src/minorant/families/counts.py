"""Blocks of counts, as the Poisson, the binomial and the multinomial take them."""

import math
from typing import NamedTuple

import numpy as np

from minorant.data.source import Block
from minorant.families.linear import Linear
from minorant.kernels import counts as kernels
from minorant.params.trees import Array

# From this count on, x·log(rate) and log(x!) would cancel to fewer than 13 digits.
_LARGE = 1024
_LOG_FACTORIALS = np.array([math.lgamma(x + 1) for x in range(_LARGE)])
_STIRLING_FROM = 32
_SATURATED = np.array([math.log(x**x / math.factorial(x)) - x for x in range(_STIRLING_FROM)])


class Counts(NamedTuple):
    """Counts in the first m lines of `linear`, each with a mean of its rate times its exposure.

    Large ones have their `exposure` here, and offsets for `less_deviance`.
    """

    linear: Linear
    exposure: Array | None

    def log_density(self, rates: Array, slopes: Array, intercepts: Array, out: Array) -> None:
        """`slopes` and `intercepts` give the same density as `rates` (C, m), but faster."""
        if self.exposure is None:
            self.linear.log_density(slopes, intercepts, out)
        else:
            counts = self.linear.lines[: rates.shape[1]]
            kernels.less_deviance(counts, self.exposure, rates, self.linear.offsets, out)


def as_counts(lines: Array, m: int, exposure: Array, n_totals: int = 0) -> Counts:
    """With `n_totals`, the m counts form that many runs, each of which sums to its exposure."""
    is_large = max(lines.max(), exposure.max()) >= _LARGE
    constant = _saturated if is_large else lambda counts: -log_factorials(counts)
    offsets = constant(lines[:m])
    if n_totals:
        offsets -= constant(exposure) * (n_totals // len(exposure))
    return Counts(Linear(lines, offsets), exposure if is_large else None)


def log_factorials(counts: Array) -> Array:
    """(B,): Σ log x! over each row's `counts` (m, B), none of which is missing."""
    if counts.max() >= _LARGE:
        from scipy.special import gammaln

        return gammaln(counts + 1).sum(axis=0)
    sums = np.zeros(counts.shape[1])
    kernels.add_looked_up(counts, _LOG_FACTORIALS, sums)
    return sums


def _saturated(counts: Array) -> Array:
    """(B,): the log-probability of a row's counts, if each is the mean of its own Poisson."""
    x = np.maximum(counts, _STIRLING_FROM)
    step = 1 / (x * x)
    series = (1 / 12 - step * (1 / 360 - step * (1 / 1260 - step / 1680))) / x
    small = _SATURATED.take(np.minimum(counts, _STIRLING_FROM - 1).astype(np.intp))
    large = -0.5 * np.log(2 * math.pi * x) - series
    return np.where(counts < _STIRLING_FROM, small, large).sum(axis=0)


def refuse_non_counts(block: Block) -> None:
    faulty = np.empty(block.values.shape, dtype=bool)
    kernels.mark_non_counts(np.ascontiguousarray(block.values), faulty)
    block.refuse(faulty, "a count must be a whole number from 0 to 2^53")
