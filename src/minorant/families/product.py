"""Mixed columns: a product of families, each on its own columns."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.base import Evidence, Family, Flaw, Item, Outcomes, Statistics
from minorant.kernels.memory import Scratch
from minorant.params.trees import Array, Params

_scratch = Scratch()


class Part(NamedTuple):
    """A family, and the positions of the columns that it is given."""

    family: Family
    columns: list[int]


@dataclass(frozen=True, eq=False)
class Product(Family):
    """Groups of columns that are independent within a component.

    Each part has its entries under `families[key]`, except that a lone part keeps them flat.
    `remarks` are notices about the choice of the parts.
    """

    parts: dict[Hashable, Part]
    remarks: Sequence[str] = ()

    def _join(self, entries: Params) -> Params:
        """The product's entries, from those of some or all of the parts."""
        if len(self.parts) == 1:
            return next(iter(entries.values()), {})
        entries = {key: own for key, own in entries.items() if own}
        return {"families": entries} if entries else {}

    def _own(self, params: Params, key: Hashable) -> Params:
        return params if len(self.parts) == 1 else params.get("families", {}).get(key, {})

    def _with_params(self, params: Params) -> Iterator[tuple[Hashable, Family, list[int], Params]]:
        for key, (family, columns) in self.parts.items():
            yield key, family, columns, self._own(params, key)

    def _with_stats(self, stats: Statistics) -> Iterator[tuple[Hashable, Family, Statistics]]:
        for key, family, _, at in self._with_params(stats.at):
            yield key, family, Statistics(stats.counts, stats.sums[key], at, stats.n_components)

    def _with_families(self, families: Mapping[Hashable, Family]) -> "Product":
        changed = {key: Part(family, self.parts[key].columns) for key, family in families.items()}
        return replace(self, parts=self.parts | changed)

    def bind(self, source: Source) -> Family:
        return self._with_families(
            {key: f.bind(source.select(columns)) for key, (f, columns) in self.parts.items()}
        )

    def modelled_among(self, columns: Sequence[Column]) -> list[Hashable]:
        return [
            name
            for family, chosen in self.parts.values()
            for name in family.modelled_among([columns[j] for j in chosen])
        ]

    def bind_params(self, params: Params) -> Family:
        return self._with_families(
            {key: family.bind_params(own) for key, family, _, own in self._with_params(params)}
        )

    def with_prior(self, prior: Any, n_components: int) -> Family:
        """A dict gives priors by key. Any other prior goes to each part that can take it."""
        if isinstance(prior, Mapping):
            if unknown := [key for key in prior if key not in self.parts]:
                raise ValueError(f"prior names {unknown}, but the families are {list(self.parts)}")
            return self._with_families(
                {key: self.parts[key].family.with_prior(prior[key], n_components) for key in prior}
            )
        families, refusals = {}, []
        for key, part in self.parts.items():
            try:
                families[key] = part.family.with_prior(prior, n_components)
            except ValueError as refusal:
                refusals.append(str(refusal))
        if not families:
            raise ValueError("; ".join(dict.fromkeys(refusals)))
        return self._with_families(families)

    @property
    def constraints(self) -> Params:
        return self._join({key: part.family.constraints for key, part in self.parts.items()})

    def blank(self, n_components: int) -> Params:
        return self._join({key: p.family.blank(n_components) for key, p in self.parts.items()})

    def _revise(self, given: Params, revise: Callable[[Family, Params], Params]) -> Params:
        """Entries that belong to no part are left for the model to judge."""
        revised = self._join(
            {key: revise(family, own) for key, family, _, own in self._with_params(given) if own}
        )
        if len(self.parts) == 1 or not revised:
            return revised or given
        return given | {"families": given["families"] | revised["families"]}

    def read(self, given: Params, n_components: int) -> Params:
        return self._revise(given, lambda family, own: family.read(own, n_components))

    def conform(self, given: Params) -> Params:
        return self._revise(given, lambda family, own: family.conform(own))

    def project(self, params: Params, n_components: int) -> Params:
        projected = {
            key: own | family.project(own, n_components)
            for key, family, _, own in self._with_params(params)
        }
        return self._join(projected)

    def encode(self, block: Block) -> list[Any]:
        return [family.encode(block.select(columns)) for family, columns in self.parts.values()]

    def row_footprint(self, n_columns: int) -> int:
        return sum(family.row_footprint(len(columns)) for family, columns in self.parts.values())

    def prepare(self, params: Params) -> list[Any]:
        return [family.prepare(own) for _, family, _, own in self._with_params(params)]

    def log_density(self, prepared: list[Any], encoded: list[Any], out: Array) -> list[Any]:
        memos: list[Any] = []
        for part, ready, cells in zip(self.parts.values(), prepared, encoded, strict=True):
            term = _scratch(*out.shape) if memos else out
            memos.append(part.family.log_density(ready, cells, term))
            if term is not out:
                out += term
        return memos

    def accumulate(
        self, prepared: list[Any], encoded: list[Any], resp: Array, memo: list[Any]
    ) -> Params:
        return {
            key: part.family.accumulate(prepared[i], encoded[i], resp, memo[i])
            for i, (key, part) in enumerate(self.parts.items())
        }

    def sweep(self, prepared: list[Any], encoded: list[Any], *rest: Array) -> Params | None:
        (key, part), *others = self.parts.items()
        sums = None if others else part.family.sweep(prepared[0], encoded[0], *rest)
        return sums and {key: sums}

    def update(self, stats: Statistics) -> Params:
        return self._join({key: f.update(own) for key, f, own in self._with_stats(stats)})

    def halve(self, before: Params, after: Params) -> Params:
        parts = self._with_params(before)
        return self._join({key: f.halve(own, self._own(after, key)) for key, f, _, own in parts})

    def first_update(self, stats: Statistics) -> Params:
        return self._join({key: f.first_update(own) for key, f, own in self._with_stats(stats)})

    def smoothed(self, stats: Statistics, unit: float) -> Params:
        return self._join({key: f.smoothed(own, unit) for key, f, own in self._with_stats(stats)})

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        return sum(
            family.expected_loglik(self._own(params, key), own)
            for key, family, own in self._with_stats(stats)
        )

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        gradients = {
            key: family.expected_gradient(self._own(params, key), own)
            for key, family, own in self._with_stats(stats)
        }
        return self._join(gradients)

    def log_prior(self, params: Params) -> Array | None:
        each = [family.log_prior(own) for _, family, _, own in self._with_params(params)]
        terms = [term for term in each if term is not None]
        return np.sum(terms, axis=0) if terms else None

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        def narrowed(columns: list[int]) -> Evidence:
            return evidence._replace(rows=lambda c: evidence.rows(c).select(columns))

        return [
            flaw
            for key, family, own in self._with_stats(stats)
            for flaw in family.flaws(own, narrowed(self.parts[key].columns))
        ]

    def divergences(self, stats: Statistics, unit: float) -> list[str]:
        return [why for _, f, own in self._with_stats(stats) for why in f.divergences(own, unit)]

    def features(self, table: Table) -> Array:
        return np.hstack([f.features(table.select(columns)) for f, columns in self.parts.values()])

    def locations(self, params: Params) -> Array:
        return np.hstack([family.locations(own) for _, family, _, own in self._with_params(params)])

    def _in_drawing_order(self, params: Params) -> list[tuple[Hashable, Family, list[int], Params]]:
        """Parts that take columns as given come last, when the others have supplied them."""
        return sorted(self._with_params(params), key=lambda part: len(part[1].named_columns))

    def _fill(
        self, params: Params, block: Block, fill: Callable[[Family, Params, Block], Array]
    ) -> Array:
        """Each part sees the cells filled so far."""
        block = replace(block, values=block.values.copy())
        for _, family, columns, own in self._in_drawing_order(params):
            if not (part := block.select(columns)).complete:
                block.values[columns] = fill(family, own, part)
        return block.values

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        return self._fill(params, block, lambda family, own, part: family.impute(own, part, resp))

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        return self._fill(
            params, block, lambda f, own, part: f.draw_missing(own, part, labels, rng)
        )

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        (family, columns), *others = self.parts.values()
        if not others and columns == sorted(columns):
            return family.sample(params, labels, rng)
        cells: dict[int, Array] = {}
        for _, family, columns, own in self._in_drawing_order(params):
            if 0 < len(family.named_columns) == len(cells.keys() & columns):
                given = _block_of(family, [cells.get(j, np.nan * labels) for j in columns])
                lines = family.draw_missing(own, given, labels, rng)
            else:
                lines = family.sample(own, labels, rng).T
            cells.update(zip(columns, lines, strict=True))
        return np.stack([cells[j] for j in sorted(cells)]).T

    def mean_responses(self, params: Params, block: Block) -> list[Array]:
        return [
            means
            for _, family, columns, own in self._with_params(params)
            for means in family.mean_responses(own, block.select(columns))
        ]

    def recorded(self, drawn: Array, like: Table) -> Array:
        cells = super().recorded(drawn, like)
        for family, columns in self.parts.values():
            cells[:, columns] = family.recorded(drawn[:, columns], like.select(columns))
        return cells

    def items(self, params: Params) -> dict[int, Item]:
        found = {
            columns[j]: item
            for _, family, columns, own in self._with_params(params)
            for j, item in family.items(own).items()
        }
        return dict(sorted(found.items()))

    def outcomes(self, table: Table) -> Outcomes | None:
        each = [family.outcomes(table.select(columns)) for family, columns in self.parts.values()]
        discrete = [outcomes for outcomes in each if outcomes is not None]
        if len(discrete) < len(each):
            return None
        return Outcomes(
            np.hstack([outcomes.given for outcomes in discrete]),
            np.sum([outcomes.log_count for outcomes in discrete], axis=0),
        )

    @property
    def title(self) -> str:
        return " × ".join(dict.fromkeys(part.family.title for part in self.parts.values()))

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        return [
            line
            for _, family, chosen, own in self._with_params(params)
            for line in family.describe(own, [columns[j] for j in chosen])
        ]

    def subjects(self, params: Params, columns: Sequence[Column]) -> Params:
        return self._join(
            {
                key: family.subjects(own, [columns[j] for j in chosen])
                for key, family, chosen, own in self._with_params(params)
            }
        )

    def notices(self) -> list[str]:
        return [*self.remarks, *(n for part in self.parts.values() for n in part.family.notices())]


def _block_of(family: Family, lines: list[Array]) -> Block:
    """A family that names all its columns has them in that order."""
    names = [*family.modelled_columns, *family.named_columns]
    columns = tuple(map(Column, names if family.modelled_columns else range(len(lines))))
    return Block(np.array(lines), np.ones(len(lines[0])), range(len(lines[0])), columns, False)
