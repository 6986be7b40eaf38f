"""What a regression needs of its response: a distribution, with its link and its update.

Coefficients here are standard (see `Design`): `at` (C, p) are those of the pass, and `coef` any.
`params` holds the response's own entries, if it has some.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from minorant.data.design import Design
from minorant.data.source import Block
from minorant.data.table import Table
from minorant.families.base import Evidence, Flaw, Statistics
from minorant.families.linear import Linear
from minorant.params.trees import Array, Params


class Cells(NamedTuple):
    """A block, in whose rows with no response all of these are 0."""

    linear: Linear  # the predictors z and the offset
    y: Array
    sizes: Array  # the trials, or 1
    constants: Array  # of the log-density


class Response(ABC):
    """The methods that are not abstract suit a response with no entries of its own."""

    @abstractmethod
    def constants(self, y: Block, sizes: Array) -> Array:
        """(B,), from the block of the response alone. Refuses impossible cells."""

    @abstractmethod
    def linked(self, y: Array, sizes: Array) -> Array:
        """The response on the scale of the linear predictor, kept finite."""

    @abstractmethod
    def mean(self, predictors: Array, sizes: Array) -> Array: ...

    @abstractmethod
    def draw(self, means: Array, sizes: Array, params: Params, rng: np.random.Generator) -> Array:
        """`params` has an entry for each row."""

    @abstractmethod
    def log_density(self, params: Params, cells: Cells, predictors: Array) -> Any:
        """In place of the `predictors` (C, B). Returns the memo."""

    @abstractmethod
    def accumulate(self, cells: Cells, resp: Array, memo: Any) -> Params: ...

    @abstractmethod
    def update(self, at: Array, stats: Statistics) -> tuple[Array, Params]:
        """The step in the coefficients, and the other entries."""

    @abstractmethod
    def expected(
        self, coef: Array, params: Params, at: Array, sums: Params
    ) -> tuple[float, Params]:
        """Q and its gradient."""

    def centred(self, cells: Cells) -> Cells:
        """Cells with the same likelihood, in which the pass has less to round."""
        return cells

    def scaled(self, y: Table, variance: float) -> "Response":
        """A copy for the responses `y`, which have that variance about one regression."""
        return self

    @property
    def unit(self) -> float:
        """A large change in the linear predictor."""
        return 1.0

    @property
    def constraints(self) -> Params:
        return {}

    def blank(self, n_components: int) -> Params:
        return {}

    def project(self, params: Params) -> Params:
        return {}

    def halve(self, before: Params, after: Params) -> Params:
        return {}

    def flaws(self, stats: Statistics, residuals: Evidence) -> list[Flaw]:
        return []

    def diverging(self, design: Design, at: Array, sums: Params, unit: float) -> list[str]:
        return []
