"""The two ways to store covariances: matrices (C, d, d), or only their diagonals (C, d).

All that differs between the two is here, so that the family is written once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minorant.kernels import gaussian as kernels
from minorant.kernels.matrices import factorize
from minorant.kernels.memory import Scratch
from minorant.kernels.tiles import TILE
from minorant.params.trees import Array, Params

_MAX_PAIRWISE_COLUMNS = 2 * TILE - 2  # with more, tiles are faster, padding and all
_scratch = Scratch()


class Factored(NamedTuple):
    inverses: Array  # as the form's `log_density` takes them
    log_dets: Array  # (C,); NaN where a covariance is not positive definite
    all_valid: bool


def tiled_room(n_components: int, d: int) -> tuple[Array, Array]:
    """The `scatter` and `work` of `tiled_moments`."""
    size = d + -d % TILE
    work = _scratch(size + 1, kernels.stretch(d))
    work[d:size] = 0.0
    return np.zeros((n_components, size, size)), work


def _mirrored(scatter: Array, d: int) -> Array:
    scatter = scatter[:, :d, :d]
    return np.where(np.tri(d, dtype=bool), scatter, scatter.mT)


class Diagonal:
    entry = "variances"
    log_density = staticmethod(kernels.diagonal_log_density)
    product: Callable[[Array, Array], Array] = np.multiply

    def factor(self, covariances: Array, floor: Array) -> Factored:
        """Of the covariances less diag(`floor`)."""
        excess = covariances - floor
        valid = bool(excess.min() > 0)
        if not valid:
            excess[~(excess > 0)] = np.nan
        return Factored(1 / excess, np.log(excess).sum(axis=-1), valid)

    def precisions(self, factored: Factored) -> Array:
        return factored.inverses

    def zero_moments(self, n_components: int, d: int) -> tuple[Params, Array | None]:
        """Sums for the kernels to add to, and the work space that they need."""
        first, second, missing = np.zeros((3, n_components, d))
        return {"first": first, "second": second, "missing": missing}, None

    def moments(self, x: Array, means: Array, resp: Array) -> Params:
        sums, _ = self.zero_moments(*means.shape)
        kernels.diagonal_moments(x, 0, means, resp, sums["first"], sums["second"])
        return sums

    def complete(self, scatter: Array, d: int) -> Array:
        """A total of the second `moments`, in the shape of covariances."""
        return scatter

    def both_outer(self, a: Array, b: Array) -> Array:
        """a·bᵀ + b·aᵀ."""
        return 2 * a * b

    def times(self, covariances: Array, vectors: Array) -> Array:
        return covariances * vectors

    def root(self, covariances: Array) -> Array:
        return np.sqrt(covariances)

    def diagonals(self, covariances: Array) -> Array:
        return covariances

    def from_diagonals(self, variances: Array) -> Array:
        return variances

    def least_ratio(self, covariances: Array, reference: Array) -> Array:
        """The least, over all directions, of each covariance's variance over the reference's."""
        return (covariances / reference).min(axis=-1)

    def clip(self, covariances: Array, floor: Array) -> Array:
        """The likeliest covariances that exceed diag(`floor`) in every direction."""
        return np.maximum(covariances, floor)


class Full:
    entry = "covariances"
    log_density = staticmethod(kernels.full_log_density)
    product: Callable[[Array, Array], Array] = np.matmul

    def factor(self, covariances: Array, floor: Array) -> Factored:
        whiteners, log_dets = np.empty(covariances.shape), np.empty(len(covariances))
        n_failed = factorize(np.ascontiguousarray(covariances), floor, whiteners, log_dets)
        return Factored(whiteners, log_dets, n_failed == 0)

    def precisions(self, factored: Factored) -> Array:
        return factored.inverses.mT @ factored.inverses

    def zero_moments(self, n_components: int, d: int) -> tuple[Params, Array | None]:
        if d <= _MAX_PAIRWISE_COLUMNS:
            scatter, work = np.zeros((n_components, d, d)), None
        else:
            scatter, work = tiled_room(n_components, d)
        return {"first": np.zeros((n_components, d)), "second": scatter}, work

    def moments(self, x: Array, means: Array, resp: Array) -> Params:
        sums, work = self.zero_moments(*means.shape)
        if work is None:
            kernels.pairwise_moments(x, 0, means, resp, sums["first"], sums["second"])
        else:
            kernels.tiled_moments(x, 0, means, resp, sums["first"], sums["second"], work)
        return sums

    def from_tiled(self, scatter: Array, d: int) -> Array:
        """The scatter of `tiled_moments`, as `moments` would give it."""
        return _mirrored(scatter, d) if d <= _MAX_PAIRWISE_COLUMNS else scatter

    def complete(self, scatter: Array, d: int) -> Array:
        return scatter if d <= _MAX_PAIRWISE_COLUMNS else _mirrored(scatter, d)

    def both_outer(self, a: Array, b: Array) -> Array:
        outer = a[..., :, None] * b[..., None, :]
        return outer + outer.mT

    def times(self, covariances: Array, vectors: Array) -> Array:
        return (vectors[..., None, :] @ covariances.mT)[..., 0, :]

    def root(self, covariances: Array) -> Array:
        return np.linalg.cholesky(covariances)

    def diagonals(self, covariances: Array) -> Array:
        return covariances.diagonal(axis1=-2, axis2=-1)

    def from_diagonals(self, variances: Array) -> Array:
        return variances[..., None] * np.eye(variances.shape[-1])

    def least_ratio(self, covariances: Array, reference: Array) -> Array:
        # The largest eigenvalue of the inverse ratio is accurate, whatever the scales.
        whiteners = self.factor(covariances, np.zeros(covariances.shape[-1])).inverses
        valid = np.isfinite(whiteners).all(axis=(-2, -1))
        ratios = np.zeros(len(covariances))
        ratios[valid] = 1 / np.linalg.eigvalsh((whiteners @ reference @ whiteners.mT)[valid])[:, -1]
        return ratios

    def clip(self, covariances: Array, floor: Array) -> Array:
        units = np.outer(np.sqrt(floor), np.sqrt(floor))
        values, axes = np.linalg.eigh(covariances / units)
        lacking = (axes * np.maximum(1 - values, 0.0)[..., None, :]) @ axes.mT
        return covariances + (lacking + lacking.mT) / 2 * units


Form = Diagonal | Full
DIAGONAL, FULL = Diagonal(), Full()
