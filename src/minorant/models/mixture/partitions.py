"""Memberships (K, n) for EM to start from: fresh partitions, and moves from a fit.

They depend on the family only through its features, so they serve every family.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import count, product

import numpy as np

from minorant.kernels.seeding import seed_partition
from minorant.params.cached import cached_property
from minorant.params.trees import Array

# kind: (on whitened features, Lloyd's steps, whether each seed is the best of several)
_SEEDED = {
    "kmeans": (False, 5, True),
    "whitened kmeans": (True, 5, True),
    "k-means++": (False, 0, False),
    "whitened k-means++": (True, 0, False),
    "random_from_data": (False, 0, False),
}
MIXED_KINDS = (
    *("kmeans", "whitened kmeans", "k-means++", "kmeans"),
    *("whitened k-means++", "k-means++", "random", "whitened k-means++"),
)
KINDS = (*_SEEDED, "random")
_POWER_STEPS = 8
_NEAR = 3  # splits or merges of a fit with one component less or more


class Partitioner:
    def __init__(
        self, features: Array, weights: Array, n_components: int, rng: np.random.Generator
    ) -> None:
        self._weights, self._n_components, self._rng = weights / weights.sum(), n_components, rng
        self._standard = self._standardize(np.array(features.T, dtype=float, order="C"))

    def _standardize(self, x: Array) -> Array:
        """(m, n), with each missing cell at its feature's mean."""
        seen = ~np.isnan(x)
        means = np.where(seen, x, 0.0) @ self._weights / np.maximum(seen @ self._weights, 1e-300)
        centred = np.where(seen, x - means[:, None], 0.0)
        spread = np.sqrt(centred**2 @ self._weights)
        return centred / np.where(spread > 0, spread, 1.0)[:, None]

    @cached_property
    def _whitened(self) -> Array:
        x = self._standard
        if not 1 < len(x) < x.shape[1] / 2:  # with few rows, whitening makes all equally far apart
            return x
        variances, axes = np.linalg.eigh((x * self._weights) @ x.T)
        kept = variances > 1e-9 * variances[-1]
        return (axes[:, kept] / np.sqrt(variances[kept])).T @ x

    def fresh(self, kind: str) -> Array:
        n_components, n_rows = self._n_components, len(self._weights)
        if kind == "random":
            labels = self._rng.permutation(n_rows) % n_components
        else:
            whitened, n_steps, greedy = _SEEDED[kind]
            x = self._whitened if whitened else self._standard
            n_trials = 3 + int(2 * math.log(n_components)) if greedy else 1
            draws, labels = self._rng.random((n_components, n_trials)), np.empty(n_rows, np.intp)
            centres, work = np.empty((n_components, len(x) + 1)), np.empty((3, n_rows))
            seed_partition(x, self._weights, draws, n_steps, labels, centres, work)
        return labels == np.arange(n_components)[:, None]

    def moves(self, log_joint: Array) -> Iterator[Array]:
        """Endless split-and-merge moves from a fit with `log_joint` (n, K), likeliest first.

        Each merges one component into the others, and starts it again on a part of them: in turn
        half of a wide component, and the neighbours of some row.
        """
        fit = _Fit(log_joint, self._weights)
        spare, small, wide = fit.least_missed(), np.argsort(fit.shares), self._widest(fit.resp)
        ranks = sorted(product(range(len(spare)), repeat=2), key=sum)
        pairs = [(spare[i], wide[j]) for i, j in ranks if spare[i] != wide[j]]
        for turn in count():
            k, donor = pairs[turn % len(pairs)]
            others = fit.without(k)
            yield _inserted(others, k, self._half(others[donor - (donor > k)], turn >= len(pairs)))
            k = (spare if turn % 2 else small)[min(self._rng.geometric(0.5), len(spare)) - 1]
            yield _inserted(
                fit.without(k), k, self._patch(self._weights if turn % 3 else fit.surprise)
            )

    def near(self, log_joint: Array) -> list[Array]:
        """Memberships like those of another model's fit, if it has K − 1, K or K + 1 components."""
        fit = _Fit(log_joint, self._weights)
        match len(fit.resp) - self._n_components:
            case -1:
                parts = [self._half(fit.resp[k], False) for k in self._widest(fit.resp)[:_NEAR]]
                return [
                    _inserted(fit.resp, 0, part) for part in [*parts, self._patch(fit.surprise)]
                ]
            case 0:
                return [fit.resp]
            case 1:
                return [fit.without(k) for k in fit.least_missed()[:_NEAR]]
        return []

    def _widest(self, resp: Array) -> Array:
        """The components by falling sum of squares."""
        x, weighted = self._standard, resp * self._weights
        between = ((weighted @ x.T) ** 2).sum(axis=1) / (weighted.sum(axis=1) + 1e-300)
        return np.argsort(between - weighted @ (x * x).sum(axis=0))

    def _half(self, resp: Array, at_random: bool) -> Array:
        """One component's responsibilities on one side of a plane through its centre."""
        weights = resp * self._weights + 1e-300
        centred = self._standard - (self._standard @ weights / weights.sum())[:, None]
        normal = self._rng.standard_normal(len(centred))
        for _ in range(0 if at_random else _POWER_STEPS):  # toward its longest axis
            normal = centred @ (weights * (normal @ centred))
            normal /= abs(normal).max() + 1e-300
        return resp * (normal @ centred > 0)

    def _patch(self, odds: Array) -> Array:
        """The neighbours of a row that is drawn by `odds`: from a few up to a component's worth."""
        x = self._standard if self._rng.random() < 0.5 else self._whitened
        cumulated = np.cumsum(odds)
        row = np.searchsorted(cumulated[:-1], self._rng.random() * cumulated[-1])
        distances = ((x - x[:, row, None]) ** 2).sum(axis=0)
        most = len(odds) / self._n_components
        least = min(max(2 * len(x) + 2, len(odds) / 100), most)
        size = int(least * (most / least) ** self._rng.random())
        return distances <= np.partition(distances, size)[size]


class _Fit:
    """How a fit divides the rows."""

    def __init__(self, log_joint: Array, weights: Array) -> None:
        self._joint, self._weights = np.maximum(log_joint.T, -1e300, order="C"), weights
        row_loglik, self.resp = _normalize(self._joint)
        self.shares = self.resp @ weights
        self.surprise = weights * (row_loglik.max() - row_loglik + 1e-9) ** 4
        self.without = cache(self._without)

    def least_missed(self) -> Array:
        """The components by what the likelihood loses without each, before any refit."""
        losses = np.log1p(1e-12 - self.shares) - np.log1p(1e-12 - self.resp) @ self._weights
        return np.argsort(losses)

    def _without(self, k: int) -> Array:
        return _normalize(np.delete(self._joint, k, axis=0))[1]


def _inserted(resp: Array, k: int, taken: Array) -> Array:
    """`resp` with a new component k, which takes the share `taken` (n,) of each row."""
    left = resp * (1 - taken)
    return np.concatenate([left[:k], taken[None], left[k:]])


def _normalize(joint: Array) -> tuple[Array, Array]:
    peak = joint.max(axis=0)
    odds = np.exp(joint - peak)
    mass = odds.sum(axis=0)
    return peak + np.log(mass), odds / mass
