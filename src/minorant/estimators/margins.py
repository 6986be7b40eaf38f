"""A fit's classes along one or two columns, for any family.

A margin is the family's own density with the other cells missing. Draws show where it lies.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minorant.data.frames import are_whole
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.families.base import Family
from minorant.families.censored.interval import Interval
from minorant.families.gaussian.redundancy import SetAside
from minorant.families.multinomial import Multinomial
from minorant.families.product import Part, Product
from minorant.kernels.memory import aligned
from minorant.params.trees import Array, Params
from minorant.report.plots import Surface

_DRAWN_CELLS, _MOST_DRAWS, _LEAST_DRAWS = 4_000_000, 20_000, 200
_MESH = np.linspace(-1, 1, 81)
_OUTSIDE = (0.05, 0.5)  # the share of a class that lies outside each outline


@dataclass(frozen=True, eq=False)
class Group:
    """Columns of one family, at `places` among the model's."""

    family: Family
    params: Params
    places: Sequence[int]
    columns: tuple[Column, ...]


class Measure(NamedTuple):
    """A number that has a distribution of its own. It fills the `cells` of a row of its group."""

    label: str
    group: Group
    cells: list[int]
    draws: Array  # (K, m)

    @property
    def place(self) -> int | None:
        """Its column among the model's, unless the data holds only bounds on it."""
        return self.group.places[self.cells[0]] if len(self.cells) == 1 else None

    @property
    def is_discrete(self) -> bool:
        return are_whole(self.draws)

    def standing(self, weights: Array) -> Array:
        """(K,): each class's mean, in standard deviations of the whole from its mean."""
        offsets = self.draws - weights @ self.draws.mean(axis=1)
        return offsets.mean(axis=1) / np.sqrt(weights @ (offsets**2).mean(axis=1))


def groups_of(family: Family, params: Params, columns: Sequence[Column]) -> list[Group]:
    whole = {None: Part(family, list(range(len(columns))))}
    parts = family.parts if isinstance(family, Product) else whole
    return [
        Group(
            part.family,
            params["families"][key] if len(parts) > 1 else params,
            part.columns,
            tuple(columns[j] for j in part.columns),
        )
        for key, part in parts.items()
    ]


def measures_of(groups: Sequence[Group], n_classes: int) -> list[Measure]:
    width = sum(len(group.places) for group in groups)
    count = int(np.clip(_DRAWN_CELLS // (n_classes * width), _LEAST_DRAWS, _MOST_DRAWS))
    labels, rng, found = np.arange(n_classes).repeat(count), np.random.default_rng(0), []
    for group in groups:
        family = group.family
        # A constant or collinear column has no density of its own.
        each = family.redundancy.kept if isinstance(family, SetAside) else range(len(group.places))
        if isinstance(family, Interval):
            choices = [list(each)]
        elif family.named_columns or isinstance(family, Multinomial):
            continue  # a cell's distribution depends on the rest of its row
        else:
            items = family.items(group.params)
            choices = [[j] for j in each if j not in items]
        with suppress(TypeError, ValueError):  # a user's family may not know how to draw
            rows = family.sample(group.params, labels, rng) if choices else np.empty(0)
            for cells in choices:
                label = "–".join(group.columns[j].label for j in cells)
                if np.ptp(draws := rows[:, cells[0]].reshape(n_classes, count)):
                    found.append(Measure(label, group, cells, draws))
    return found


def log_densities(measures: Sequence[Measure], points: Array) -> Array:
    """(K, n): the joint margin of the measures at `points` (measures, n)."""
    total = np.zeros((len(measures[0].draws), points.shape[1]))
    for group in dict.fromkeys(measure.group for measure in measures):
        values = np.full((points.shape[1], len(group.places)), np.nan)
        for measure, own in zip(measures, points, strict=True):
            if measure.group is group:
                values[:, measure.cells] = own[:, None]
        family, block = group.family, Table(values, group.columns).block()
        out = aligned(len(total), len(block.weights))
        family.log_density(family.prepare(group.params), family.encode(block), out)
        total += out[:, : len(values)]
    return total


def surface(pair: Sequence[Measure], k: int) -> Surface:
    """Class k on a mesh along its own axes, which resolves it however small or thin it is."""
    draws = np.array([measure.draws[k] for measure in pair])
    heights = log_densities(pair, draws)[k]
    core = draws[:, heights >= np.quantile(heights, _OUTSIDE[0] / 3)]
    centre, sizes = core.mean(axis=1, keepdims=True), core.std(axis=1, keepdims=True)
    sizes[sizes == 0] = 1
    directions = np.linalg.eigh(np.cov((core - centre) / sizes))[1]
    reach = abs(directions.T @ ((core - centre) / sizes)).max(axis=1, keepdims=True)
    mesh = centre + sizes * (directions @ (reach * np.reshape(np.meshgrid(_MESH, _MESH), (2, -1))))
    mesh = mesh.clip(draws.min(axis=1, keepdims=True), draws.max(axis=1, keepdims=True))
    x, y, z = np.reshape([*mesh, log_densities(pair, mesh)[k]], (3, len(_MESH), -1))
    return Surface(x, y, z, np.quantile(heights, _OUTSIDE))
