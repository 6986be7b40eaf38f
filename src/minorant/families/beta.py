"""The beta family of proportions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, logit, zeta

from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.families.base import Statistics
from minorant.families.columnwise import MAX_SHAPE, Entry, Sufficient
from minorant.families.newton import maximize
from minorant.params.trees import Array, Params


@dataclass(frozen=True, eq=False)
class Beta(Sufficient):
    """Independent columns above 0 and below 1, with `alphas` and `betas` (K, d).

    The mean is alpha / (alpha + beta). Either stops at 10⁸, and the fit is then degenerate.
    """

    entries = Entry("alphas", "alpha", high=MAX_SHAPE), Entry("betas", "beta", high=MAX_SHAPE)

    def _refuse(self, block: Block) -> None:
        outside = (block.values <= 0) | (block.values >= 1)
        block.refuse(outside, "a beta value must be above 0 and below 1")

    def _overall(self, source: Source) -> Array:
        return 2 * np.column_stack([source.profile.mean, 1 - source.profile.mean])

    def _functions(self, values: Array) -> list[Array]:
        return [np.log(values), np.log1p(-values)]

    def _terms(self, *entries: Array) -> list[Array]:
        alphas, betas = entries
        return [alphas - 1, betas - 1, -betaln(alphas, betas)]

    def _score(self, first: Array, second: Array, *entries: Array) -> list[Array]:
        alphas, betas = entries
        both = digamma(alphas + betas)
        return [first - digamma(alphas) + both, second - digamma(betas) + both]

    def _solve(self, first: Array, second: Array) -> Array:
        """The start solves the equations with log(x − ½) for ψ(x)."""

        def derivatives(logs: Array) -> tuple[Array, Array]:
            theta = np.exp(logs)
            bends = zeta(2, theta.sum(axis=1))[:, None, None] - zeta(2, theta)[:, None] * np.eye(2)
            score = np.column_stack(self._score(first, second, *theta.T))
            return theta * score, theta[:, None] * bends * theta[..., None]

        geometric = np.exp(np.column_stack([first, second]))
        gap = np.maximum(1 - geometric.sum(axis=1), geometric.max(axis=1) / (2 * MAX_SHAPE))
        start = 0.5 + geometric / (2 * gap[:, None])
        return np.exp(maximize(derivatives, np.log(start), upper=np.log(MAX_SHAPE)))

    def _means(self, params: Params) -> Array:
        return params["alphas"] / (params["alphas"] + params["betas"])

    def _spreads(self, stats: Statistics) -> Array:
        return zeta(2, stats.at["alphas"]) + zeta(2, stats.at["betas"])

    def locations(self, params: Params) -> Array:
        alphas, betas = params["alphas"], params["betas"]
        return np.log(np.hstack([alphas / betas, np.sqrt(alphas + betas)]))

    def features(self, table: Table) -> Array:
        return logit(table.values, dtype=float)

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        drawn = rng.beta(params["alphas"][labels], params["betas"][labels])
        return np.clip(drawn, np.finfo(float).tiny, np.nextafter(1.0, 0.0))
