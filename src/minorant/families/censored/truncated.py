"""Values that are recorded only if they fall within a window."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.base import Outcomes
from minorant.families.censored.bounded import Bounded
from minorant.params.trees import Array, Params

_ATTEMPTS = 30  # draws of the base, which together take less time than one inversion


@dataclass(frozen=True, eq=False)
class Truncated(Bounded):
    """One column whose values are recorded only within a range.

    Each component is truncated by itself, so the weights are shares of the recorded rows.

    Parameters
    ----------
    base : a Gaussian, log-normal, exponential, gamma, Weibull or Poisson, as an object or by name.
        The entries are its own, with d = 1.
    lower, upper : the limits, which are included. None is no limit.
    """

    lower: float | None = None
    upper: float | None = None

    @property
    def _window(self) -> tuple[float, float]:
        for limit in self.lower, self.upper:
            if not (limit is None or isinstance(limit, Real)):
                raise ValueError(f"the limits of Truncated are numbers or None, not {limit!r}")
        lower = -math.inf if self.lower is None else float(self.lower)
        upper = math.inf if self.upper is None else float(self.upper)
        if self._law.is_discrete:
            lower, upper = np.ceil(lower), np.floor(upper)
        is_positive = self._law.is_logged or self._law.is_discrete
        if not lower < upper or (is_positive and upper <= 0):
            raise ValueError(
                f"lower={self.lower} and upper={self.upper} leave no range of {self._name} values"
            )
        return lower, upper

    def bind(self, source: Source) -> Self:
        if len(source.columns) > 1:
            raise ValueError(
                f"Truncated takes one column, but it is given {len(source.columns)}: name each "
                f"in a dict, as in family={{{source.columns[0].name!r}: Truncated(...)}}"
            )
        return super().bind(source)

    def _bounds(self, values: Array, columns: tuple[Column, ...]) -> tuple[Array, Array]:
        return values[0], values[0]

    def _refuse(self, block: Block) -> None:
        lower, upper = self._window
        block.refuse(block.values < lower, f"it is below the truncation at {lower:.15g}")
        block.refuse(block.values > upper, f"it is above the truncation at {upper:.15g}")
        self._refuse_outside_support(block, True)

    def _how_lost(self, rows: Table) -> str:
        return "has run away beyond the truncation, where the data cannot place it"

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """The base's draws. Those that keep missing the window come from the slower inversion."""
        drawn, strays = np.empty((len(labels), 1)), np.arange(len(labels))
        for _ in range(_ATTEMPTS):
            drawn[strays] = tried = self.inner.sample(params, labels[strays], rng)
            strays = strays[(tried != tried.clip(*self._window))[:, 0]]
            if not len(strays):
                return drawn
        shapes = self.prepare(params).shapes[labels[strays]]
        drawn[strays, 0] = self._quantiles(shapes, rng.logistic(size=len(strays)))
        return drawn

    def outcomes(self, table: Table) -> Outcomes | None:
        if (outcomes := self.inner.outcomes(table)) is None:
            return None
        lower, upper = self._window
        most = math.log(upper - max(lower, 0) + 1)
        return outcomes._replace(log_count=np.minimum(outcomes.log_count, most))

    @property
    def title(self) -> str:
        return "{} truncated to [{:g}, {:g}]".format(self._name, *self._window)
