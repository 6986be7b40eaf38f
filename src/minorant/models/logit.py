"""Multinomial logits: the probabilities of K outcomes, given the covariates of a row.

There may be G logits at once: the mixtures of a stack, or the states that a chain can leave.
`coef` is (G, K, p), in the covariates' own units. Outcome 0 is the reference, and its coefficients
are 0. Arrays of a block are (G·K, B), and `z` is `design.encode(block)`.
"""

from dataclasses import dataclass

import numpy as np

from minorant.data.design import Design
from minorant.families.linear import Linear
from minorant.families.newton import Quadratic
from minorant.families.predictors import cross_products, diverging, newton_model
from minorant.kernels.links import log_softmax, logit_terms
from minorant.kernels.memory import Scratch
from minorant.params.coefficients import Coefficients
from minorant.params.trees import Array, Params

_scratch = Scratch()


@dataclass(frozen=True, eq=False)
class Logit:
    """A pass calls `prepare` once, then `log_probabilities` and `accumulate` on each block.

    `update` is a Newton step, so a model must halve it where the likelihood falls. In the methods
    that take `sums`, `at` is the `coef` of that pass.
    """

    design: Design  # whose first predictor is the intercept

    @property
    def constraint(self) -> Coefficients:
        return Coefficients(self.design.root, has_reference=True)

    def constant(self, probabilities: Array) -> Array:
        """The coefficients that give those (G, K) probabilities in every row."""
        logs = np.log(np.maximum(probabilities, 1e-12))
        return (logs - logs[..., :1])[..., None] * np.eye(len(self.design.names))[0]

    def prepare(self, coef: Array) -> Array:
        return np.ascontiguousarray(self.design.standard(coef))

    def log_probabilities(
        self, prepared: Array, z: Array, out: Array, probabilities: Array
    ) -> None:
        """Write them to `out`, and their exponentials to `probabilities`."""
        slopes = prepared.reshape(len(out), -1)
        Linear(z, np.zeros(z.shape[1])).log_density(slopes, np.zeros(len(out)), out)
        log_softmax(out, prepared.shape[1], probabilities)

    def accumulate(self, prepared: Array, z: Array, probabilities: Array, targets: Array) -> Params:
        """Sums over a block for Q = Σ targets·log(probabilities). `targets` include row weights."""
        n_groups, size, p = prepared.shape
        work = _scratch(n_groups * size * (size + 1) // 2, z.shape[1])
        residuals, pairs = work[: len(targets)], work[len(targets) :]
        logit_terms(probabilities, targets, size, residuals, pairs)
        return {
            "gradient": Linear(z, z[0]).sums(residuals).reshape(prepared.shape),
            "pairs": cross_products(z, pairs).reshape(n_groups, size * (size - 1) // 2, p, p),
        }

    def reordered(self, sums: Params, order: Array) -> Params:
        """The sums, had the outcomes been numbered in that `order`."""
        pairs = _by_pair(sums)[:, order][:, :, order][:, *np.tril_indices(len(order), -1)]
        return {"gradient": sums["gradient"][:, order], "pairs": pairs}

    def _free(self, coef: Array) -> Array:
        """(G, (K − 1)·p)."""
        return self.design.standard(coef[:, 1:] - coef[:, :1]).reshape(len(coef), -1)

    def _local(self, at: Array, sums: Params) -> Quadratic:
        gradient = sums["gradient"][:, 1:].reshape(len(at), -1)
        return newton_model(self._free(at), gradient, _information(sums))

    def update(self, at: Array, sums: Params) -> Array:
        coef = at - at[:, :1]
        if at.shape[1] > 1:
            coef[:, 1:] += self.design.natural(
                self._local(at, sums).step.reshape(coef[:, 1:].shape)
            )
        return coef

    def expected_loglik(self, coef: Array, at: Array, sums: Params) -> float:
        return self._local(at, sums).value(self._free(coef)) if at.shape[1] > 1 else 0.0

    def expected_gradient(self, coef: Array, at: Array, sums: Params) -> Array:
        gradient = np.zeros(at.shape)
        if at.shape[1] > 1:
            gradient[:, 1:] = self._local(at, sums).slope(self._free(coef)).reshape(at[:, 1:].shape)
            gradient[:, 0] = -gradient.sum(axis=1)
        return self.design.natural_gradient(gradient)

    def separating(self, at: Array, sums: Params, unit: float) -> list[list[str]]:
        """For each logit, the predictors with no finite coefficient. A row weighs `unit`."""
        each = zip(self._free(at), _information(sums) / unit, strict=True)
        return [diverging(self.design, *one) if at.shape[1] > 1 else [] for one in each]


def _by_pair(sums: Params) -> Array:
    """(G, K, K, p, p): Σ w·p_k·p_l·z·zᵀ, and 0 where k = l."""
    n_groups, size, p = sums["gradient"].shape
    later, earlier = np.nonzero(np.tri(size, k=-1, dtype=bool))
    blocks = np.zeros((n_groups, size, size, p, p))
    blocks[:, later, earlier] = blocks[:, earlier, later] = sums["pairs"]
    return blocks


def _information(sums: Params) -> Array:
    """Minus Q's Hessian. Its diagonal blocks are sums of the pairs, so 1 − p never cancels."""
    n_groups, size, p = sums["gradient"].shape
    blocks, outcomes = -_by_pair(sums), np.arange(size)
    blocks[:, outcomes, outcomes] = -blocks.sum(axis=2)
    return blocks[:, 1:, 1:].swapaxes(2, 3).reshape(n_groups, (size - 1) * p, (size - 1) * p)
