"""What a fitted mixture says about rows, through the same pass as its E-step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minorant.data.source import Source
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.passes import Encoded, Rows, impossible_row
from minorant.params.trees import Array, Params


class Overlap(NamedTuple):
    """Weighted totals over the rows."""

    loglik: float
    entropy: float  # of the posterior
    doubt: float  # −log of the largest posterior


def loglik(model: MixtureModel, params: Params, data: Rows) -> float:
    _, posterior = model.posterior_at(params)
    total = float(data.blocks.reduce(lambda block: posterior(block).totals[0, -1]))
    return -np.inf if np.isnan(total) else total  # padding gives 0·∞ after an impossible row


def probabilities(model: MixtureModel, params: Params, data: Rows) -> Array:
    responsibilities = responsibilities_at(model, params)
    return data.blocks.collect(lambda block: responsibilities(block).T)


def mean_responses(model: MixtureModel, params: Params, source: Source) -> Array:
    """(n, R, K): the mean of each regression's response in each component."""
    blocks = source.blocks(model.block_size(source), lambda block: block)
    return blocks.collect(
        lambda b: np.stack([m.T for m in model.family.mean_responses(params, b)], 1)
    )


def overlap(model: MixtureModel, params: Params, data: Rows) -> Overlap:
    _, posterior = model.posterior_at(params)

    def add_up(block: Encoded) -> Array:
        resp, _, totals, _ = posterior(block)
        weights, resp = block.weights[: len(block.rows)], resp[:, : len(block.rows)]
        logs = np.log(np.maximum(resp / weights, 1e-300))
        return np.array([totals[0, -1], -(resp * logs).sum(), -weights @ logs.max(axis=0)])

    return Overlap(*data.blocks.reduce(add_up).tolist())


def responsibilities_at(model: MixtureModel, params: Params) -> Callable[[Encoded], Array]:
    """The function from a block to its (K, B) responsibilities, which refuses impossible rows."""
    _, posterior = model.posterior_at(params)

    def responsibilities(block: Encoded) -> Array:
        resp, row_loglik, totals, _ = posterior(block)
        if not np.isfinite(totals[0, -1]):
            raise impossible_row(block, row_loglik[0])
        return resp

    return responsibilities
