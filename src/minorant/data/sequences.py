"""Tables whose rows follow each other in time, and samples of them that respect that."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from minorant.data.sampling import Sampled
from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.kernels.memory import padded
from minorant.params.cached import cached_property
from minorant.params.trees import Array

_SAMPLED_SEQUENCES = 10  # at least, if there are so many
_STRETCHES = 50  # in a sample of long sequences
_LEAST_RESAMPLED = 10  # sequences


@dataclass(frozen=True)
class SequenceBlock(Block):
    """The rows of `table` from `start` on."""

    table: "Sequences" = field(kw_only=True)
    start: int = field(kw_only=True)

    @property
    def is_first(self) -> Array:
        return self.table.is_first[self.start :][: len(self.rows)]

    def pieces(self, size: int) -> Iterator["SequenceBlock"]:
        """The same rows in blocks of `size`, for work that takes each row by itself."""
        stop = self.start + len(self.rows)
        if len(self.rows) <= (size := padded(size)):
            return iter([self])
        return (self.table.block(i, min(i + size, stop)) for i in range(self.start, stop, size))


class InSequences(Sampled):
    """Samples and folds that hold whole sequences, wherever the rows are kept."""

    @property
    @abstractmethod
    def units(self) -> Table:
        """A row for each sequence, with its number and its weight."""

    @abstractmethod
    def reweighted(self, weights: Array) -> Self:
        """With a weight for each sequence."""

    @abstractmethod
    def chosen(self, indices: Array) -> "Sequences":
        """The table of those sequences."""

    @abstractmethod
    def later_rows(self) -> Source:
        """The rows that do not start a sequence."""

    @abstractmethod
    def _redrawn(self, drawn: Table) -> Self:
        """The sequences in a resample of `units`."""

    @property
    def merged(self) -> Self:
        return self

    @property
    def _n_sequences(self) -> float:
        """With their repeats."""
        return self.units.total_weight / self.units.unit_weight

    def subsample(self, n_rows: int, rng: np.random.Generator) -> "Sequences":
        """Whole sequences if they are short. Of long ones, evenly spaced stretches are spliced."""
        if self.n_rows <= n_rows:
            return self.chosen(np.flatnonzero(self.units.row_weights))
        count = max(n_rows * self.units.n_rows // self.n_rows, _SAMPLED_SEQUENCES)
        drawn = self.units.subsample(count, rng)
        copies = np.maximum(np.rint(drawn.row_weights / drawn.row_weights.mean()), 1).astype(int)
        whole = self.chosen(drawn.values[:, 0].repeat(copies))
        stretch = max(n_rows // _STRETCHES, 2)
        is_kept = whole.steps % -(-stretch * whole.n_rows // n_rows) < stretch
        rows = np.flatnonzero(is_kept)
        sample = whole.take(rows, np.full(len(rows), self.total_weight / n_rows))
        return Sequences.of(sample, np.add.reduceat(is_kept, whole.firsts), whole.names)

    def resample(self, rng: np.random.Generator) -> Self:
        if self._n_sequences < _LEAST_RESAMPLED:
            raise ValueError(
                f"the bootstrap draws whole sequences, and needs {_LEAST_RESAMPLED} or more; the "
                f"data has {self._n_sequences:.0f}"
            )
        return self._redrawn(self.units.resample(rng))

    def folds(self, n_folds: int, rng: np.random.Generator) -> list[tuple[Self, Self]]:
        if n_folds > self._n_sequences:
            raise ValueError(
                f"a fold holds whole sequences, so n_folds can be at most the number of sequences, "
                f"{self._n_sequences:.0f}: choose by another criterion"
            )
        return [
            (self.reweighted(training.row_weights), self.reweighted(held_out.row_weights))
            for training, held_out in self.units.folds(n_folds, rng)
        ]


@dataclass(frozen=True, eq=False)
class Sequences(InSequences, Table):
    """A table of sequences, end to end, which start at the rows `firsts` and have those `names`.

    All the rows of a sequence have one weight. Blocks, folds and resamples hold whole sequences.
    """

    firsts: Array = field(kw_only=True)
    names: Array = field(kw_only=True)
    id_column: Hashable | None = field(default=None, kw_only=True)  # the one that `groups=` named
    is_ordered: ClassVar[bool] = True

    @classmethod
    def of(cls, table: Table, lengths: Any, names: Array | None = None, **more: Any) -> "Sequences":
        names = np.arange(len(lengths)) if names is None else names
        return cls(**_fields(table), firsts=np.cumsum(lengths) - lengths, names=names, **more)

    @cached_property
    def lengths(self) -> Array:
        return np.concatenate([self.firsts[1:], [self.n_rows]]) - self.firsts

    @cached_property
    def is_first(self) -> Array:
        """(n + 1,): whether a sequence starts at a row, or the last one has ended."""
        marks = np.zeros(self.n_rows + 1, dtype=bool)
        marks[self.firsts] = marks[-1] = True
        return marks

    @cached_property
    def step_weights(self) -> Array:
        """`row_weights`, kept for the passes."""
        return np.require(self.row_weights, requirements=["C", "W"])

    @property
    def steps(self) -> Array:
        """(n,): each row's place in its sequence."""
        return np.arange(self.n_rows) - self.firsts.repeat(self.lengths)

    @cached_property
    def units(self) -> Table:
        weights = None if self.weights is None else self.weights[self.firsts]
        return Table(np.arange(len(self.firsts))[:, None], (Column("sequence"),), weights)

    def reweighted(self, weights: Array) -> "Sequences":
        return replace(self, weights=weights.repeat(self.lengths))

    def take(self, rows: Array, weights: Array | None = None) -> Table:
        """Single rows are no sequences any more."""
        return Table(**_fields(self)).take(rows, weights)

    def at_places(self, places: Array) -> Table:
        return self.take(np.flatnonzero(np.isin(self.places, places)))

    def chosen(self, indices: Array) -> "Sequences":
        lengths = self.lengths[indices]
        moves = self.firsts[indices] - (np.cumsum(lengths) - lengths)
        rows = self.take(np.arange(lengths.sum()) + moves.repeat(lengths))
        return Sequences.of(rows, lengths, self.names[indices], id_column=self.id_column)

    def without_weightless_rows(self) -> "Sequences":
        weights = self.units.row_weights
        return self if weights.all() else self.chosen(np.flatnonzero(weights))

    def repeated(self) -> "Sequences":
        """With a copy of each sequence for each unit of its weight."""
        copies = np.arange(self.units.n_rows).repeat(self.units.row_weights.astype(int))
        return replace(self.chosen(copies), weights=None)

    def _redrawn(self, drawn: Table) -> "Sequences":
        return self.chosen(drawn.values[:, 0]).reweighted(drawn.row_weights)

    def later_rows(self) -> Table:
        return self.take(np.flatnonzero(~self.is_first[:-1]))

    def cuts(self, size: int) -> Sequence[int]:
        """As late as leaves a block `size` rows at most, unless one sequence is longer."""
        if self.n_rows <= size or len(self.firsts) == 1:
            return [0, self.n_rows]
        ends, cuts = self.firsts + self.lengths, [0]
        while cuts[-1] < self.n_rows:
            following, beyond = ends.searchsorted([cuts[-1], cuts[-1] + size], side="right")
            cuts.append(int(ends[max(following, beyond - 1)]))
        return cuts

    def block(self, start: int = 0, stop: int | None = None) -> SequenceBlock:
        return SequenceBlock(**vars(super().block(start, stop)), table=self, start=start)

    def with_steady_weights(self) -> "Sequences":
        """Itself, if no weight changes within a sequence."""
        if self.weights is not None:
            steady = self.weights[self.firsts].repeat(self.lengths)
            if len(changes := np.flatnonzero(self.weights != steady)):
                raise ValueError(
                    f"the weight changes at {self.where(changes[0])}: a weight counts repeats "
                    "of a whole sequence"
                )
        return self

    def where(self, row: int) -> str:
        i = int(self.firsts.searchsorted(row, side="right")) - 1
        name = self.names[i : i + 1].tolist()[0]
        return f"sequence {name!r}, step {row - self.firsts[i]} (row {self.places[row]})"

    def in_users_order(self, by_row: Array) -> Array:
        """Results for all the rows, which `groups=` may have sorted."""
        return by_row if self.row_numbers is None else by_row[np.argsort(self.row_numbers)]


def _fields(table: Table) -> dict[str, Any]:
    return {name: getattr(table, name) for name in Table.__dataclass_fields__}
