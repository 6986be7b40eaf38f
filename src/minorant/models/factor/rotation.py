"""One basis for the factors, among the rotations that all fit as well."""

import numpy as np

from minorant.params.trees import Array, Params

ROTATIONS = (None, "varimax")
_MAX_ROUNDS = 5000


def rotated(params: Params, rotation: str | None) -> Params:
    """Factors by falling strength, each with loadings that are on the whole positive.

    Unrotated, they are uncorrelated given a row. No choice depends on the columns' units.
    """
    loadings, noise = params["loadings"], params["noise_variance"]
    loadings = (
        loadings @ np.linalg.svd(loadings / np.sqrt(noise)[:, None], full_matrices=False)[2].T
    )
    spread = np.sqrt((loadings**2).sum(axis=1) + noise)[:, None]
    if rotation == "varimax":
        loadings = loadings @ _varimax(loadings)
        loadings = loadings[:, np.argsort(-((loadings / spread) ** 2).sum(axis=0), kind="stable")]
    return params | {"loadings": loadings * np.copysign(1.0, (loadings / spread).sum(axis=0))}


def _varimax(loadings: Array) -> Array:
    """The rotation that maximises the variance of squared loadings, with rows of length 1."""
    rows = loadings / (np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-300)
    turn = np.eye(rows.shape[1])
    for _ in range(_MAX_ROUNDS):
        turned = rows @ turn
        # The term in `turned` alone moves no maximum, and keeps the iteration from oscillating.
        slope = rows.T @ (turned * (turned**2 - (turned**2).mean(axis=0) + 1))
        left, _, right = np.linalg.svd(slope)
        previous, turn = turn, left @ right
        if abs(turn - previous).max() < 1e-10:
            break
    return turn
