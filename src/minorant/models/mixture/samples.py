"""The rows that a search runs on. In each of these tables, a row of the data has weight 1."""

from dataclasses import replace

import numpy as np

from minorant.data.distinct import merge_repeats
from minorant.data.source import Source
from minorant.data.table import Table
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.passes import Encoded, Rows
from minorant.params.trees import Params

_MOST_COLUMNS = 40  # that the sizes allow for
_STRAY = 20.0  # how far below nearly all of a sample a row's log-likelihood shows a missed cluster


def scouting_size(model: MixtureModel, source: Source) -> int:
    """Enough rows to find well separated components of like sizes."""
    return max(1500, 15 * model.n_components * (min(len(source.columns), _MOST_COLUMNS) + 1))


def search_size(model: MixtureModel, source: Source) -> int:
    """Enough rows that 1% of them is no small component."""
    return max(
        500 * (min(len(source.columns), _MOST_COLUMNS) + 1), 2 * scouting_size(model, source)
    )


def draw(source: Source, n_rows: int, rng: np.random.Generator) -> Table:
    """A sample, or all the rows if there are no more.

    Sorted and merged, they do not depend on the order of the data or on how it counts repeats.
    """
    sample = source.subsample(n_rows, rng)
    # A drawn row counts as one, or chance patterns in the sample would pass for clusters.
    unit = source.unit_weight if source.n_rows <= n_rows else source.total_weight / n_rows
    weights = sample.row_weights / unit
    if source.n_rows > n_rows:
        weights = np.rint(weights)
    return replace(merge_repeats(replace(sample, weights=weights)), row_numbers=None)


def with_strays(sample: Table, model: MixtureModel, params: Params, data: Rows) -> Table | None:
    """The sample and some rows that `params` explain far worse than it, if there are any."""
    logliks = model.row_loglik(params, model.rows(sample, keep=False))
    low, middle = np.quantile(logliks, [0.02, 0.5])
    bar, most = low - _STRAY - 2 * (middle - low), max(sample.n_rows // 10, 1)
    _, posterior = model.posterior_at(params)

    def strays_in(block: Encoded) -> list[int]:
        found = np.flatnonzero(posterior(block).row_loglik[0, : len(block.rows)] < bar)
        return [block.rows[i] for i in found[:most]]

    places = data.blocks.reduce(strays_in, lambda a, b: (a + b)[:: 1 + len(a + b) // (2 * most)])
    if not places:
        return None
    strays = data.source.at_places(np.array(places))
    return replace(
        sample,
        values=np.concatenate([sample.values, strays.values]),
        weights=np.append(sample.row_weights, np.ones(len(places))),
        labels=np.r_[sample.labels, strays.labels] if sample.is_labelled else None,
    )
