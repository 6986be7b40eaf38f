"""Stepwise online EM (Cappé and Moulines, 2009): the M-step of a running mean of statistics."""

from dataclasses import replace
from typing import Any

import numpy as np

from minorant.data.source import Source
from minorant.data.table import Table, add_trees
from minorant.models.mixture import predictions
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.passes import MixtureStats, Rows
from minorant.params.trees import Array, Params, tree_map

_PROBE_ROWS = 400  # for each component


def sums_of(stats: MixtureStats) -> Params:
    """The part of `stats` that adds up."""
    return {"counts": stats.family.counts, "family": stats.family.sums, "latent": stats.membership}


def blended(
    model: MixtureModel,
    params: Params,
    past: MixtureStats,
    batch: Rows,
    pace: float,
    rng: np.random.Generator,
) -> MixtureStats:
    """The statistics at `params` of all the rows so far, with the batch's share times `pace`."""
    with np.errstate(invalid="ignore"):
        fresh, loglik = model.e_step(params, batch)
    if not np.isfinite(loglik):
        refuse = predictions.responsibilities_at(model, params)  # the first impossible row
        batch.blocks.reduce(lambda block: len(refuse(block)))
    before, added = past.family.counts.sum(), batch.source.total_weight
    share, total = min(pace * added / (before + added), 1.0), before + added
    old = _recentred(model, past, params, Probes(model, params, batch.source, rng))
    sums = tree_map(
        lambda a, b: total * ((1 - share) / before * a + share / added * b), old, sums_of(fresh)
    )
    return model.statistics(sums["counts"], sums, params, fresh.logliks)


class Probes:
    """Rows drawn from each component at `params`, with the gaps and given columns of `like`."""

    def __init__(
        self,
        model: MixtureModel,
        params: Params,
        like: Source,
        rng: np.random.Generator,
        n_rows: int = _PROBE_ROWS,
    ) -> None:
        self._model, family = model, model.family
        sample = like.subsample(count := n_rows * model.n_components, rng)
        rows = rng.choice(sample.n_rows, count, p=sample.row_weights / sample.total_weight)
        table = Table(sample.values[rows], sample.columns)
        block = table.without_cells(family.modelled_among(table.columns)).block()
        labels = np.minimum(np.arange(len(block.weights)), count - 1) % model.n_components
        drawn = family.draw_missing(params, block, labels, rng).T[:count]
        self._rows = model.rows(replace(table, values=family.recorded(drawn, table)))
        self._shares = (labels == np.arange(model.n_components)[:, None]) / n_rows

    def statistics(self, at: Params, counts: Array) -> MixtureStats:
        """Taken `at` any parameters, as if each component's rows had the weight in `counts`."""
        memberships = self._shares * counts[:, None]
        return self._model.statistics_under(lambda rows: memberships[:, rows], at, self._rows)


def _recentred(model: MixtureModel, past: MixtureStats, params: Params, probes: Probes) -> Any:
    """The sums of `past` as if they had been taken at `params`, which are their M-step.

    Sums are centred on parameters, or are gradients there. The old rows are gone, but the model at
    `params` stands for them, so their sums move as those of rows drawn from it do. Sums that depend
    on no parameter stay exact, and the error in others is the step times the error of the draws.
    """
    counts = past.family.counts
    here, there = (sums_of(probes.statistics(at, counts)) for at in (params, past.family.at))
    return add_trees(sums_of(past), tree_map(np.subtract, here, there))
