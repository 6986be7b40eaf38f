"""Poisson and binomial responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from minorant.data.design import Design
from minorant.data.source import Block
from minorant.families.base import Statistics
from minorant.families.counts import log_factorials, refuse_non_counts
from minorant.families.newton import Quadratic
from minorant.families.predictors import cross_products, diverging, newton_model
from minorant.families.regression.response import Cells, Response
from minorant.kernels import links
from minorant.kernels.memory import aligned
from minorant.params.trees import Array, Params


class _Discrete(Response):
    """A canonical link, and one Newton step in each M-step."""

    terms: Any  # the kernel

    def log_density(self, params: Params, cells: Cells, predictors: Array) -> Array:
        memo = aligned(2, *predictors.shape)
        type(self).terms(predictors, cells.y, cells.sizes, cells.constants, memo)
        return memo

    def accumulate(self, cells: Cells, resp: Array, memo: Array) -> Params:
        residuals, variances = np.multiply(memo, resp, out=aligned(*memo.shape))
        return {
            "gradient": cells.linear.sums(residuals),
            "information": cross_products(cells.linear.lines, variances),
        }

    def _local(self, at: Array, sums: Params) -> Quadratic:
        return newton_model(at, sums["gradient"], sums["information"])

    def update(self, at: Array, stats: Statistics) -> tuple[Array, Params]:
        return self._local(at, stats.sums).step, {}

    def halve(self, before: Params, after: Params) -> Params:
        return {"coef": (before["coef"] + after["coef"]) / 2}

    def expected(
        self, coef: Array, params: Params, at: Array, sums: Params
    ) -> tuple[float, Params]:
        local = self._local(at, sums)
        return local.value(coef), {"coef": local.slope(coef)}

    def diverging(self, design: Design, at: Array, sums: Params, unit: float) -> list[str]:
        each = zip(at, sums["information"] / unit, strict=True)
        return list(dict.fromkeys(name for one in each for name in diverging(design, *one)))


@dataclass(frozen=True)
class Events(_Discrete):
    """Poisson counts, with a log link."""

    terms = links.poisson_terms

    def constants(self, y: Block, sizes: Array) -> Array:
        refuse_non_counts(y)
        return -log_factorials(y.values)

    def linked(self, y: Array, sizes: Array) -> Array:
        return np.log(y + 0.5)

    def mean(self, predictors: Array, sizes: Array) -> Array:
        return np.exp(predictors)

    def draw(self, means: Array, sizes: Array, params: Params, rng: np.random.Generator) -> Array:
        return rng.poisson(means)


@dataclass(frozen=True)
class Successes(_Discrete):
    """Binomial counts, with a logit link."""

    terms = links.binomial_terms

    def constants(self, y: Block, sizes: Array) -> Array:
        refuse_non_counts(y)
        y.refuse(y.values > sizes, "that is more than its trials, which are 1 without trials=")
        return log_factorials(sizes[None]) - log_factorials(np.vstack([y.values, sizes - y.values]))

    def linked(self, y: Array, sizes: Array) -> Array:
        return np.log((y + 0.5) / (sizes - y + 0.5))

    def mean(self, predictors: Array, sizes: Array) -> Array:
        return sizes * np.exp(-np.logaddexp(0, -predictors))

    def draw(self, means: Array, sizes: Array, params: Params, rng: np.random.Generator) -> Array:
        return rng.binomial(sizes.astype(np.int64), means / np.maximum(sizes, 1))
