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
    loglik: Array  # (B,)


def condition(params: Params, centre: Array, cells: Cells) -> Posterior:
    loadings, noise, seen = params["loadings"], params["noise_variance"], cells.seen
    d, q = loadings.shape
    weighted, constants = loadings / noise[:, None], np.log(2 * math.pi * noise)
    deviations = cells.values - (params["mean"] - centre)[:, None]
    if seen is None:
        information, constant = (weighted.T @ loadings)[None], constants.sum()
    else:
        deviations *= seen
        each = (weighted[:, :, None] * loadings[:, None, :]).reshape(d, -1)
        information, constant = (seen.T @ each).reshape(-1, q, q), constants @ seen
    whiteners, log_dets, _ = FULL.factor(information + np.eye(q), np.zeros(q))

    evidence = weighted.T @ deviations
    if seen is None:
        factors = whiteners[0].T @ (whiteners[0] @ evidence)
    else:
        factors = np.einsum("bji,bj->ib", whiteners, np.einsum("bji,ib->bj", whiteners, evidence))
    residuals = deviations - loadings @ factors
    if seen is not None:
        residuals *= seen
    # As a sum of squares, the distance stays exact when a noise variance is nearly 0.
    distance = (1 / noise) @ residuals**2 + (factors**2).sum(axis=0)
    return Posterior(factors, whiteners, residuals, -0.5 * (constant + log_dets + distance))


def sums_of(posterior: Posterior, cells: Cells) -> Params:
    """Weighted sums over each column's observed rows, with u = (1, factors).

    `products` (d or 1, q + 1, q + 1) is of u·uᵀ at the posterior means, and `spread` of u's
    covariance. `cross` (d, q + 1) is of residual·u, and `squares` (d,) of residual². `latent` is
    E[u·uᵀ] over all rows.
    """
    weights, size = cells.weights, len(posterior.factors) + 1
    regressors = np.vstack([np.ones(len(weights)), posterior.factors])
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
        "squares": posterior.residuals**2 @ weights,
        "latent": latent,
        "loglik": float(posterior.loglik @ weights),
    }
