"""Independent columns with one rate each."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from minorant.families.base import Family, Statistics
from minorant.families.linear import Linear
from minorant.families.ratio import RatioFamily
from minorant.params.constraints import Positive
from minorant.params.trees import Array, Params


class Terms(NamedTuple):
    """Slopes and intercepts for the `masked_lines` of a complete block, and of any other."""

    rates: Array
    complete: tuple[Array, Array]
    masked: tuple[Array, Array]

    def of(self, encoded: Linear) -> tuple[Array, Array]:
        return self.complete if len(encoded.lines) == self.rates.shape[1] else self.masked


@dataclass(frozen=True, eq=False)
class Rated(RatioFamily):
    """`rates` (K, d), on which an observed cell x has the log-density slope·x + level + c(x)."""

    entry: ClassVar[str] = "rates"

    def bind_params(self, params: Params) -> Family:
        return replace(self, overall=np.ones(self._given(params).shape[1]))

    @property
    def constraints(self) -> Params:
        return {"rates": Positive()}

    def _normalized(self, rates: Array) -> Array:
        return rates

    def _terms(self, rates: Array, slopes: Array, levels: Array) -> Terms:
        both = np.concatenate([slopes, levels], axis=1)
        return Terms(rates, (slopes, levels.sum(axis=1)), (both, np.zeros(len(rates))))

    def _sums(self, encoded: Linear, resp: Array) -> Params:
        """Of the cells, and of their weights."""
        sums, d = encoded.sums(resp), len(self.overall)
        if len(encoded.lines) > d:
            return {"cells": sums[:, :d], "seen": sums[:, d:]}
        return {"cells": sums, "seen": resp.sum(axis=1)[:, None].repeat(d, axis=1)}

    def _tally(self, stats: Statistics) -> tuple[Array, Array]:
        return stats.sums["cells"], stats.sums["seen"]

    def locations(self, params: Params) -> Array:
        return np.sqrt(params["rates"] / self.overall)
