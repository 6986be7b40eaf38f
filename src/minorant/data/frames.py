"""The frames of pandas, polars and Arrow: recognising them, and giving results back in them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from minorant.data.source import Column
from minorant.params.trees import Array

_EXACT = 2.0**53  # whole numbers below this are exact as floats


def as_frame(X: Any) -> Any:
    """A narwhals frame if `X` is a frame or a series, and else None. A polars query is run."""
    if isinstance(X, np.ndarray):  # narwhals would take long to rule out each kind of frame
        return None
    try:
        frame = nw.from_native(X, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        names = list(getattr(X, "column_names", X.columns))
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"X has several columns named {twice!r}: rename or drop one") from None
    if isinstance(frame, nw.LazyFrame):
        if not frame.implementation.is_polars():
            raise TypeError(f"X is a lazy {frame.implementation} frame: collect its rows first")
        return frame.collect()
    if isinstance(frame, nw.Series):
        return frame.to_frame()
    return frame if isinstance(frame, nw.DataFrame) else None


def names_in(frame: Any) -> list[Hashable]:
    """A series with no name is known by its position, like a column of an array."""
    return [0] if frame.columns in ([""], [None]) else list(frame.columns)


def take_rows(X: Any, rows: Array) -> Any:
    """Those rows of an array or a frame, in its own type."""
    if (frame := as_frame(X)) is None:
        values = np.asanyarray(X)
        return (np.asarray(X, dtype=object) if values.dtype.kind in "US" else values)[rows]
    return native_like(X, nw.maybe_reset_index(frame[rows]))


def native_like(X: Any, frame: Any) -> Any:
    """The native form of `frame`, which is a series if `X` is one."""
    if isinstance(series := nw.from_native(X, allow_series=True), nw.Series):
        return frame.get_column(frame.columns[0]).alias(series.name).to_native()
    return frame.to_native()


def decode(cells: Array, column: Column) -> Array:
    """Cells of a `Table`, none of them missing, as the values that they stand for."""
    if column.levels is None:
        return cells
    levels = np.fromiter(column.levels, dtype=object)
    kinds = set(map(type, column.levels))
    if len(kinds) == 1 and kinds <= {bool, int, float}:
        levels = np.array(column.levels)
    return levels[cells.astype(np.intp)]


def are_whole(cells: Array) -> bool:
    return bool(((cells == np.rint(cells)) & (abs(cells) < _EXACT)).all())


def decoded_rows(values: Array, columns: Sequence[Column], library: Any) -> Any:
    """Complete rows of a `Table`. If some columns have levels, a frame of `library` or objects."""
    if not any(column.levels for column in columns):
        return values
    if library is None:
        pairs = zip(values.T, columns, strict=True)
        return np.array([decode(_typed(cells), column) for cells, column in pairs], dtype=object).T
    if library == "pandas":
        import pandas as pd

        def spelled(levels: list[Any], codes: Array) -> Any:
            return pd.Series(levels).array.take(codes)

        return pd.DataFrame(_by_name(values, columns, spelled), copy=False)
    own = _by_name(values, columns, lambda ls, codes: nw.new_series("", ls, backend=library)[codes])
    return nw.from_dict({str(name): c for name, c in own.items()}, backend=library).to_native()


def _by_name(
    values: Array, columns: Sequence[Column], spelled: Callable[[list[Any], Array], Any]
) -> dict[Hashable, Any]:
    """A library takes cells from its own array of levels far sooner than it reads objects."""
    return {
        c.name: spelled(list(c.levels), cells.astype(np.intp)) if c.levels else _typed(cells)
        for cells, c in zip(values.T, columns, strict=True)
    }


def _typed(cells: Array) -> Array:
    is_whole = are_whole(cells[:16]) and are_whole(cells)  # a few cells tell of most measurements
    return cells.astype(np.int64 if is_whole else float)
