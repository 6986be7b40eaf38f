"""The `Source` of rows that are not in memory. Each chunk becomes a `Table` for a moment."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, pairwise
from typing import Self, TypeAlias

import numpy as np

from minorant.data.convert import require_weight
from minorant.data.large.census import Census
from minorant.data.large.store import Chunk, Pieces, Store, joined_tables
from minorant.data.profile import Profile, profile_of
from minorant.data.sampling import Sampled, dealt, redrawn
from minorant.data.source import Block, Blocks, Column, E, T
from minorant.data.table import Table
from minorant.kernels.memory import padded
from minorant.params.cached import cached_property
from minorant.params.trees import Array

_MOST_MERGED_CELLS = 1 << 19

Edit: TypeAlias = Callable[[Table, int], Table]  # of a chunk's table, given the chunk's first row


@dataclass(frozen=True, eq=False)
class Partitioned(Sampled):
    """The chunks of `store`, read as `stored` columns and passed through `edits`.

    Functions that run on chunks may be sent to other machines, so none refers to the source.
    """

    store: Store
    stored: tuple[Column, ...]
    columns: tuple[Column, ...]
    known: Callable[[], Census] | None = None  # spares the pass that `census` would make
    edits: tuple[Edit, ...] = ()
    all_rows: bool = True  # no edit drops any
    labels: Array | None = None  # for each of the user's rows
    spares_collinear: bool = True

    @classmethod
    def of(cls, store: Store, columns: Sequence[Column], census: Census | None = None) -> Self:
        return cls(store, tuple(columns), tuple(columns), census and (lambda: census))

    @cached_property
    def census(self) -> Census:
        census = self.known() if self.known else self.reduce(Census.of, Census.joined)
        require_weight(max(share.weight for share in census.shares))
        return census

    @cached_property
    def n_rows(self) -> int:
        return self.store.n_rows if self.all_rows else sum(s.n_rows for s in self.census.shares)

    @property
    def library(self) -> str | None:
        return self.store.library

    @property
    def is_labelled(self) -> bool:
        return self.labels is not None

    @property
    def is_weighted(self) -> bool:
        return self.census.is_weighted

    @property
    def has_whole_weights(self) -> bool:
        return self.census.has_whole_weights

    @cached_property
    def total_weight(self) -> float:
        return sum(share.weight for share in self.census.shares)

    @cached_property
    def unit_weight(self) -> float:
        if self.census.divisor:
            return float(self.census.divisor)
        return self.total_weight / sum(share.n_weighty for share in self.census.shares)

    @cached_property
    def profile(self) -> Profile:
        profile = self.census.profile
        is_infinite = (profile.low == -np.inf) | (profile.high == np.inf)
        if any(not column.is_bound for column in compress(self.columns, is_infinite)):
            return profile_of(self)  # which refuses the first such cell
        return profile

    def edited(self, edit: Edit, drops_rows: bool = False) -> Self:
        all_rows = self.all_rows and not drops_rows
        return replace(self, edits=(*self.edits, edit), known=None, all_rows=all_rows)

    def select(self, indices: Sequence[int]) -> Self:
        if (chosen := list(indices)) == list(range(len(self.columns))):
            return self
        profile = Profile(*(field[chosen] for field in self.census.profile))
        selected = replace(
            self.edited(lambda table, _: table.select(chosen)),
            columns=tuple(self.columns[j] for j in chosen),
            known=lambda: self.census._replace(profile=profile),
        )
        selected.__dict__["preview"] = self.preview.select(chosen)
        return selected

    def without_weightless_rows(self) -> Self:
        return self._weighty

    @cached_property
    def _weighty(self) -> Self:
        if all(share.n_weighty == share.n_rows for share in self.census.shares):
            return self
        shares = [s._replace(n_rows=s.n_weighty) for s in self.census.shares if s.n_weighty]
        edited = self.edited(lambda table, _: table.without_weightless_rows(), drops_rows=True)
        return replace(edited, known=lambda: self.census._replace(shares=shares))

    def resample(self, rng: np.random.Generator) -> Self:
        """The draws are shared out among the chunks, which repeat their own on every pass."""
        shares, are_repeats = self.census.shares, self.has_whole_weights
        sizes = np.array([share.weight if are_repeats else share.n_rows for share in shares])
        counts = rng.multinomial(int(sizes.sum()), sizes / sizes.sum()).tolist()
        n_draws = {share.first_row: count for share, count in zip(shares, counts, strict=True)}
        seed = int(rng.integers(2**63))

        def redraw(table: Table, first_row: int) -> Table:
            if not n_draws[first_row]:
                return table.take(np.arange(0))
            own = np.random.default_rng([seed, first_row])
            weights = redrawn(table.row_weights, n_draws[first_row], are_repeats, own)
            return replace(table, weights=weights).without_weightless_rows()

        return self.edited(redraw, drops_rows=True)

    def folds(self, n_folds: int, rng: np.random.Generator) -> list[tuple[Self, Self]]:
        seed, are_repeats = int(rng.integers(2**63)), self.is_weighted and self.has_whole_weights

        def deal(fold: int, is_held_out: bool, table: Table, first_row: int) -> Table:
            weights, own = table.row_weights, np.random.default_rng([seed, first_row])
            share = dealt(weights, n_folds, are_repeats, own)[(fold + first_row) % n_folds]
            return replace(table, weights=share if is_held_out else weights - share)

        return [
            (self.edited(partial(deal, fold, False)), self.edited(partial(deal, fold, True)))
            for fold in range(n_folds)
        ]

    def weighty_rows(self) -> Table:
        return self._gather(lambda table, _: table.weighty_rows())

    def take(self, rows: Array, weights: Array | None = None) -> Table:
        """The `rows` must rise."""
        own = self._shared_out(rows, [share.n_rows for share in self.census.shares])
        table = self._gather(lambda table, first_row: table.take(own[first_row]))
        return table if weights is None else replace(table, weights=weights)

    def under_marks(self, marks: Array) -> Table:
        own = self._shared_out(marks, [share.weight for share in self.census.shares])
        return self._gather(lambda table, first_row: table.under_marks(own[first_row]))

    def at_places(self, places: Array) -> Table:
        wanted = np.unique(places)

        def own(table: Table, first_row: int) -> Table:
            first, stop = wanted.searchsorted([table.places[0], table.places[-1] + 1])
            return table.at_places(wanted[first:stop])

        return self._gather(own).at_places(places)

    def _shared_out(self, marks: Array, sizes: Sequence[float]) -> dict[int, Array]:
        """Rising marks on a line of the chunks' `sizes`, as each chunk's own, by its first row."""
        starts = np.cumsum([0, *sizes[:-1]])
        groups = np.split(marks, marks.searchsorted(starts[1:]))
        each = zip(self.census.shares, groups, starts, strict=True)
        return {share.first_row: group - start for share, group, start in each}

    def most_tallied(self, wanted: int) -> int:
        return min(wanted, _MOST_MERGED_CELLS // len(self.columns))

    def tallied(self, most: int) -> Table | None:
        def join(a: Table | None, b: Table | None) -> Table | None:
            return a and b and joined_tables([a, b]).tallied(most)

        found = self.reduce(lambda table, _: table.tallied(most), join)
        return found and self.local(found)

    def blocks(self, size: int, encode: Callable[[Block], E], keep: bool = False) -> Blocks[E]:
        read = self._reader()

        def cut(chunk: Chunk) -> Pieces[E]:
            if (table := read(chunk)).n_rows:
                n_blocks = max(round(table.n_rows / size), 1)
                cuts = table.cuts(padded(-(-table.n_rows // n_blocks)))
                for start, stop in pairwise(cuts):
                    yield stop - start, encode(table.block(start, stop))

        return self.store.blocks(cut, keep, self.all_rows)

    def _reader(self) -> Callable[[Chunk], Table]:
        stored, columns, edits, labels = self.stored, self.columns, self.edits, self.labels

        def read(chunk: Chunk) -> Table:
            table = chunk.table(stored)
            if labels is not None:
                table = replace(table, labels=labels[chunk.first_row :][: table.n_rows])
            for edit in edits:
                table = edit(table, chunk.first_row) if table.n_rows else table
            return replace(table, columns=columns)

        return read

    def reduce(self, function: Callable[[Table, int], T], combine: Callable[[T, T], T]) -> T:
        """`Blocks.reduce`, over the table and the first row of each chunk that has rows left."""
        read = self._reader()

        def whole(chunk: Chunk) -> Pieces[tuple[Table, int]]:
            table = read(chunk)
            return [(table.n_rows, (table, chunk.first_row))] if table.n_rows else []

        return self.store.blocks(whole).reduce(lambda piece: function(*piece), combine)

    def _gather(self, pick: Edit) -> Table:
        return self.local(joined_tables(self.reduce(lambda *chunk: [pick(*chunk)], operator.add)))

    def local(self, table: Table) -> Table:
        """Rows that were gathered, with the options of the source."""
        n_threads, spares = self.store.n_threads, self.spares_collinear
        return replace(table, n_threads=n_threads, library=self.library, spares_collinear=spares)
