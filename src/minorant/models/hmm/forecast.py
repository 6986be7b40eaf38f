"""What a hidden Markov model expects of the steps after a sequence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minorant.data.frames import decoded_rows
from minorant.data.sequences import Sequences
from minorant.data.table import Table
from minorant.models.hmm.model import HiddenMarkovModel
from minorant.params.trees import Array, Params

_DRAWS = 100_000  # for the quantiles of each step: a 95% quantile is then good to 0.01 sd


@dataclass(frozen=True)
class Forecast:
    """For each of h steps: the `probabilities` (h, K) of the states, and the row's `mean` (h, d).

    A category has its mode for a mean. `quantiles[q]` is (h, d), and NaN in columns of text.
    """

    probabilities: Array
    mean: Any
    quantiles: dict[float, Array]


def forecast(
    model: HiddenMarkovModel,
    params: Params,
    past: Sequences,
    future: Table,
    levels: Sequence[float],
) -> Forecast:
    """`future` holds only the columns that the model takes as given."""
    whole = replace(past, values=np.concatenate([past.values, future.values]))
    probabilities = model.filtered(params, model.rows(whole, keep=False))[past.n_rows :].copy()
    block = future.block()
    resp = np.pad(probabilities, ((0, len(block.weights) - future.n_rows), (0, 0)), mode="edge")
    means = model.family.impute(params, block, np.ascontiguousarray(resp.T)).T[: future.n_rows]

    def quantiles_at(step: int) -> Array:
        copies = future.take(np.full(_DRAWS, step)).block()
        marks = (np.arange(len(copies.weights)) + 0.5) / len(copies.weights)
        states = probabilities[step].cumsum()[:-1].searchsorted(marks)
        # With one seed for all the steps, their quantiles differ only as their laws do.
        drawn = model.family.draw_missing(params, copies, states, np.random.default_rng(0))
        return np.quantile(drawn, levels, axis=1, method="inverted_cdf")

    found: Any = np.stack([*map(quantiles_at, range(future.n_rows))], axis=1) if len(levels) else []
    are_text = [bool(column.levels) for column in future.columns]
    return Forecast(
        probabilities,
        decoded_rows(means, future.columns, past.library),
        {level: np.where(are_text, np.nan, q) for level, q in zip(levels, found, strict=True)},
    )
