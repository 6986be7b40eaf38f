"""The gamma family."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, zeta

from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.families.base import Statistics
from minorant.families.columnwise import MAX_SHAPE, Entry, Sufficient
from minorant.families.newton import maximize
from minorant.params.trees import Array, Params


@dataclass(frozen=True, eq=False)
class Gamma(Sufficient):
    """Independent columns above 0, with `shapes` and `scales` (K, d), whose product is the mean.

    A shape stops at 10⁸, and the fit is then degenerate.
    """

    entries = Entry("shapes", "shape", high=MAX_SHAPE), Entry("scales", "scale")

    def _refuse(self, block: Block) -> None:
        block.refuse(block.values <= 0, "a gamma value must be above 0")

    def _overall(self, source: Source) -> Array:
        return np.column_stack([np.ones(len(source.columns)), source.profile.mean])

    def _functions(self, values: Array) -> list[Array]:
        return [np.log(values), values]

    def _terms(self, *entries: Array) -> list[Array]:
        shapes, scales = entries
        return [shapes - 1, -1 / scales, -gammaln(shapes) - shapes * np.log(scales)]

    def _score(self, first: Array, second: Array, *entries: Array) -> list[Array]:
        shapes, scales = entries
        return [first - digamma(shapes) - np.log(scales), (second / scales - shapes) / scales]

    def _solve(self, first: Array, second: Array) -> Array:
        """The shape k solves log k − ψ(k) = log(mean) − mean(log). The start is Minka's (2002)."""
        gap = np.maximum(np.log(second) - first, 0.1 / MAX_SHAPE)[:, None]

        def derivatives(logs: Array) -> tuple[Array, Array]:
            k = np.exp(logs)
            return k * (logs - digamma(k) - gap), (k - k * k * zeta(2, k))[..., None]

        start = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        shapes = np.exp(maximize(derivatives, np.log(start), upper=np.log(MAX_SHAPE)))[:, 0]
        return np.column_stack([shapes, second / shapes])

    def _means(self, params: Params) -> Array:
        return params["shapes"] * params["scales"]

    def _spreads(self, stats: Statistics) -> Array:
        return zeta(2, stats.at["shapes"])

    def locations(self, params: Params) -> Array:
        return np.log(np.hstack([self._means(params), np.sqrt(params["shapes"])]))

    def features(self, table: Table) -> Array:
        return np.log(table.values, dtype=float)

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        drawn = rng.gamma(params["shapes"][labels], params["scales"][labels])
        return np.maximum(drawn, np.finfo(float).tiny)
