"""What regressions and logits share. `z` (p, B) and the coefficients are standard: see `Design`."""

import numpy as np

from minorant.data.design import Design
from minorant.families.gaussian.forms import FULL
from minorant.families.newton import Quadratic
from minorant.params.trees import Array

_STEP_SHARE = 0.25  # of the coefficients' size: a large step, once that is more than 1
_EXTREME = 8.0  # on the scale of log-odds
_FAINT = 0.3  # a Wald statistic


def cross_products(z: Array, weights: Array) -> Array:
    """(C, p, p): Σ weight·z·zᵀ for each line of `weights` (C, B), none of which is negative."""
    return FULL.complete(
        FULL.moments(z, np.zeros((len(weights), len(z))), weights)["second"], len(z)
    )


def newton_model(at: Array, gradient: Array, information: Array) -> Quadratic:
    """Steps may grow with the coefficients, so that a run to infinity soon shows as one."""
    scales = np.maximum(_STEP_SHARE * np.linalg.norm(at, axis=-1), 1.0)[..., None, None]
    return Quadratic.of(at, gradient, -information, np.eye(at.shape[-1]) / scales**2)


def diverging(design: Design, at: Array, information: Array) -> list[str]:
    """The predictors whose coefficients are on their way to infinity.

    `at` (m·p,) holds m vectors of coefficients, and `information` counts a row as 1. Separation
    shows as a direction in which some rows' predictors are extreme, and yet the data say nothing.
    """
    p = len(design.names)
    bends, axes = np.linalg.eigh(information)
    sizes = at @ axes
    reaches = (abs(axes.T).reshape(len(at), -1, p) @ design.reach).max(axis=1)
    lost = (abs(sizes) * reaches > _EXTREME) & (sizes**2 * bends < _FAINT**2)
    if not lost.any():
        return []
    direction = design.natural((axes[:, lost] @ sizes[lost]).reshape(-1, p))
    effects = abs(direction).max(axis=0) * design.root.diagonal() * design.reach
    names = [design.names[j] for j in np.flatnonzero(effects > 0.1 * effects.max())]
    return [name for name in names if name != "Intercept"] or names
