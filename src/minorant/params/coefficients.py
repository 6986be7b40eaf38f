"""The constraint on the coefficients of a linear predictor."""

from dataclasses import dataclass

import numpy as np

from minorant.params.constraints import Chart, Constraint
from minorant.params.trees import Array


@dataclass(frozen=True, eq=False)
class Coefficients(Constraint):
    """Real vectors along the last axis, charted so that |`root`·change| is the distance.

    Beside a predictor such as the year, the plain entries would be too correlated to difference.
    With `has_reference`, the first vector along the axis before is 0, and is no parameter.
    """

    root: Array
    has_reference: bool = False

    def chart(self, at: Array, held: Array) -> Chart:
        if self.has_reference:
            held = held | (np.arange(at.shape[-2]) == 0)[:, None]
        return _TriangularChart(self.root, at, held)

    def violation(self, value: Array) -> str | None:
        if self.has_reference and value[..., 0, :].any():
            return "must start with a row of zeros, for the reference class"
        return super().violation(value)

    def straightened(self, value: Array) -> Array:
        return value @ self.root.T

    def unstraightened(self, image: Array) -> Array:
        return image @ np.linalg.inv(self.root).T

    def nearest(self, value: Array, /) -> Array:
        return value


class _TriangularChart:
    def __init__(self, root: Array, at: Array, held: Array) -> None:
        from scipy.linalg import block_diag

        self._at, self._moving = at, np.flatnonzero(~held)
        self.size = len(self._moving)
        roots = [np.linalg.qr(root[:, ~mask], "r") for mask in held.reshape(-1, len(root))]
        self._root = block_diag(*roots)
        self._inverse = np.linalg.inv(self._root)

    def to_free(self, value: Array) -> Array:
        return self._root @ value.take(self._moving)

    def from_free(self, free: Array) -> Array:
        value = self._at.copy()
        value.put(self._moving, self._inverse @ free)
        return value

    def pull_back(self, free: Array, gradient: Array) -> Array:
        return gradient.take(self._moving) @ self._inverse
