"""Constraints with fewer parameters than entries, for the noise of the continuous models."""

from dataclasses import dataclass

import numpy as np

from minorant.params.constraints import TOLERANCE, Chart, Constraint, Positive, PositiveDefinite
from minorant.params.trees import Array


@dataclass(frozen=True)
class OnePositive(Constraint):
    """One positive number, in every entry."""

    lower = 0.0

    @property
    def unstructured(self) -> Constraint:
        return Positive()

    def chart(self, at: Array, held: Array) -> Chart:
        return Positive().chart(at, np.ones_like(held)) if held.any() else _SharedLog(at.shape)

    def violation(self, value: Array) -> str | None:
        differ = np.ptp(value) > TOLERANCE * value.max()
        return super().violation(value) or ("must be the same in every entry" if differ else None)


class _SharedLog:
    size = 1

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape

    def to_free(self, value: Array) -> Array:
        return np.log(value.ravel()[:1])

    def from_free(self, free: Array) -> Array:
        return np.full(self._shape, np.exp(free[0]))

    def pull_back(self, free: Array, gradient: Array) -> Array:
        return gradient.sum() * np.exp(free)


@dataclass(frozen=True)
class PositiveDiagonal(Constraint):
    """A diagonal matrix with positive entries there."""

    @property
    def unstructured(self) -> Constraint:
        return PositiveDefinite()

    def chart(self, at: Array, held: Array) -> Chart:
        return PositiveDefinite().chart(at, held | ~np.eye(len(at), dtype=bool))

    def violation(self, value: Array) -> str | None:
        is_diagonal = np.array_equal(value, np.diag(value.diagonal()))
        return PositiveDefinite().violation(value) or (None if is_diagonal else "is not diagonal")
