"""Rows that follow each other in time: a list of sequences, `lengths=` or `groups=`."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np

from minorant.data.cells import factorize
from minorant.data.convert import as_table, as_weights
from minorant.data.frames import as_frame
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
    def of(
        cls, table: Table, lengths: Any, names: Array | None = None, **more: Any
    ) -> "Sequences":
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


def as_sequences(
    X: Any,
    sample_weight: Any = None,
    lengths: Any = None,
    groups: Any = None,
    read: Callable[[Any], Table] = as_table,
) -> Sequences:
    """One sequence or several, whose rows `read` takes. Weights go by sequence, or by row.

    `groups` is an id for each row, or the name of the column that holds them. The rows of an id
    keep their order, and need not be adjacent.
    """
    if isinstance(X, Sequences):
        return X
    parts = listed(X)
    if sum(given is not None for given in (parts, lengths, groups)) > 1:
        raise ValueError("give the sequences in one way only: as a list, by lengths= or by groups=")
    if parts is not None:
        X, lengths = _joined(parts), [len(part) for part in parts]
    id_column = groups if groups is not None and np.ndim(groups) == 0 else None
    if id_column is not None:
        X, groups = without_ids(X, id_column)
    table, names = read(np.asarray(X) if isinstance(X, np.memmap) else X), None
    if not isinstance(table, Table):
        raise ValueError("sequences must be in memory: pass an array or a frame")
    if groups is not None:
        codes, names = read_groups(groups, table.n_rows)
        lengths = np.bincount(codes)
        if (np.diff(codes) < 0).any():
            table = table.take(np.argsort(codes, kind="stable"))
    lengths = np.array([table.n_rows]) if lengths is None else read_lengths(lengths, table.n_rows)
    sequences = Sequences.of(table, lengths, names, id_column=id_column)
    return sequences if sample_weight is None else _weighted(sequences, sample_weight)


def listed(X: Any) -> list[Any] | None:
    """The sequences in `X`, if it is a list of them. Plain lists of one length are rows."""
    if isinstance(X, np.ndarray) and X.ndim == 3:
        return list(X)
    if not isinstance(X, list | tuple) or not X:
        return None
    if not all(hasattr(part, "__len__") and not isinstance(part, str) for part in X):
        return None
    are_rows = all(isinstance(part, list | tuple) and len(part) == len(X[0]) for part in X)
    return None if are_rows and (not X[0] or np.ndim(X[0][0]) == 0) else list(X)


def _joined(parts: list[Any]) -> Any:
    if empty := [i for i, part in enumerate(parts) if len(part) == 0]:
        raise ValueError(f"sequence {empty[0]} is empty")
    frames: list[Any] = [None if isinstance(part, np.ndarray) else as_frame(part) for part in parts]
    are_frames = all(frame is not None for frame in frames)
    cells: list[Any] = frames if are_frames else [_as_rows(part) for part in parts]
    layouts = [set(part.columns) if are_frames else part.shape[1] for part in cells]
    for i, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise ValueError(f"the columns differ: sequence 0 has {layouts[0]}, and {i} {layout}")
    if not are_frames:
        return np.concatenate(cells)
    if frames[0].implementation.is_pandas_like():
        return nw.concat(frames, how="diagonal").to_native()
    import pyarrow as pa  # which, unlike narwhals, joins a column of integers to one of floats

    joined = pa.concat_tables([f.to_arrow() for f in frames], promote_options="permissive")
    return nw.from_arrow(joined, backend=frames[0].implementation).to_native()


def _as_rows(part: Any) -> Array:
    if isinstance(part, np.ma.MaskedArray):
        part = np.ma.filled(part.astype(float), np.nan)
    rows = np.asarray(part)
    rows = np.asarray(part, dtype=object) if rows.dtype.kind in "US" else rows
    return rows[:, None] if rows.ndim == 1 else rows


def has_column(X: Any, name: Hashable) -> bool:
    return (frame := as_frame(X)) is not None and name in frame.columns


def without_ids(X: Any, name: Any) -> tuple[Any, Any]:
    if not has_column(X, name):
        raise ValueError(
            f"groups={name!r} is no column of X: name a column of a frame, or give an id for each "
            "row"
        )
    frame = as_frame(X)
    return frame.drop([name]).to_native(), frame.get_column(name).to_native()


def read_groups(groups: Any, n_rows: int, first_row: int = 0) -> tuple[Array, Array]:
    """Each row's sequence, numbered in order of first appearance, and the id of each."""
    if (frame := as_frame(groups)) is not None and frame.shape[1] == 1:
        ids = frame.to_pandas().iloc[:, 0].to_numpy()
    else:
        ids = np.asarray(groups, dtype=None if isinstance(groups, np.ndarray) else object)
    if ids.shape != (n_rows,):
        raise ValueError(f"groups needs an id for each of the {n_rows} rows; it has {ids.shape}")
    codes, seen, _ = factorize(ids.astype(object) if ids.dtype.kind in "mM" else ids, "groups")
    numbers: dict[Any, int] = {None: -1}  # ids that differ only in spare spaces are one
    codes = np.array([*(numbers.setdefault(name, len(numbers) - 1) for name in seen), -1])[codes]
    if codes.min() < 0:
        raise ValueError(f"groups has no id for row {first_row + codes.argmin()}")
    return codes, np.fromiter(numbers, dtype=object)[1:]


def read_lengths(given: Any, n_rows: int) -> Array:
    lengths = np.asarray(given)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf":
        raise ValueError("lengths must be a list of numbers, one for each sequence")
    if len(wrong := (np.maximum(np.rint(lengths), 1) != lengths).nonzero()[0]):
        raise ValueError(
            f"sequence {wrong[0]} has the length {lengths[wrong[0]]}: a length is a whole number, "
            "1 or more"
        )
    if (total := lengths.sum(dtype=float)) != n_rows:
        ends = np.cumsum(lengths, dtype=float)
        i = int(ends.searchsorted(n_rows, side="right"))
        cause = f"the rows from {total:.0f} on belong to no sequence"
        if total > n_rows:
            cause = f"sequence {i} runs out of rows at step {n_rows - ends[i] + lengths[i]:.0f}"
        raise ValueError(f"lengths add up to {total:.0f}, but X has {n_rows} rows: {cause}")
    return lengths.astype(np.intp)


def _weighted(sequences: Sequences, sample_weight: Any) -> Sequences:
    if np.shape(sample_weight) == sequences.firsts.shape:
        return sequences.reweighted(as_weights(sample_weight, len(sequences.firsts)))  # type: ignore[arg-type]
    weights = as_weights(sample_weight, sequences.n_rows)[sequences.places]  # type: ignore[index]
    return replace(sequences, weights=weights).with_steady_weights()
