"""From whatever users bring to a `Source`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from minorant.data.convert import as_table, as_weights, narrowed
from minorant.data.large.arrays import Mapped, is_large_map
from minorant.data.large.census import learn
from minorant.data.large.local import LocalStore
from minorant.data.large.partitioned import Partitioned
from minorant.data.large.scan import Scan
from minorant.data.large.store import Store
from minorant.data.source import Column, Source
from minorant.data.threads import thread_count


class Opened(NamedTuple):
    """A store, and a column of its frames that holds ids and no cells."""

    store: Store
    id_column: Hashable | None


def is_large(X: Any) -> bool:
    """Whether the rows of `X` are to be read in chunks."""
    return isinstance(X, Scan | Opened | Partitioned) or _is_dask(X) or is_large_map(X)


def _is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and hasattr(X, "to_delayed")


def as_source(
    X: Any,
    sample_weight: Any = None,
    like: Sequence[Column] | None = None,
    n_jobs: int | None = None,
    only: Sequence[Hashable] = (),
) -> Source:
    """As `as_table`, but a scan, a large map or a Dask collection stays where it is.

    If `only` lists columns of a frame, the others are not read.
    """
    if not is_large(X):
        return as_table(narrowed(X, only) if only else X, sample_weight, like, n_jobs)
    if isinstance(X, Partitioned):
        return X
    store, skipped = X if isinstance(X, Opened) else (as_store(X, sample_weight, n_jobs), None)
    surveys = X.surveys if isinstance(X, Scan) and sample_weight is None else {}
    if like is not None:
        known = (census for columns, census in surveys.values() if columns == tuple(like))
        return Partitioned.of(store, like, next(known, None))
    if (key := frozenset(only)) not in surveys:
        surveys[key] = learn(store, only, skipped)
    return Partitioned.of(store, *surveys[key])


def as_cells(X: Any, like: Sequence[Column], n_jobs: int | None) -> Source:
    """The source for results by row, which ignore a scan's weights and need only one pass."""
    if not is_large(X):
        return as_table(X, None, like, n_jobs)
    if not isinstance(X, Partitioned):
        X = Partitioned.of(as_store(X, None, n_jobs, persist=False), like)
    return X.edited(lambda table, _: replace(table, weights=None))


def as_store(X: Any, sample_weight: Any, n_jobs: int | None, persist: bool = True) -> Store:
    store: Store
    if _is_dask(X):
        from minorant.data.large.on_dask import DaskStore

        store = DaskStore(X, sample_weight, thread_count(n_jobs), persist)
    else:
        if isinstance(X, Scan) and sample_weight is not None and X.wanted.weights is not None:
            raise ValueError("give the weights once: to scan as weights=, or as sample_weight=")
        files = X.files if isinstance(X, Scan) else [Mapped(X)]
        weights = as_weights(sample_weight, sum(file.n_rows for file in files))
        store = LocalStore(files, thread_count(n_jobs), weights)
    if not store.n_rows:
        raise ValueError("X has no rows")
    return store
