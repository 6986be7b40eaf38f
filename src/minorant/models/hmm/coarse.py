"""A start from the whole of long sequences, whose faint or rare regimes a sample would miss.

The averages over windows of time are a short sequence in which such regimes are plain.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from minorant.data.sequence_input import as_sequences
from minorant.data.sequences import Sequences
from minorant.engine.loop import Settings
from minorant.families.gaussian.family import Gaussian
from minorant.models.hmm.chain import Chain
from minorant.models.mixture.fit import fit_mixture, start_from_partition
from minorant.models.mixture.passes import Rows
from minorant.models.mixture.plan import Effort, Plan
from minorant.params.trees import Array, Params

_WINDOWS = 4000  # so few that their own search needs no sample
_LEAST_WIDTH = 4
_MOST_CELLS = 4_000_000  # of features; beyond them, a window is judged by some of its rows
_PLAN = Plan(effort=Effort(more_starts=8, moves=8))
_SETTINGS = Settings(tol=1e-2, max_iter=100)


def coarse_start(model: Any, data: Rows, rng: np.random.Generator) -> Params | None:
    """From the best path through the windows. Short sequences and brief regimes give none."""
    table: Any = data.source
    width, size = max(-(-table.n_rows // _WINDOWS), _LEAST_WIDTH), model.n_components
    if not isinstance(table, Sequences) or table.lengths.mean() < 2 * width:
        return None
    counts = np.maximum(table.lengths // width, 1)
    windows = table.steps * counts.repeat(table.lengths) // table.lengths.repeat(table.lengths)
    windows += (counts.cumsum() - counts).repeat(table.lengths)
    if not (averages := _averages(model, table, windows)) or counts.sum() < 2 * size:
        return None

    coarse = replace(model, family=Gaussian("EEI"), prior=None, membership=Chain())
    coarse, rows = coarse.bind(as_sequences(np.column_stack(averages), lengths=counts))
    path = coarse.likeliest(fit_mixture(coarse, rows, _PLAN, _SETTINGS, rng).params, rows)
    unvisited = np.setdiff1d(np.arange(size), path)
    path[rng.choice(len(path), len(unvisited), replace=False)] = unvisited

    places = np.asarray(table.places)
    states = np.zeros(places.max() + 1, dtype=np.intp)
    states[places] = path[windows]
    start = start_from_partition(model, data, states)
    stats = model.statistics_under(lambda at: states[at] == np.arange(size)[:, None], start, data)
    return start | model.membership.start_from(stats.membership, spare=1 / table.n_rows)


def _averages(model: Any, table: Sequences, windows: Array) -> list[Array]:
    """The level and the spread of each feature in each window, where those persist."""
    n_cells = table.n_rows * model.family.features(table.preview).shape[1]
    rows = np.arange(0, table.n_rows, -(-n_cells // _MOST_CELLS))
    n_windows, averages = windows[-1] + 1, []
    for feature in model.family.features(table.take(rows)).T:
        is_seen = np.isfinite(feature)
        values, owners = feature[is_seen].astype(float), windows[rows[is_seen]]
        counts = np.bincount(owners, minlength=n_windows)
        counts = np.where(counts > 0, counts, np.nan)
        levels = np.bincount(owners, values, n_windows) / counts
        averages.append(levels)
        if len(np.unique(values[:_WINDOWS])) > 2:  # or else the level tells the spread
            averages.append(np.bincount(owners, abs(values - levels[owners]), n_windows) / counts)
    return list(filter(_persists, averages))


def _persists(series: Array) -> bool:
    """Whether neighbours are more alike than chance or rounding would make them."""
    if len(seen := series[~np.isnan(series)]) < 2 or np.ptp(seen) <= 1e-12 * abs(seen).max():
        return False
    centred = seen - seen.mean()
    return bool(centred[1:] @ centred[:-1] > 3 * (centred @ centred) / np.sqrt(len(seen)))
