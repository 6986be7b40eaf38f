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
from minorant.params.trees import Array, Params, take

if TYPE_CHECKING:
    from minorant.models.mixture.model import MixtureModel, MixtureStats, Rows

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
    reasons: dict[int, str] = {}
    for component, reason, certain in sorted(
        flaws_of(model, stats, data), key=lambda f: -f.certain
    ):
        if component not in reasons and (
            certain or (not reasons and _is_dispensable(model, params, stats, data, component))
        ):
            reasons[component] = reason
    return [f"{_describe(model, params, data, c)} {reason}" for c, reason in reasons.items()]


def worth_of_component(model: "MixtureModel", data: "Rows") -> float:
    """q·log n: what a component of q parameters may gain by chance, or twice BIC's charge."""
    n_rows = data.source.total_weight / data.source.unit_weight
    each = (model.n_parameters + 1) / model.n_components
    return each * math.log(max(n_rows, 2)) * data.source.unit_weight


def _is_dispensable(
    model: "MixtureModel", params: Params, stats: "MixtureStats", data: "Rows", component: int
) -> bool:
    """Whether the other components, refitted, come close to the likelihood of all."""
    if data.source.is_labelled:
        return False  # labels vouch for a small class
    enough = stats.logliks[0] - worth_of_component(model, data)
    others = take(params, np.arange(model.n_components) != component)
    others["weights"] = others["weights"] / others["weights"].sum()
    settings = Settings(tol=0.1, max_iter=100, callback=lambda step: bool(step.loglik > enough))
    smaller = replace(model, n_components=model.n_components - 1)
    return climb(smaller, data, others, settings).loglik > enough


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
