"""Free coordinates for covariances that share a volume, a shape or an orientation."""

import numpy as np

from minorant.kernels.structures import diagonalize
from minorant.params.trees import Array

_GRADED = 1e-5  # a ratio of eigenvalues


def principal_axes(matrices: Array) -> tuple[Array, Array]:
    """As `eigh`, but exact in the small eigenvalues too, which columns of mixed scales give."""
    values, axes = np.linalg.eigh(matrices)
    if (rough := values[..., 0] < _GRADED * values[..., -1]).any():
        turned = axes[rough]
        along = turned.mT @ matrices[rough] @ turned
        diagonalize(along, turned)
        found = along.diagonal(axis1=1, axis2=2)
        values[rough] = np.sort(found, axis=1)
        axes[rough] = np.take_along_axis(turned, np.argsort(found, axis=1)[:, None], axis=2)
    return values, axes


def shared_axes(covariances: Array) -> Array:
    """The eigenvectors (..., d, d) that matrices (..., K, d, d) have in common.

    They are those of a blend with irrational shares, whose eigenvalues tie only if all theirs do.
    """
    shares = np.sqrt(np.arange(2, covariances.shape[-3] + 2) * np.pi)
    shares = shares / np.einsum("...ii->...", covariances)
    return principal_axes(np.einsum("...k,...kij->...ij", shares, covariances))[1]


class _Identity:
    """Axes B, for Σk = Bk·diag(variances)·Bkᵀ, with `size` coordinates. These have none."""

    size = 0

    def split(self, covariances: Array) -> tuple[Array, Array]:
        """The coordinates of the axes, and the variances (K, d) along them."""
        return np.empty(0), covariances

    def join(self, free: Array, variances: Array) -> Array:
        return variances

    def pull_back(self, free: Array, variances: Array, gradient: Array) -> tuple[Array, Array]:
        """The gradient in the coordinates of the axes, and in the variances."""
        return np.empty(0), gradient


class _Oriented(_Identity):
    """One or K sets of axes, each with a coordinate for every entry below the diagonal."""

    def __init__(self, n_sets: int, d: int) -> None:
        self._shape = (n_sets, d, d)
        self._below = np.flatnonzero(np.broadcast_to(np.tri(d, k=-1), self._shape))
        self._identity = np.eye(d)
        self.size = len(self._below)

    def _triangles(self, free: Array) -> Array:
        triangles = np.zeros(self._shape)
        triangles.put(self._below, free)
        return triangles

    def _axes(self, free: Array) -> Array:
        raise NotImplementedError

    def _pull_back_axes(self, free: Array, gradient: Array) -> Array:
        raise NotImplementedError

    def join(self, free: Array, variances: Array) -> Array:
        roots = self._axes(free) * np.sqrt(variances)[:, None, :]
        return roots @ roots.mT

    def pull_back(self, free: Array, variances: Array, gradient: Array) -> tuple[Array, Array]:
        axes = self._axes(free)
        turned = (gradient + gradient.mT) @ axes
        in_axes = (turned * variances[:, None, :]).reshape(-1, *self._shape).sum(axis=0)
        return self._pull_back_axes(free, in_axes).take(self._below), (axes * turned).sum(1) / 2


class _Triangular(_Oriented):
    """Cholesky factors with a fixed diagonal. They serve where the model ignores units."""

    def __init__(self, at: Array, n_sets: int) -> None:
        super().__init__(n_sets, at.shape[-1])
        self._spread = np.sqrt(at[:n_sets].diagonal(axis1=1, axis2=2))[:, :, None]
        self._units = self._spread / self._spread.mT

    def split(self, covariances: Array) -> tuple[Array, Array]:
        factors = np.linalg.cholesky(covariances)
        pivots = factors.diagonal(axis1=1, axis2=2)
        axes = (factors / pivots[:, None, :])[: self._shape[0]]
        return (axes / self._units).take(self._below), pivots**2

    def _axes(self, free: Array) -> Array:
        return self._identity + self._triangles(free) * self._units

    def _pull_back_axes(self, free: Array, gradient: Array) -> Array:
        return gradient * self._units


class _Orthogonal(_Oriented):
    """The eigenvectors of `at`, turned by the Cayley transform 2(I − A)⁻¹ − I of a skew A."""

    def __init__(self, at: Array, shared: bool) -> None:
        super().__init__(1 if shared else len(at), at.shape[-1])
        self._shared = shared
        self._base = self._eigenvectors(at)

    def _eigenvectors(self, covariances: Array) -> Array:
        return shared_axes(covariances)[None] if self._shared else principal_axes(covariances)[1]

    def split(self, covariances: Array) -> tuple[Array, Array]:
        axes = self._eigenvectors(covariances)
        turn = self._base.mT @ axes
        if self._shared:  # the blend's eigenvalues may have changed places
            order = abs(turn[0]).argmax(axis=1)
            if len(set(order.tolist())) == len(order):
                axes, turn = axes[..., order], turn[..., order]
        turn = turn * np.copysign(1.0, turn.diagonal(axis1=1, axis2=2))[:, None, :]
        skew = -2 * np.linalg.inv(turn + self._identity)
        return skew.take(self._below), (axes * (covariances @ axes)).sum(axis=1)

    def _resolvent(self, free: Array) -> Array:
        triangles = self._triangles(free)
        return np.linalg.inv(self._identity - triangles + triangles.mT)

    def _axes(self, free: Array) -> Array:
        return self._base @ (2 * self._resolvent(free) - self._identity)

    def _pull_back_axes(self, free: Array, gradient: Array) -> Array:
        resolvent = self._resolvent(free).mT
        in_skew = 2 * resolvent @ self._base.mT @ gradient @ resolvent
        return in_skew - in_skew.mT


class StructureChart:
    """Log volumes (one or K), log shapes (none, one or K of d − 1 each), then the axes."""

    def __init__(self, code: str, at: Array) -> None:
        n_components, d = at.shape[:2]
        self._n_volumes, self._n_shapes, n_orientations = (
            {"I": 0, "E": 1, "V": n_components}[letter] for letter in code
        )
        self._axes: _Identity
        if code[2] == "I":
            self._axes = _Identity()
        elif code[1] == code[2]:
            self._axes = _Triangular(at, n_orientations)
        else:
            self._axes = _Orthogonal(at, shared=code[2] == "E")
        self._shape = (n_components, d)
        self._n_logs = self._n_volumes + self._n_shapes * (d - 1)
        self.size = self._n_logs + self._axes.size

    def to_free(self, value: Array) -> Array:
        axes, variances = self._axes.split(value)
        logs = np.log(variances)
        volumes = logs.sum(axis=1, keepdims=True) / logs.shape[1]
        shapes = (logs - volumes)[: self._n_shapes, :-1]
        return np.concatenate([volumes[: self._n_volumes, 0], shapes.ravel(), axes])

    def _variances(self, free: Array) -> Array:
        logs = np.empty(self._shape)
        logs[:] = free[: self._n_volumes, None]
        if self._n_shapes:
            shapes = free[self._n_volumes : self._n_logs].reshape(self._n_shapes, -1)
            logs[:, :-1] += shapes
            logs[:, -1] -= shapes.sum(axis=1)
        return np.exp(logs)

    def from_free(self, free: Array) -> Array:
        return self._axes.join(free[self._n_logs :], self._variances(free))

    def pull_back(self, free: Array, gradient: Array) -> Array:
        variances = self._variances(free)
        in_axes, in_variances = self._axes.pull_back(free[self._n_logs :], variances, gradient)
        in_logs = in_variances * variances
        in_volumes = _pooled(in_logs.sum(axis=1), self._n_volumes)
        in_shapes = _pooled(in_logs[:, :-1] - in_logs[:, -1:], self._n_shapes)
        return np.concatenate([in_volumes, in_shapes, in_axes])


def _pooled(by_component: Array, n_sets: int) -> Array:
    """A gradient for none, one or all K sets of coordinates, from each component's."""
    return (by_component.sum(axis=0) if n_sets == 1 else by_component[:n_sets]).ravel()
