"""The `Store` of a Dask array or frame. Only such input makes this module load."""

import copy
import io
import pickle
import sys
from collections.abc import Callable, Hashable
from functools import partial
from importlib import import_module
from itertools import accumulate, islice, pairwise
from typing import Any, Generic, NamedTuple

import cloudpickle
import dask
import dask.array as da
import numpy as np
from numba.extending import is_jitted

from minorant.data.large.store import Chunk, Pieces, Runs, Spliced, joined, rows_of, total_of
from minorant.data.source import E, T
from minorant.data.table import add_trees, footprint
from minorant.data.threads import one_blas_thread
from minorant.params.trees import Array

_FAN_IN = 8


class _Lazy(NamedTuple):
    """A chunk. Its cells and weights are delayed, or its cells are a delayed `Spliced`."""

    cells: Any
    weights: Any
    n_rows: int
    first_row: int


class DaskStore:
    """A cluster keeps the partitions, and spills what does not fit.

    The local schedulers cannot spill, so there each pass computes them afresh.
    """

    coded_text: frozenset[Hashable] = frozenset()

    def __init__(self, X: Any, weights: Any, n_threads: int, persist: bool) -> None:
        self.n_threads, self.library = n_threads, None if isinstance(X, da.Array) else "pandas"
        self.persists = persist and _has_cluster()
        if isinstance(X, da.Array) and X.ndim not in (1, 2):
            raise ValueError(f"X must have 1 or 2 dimensions, not {X.ndim}")
        cells, lengths = self._partitions(X)
        self.n_rows = sum(lengths)
        shares = [None] * len(cells) if weights is None else self._shares(weights, lengths)
        each = zip(cells, shares, lengths, accumulate(lengths, initial=0), strict=False)
        self.chunks = [_Lazy(*partition) for partition in each if partition[2]]

    def _partitions(self, X: Any) -> tuple[list[Any], list[int]]:
        """Runs of whole rows, as delayed arrays or frames, and their lengths."""
        is_array = isinstance(X, da.Array)
        if is_array and X.ndim == 2 and X.numblocks[1] > 1:
            X = X.rechunk({1: -1})
        parts = list(np.ravel(X.to_delayed())) if is_array else X.to_delayed()
        if self.persists:
            parts = list(dask.persist(*parts, optimize_graph=False))
        if is_array and not np.isnan(X.shape[0]):
            return parts, list(X.chunks[0])
        return parts, list(dask.compute(*(_task(len, part) for part in parts)))

    def _shares(self, weights: Any, lengths: list[int]) -> list[Any]:
        if not dask.is_dask_collection(weights):
            weights = da.from_array(np.asarray(weights), name=False)
        elif not isinstance(weights, da.Array):
            # Dask's own to_dask_array fails if it fuses the partitions of small files.
            parts = [_task(np.asarray, part) for part in weights.astype(float).to_delayed()]
            shape = (np.nan, *weights.shape[1:])
            weights = da.concatenate([da.from_delayed(part, shape, float) for part in parts])
        if np.isnan(weights.shape).any():
            weights = weights.copy().compute_chunk_sizes()
        if weights.shape != (self.n_rows,):
            raise ValueError(
                f"sample_weight has shape {weights.shape}, but there are {self.n_rows} rows"
            )
        return self._partitions(weights.rechunk((tuple(lengths),)))[0]

    def spliced(self, runs: Runs) -> "DaskStore":
        """Only the end of a sequence that crosses into the next partition has to move."""
        firsts = np.array([chunk.first_row for chunk in self.chunks])
        spliced = copy.copy(self)
        spliced.chunks = []
        for start, stop in pairwise(sorted({*map(runs.edge_from, firsts), self.n_rows})):
            span = slice(firsts.searchsorted(start, "right") - 1, firsts.searchsorted(stop))
            shares = [_task(_share_of, start, stop, *chunk) for chunk in self.chunks[span]]
            own = dask.delayed(runs.between(start, stop), pure=False, traverse=False)
            spliced.chunks.append(_Lazy(_task(Spliced, shares, own), None, stop - start, start))
        return spliced

    def blocks(
        self, cut: Callable[[Any], Pieces[E]], keep: bool = False, all_rows: bool = True
    ) -> "_DaskBlocks[E]":
        return _DaskBlocks(self, cut, keep and self.persists, all_rows)


def _has_cluster() -> bool:
    distributed = sys.modules.get("distributed")
    scheduler = getattr(dask.base.get_scheduler(), "__self__", None)
    return distributed is not None and isinstance(scheduler, distributed.Client)


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


class _DaskBlocks(Generic[E]):
    def __init__(
        self, store: DaskStore, cut: Callable[[Any], Pieces[E]], keep: bool, all_rows: bool
    ) -> None:
        self._chunks, self._cut, self._keep, self._all_rows = store.chunks, cut, keep, all_rows
        self._kept: tuple[Any, ...] = ()

    def _mapped(self, work: Callable[[Pieces[E]], Any]) -> list[Any]:
        """A task for each partition. The function is one node of the graph, so it travels once."""
        if self._keep and not self._kept:  # not before a pass needs them
            self._kept = dask.persist(*self._from_chunks(_Kept), optimize_graph=False)
        if not self._kept:
            return self._from_chunks(work)
        parcel = _Parcel(work).node()
        return [_task(_on_kept, parcel, kept) for kept in self._kept]

    def _from_chunks(self, work: Callable[[Pieces[E]], Any]) -> list[Any]:
        cut = self._cut
        parcel = _Parcel(lambda chunk: work(cut(chunk))).node()
        return [_task(_on_chunk, parcel, *partition) for partition in self._chunks]

    def reduce(self, function: Callable[[E], T], combine: Callable[[T, T], T] = add_trees) -> T:
        totals = self._mapped(partial(total_of, function=function, combine=combine))
        parcel = _Parcel(partial(joined, combine)).node()
        while len(totals) > _FAN_IN:
            firsts = range(0, len(totals), _FAN_IN)
            totals = [_task(_call, parcel, *totals[i : i + _FAN_IN]) for i in firsts]
        return joined(combine, *dask.compute(*totals, optimize_graph=False))[0]

    def collect(self, function: Callable[[E], Array]) -> Any:
        samples = self._mapped(lambda pieces: [r[:0] for r in rows_of(islice(pieces, 1), function)])
        empty = next(found[0] for sample in samples if (found := sample.compute()))
        parts = self._mapped(lambda pieces: np.concatenate([empty, *rows_of(pieces, function)]))
        lengths = [n_rows if self._all_rows else np.nan for _, _, n_rows, _ in self._chunks]
        return da.concatenate(
            [
                da.from_delayed(part, (n_rows, *empty.shape[1:]), meta=empty)
                for part, n_rows in zip(parts, lengths, strict=True)
            ]
        )


class _Kept:
    """The encoded blocks of a partition, whose size tells a worker when to spill."""

    def __init__(self, pieces: Pieces[Any]) -> None:
        self.pieces = list(pieces)

    def __sizeof__(self) -> int:
        return footprint(self.pieces)


def _call(parcel: "_Parcel", *arguments: Any) -> Any:
    with one_blas_thread():
        return parcel.function(*arguments)


def _on_kept(parcel: "_Parcel", kept: _Kept) -> Any:
    return _call(parcel, kept.pieces)


def _on_chunk(parcel: "_Parcel", cells: Any, *rest: Any) -> Any:
    return _call(parcel, cells if isinstance(cells, Spliced) else _chunk(cells, *rest))


def _share_of(start: int, stop: int, *partition: Any) -> Chunk:
    return _chunk(*partition).between(start, stop)


def _chunk(cells: Any, weights: Any, n_rows: int, first_row: int) -> Chunk:
    if len(cells) != n_rows:
        raise ValueError(
            f"the partition that starts at row {first_row} had {n_rows} rows, and now has "
            f"{len(cells)}: the data must be the same on every pass"
        )
    return Chunk(cells, weights, first_row)


class _Parcel:
    """A function that is pickled only if it must travel, and unpickled only where it is called."""

    def __init__(self, function: Callable[..., Any] | bytes) -> None:
        self._content = function

    def node(self) -> Any:
        return dask.delayed(self, pure=False, traverse=False)

    @property
    def function(self) -> Any:
        if isinstance(content := self._content, bytes):
            content = self._content = pickle.loads(content)
        return content

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        if isinstance(content := self._content, bytes):
            return _Parcel, (content,)
        _Pickler(file := io.BytesIO()).dump(content)
        return _Parcel, (file.getvalue(),)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        """Our kernels go by name. By value, as Numba sends them, workers would compile them."""
        if is_jitted(thing) and thing.__module__.startswith("minorant."):
            return _kernel, (thing.__module__, thing.__name__)
        return super().reducer_override(thing)


def _kernel(module: str, name: str) -> Any:
    return getattr(import_module(module), name)
