"""The Source protocol: how models reach rows, wherever those are kept."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np

from minorant.kernels.memory import aligned
from minorant.params.trees import Array

if TYPE_CHECKING:
    from minorant.data.profile import Profile
    from minorant.data.table import Table

T = TypeVar("T")
E = TypeVar("E")
E_co = TypeVar("E_co", covariant=True)


class RowError(ValueError):
    """A fault in a row of what was being read, which may be only a part of the user's data."""

    def __init__(self, row: int, rest: str) -> None:
        super().__init__(row, rest)

    def __str__(self) -> str:
        return "row {}{}".format(*self.args)


@dataclass(frozen=True)
class Column:
    """A column's name, which in an array is its position.

    A column of text, booleans or categories has `levels`, and its cells hold positions in them.
    If it `is_declared`, its type in the user's frame says that it holds categories. Only a column
    that `is_bound` of an interval may hold infinity.
    """

    name: Hashable
    levels: tuple[Any, ...] | None = None
    is_declared: bool = False
    is_bound: bool = False

    @property
    def label(self) -> str:
        return self.name if isinstance(self.name, str) else str(self)

    def meaning(self, cell: float) -> Any:
        """The level or number that a cell stands for."""
        if self.levels:
            return self.levels[int(cell)]
        return int(cell) if cell % 1 == 0 else float(cell)

    def __str__(self) -> str:
        return f"column {self.name!r}"


@dataclass(frozen=True)
class Block:
    """Some consecutive rows, stored column-wise and padded to a width B.

    `values` is (d, B), with NaN for a missing cell. The padding repeats the last row, and has
    `weights` (B,) of 0. `rows` gives the place of each real row in the user's data, and
    `labels` its known class or −1.
    """

    values: Array
    weights: Array
    rows: range | Array
    columns: tuple[Column, ...]
    complete: bool  # no cell is missing
    labels: Array | None = None

    def select(self, indices: Sequence[int]) -> Self:
        """The block of those columns."""
        if list(indices) == list(range(len(self.columns))):
            return self
        values = np.take(self.values, indices, axis=0, out=aligned(len(indices), len(self.weights)))
        complete = self.complete or not np.isnan(values).any()
        columns = tuple(self.columns[j] for j in indices)
        return replace(self, values=values, columns=columns, complete=complete)

    def refuse(self, faulty: Array, cause: str) -> None:
        """Raise an error that names the first cell marked in `faulty` (d, B), if there is one."""
        if faulty.any():
            row, j = np.argwhere(faulty.T)[0]
            column, value = self.columns[j], self.values[j, row]
            cell = repr(column.levels[int(value)]) if column.levels else f"{value:.15g}"
            raise ValueError(f"row {self.rows[row]}, {column} holds {cell}: {cause}")


class Blocks(Protocol[E_co]):
    """All the rows, cut into blocks. Functions get each block in its encoded form."""

    def reduce(self, function: Callable[[E_co], T], combine: Callable[[T, T], T] = ...) -> T:
        """Combine the results in an order that the data alone fixes; by default, add trees."""

    def collect(self, function: Callable[[E_co], Array]) -> Array:
        """Join results whose first axis is a block's B rows, less the padding, in row order.

        On Dask the result is lazy, and `np.asarray` computes it.
        """


class Source(Protocol):
    """Rows with weights. `Table` keeps them in memory, and `Partitioned` in files or on Dask."""

    @property
    def columns(self) -> tuple[Column, ...]: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def library(self) -> str | None:
        """The module of the frame that the rows came in, such as "polars"."""

    @property
    def spares_collinear(self) -> bool:
        """Whether a model that can fit collinear columns keeps them; not beside one that cannot."""

    @property
    def is_labelled(self) -> bool: ...

    @property
    def is_weighted(self) -> bool: ...

    @property
    def has_whole_weights(self) -> bool: ...

    @property
    def total_weight(self) -> float: ...

    @property
    def unit_weight(self) -> float:
        """The weight that counts as one row: a common divisor of whole weights, or the mean."""

    @property
    def profile(self) -> "Profile":
        """What each column holds, from one pass that is made once."""

    @property
    def preview(self) -> "Table":
        """A fixed, fair sample that is large enough to learn the data's fine structure from."""

    @property
    def merged(self) -> "Source":
        """The same likelihood from fewer rows, if enough are repeats, and else the source itself.

        Each distinct row has the place of its first copy, and the weight of all.
        """

    def tallied(self, most: int) -> "Table | None":
        """The first copy of each row, with the weight of all; None if there are over `most`."""

    def most_tallied(self, wanted: int) -> int:
        """As many of the `wanted` distinct rows as there is room for."""

    def subsample(self, n_rows: int, rng: np.random.Generator) -> "Table":
        """At most `n_rows` rows, with weights that make them stand for all."""

    def resample(self, rng: np.random.Generator) -> "Source":
        """A bootstrap sample. Whole weights count as repeats, and others stay with their rows."""

    def folds(self, n_folds: int, rng: np.random.Generator) -> Sequence[tuple["Source", "Source"]]:
        """Pairs of training and held-out rows, for cross-validation."""

    def at_places(self, places: Array) -> "Table":
        """The rows at those places in the user's data, as `Block.rows` gives them."""

    def without_weightless_rows(self) -> "Source": ...

    def changed(self, **fields: Any) -> Self:
        """The same rows with other `labels`, `columns` or `spares_collinear`."""

    def select(self, indices: Sequence[int]) -> Self:
        """The source of those columns."""

    def blocks(self, size: int, encode: Callable[[Block], E], keep: bool = False) -> Blocks[E]:
        """Blocks of about `size` rows. `keep` asks to store encoded ones for further passes."""
