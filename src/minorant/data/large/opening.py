"""From whatever users bring to a `Source`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from minorant.data.convert import as_table, as_weights
from minorant.data.large.arrays import Mapped, is_large_map
from minorant.data.large.census import learn
from minorant.data.large.local import LocalStore
from minorant.data.large.partitioned import Partitioned
from minorant.data.large.scan import Scan
from minorant.data.large.store import Store
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.data.threads import thread_count


def is_large(X: Any) -> bool:
    """Whether the rows of `X` are to be read in chunks."""
    return isinstance(X, Scan | Partitioned) or _is_dask(X) or is_large_map(X)


def _is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and hasattr(X, "to_delayed")


def as_source(
    X: Any,
    sample_weight: Any = None,
    like: Sequence[Column] | None = None,
    n_jobs: int | None = None,
) -> Table | Partitioned:
    """As `as_table`, but a scan, a large map or a Dask collection stays where it is."""
    if not is_large(X):
        return as_table(X, sample_weight, like, n_jobs)
    if isinstance(X, Partitioned):
        return X
    store = as_store(X, sample_weight, n_jobs)
    if not isinstance(X, Scan) or sample_weight is not None:
        return Partitioned.of(store, like)
    if X.survey is None and like is None:
        X.survey = learn(store)
    is_known = X.survey is not None and (like is None or tuple(like) == X.survey[0])
    return Partitioned.surveyed(store, *X.survey) if is_known else Partitioned.of(store, like)


def as_cells(X: Any, like: Sequence[Column], n_jobs: int | None) -> Table | Partitioned:
    """The source for results by row, which ignore weights and need only one pass."""
    if not is_large(X):
        return as_table(X, None, like, n_jobs)
    source = (
        X if isinstance(X, Partitioned) else Partitioned.of(as_store(X, None, n_jobs, False), like)
    )
    return source.edited(lambda table, _: replace(table, weights=None))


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
