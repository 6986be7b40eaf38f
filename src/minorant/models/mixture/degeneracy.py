"""The verdict on a mixture: the family's flaws, less those of components that the fit needs."""

import math
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from minorant.data.distinct import group_rows
from minorant.data.source import Block
from minorant.data.table import Table
from minorant.engine.loop import Settings, climb
from minorant.families.base import Evidence, Flaw
from minorant.params.trees import Array, Params

if TYPE_CHECKING:
    from minorant.models.mixture.model import MixtureModel
    from minorant.models.mixture.passes import MixtureStats, Rows

_EMPTY = 1e-6  # rows
_NAMED_ROWS = 8


def flaws_of(model: "MixtureModel", stats: "MixtureStats", data: "Rows") -> list[Flaw]:
    """The flaws of the components of a mixture, or of a stack."""
    sizes = stats.family.counts / data.source.unit_weight

    @cache
    def responsibilities() -> Array:
        return model.responsibilities(stats.family.at, model.rows(data.source.preview, keep=False))

    def rows(component: int) -> Table:
        return replace(data.source.preview, weights=responsibilities()[:, component] + 1e-300)

    flaws = model.family.flaws(stats.family, Evidence(sizes, rows))
    return [Flaw(c, "is empty") for c in np.flatnonzero(sizes < _EMPTY).tolist()] + flaws


def degeneracies(
    model: "MixtureModel", params: Params, stats: "MixtureStats", data: "Rows"
) -> list[str]:
    flaws = flaws_of(model, stats, data)
    found = [flaw for flaw in flaws if flaw.certain] or [
        flaw for flaw in flaws if dispensable(model, stats, data, [flaw.component], 100)[0]
    ]
    reasons = {flaw.component: flaw.reason for flaw in reversed(found)}
    return [f"{_describe(model, params, data, c)} {reasons[c]}" for c in sorted(reasons)]


def worth_of_component(model: "MixtureModel", data: "Rows") -> float:
    """q·log n: what a component of q parameters may gain by chance, or twice BIC's charge."""
    n_rows = data.source.total_weight / data.source.unit_weight
    each = (model.n_parameters + 1) / model.n_components
    return each * math.log(max(n_rows, 2)) * data.source.unit_weight


def dispensable(
    model: "MixtureModel", stats: "MixtureStats", data: "Rows", components: list[int], n_steps: int
) -> Array:
    """For each of a stack's `components`, whether its mixture does nearly as well without it.

    The other components get `n_steps` of EM to take over its rows.
    """
    if data.source.is_labelled:  # labels vouch for a small class
        return np.zeros(len(components), dtype=bool)
    size = model.n_components
    mixtures, places = np.divmod(components, size)
    slots = np.arange(size - 1)
    others = (mixtures * size)[:, None] + slots + (slots >= places[:, None])
    # As a start, so that no level is left with probability 0 in all of them.
    stack = model.reordered(model.start_from(stats), others)
    enough = stats.logliks[mixtures] - worth_of_component(model, data)
    settings = Settings(
        tol=0.1,
        max_iter=n_steps,
        accelerate=False,
        callback=lambda step: bool((step.stats.logliks > enough).all()),
    )
    return (
        climb(replace(model, n_components=size - 1), data, stack, settings).stats.logliks > enough
    )


def _describe(model: "MixtureModel", params: Params, data: "Rows", component: int) -> str:
    """A component by the rows that it holds, which unlike its number mean something to users."""
    _, posterior = model.posterior_at(params)

    def members(block: Block) -> tuple[int, list[int], Array]:
        mine = np.flatnonzero(posterior(model.encode(block)).resp[component] > block.weights / 2)
        values = block.values.T[mine]
        distinct = values[group_rows(values)[0][:2]] if len(mine) else values
        return len(mine), [block.rows[i] for i in mine[:_NAMED_ROWS]], distinct

    count, places, distinct = data.source.blocks(4096, members).reduce(
        lambda found: found,
        lambda a, b: (a[0] + b[0], (a[1] + b[1])[:_NAMED_ROWS], np.concatenate([a[2], b[2]])),
    )
    if count <= 1:
        return f"a component whose only support is row {places[0]}" if count else "a component"
    kind = "identical rows" if len(group_rows(distinct)[0]) == 1 else "rows"
    listed = ", ".join(map(str, places)) + (", …" if count > len(places) else "")
    return f"a component on {count} {kind} ({listed})"
