"""The Bernoulli family."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minorant.data.checks import require_observed
from minorant.data.source import Column, Source
from minorant.families.base import Family
from minorant.families.items import Items
from minorant.families.ratio import TwoOutcomes
from minorant.params.trees import Array, Params


@dataclass(frozen=True, eq=False)
class Bernoulli(TwoOutcomes, Items):
    """Independent columns of 0 and 1, booleans, or text with two levels.

    `probs` (K, d) are those of 1, of True, or of the level that sorts last.
    """

    def bind(self, source: Source) -> Family:
        require_observed(source)
        for column in source.columns:
            if len(levels := column.levels or ()) > 2:
                raise ValueError(
                    f"{column} has {len(levels)} levels, such as {list(levels[:3])}: a Bernoulli "
                    "column has two, and the categorical family takes more"
                )
        failures = np.array([_success(column)[0] - 1.0 for column in source.columns])
        bound = self._with(np.clip(source.profile.mean - failures, 0, 1), failures)
        source.blocks(4096, bound.encode).reduce(len, max)
        return bound

    def bind_params(self, params: Params) -> Family:
        d = self._given(params).shape[1]
        return self._with(np.full(d, 0.5), np.zeros(d))

    def _with(self, successes: Array, failures: Array) -> "Bernoulli":
        cells = failures[:, None] + np.arange(2)
        return replace(self, overall=self._overall_from(successes), cells=cells)

    def _support_of(self, j: int) -> str:
        return "a Bernoulli cell is 0 or 1, and the categorical family takes any codes"

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        labels = [f"{column.label} = {_success(column)[1]}" for column in columns]
        return list(zip(labels, params["probs"].T, strict=True))


def _success(column: Column) -> tuple[int, Any]:
    """The cell that counts as 1, and its level. A column's only level does, unless it is False."""
    levels = column.levels or (0, 1)
    if len(levels) == 2:
        return 1, levels[1]
    return (0, levels[0]) if levels[0] else (1, True)
