"""Steps on the likelihood itself, for where EM stalls.

The maximum often has a singular covariance. EM nears it ever more slowly, and can neither turn
the direction that lacks noise nor move the coefficients along it. In a square root of each
covariance such a maximum is an ordinary one, which quasi-Newton steps reach quickly.
"""

from typing import Any

import numpy as np

from minorant.engine.model import held
from minorant.families.gaussian.forms import FULL
from minorant.models.state_space.series import REGRESSIONS
from minorant.params.trees import Array, Params

LEAST_SHARE = 1e-10  # of each variance is its own, which keeps a covariance definite
_STARVED = 0.1  # EM's pace in a covariance is the square of the share that the data tells of it
_LEAST_GAIN = 1e-7  # of a climb
_FAILURE = 1e10  # a loss; the optimiser steps back from this, but stops at infinity
# Of one climb, in standard errors. The next one begins with fresh coordinates.
_OPTIONS = {"maxfun": 100, "maxcor": 30, "gtol": 1e-5, "ftol": 1e-15}


class Climbing:
    """The `plain` model on `data`, whose M-step is a climb wherever a noise is nearly singular."""

    def __init__(self, plain: Any, data: Any) -> None:
        self._plain, self._data = plain, data
        self.n_inner_passes = 0
        self._is_free = {
            name: ~np.broadcast_to(held(plain).get(name, False), shape)
            for name, shape in plain.shapes.items()
        }
        if plain.diagonal:
            self._is_free["observation_covariance"] &= np.eye(len(plain.variances), dtype=bool)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    def m_step(self, params: Params, stats: Params) -> Params:
        keys = [
            key
            for key, names in REGRESSIONS.items()
            if stats[key]["count"] and any(self._is_free[name].any() for name in names)
        ]
        if not any(_is_starved(params[REGRESSIONS[key][1]], stats[key]) for key in keys):
            return self._plain.m_step(params, stats)
        with np.errstate(all="ignore"):
            here, unit = self._scores(params), self._data.source.unit_weight
            moved, gain = self._climbed(params, here, keys, unit)
            if self._plain.leans_on_floors(params, here, unit):
                return moved if gain > unit else params  # a collapse is not followed to its end
            if not gain > _LEAST_GAIN * unit:  # should the slopes be at fault, EM goes on
                moved = self._plain.m_step(params, stats)
                gain = self._scores(moved)["loglik"] - here["loglik"]
        return moved if gain > _LEAST_GAIN * unit else params

    def _scores(self, params: Params) -> Params:
        self.n_inner_passes += 1
        return self._plain.scores(params, self._data)

    def _climbed(
        self, params: Params, here: Params, keys: list[str], unit: float
    ) -> tuple[Params, float]:
        """The best parameters that L-BFGS meets in those regressions, and their gain."""
        from scipy.optimize import minimize

        floors = {key: self._plain.least_variances(REGRESSIONS[key][1]) for key in keys}
        charts = [_Chart(key, params, self._is_free, here[key], unit, floors[key]) for key in keys]
        ends = np.cumsum([chart.size for chart in charts])
        best, highest = params, here["loglik"]

        def loss(free: Array) -> tuple[float, Array]:
            nonlocal best, highest
            moved, parts = dict(params), list(zip(charts, np.split(free, ends[:-1]), strict=True))
            for chart, part in parts:
                moved |= chart.entries(part)
            there = self._scores(moved)
            slopes = np.concatenate([chart.slopes(part, there) for chart, part in parts])
            is_valid = all(_is_definite(moved[REGRESSIONS[key][1]]) for key in keys)
            if not (is_valid and np.isfinite(there["loglik"] + slopes.sum())):
                return _FAILURE, np.zeros(len(free))
            if there["loglik"] > highest:
                best, highest = moved, there["loglik"]
            return (here["loglik"] - there["loglik"]) / unit, -slopes / unit

        minimize(loss, np.zeros(ends[-1]), method="L-BFGS-B", jac=True, options=_OPTIONS)
        return best, highest - here["loglik"]


def _is_starved(covariance: Array, sums: Params) -> bool:
    """Whether in some direction a noise is nearly as uncertain given the data as without it."""
    whole, doubt = sums["count"] * covariance, sums["doubt"]
    # A doubt below 0 is the rounding of a noise that has all but vanished.
    return not (_is_definite((1 - _STARVED) * whole - doubt) and _is_definite(doubt + whole))


def _is_definite(matrix: Array) -> bool:
    return FULL.factor(matrix[None], np.zeros(len(matrix))).all_valid


class _Chart:
    """Coordinates for one regression, in which a move of 1 is about a standard error.

    Its coefficients and the square root of its covariance each move by left·Z·right.
    """

    def __init__(
        self,
        key: str,
        params: Params,
        is_free: Params,
        sums: Params,
        unit: float,
        floor: Array | float,
    ) -> None:
        self._key, self._names = key, REGRESSIONS[key]
        self._coefficients, self._covariance = (params[name] for name in self._names)
        self._floor, n_rows = floor, sums["count"] / unit
        least = (LEAST_SHARE * self._covariance.diagonal() + floor) / (1 + LEAST_SHARE)
        self._root = _root(self._covariance - np.diag(least))
        self._masks = [is_free[name].reshape(len(self._root), -1) for name in self._names]
        self.size = self._coefficients.size + self._root.size

        information = sums["information"] / sums["count"]
        shares = self._root.T @ information @ self._root
        # Where a share is 0, the likelihood bends by its slope in the variance, which is about √n.
        bend = 2 * (n_rows * shares + np.sqrt(n_rows) * np.eye(len(shares)))
        self._left = _inverse_root(information)
        self._rights = _inverse_root(sums["gram"] / unit).T, _inverse_root(bend).T

    def _move(self, free: Array, i: int) -> Array:
        own = free[self._coefficients.size :] if i else free[: self._coefficients.size]
        return self._masks[i] * (self._left @ own.reshape(len(self._root), -1) @ self._rights[i])

    def entries(self, free: Array) -> Params:
        root = self._root + self._move(free, 1)
        square = root @ root.T
        square += np.diag(self._floor + LEAST_SHARE * square.diagonal())
        coefficients = self._coefficients + self._move(free, 0).reshape(self._coefficients.shape)
        covariance = np.where(self._masks[1], square, self._covariance)
        return dict(zip(self._names, (coefficients, covariance), strict=True))

    def slopes(self, free: Array, scores: Params) -> Array:
        """Of the log-likelihood, from the `scores` at `entries(free)`."""
        sums, root = scores[self._key], self._root + self._move(free, 1)
        excess = self._masks[1] * (sums["squares"] - sums["information"])
        in_root = (excess + LEAST_SHARE * np.diag(excess.diagonal())) @ root
        each = zip(self._masks, (sums["cross"], in_root), self._rights, strict=True)
        pulled = [self._left.T @ (mask * slope) @ right.T for mask, slope, right in each]
        return np.concatenate(pulled, axis=None)


def _spectrum(matrix: Array) -> tuple[Array, Array, Array]:
    """The square roots of its diagonal, as a column, and `eigh` of the matrix in those units."""
    units = np.sqrt(np.maximum(matrix.diagonal(), 0.0))[:, None]
    return units, *np.linalg.eigh(np.nan_to_num(matrix / units / units.T, posinf=0, neginf=0))


def _root(matrix: Array) -> Array:
    """U with U·Uᵀ = matrix. It has the zeros of a matrix that is diagonal in blocks."""
    units, values, axes = _spectrum(matrix)
    return units * (axes * np.sqrt(abs(values))) @ axes.T


def _inverse_root(matrix: Array) -> Array:
    """U with U·Uᵀ = matrix⁻¹, and finite even if it is singular."""
    units, values, axes = _spectrum(matrix)
    return np.where(units > 0, axes / units, 0.0) / np.sqrt(np.maximum(values, LEAST_SHARE))
