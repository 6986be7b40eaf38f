"""From the arrays and frames that users bring to a `Table`."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from minorant.data.cells import cells_in, read_column
from minorant.data.frames import as_frame, names_in
from minorant.data.source import Column, RowError
from minorant.data.table import Table
from minorant.data.threads import in_order, thread_count
from minorant.params.trees import Array

_LEAST_THREADED = 20_000  # rows; a shorter column is read before a thread wakes


def as_table(
    X: Any,
    sample_weight: Any = None,
    like: Sequence[Column] | None = None,
    n_jobs: int | None = None,
) -> Table:
    """The table of `X`. With `like`, it has those columns in that order, and their levels.

    A frame's columns are matched by name, unless it or `like` has only positions for names.
    """
    if isinstance(X, Table):
        return X
    frame, n_threads = as_frame(X), thread_count(n_jobs)
    values, columns, original = (
        _read_array(X, like) if frame is None else _read_frame(frame, like, n_threads)
    )
    is_copy = not (isinstance(original, np.ndarray) and np.may_share_memory(original, values))
    weights = as_weights(sample_weight, len(values))
    library = None if frame is None else frame.implementation.value
    return Table(values, columns, weights, n_threads=n_threads, is_copy=is_copy, library=library)


def narrowed(X: Any, names: Sequence[Hashable]) -> Any:
    """A frame with only those columns. Anything else stays as it is."""
    frame = None if isinstance(X, Table) else as_frame(X)
    if frame is None:
        return X
    present = names_in(frame)
    if absent := [name for name in names if name not in present]:
        raise ValueError(f"the model names the columns {absent}, but X has {present}")
    return frame[:, [j for j, name in enumerate(present) if name in names]].to_native()


def positions_in(X: Any, like: Sequence[Column]) -> list[int]:
    """Where in `X` `as_table` finds each column of `like`."""
    frame = as_frame(X)
    return list(range(len(like))) if frame is None else _match(names_in(frame), len(frame), like)


def _read_array(X: Any, like: Sequence[Column] | None) -> tuple[Array, tuple[Column, ...], Any]:
    values = _as_matrix(X)
    names: list[Hashable] = list(range(values.shape[1]))
    _require_cells(names, len(values))
    _by_position(names, like or names)
    if values.dtype.kind in "fiub" and not _has_levels(like):
        values = values.astype(float) if values.dtype.itemsize > 8 else values  # long doubles
        return values, tuple(like or map(Column, names)), X
    return *_assemble(list(values.T), [c.name for c in like] if like else names, like), None


def _read_frame(
    frame: Any, like: Sequence[Column] | None, n_threads: int
) -> tuple[Array, tuple[Column, ...], Any]:
    """The values and columns, and an array of the frame with which they may share memory."""
    names, native = names_in(frame), frame.to_native()
    chosen = _match(names, len(frame), like)
    if frame.implementation.is_pandas() and not _has_levels(like):
        part = native.iloc[:, chosen] if chosen != list(range(len(names))) else native
        dtype, *others = set(part.dtypes)
        if not others and isinstance(dtype, np.dtype) and dtype.kind in "fiu":
            columns = tuple(like or map(Column, names))
            return part.to_numpy(), columns, native.iloc[:, chosen[0]].to_numpy()
    if frame.implementation.is_polars() and not _has_levels(like):
        part = native[:, chosen] if chosen != list(range(len(names))) else native
        if all(dtype.is_float() for dtype in part.dtypes):
            return part.to_numpy(), tuple(like or map(Column, names)), None
    return *_assemble(cells_in(frame, chosen), [names[j] for j in chosen], like, n_threads), None


def _has_levels(like: Sequence[Column] | None) -> bool:
    return any(column.levels for column in like or ())


def as_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = checked_weights(sample_weight, n_rows)
    require_weight(weights.max())
    return weights


def require_weight(weight: float) -> None:
    if not weight:
        raise ValueError("all weights are zero: no row is left to fit")


def checked_weights(sample_weight: Any, n_rows: int) -> Array:
    try:
        weights = np.asarray(sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from None
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows")
    if not (weights.min() >= 0 and weights.max() < np.inf):
        row = np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[0]
        cause = "a weight must be finite and not negative"
        raise RowError(int(row), f" has the weight {weights[row]:g}: {cause}")
    return weights


def _as_matrix(X: Any) -> Array:
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(X):
        raise TypeError("sparse input is not supported: pass X.toarray()")
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    try:
        values = np.asarray(X)
    except ValueError:
        raise ValueError("the rows of X have different lengths") from None
    if values.dtype.kind in "US":
        values = np.asarray(X, dtype=object)  # NumPy would turn the numbers in a list into text
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if values.ndim not in (1, 2):
        raise ValueError(
            f"X must be a frame, or an array of 1 or 2 dimensions; this {type(X).__name__} "
            f"has {values.ndim}"
        )
    return values[:, None] if values.ndim == 1 else values


def _require_cells(names: list[Hashable], n_rows: int) -> None:
    if n_rows == 0:
        raise ValueError("X has no rows")
    if not names:
        raise ValueError(
            f"X has 0 feature(s) (shape=({n_rows}, 0)) while a minimum of 1 is required."
        )


def _match(names: list[Hashable], n_rows: int, like: Sequence[Column] | None) -> list[int]:
    """The positions of a frame's columns to read."""
    _require_cells(names, n_rows)
    wanted = names if like is None else [column.name for column in like]
    places = {name: j for j, name in enumerate(names)}
    if not (absent := [name for name in wanted if name not in places]):
        return [places[name] for name in wanted]
    if len(absent) == len(wanted) and (_are_positions(names) or _are_positions(wanted)):
        return _by_position(names, wanted)
    raise ValueError(f"X lacks the columns {absent} of the fit; it has {names}")


def _by_position(names: Sequence[Any], wanted: Sequence[Any]) -> list[int]:
    if len(names) != len(wanted):
        hint = ". Reshape your data if it is one row" if len(names) == 1 else ""
        raise ValueError(
            f"X has {len(names)} features, but minorant is expecting {len(wanted)} features "
            f"as input, the number of columns in the fit{hint}"
        )
    return list(range(len(names)))


def _are_positions(names: list[Hashable]) -> bool:
    return names == list(range(len(names)))


def _assemble(
    cells: list[Any], names: list[Hashable], like: Sequence[Column] | None, n_threads: int = 1
) -> tuple[Array, tuple[Column, ...]]:
    numeric = all(isinstance(part, np.ndarray) and part.dtype == np.float32 for part in cells)
    n_rows = sum(map(len, cells[0])) if isinstance(cells[0], list) else len(cells[0])
    values = np.empty((n_rows, len(cells)), np.float32 if numeric else float, order="F")

    def read(j: int) -> Column:
        own, known = cells[j], like[j] if like else None
        if isinstance(own, list):
            if not (known and known.levels):
                np.concatenate(own, out=values[:, j])
                return known or Column(names[j])
            own = np.concatenate(own)
        values[:, j], column = read_column(own, names[j], known)
        return column

    n_threads = n_threads if len(values) >= _LEAST_THREADED else 1
    # Text takes longest, so numbers fill the threads' spare time after it.
    order = sorted(range(len(cells)), key=lambda j: isinstance(cells[j], list | np.ndarray))
    columns = in_order(lambda i: read(order[i]), len(cells), n_threads)
    return values, tuple(columns[i] for i in np.argsort(order))
