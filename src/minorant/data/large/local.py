"""The `Store` of files on this machine, which threads read and work on."""

import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import Any, Generic

import numpy as np

from minorant.data.large.file import File, FileError
from minorant.data.large.spool import Kept
from minorant.data.large.store import Chunk, Pieces, Runs, Spliced, joined, rows_of, total_of
from minorant.data.source import E, T
from minorant.data.table import add_trees
from minorant.data.threads import fold, in_order
from minorant.params.trees import Array

_MOST_HELD = 128 << 20  # bytes of results by row; more go to a temporary file


@dataclass(frozen=True, eq=False)
class LocalStore:
    """The rows of `files`. `weights` are for all of them, if no column holds theirs."""

    files: Sequence[File]
    n_threads: int = 1
    weights: Array | None = None
    runs: Runs | None = None

    @property
    def n_rows(self) -> int:
        return sum(file.n_rows for file in self.files)

    @property
    def library(self) -> str | None:
        return self.files[0].library

    @property
    def coded_text(self) -> frozenset[Hashable]:
        return frozenset().union(*(file.coded_text for file in self.files))

    def spliced(self, runs: Runs) -> "LocalStore":
        return replace(self, runs=runs)

    def blocks(
        self, cut: Callable[[Any], Pieces[E]], keep: bool = False, all_rows: bool = True
    ) -> "_LocalBlocks[E]":
        return _LocalBlocks(self, cut, keep)


class _LocalBlocks(Generic[E]):
    def __init__(self, store: LocalStore, cut: Callable[[Any], Pieces[E]], keep: bool) -> None:
        self._store, self._cut = store, cut
        self._kept: Kept[E] = Kept(keep)
        starts = accumulate((file.n_rows for file in store.files), initial=0)
        self._parts = [
            (file, part, start)
            for file, start in zip(store.files, starts, strict=False)
            for part in file.parts
        ]

    @property
    def _n_readers(self) -> int:
        """While files are read, one thread more than may compute, so that the two overlap."""
        return self._store.n_threads + (len(self._kept) < len(self._parts))

    def _stored(self, i: int) -> Iterator[Chunk]:
        file, part, start = self._parts[i]
        first_row = start + part.first_row
        for cells, weights in file.chunks(part):
            if self._store.weights is not None:
                weights = self._store.weights[first_row : first_row + len(cells)]
            yield Chunk(cells, weights, first_row)
            first_row += len(cells)

    def _spliced(self, i: int, runs: Runs) -> Iterator[Spliced]:
        """The sequences that start in part `i`, the last of which may end in a later one."""
        _, part, offset = self._parts[i]
        start, stop = (runs.edge_from(offset + part.first_row + n) for n in (0, part.n_rows))
        stored, held = chain.from_iterable(map(self._stored, range(i, len(self._parts)))), []
        while start < stop:
            held.append(next(stored))
            if (end := min(runs.edge_until(held[-1].stop), stop)) > start:
                shares = [chunk.between(start, end) for chunk in held if chunk.stop > start]
                yield Spliced([c for c in shares if len(c.cells)], runs.between(start, end))
                start, held = end, held[-1:]

    def _pieces(self, i: int) -> Pieces[E]:
        if i in self._kept:
            self._parts[i][0].require_unchanged()
            return self._kept[i]
        runs = self._store.runs
        chunks = self._spliced(i, runs) if runs else self._stored(i)
        return self._kept.keeping(i, chain.from_iterable(map(self._cut, chunks)))

    def _worked(self, work: Callable[[Pieces[E]], T], i: int) -> T:
        """The result of `work` on part `i`, or an error that names its file."""
        try:
            return work(self._pieces(i))
        except ValueError as error:
            if isinstance(error, FileError) or self._store.runs:  # a sequence may span files
                raise
            file, _, start = self._parts[i]
            origin = f", which starts at row {start}" if start else ""
            raise FileError(f"{file.path}{origin}: {error}") from error

    def _in_turns(self, function: Callable[[E], T]) -> Callable[[E], T]:
        turns = threading.Semaphore(self._store.n_threads)

        def in_turn(encoded: E) -> T:
            with turns:
                return function(encoded)

        return in_turn

    def reduce(self, function: Callable[[E], T], combine: Callable[[T, T], T] = add_trees) -> T:
        work = partial(total_of, function=self._in_turns(function), combine=combine)
        join, n_parts = partial(joined, combine), len(self._parts)
        return fold(partial(self._worked, work), n_parts, join, self._n_readers)[0]

    def collect(self, function: Callable[[E], Array]) -> Array:
        results = self._stream(partial(rows_of, function=self._in_turns(function)))
        first = next(results)
        if first[:1].nbytes * self._store.n_rows <= _MOST_HELD:
            return np.concatenate([first, *results])
        with tempfile.TemporaryFile() as file:  # which lasts as long as its map
            file.writelines(result.data for result in chain([first], results))
            file.flush()
            return np.memmap(file, first.dtype, "r+").reshape(-1, *first.shape[1:])

    def _stream(self, work: Callable[[Pieces[E]], list[Array]]) -> Iterator[Array]:
        n_readers = self._n_readers
        for first in range(0, len(self._parts), n_readers):
            wave = range(first, len(self._parts))[:n_readers]
            parts = in_order(lambda i: self._worked(work, wave[i]), len(wave), len(wave))  # noqa: B023
            yield from chain.from_iterable(parts)
