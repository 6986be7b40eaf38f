"""How well a mixture fits discrete data: overall, and for each pair of items."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from minorant.data.distinct import distinct_rows, group_rows
from minorant.data.source import Block, Source
from minorant.families.base import Item
from minorant.models.mixture import predictions
from minorant.models.mixture.model import MixtureModel
from minorant.params.trees import Array, Params


@dataclass(frozen=True)
class ChiSquared:
    """A statistic that is near χ² with `df` degrees of freedom if the model holds.

    `df` is infinite for unbounded counts. There is no p-value then, nor if `df` is not above 0.
    """

    statistic: float
    df: float
    p_value: float

    @classmethod
    def of(cls, statistic: float, df: float) -> "ChiSquared":
        from scipy.special import chdtrc

        return cls(statistic, df, float(chdtrc(df, statistic)) if 0 < df < np.inf else np.nan)

    def __float__(self) -> float:
        return self.statistic


class Divergence(NamedTuple):
    kl: float  # of the model from the empirical distribution, for each row
    df: float  # of the empirical distribution


class Pair(NamedTuple):
    """Two items, and how far their two-way table is from the model's."""

    first: Hashable
    second: Hashable
    residual: float  # chi2 over df
    chi2: float
    df: int
    association: float  # Cramér's V in the data: 0 for independent items, 1 for copies


def divergence(model: MixtureModel, params: Params, table: Source) -> Divergence:
    """Rows are compared with those that have the same gaps, trials and covariates."""
    if model.family.outcomes(table.preview.take(np.arange(1))) is None:
        raise ValueError(
            f"the empirical distribution can be compared only with a discrete model, and this is "
            f"{model.family.title}"
        )
    rows = distinct_rows(table.without_weightless_rows())
    outcomes, weights = model.family.outcomes(rows), rows.row_weights
    assert outcomes is not None
    covariates = rows.values[:, [c.name in model.membership.named_columns for c in rows.columns]]
    firsts, strata = group_rows(np.hstack([np.isnan(rows.values), outcomes.given, covariates]))
    saturated = weights @ np.log(weights / np.bincount(strata, weights)[strata])
    loglik = predictions.loglik(model, params, model.rows(rows, keep=False))
    kl = max(float(saturated - loglik), 0.0) / rows.total_weight
    return Divergence(kl, free_cells(outcomes.log_count[firsts]))


def free_cells(log_counts: Array) -> float:
    """The degrees of freedom of distributions over so many outcomes: a whole number, or ∞."""
    with np.errstate(over="ignore"):
        total = np.expm1(log_counts).sum()
    return round(total) if total < np.inf else np.inf


def bivariate_residuals(model: MixtureModel, params: Params, table: Source) -> list[Pair]:
    """Pearson's χ² of each two-way table of items, over the rows that have both.

    The expected counts are those of independence within each class.
    """
    items = model.family.items(params)
    if len(items) < 2:
        raise ValueError("bivariate residuals need two or more categorical or Bernoulli columns")
    ends = np.cumsum([len(item.values) for item in items.values()])
    spans = {j: slice(end - len(items[j].values), end) for j, end in zip(items, ends, strict=True)}
    observed = _two_way_counts(model, items, table)
    probs = np.hstack([item.probs for item in items.values()])
    shares = (probs.T * params["weights"]) @ probs
    pairs = []
    for i, j in combinations(items, 2):
        counts = observed[spans[i], spans[j]]
        n_rows, df = counts.sum(), (len(counts) - 1) * (counts.shape[1] - 1)
        if n_rows and df:
            chi2 = _pearson(counts, n_rows * shares[spans[i], spans[j]])
            apart = _pearson(counts, np.outer(counts.sum(axis=1), counts.sum(axis=0)) / n_rows)
            association = float(np.sqrt(apart / (n_rows * (min(counts.shape) - 1))))
            names = table.columns[i].name, table.columns[j].name
            pairs.append(Pair(*names, chi2 / df, chi2, df, association))
    return pairs


def _pearson(counts: Array, expected: Array) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.nansum((counts - expected) ** 2 / expected))


def _two_way_counts(model: MixtureModel, items: dict[int, Item], table: Source) -> Array:
    """The weight of each pair of levels, for the levels of all items end to end."""
    lines = np.repeat(list(items), [len(item.values) for item in items.values()])
    levels = np.concatenate([item.values for item in items.values()])[:, None]

    def add_up(block: Block) -> Array:
        model.encode(block)  # refuses a level that the fit did not see
        indicators = (block.values[lines] == levels).astype(float)
        return (indicators * block.weights) @ indicators.T

    return table.merged.blocks(2048, lambda block: block).reduce(add_up)
