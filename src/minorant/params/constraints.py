"""The sets that parameters live in, each declared once, as data.

The parameter count, `fixed=`, numerical M-steps and standard errors all work in the
unconstrained coordinates that a constraint's chart gives.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from minorant.params.trees import Array

TOLERANCE = 1e-8  # on equalities such as a sum of 1


class Chart(Protocol):
    """One free coordinate for each degree of freedom of an array, around some value of it."""

    size: int

    def to_free(self, value: Array) -> Array:
        """The (size,) coordinates of `value`; not finite on the boundary of the set."""

    def from_free(self, free: Array) -> Array:
        """The value at those coordinates."""

    def pull_back(self, free: Array, gradient: Array) -> Array:
        """Turn a gradient in the entries of the value into one in the coordinates."""


class Constraint:
    """The set in which one entry of the parameters lies."""

    lower = -np.inf
    upper = np.inf

    @property
    def unstructured(self) -> "Constraint":
        """The plain set that this one narrows, which gives each entry its range."""
        return self

    def chart(self, at: Array, held: Array) -> Chart:
        """Coordinates around `at`, in which the entries marked in `held` stay as they are there."""
        raise NotImplementedError

    def violation(self, value: Array) -> str | None:
        """How `value` leaves the set, in words that follow its name."""
        outside = value[~((value >= self.lower) & (value <= self.upper))]
        if outside.size:
            return f"holds {outside[0]:.6g}, outside [{self.lower:g}, {self.upper:g}]"
        return None

    def on_boundary(self, value: Array) -> Array:
        """A mask of the entries that lie on a bound."""
        return (value <= self.lower) | (value >= self.upper)

    def straightened(self, value: Array) -> Array:
        """A linear image of `value` that has the same bounds, in which to extrapolate."""
        return value

    def unstraightened(self, image: Array) -> Array:
        """The inverse of `straightened`."""
        return image

    def nearest(self, value: Array, /) -> Array:
        """A member close to `value`, an affine combination of members that keeps the bounds.

        Raises ValueError if there is none.
        """
        chart = self.chart(value, np.zeros(value.shape, dtype=bool))
        return chart.from_free(chart.to_free(value))


class Elementwise(Constraint):
    """A constraint on each number by itself, removed by an increasing link function."""

    def link(self, value: Array) -> Array:
        """From the set onto the real line."""
        raise NotImplementedError

    def inverse_link(self, free: Array) -> Array:
        """From the real line onto the set."""
        raise NotImplementedError

    def slope(self, value: Array) -> Array:
        """The derivative of the inverse link where it gives `value`."""
        raise NotImplementedError

    def chart(self, at: Array, held: Array) -> Chart:
        return _ElementwiseChart(self, at, held)

    def nearest(self, value: Array, /) -> Array:
        return value


@dataclass(frozen=True, eq=False)
class Real(Elementwise):
    """Any real number. `scale`, a typical spread, makes its coordinate free of units."""

    scale: float | Array = 1.0

    def link(self, value: Array) -> Array:
        return value / self.scale

    def inverse_link(self, free: Array) -> Array:
        return free * self.scale

    def slope(self, value: Array) -> Array:
        return np.broadcast_to(self.scale, value.shape)


@dataclass(frozen=True)
class Positive(Elementwise):
    """Numbers above 0."""

    lower = 0.0

    def link(self, value: Array) -> Array:
        return np.log(value)

    def inverse_link(self, free: Array) -> Array:
        return np.exp(free)

    def slope(self, value: Array) -> Array:
        return value


@dataclass(frozen=True)
class UnitInterval(Elementwise):
    """Numbers from 0 to 1."""

    lower, upper = 0.0, 1.0

    def link(self, value: Array) -> Array:
        return np.log(value / (1 - value))

    def inverse_link(self, free: Array) -> Array:
        return np.exp(-np.logaddexp(0, -free))

    def slope(self, value: Array) -> Array:
        return value * (1 - value)


class _ElementwiseChart:
    def __init__(self, constraint: Elementwise, at: Array, held: Array) -> None:
        self._constraint, self._at, self._held = constraint, at, held
        self._moving = np.flatnonzero(~held)
        self.size = len(self._moving)

    def to_free(self, value: Array) -> Array:
        with np.errstate(divide="ignore"):  # held entries may lie on the boundary
            return self._constraint.link(value).take(self._moving)

    def from_free(self, free: Array) -> Array:
        spread = np.zeros(self._at.shape)
        spread.put(self._moving, free)
        return np.where(self._held, self._at, self._constraint.inverse_link(spread))

    def pull_back(self, free: Array, gradient: Array) -> Array:
        return (gradient * self._constraint.slope(self.from_free(free))).take(self._moving)


@dataclass(frozen=True, eq=False)
class Simplex(Constraint):
    """Probabilities that sum to 1 along the last axis.

    Where `support` is False they are 0 by definition, and are no parameters.
    """

    support: bool | Array = True
    lower, upper = 0.0, 1.0

    def chart(self, at: Array, held: Array) -> Chart:
        return _SimplexChart(at, held | ~np.asarray(self.support))

    def violation(self, value: Array) -> str | None:
        if value.ndim == 0:
            return "is one number, not a list of probabilities (that is a UnitInterval)"
        sums = np.ravel(value.sum(axis=-1))
        if (wrong := sums[~(abs(sums - 1) <= TOLERANCE)]).size:
            return f"sums to {wrong[0]:.10g}, not to 1"
        return super().violation(np.minimum(value, 1.0))

    def on_boundary(self, value: Array) -> Array:
        return value <= 0

    def nearest(self, value: Array, /) -> Array:
        return value


@dataclass(frozen=True, eq=False)
class Shares(Simplex):
    """Probabilities that an M-step only reports. They are no parameters, and have no error."""

    support: bool | Array = False


class _SimplexChart:
    """Logs of the ratios to the largest entry that is not held."""

    def __init__(self, at: Array, held: Array) -> None:
        width = at.shape[-1]
        self._held, self._held_part = held, np.where(held, at, 0.0)
        self._share = np.maximum(1 - self._held_part.sum(axis=-1, keepdims=True), 0.0)
        largest = np.where(held, -1.0, at).argmax(axis=-1, keepdims=True)
        is_reference = np.arange(width) == largest
        self._moving = np.flatnonzero(~held & ~is_reference)
        self._references = np.flatnonzero(is_reference)[self._moving // width]
        self._base_logits = np.where(is_reference, 0.0, -np.inf)
        self.size = len(self._moving)

    def to_free(self, value: Array) -> Array:
        return np.log(value.take(self._moving) / value.take(self._references))

    def _fractions(self, free: Array) -> Array:
        logits = self._base_logits.copy()
        logits.put(self._moving, free)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def from_free(self, free: Array) -> Array:
        return np.where(self._held, self._held_part, self._share * self._fractions(free))

    def pull_back(self, free: Array, gradient: Array) -> Array:
        fractions = self._fractions(free)
        parts = self._share * fractions * np.where(self._held, 0.0, gradient)
        return (parts - fractions * parts.sum(axis=-1, keepdims=True)).take(self._moving)


@dataclass(frozen=True)
class PositiveDefinite(Constraint):
    """Symmetric positive definite matrices on the last two axes."""

    def chart(self, at: Array, held: Array) -> Chart:
        return _CholeskyChart(at, held | held.mT)

    def violation(self, value: Array) -> str | None:
        if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
            return f"has shape {value.shape}, which holds no square matrices"
        try:
            np.linalg.cholesky(value)
        except np.linalg.LinAlgError:
            return "is not positive definite"
        symmetric = (abs(value - value.mT) <= TOLERANCE * entry_scales(value)).all()
        return None if symmetric else "is not symmetric"

    def nearest(self, value: Array, /) -> Array:
        symmetric = (value + value.mT) / 2
        np.linalg.cholesky(symmetric)  # raises unless it is positive definite
        return symmetric


def entry_scales(matrices: Array) -> Array:
    """√(Σii·Σjj) for each entry of covariance matrices: dividing by it leaves correlations."""
    spread = np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))
    return spread[..., :, None] * spread[..., None, :]


class _CholeskyChart:
    """The Cholesky factor relative to that of `at`, with logs on its diagonal.

    The coordinates are thus free of units, and about independent however strong the correlations.
    """

    def __init__(self, at: Array, held: Array) -> None:
        d = at.shape[-1]
        self._at, self._held = at, held
        self._base = np.linalg.cholesky(at)
        self._identity = np.broadcast_to(np.eye(d), at.shape)
        self._moving = np.flatnonzero(~held & np.tri(d, dtype=bool))
        self._logged = np.flatnonzero(self._moving % (d * d) % (d + 1) == 0)
        self.size = len(self._moving)

    def to_free(self, value: Array) -> Array:
        pivots = self._base.diagonal(axis1=-2, axis2=-1)[..., None]  # so that units do not matter
        relative = np.linalg.solve(self._base / pivots, np.linalg.cholesky(value) / pivots)
        free = relative.take(self._moving)
        free[self._logged] = np.log(free[self._logged])
        return free

    def _factor(self, free: Array) -> Array:
        entries = free.copy()
        entries[self._logged] = np.exp(free[self._logged])
        relative = self._identity.copy()
        relative.put(self._moving, entries)
        return self._base @ relative

    def from_free(self, free: Array) -> Array:
        factor = self._factor(free)
        return np.where(self._held, self._at, factor @ factor.mT)

    def pull_back(self, free: Array, gradient: Array) -> Array:
        moving = np.where(self._held, 0.0, gradient)
        pulled = (self._base.mT @ (moving + moving.mT) @ self._factor(free)).take(self._moving)
        pulled[self._logged] *= np.exp(free[self._logged])
        return pulled
