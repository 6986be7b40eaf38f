"""Blocks of cells on which a log-density is linear, and among them blocks of counts."""

import math
from typing import NamedTuple

import numpy as np

from minorant.data.source import Block
from minorant.families.ratio import log_of
from minorant.kernels import linear as kernels
from minorant.kernels.masks import LOG_ZERO
from minorant.kernels.memory import aligned
from minorant.params.trees import Array

# From this count on, x·log(rate) and log(x!) would cancel to fewer than 13 digits.
_LARGE = 1024
_MAX_COUNT = 2.0**53
_LOG_FACTORIALS = np.array([math.lgamma(x + 1) for x in range(_LARGE)])
_STIRLING_FROM = 32
_SATURATED = np.array([math.log(x**x / math.factorial(x)) - x for x in range(_STIRLING_FROM)])


class Linear(NamedTuple):
    """A log-density of `offsets` (B,) + slopes @ `lines` (m, B) + an intercept."""

    lines: Array
    offsets: Array

    def log_density(self, slopes: Array, intercepts: Array, out: Array) -> None:
        kernels.linear_forms(self.lines, slopes, intercepts, self.offsets, out)

    def sums(self, resp: Array) -> Array:
        """(C, m)."""
        sums = np.empty((len(resp), len(self.lines)))
        kernels.weighted_sums(self.lines, resp, sums)
        return sums


def masked_lines(block: Block) -> Array:
    """The d columns. If cells are missing they are 0, and d more lines hold 1 for the others."""
    if block.complete:
        return block.values
    d, seen = len(block.values), ~np.isnan(block.values)
    lines = aligned(2 * d, len(block.weights))
    lines[:d], lines[d:] = np.where(seen, block.values, 0.0), seen
    return lines


def log_slopes(rates: Array) -> Array:
    """The logs of `rates`, as slopes."""
    return np.maximum(log_of(rates), LOG_ZERO, order="C")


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
    constant = _saturated if is_large else lambda x: -_LOG_FACTORIALS.take(x.astype(np.intp))
    offsets = constant(lines[:m]).sum(axis=0)
    if n_totals:
        offsets -= constant(exposure).sum(axis=0) * (n_totals // len(exposure))
    return Counts(Linear(lines, offsets), exposure if is_large else None)


def _saturated(counts: Array) -> Array:
    """The log-probability of each count under a Poisson distribution with that mean."""
    x = np.maximum(counts, _STIRLING_FROM)
    step = 1 / (x * x)
    series = (1 / 12 - step * (1 / 360 - step * (1 / 1260 - step / 1680))) / x
    small = _SATURATED.take(np.minimum(counts, _STIRLING_FROM - 1).astype(np.intp))
    return np.where(counts < _STIRLING_FROM, small, -0.5 * np.log(2 * math.pi * x) - series)


def refuse_non_counts(block: Block) -> None:
    values = block.values
    faulty = (values < 0) | (np.floor(values) < values) | (values > _MAX_COUNT)
    block.refuse(faulty, "a count must be a whole number from 0 to 2^53")
