"""L = Q + H + KL, from a table of log p(row, z). docs/how-em-works.md derives it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minorant.engine.model import Model, require
from minorant.engine.point import Point
from minorant.params.trees import Array, Params

_BLOCK_CELLS = 1 << 15  # so that the work stays in the cache


@dataclass(frozen=True)
class Decomposition:
    """`loglik` = `expected_loglik` + `entropy` + `kl`, each a weighted total over the rows.

    `expected_loglik` is Q = E_q[log p(X, z)], `entropy` is that of q, and `kl` is
    KL(q ‖ posterior). A prior on the parameters is in none of them.
    """

    loglik: float
    expected_loglik: float
    entropy: float
    kl: float

    @property
    def bound(self) -> float:
        """The minorant Q + H, which lies `kl` below the log-likelihood."""
        return self.expected_loglik + self.entropy


def normalize(joint: Array) -> tuple[Array, Array]:
    """The posterior (n, K) and the log-likelihood (n,); 0 and −∞ for an impossible row."""
    posterior, row_loglik = np.empty_like(joint), np.empty(len(joint))
    size = max(_BLOCK_CELLS // joint.shape[1], 1)
    with np.errstate(under="ignore", invalid="ignore"):
        for start in range(0, len(joint), size):
            rows = slice(start, start + size)
            by_class = joint[rows].T.copy()  # NumPy is ten times slower along a short last axis
            peaks = by_class.max(axis=0)
            by_class -= np.maximum(peaks, np.finfo(float).min)
            sums = np.maximum(np.exp(by_class, out=by_class).sum(axis=0), 1.0)
            np.divide(by_class, sums, out=posterior[rows].T)
            row_loglik[rows] = peaks + np.log(sums)
    return posterior, row_loglik


def expectation(mass: Array, logs: Array) -> float:
    """Σ mass·logs, in which 0·∞ is 0."""
    with np.errstate(invalid="ignore", under="ignore"):
        total = (mass * logs).sum()
        return float((mass * logs)[mass != 0].sum() if np.isnan(total) else total)


class JointTable:
    """A bound model's log p(row, z) at some parameters, and what follows from it."""

    def __init__(self, model: Model, params: Params, data: Any, feature: str) -> None:
        self.joint = np.asarray(require(model, "log_joint", feature)(params, data), dtype=float)
        if self.joint.ndim != 2:
            raise ValueError(f"log_joint must return shape (n, K), not {self.joint.shape}")
        row_weights = getattr(model, "row_weights", None)
        self.weights = np.asarray(row_weights(data)) if row_weights else np.ones(len(self.joint))
        self.posterior, self._row_loglik = normalize(self.joint)
        self.loglik = expectation(self.weights, self._row_loglik)

    @property
    def log_posterior(self) -> Array:
        """(n, K), and finite where the posterior underflows."""
        return self.joint - np.maximum(self._row_loglik, np.finfo(float).min)[:, None]

    def decompose(self, q: Array) -> Decomposition:
        """The parts of the log-likelihood under `q` (n, K)."""
        with np.errstate(divide="ignore", invalid="ignore", under="ignore"):
            mass, log_q = q * self.weights[:, None], np.log(q)
            kl = expectation(mass, log_q - self.log_posterior)
        entropy = 0.0 - expectation(mass, log_q)
        return Decomposition(self.loglik, expectation(mass, self.joint), entropy, max(kl, 0.0))


def gain_splitter(model: Model, data: Any) -> Callable[[Point, Point], tuple[float, float]]:
    """The function that gives ΔQ and KL(old posterior ‖ new posterior) for a step."""

    def from_joint(before: Point, after: Point) -> tuple[float, float]:
        old, new = (JointTable(model, at.params, data, "split_gains=") for at in (before, after))
        q = old.posterior
        parts = new.decompose(q)
        return parts.expected_loglik - old.decompose(q).expected_loglik, parts.kl

    def from_q(before: Point, after: Point) -> tuple[float, float]:
        rise = expected(after.params, before.stats) - expected(before.params, before.stats)
        return rise, after.loglik - before.loglik - rise

    if getattr(model, "log_joint", None):
        return from_joint
    expected = require(model, "expected_loglik", "split_gains=, without log_joint,")
    return from_q
