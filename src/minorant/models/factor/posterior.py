"""The factors of each row given its observed cells. All inverses are q × q, never d × d."""

import math
from typing import NamedTuple

import numpy as np

from minorant.families.gaussian.forms import FULL
from minorant.models.factor.rows import Cells
from minorant.params.trees import Array, Params


class Posterior(NamedTuple):
    """Of B rows. Complete rows share one covariance, so its first axis is B or 1."""

    factors: Array  # (q, B): the means
    whiteners: Array  # (B or 1, q, q): the covariance is whitenerᵀ·whitener
    residuals: Array  # (d, B): the cells less their fitted values; 0 where missing
    squares: Array  # of the residuals
    loglik: Array  # (B,)


class Conditioner:
    """What one set of parameters makes of any block of rows."""

    def __init__(self, params: Params) -> None:
        self._mean, self._loadings = params["mean"], params["loadings"]
        self._precisions = 1 / params["noise_variance"]
        self._weighted = self._loadings.T * self._precisions
        self._whitener, self._log_det = _whitened((self._weighted @ self._loadings)[None])
        self._gain = self._whitener[0].T @ (self._whitener[0] @ self._weighted)

    def factors(self, cells: Cells) -> Array:
        """(q, B), and no more of the posterior."""
        if cells.seen is not None:
            return self.posterior(cells).factors
        return self._gain @ cells.values - (self._gain @ (self._mean - cells.origin))[:, None]

    def posterior(self, cells: Cells) -> Posterior:
        seen, constants = cells.seen, np.log(2 * math.pi / self._precisions)
        residuals = cells.values - (self._mean - cells.origin)[:, None]
        if seen is None:
            whiteners, constant = self._whitener, self._log_det + constants.sum()
            factors = self._gain @ residuals
        else:
            residuals *= seen
            each = self._weighted.T[:, :, None] * self._loadings[:, None, :]
            whiteners, log_dets = _whitened(np.tensordot(seen.T, each, 1))
            halfway = np.einsum("bji,ib->bj", whiteners, self._weighted @ residuals)
            factors = np.einsum("bji,bj->ib", whiteners, halfway)
            constant = log_dets + constants @ seen
        work = np.dot(self._loadings, factors)
        residuals -= work
        if seen is not None:
            residuals *= seen
        # As a sum of squares, the distance stays exact when a noise variance is nearly 0.
        squares = np.square(residuals, out=work)
        distance = self._precisions @ squares + np.einsum("ib,ib->b", factors, factors)
        return Posterior(factors, whiteners, residuals, squares, -0.5 * (constant + distance))


def _whitened(information: Array) -> tuple[Array, Array]:
    """The whiteners and log-determinants of the precisions, given each `information` (q, q)."""
    q = information.shape[-1]
    return FULL.factor(information + np.eye(q), np.zeros(q))[:2]


def sums_of(posterior: Posterior, cells: Cells) -> Params:
    """Weighted sums over each column's observed rows, with u = (1, factors).

    `products` (d or 1, q + 1, q + 1) is of u·uᵀ at the posterior means, and `spread` of u's
    covariance. `cross` (d, q + 1) is of residual·u, and `squares` (d,) of residual². `latent` is
    E[u·uᵀ] over all rows.
    """
    weights, size = cells.weights, len(posterior.factors) + 1
    regressors = np.concatenate([np.ones((1, len(weights))), posterior.factors])
    weighted = regressors * weights
    spread = np.zeros((len(posterior.whiteners), size, size))
    spread[:, 1:, 1:] = posterior.whiteners.mT @ posterior.whiteners
    products = (weighted @ regressors.T)[None]
    if cells.seen is None:
        spread *= weights.sum()
        latent = products[0] + spread[0]
    else:
        spread *= weights[:, None, None]
        latent = products[0] + spread.sum(axis=0)
        by_row = weighted.T[:, :, None] * regressors.T[:, None, :]
        products, spread = (np.tensordot(cells.seen, each, 1) for each in (by_row, spread))
    return {
        "products": products,
        "spread": spread,
        "cross": posterior.residuals @ weighted.T,
        "squares": posterior.squares @ weights,
        "latent": latent,
        "loglik": float(posterior.loglik @ weights),
    }
