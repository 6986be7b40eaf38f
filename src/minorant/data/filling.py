"""Writing cells into a copy of a user's array or frame, with all else as it was."""

from typing import Any

import narwhals as nw
import numpy as np

from minorant.data.cells import as_level
from minorant.data.frames import are_whole, as_frame, native_like
from minorant.params.trees import Array


def with_cells(X: Any, changes: dict[int, tuple[Array, Array]]) -> Any:
    """A copy of `X` in which column j has, at the rows `changes[j][0]`, the values `[1]`.

    A column keeps its type if that can hold the values.
    """
    if (frame := as_frame(X)) is None:
        return _array_with_cells(X, changes)
    native = frame.to_native()
    if frame.implementation.is_pandas_like():
        native = native.copy()
        for j, change in changes.items():
            native.isetitem(j, _pandas_with_cells(native.iloc[:, j], *change))
    elif frame.implementation.is_polars():
        changed = [_polars_with_cells(native.to_series(j), *c) for j, c in changes.items()]
        native = native.with_columns(changed)
    else:
        native = _arrow_table_with_cells(native, changes)
    return native_like(X, nw.from_native(native))


def _array_with_cells(X: Any, changes: dict[int, tuple[Array, Array]]) -> Array:
    copy = np.array(X)
    if copy.dtype.kind in "US" or any(new.dtype == object for _, new in changes.values()):
        copy = np.array(X, dtype=object)
    elif changes and copy.dtype.kind in "iub":  # a masked array
        copy = copy.astype(float)
    for j, (rows, new) in changes.items():
        (copy if copy.ndim == 1 else copy[:, j])[rows] = new
    return copy


def _pandas_with_cells(series: Any, rows: Array, new: Array) -> Any:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa

        cells = _arrow_with_cells(pa.array(series), rows, new)
        return pd.arrays.ArrowExtensionArray(cells)
    if isinstance(dtype, pd.CategoricalDtype):
        own = {as_level(category): category for category in dtype.categories}
        new = np.array([own.get(level, level) for level in new.tolist()], dtype=new.dtype)
        series = series.cat.add_categories(pd.Index(new).unique().difference(dtype.categories))
    elif new.dtype.kind == "f" and dtype.kind in "iub" and not are_whole(new):
        series = series.astype("Float64")
    elif new.dtype.kind == "f" and dtype.kind == "f":
        new = new.astype(getattr(dtype, "numpy_dtype", dtype))
    elif new.dtype.kind in "Ob" and dtype.kind == "f":  # nothing but NaN, where levels belong
        series = series.astype(object)
    cells = series.array.copy()
    cells[rows] = new
    return pd.Series(cells, series.index, dtype=cells.dtype if series.dtype != object else object)


def _polars_with_cells(series: Any, rows: Array, new: Array) -> Any:
    import polars as pl

    filled = pl.Series(series.name, _arrow_with_cells(series.to_arrow(), rows, new))
    is_enum = isinstance(series.dtype, pl.Enum) and set(new) <= set(series.dtype.categories)
    return filled.cast(series.dtype) if is_enum or series.dtype == pl.Categorical else filled


def _arrow_table_with_cells(table: Any, changes: dict[int, tuple[Array, Array]]) -> Any:
    metadata = dict(table.schema.metadata or {})
    for j, change in changes.items():
        field, cells = table.field(j), _arrow_with_cells(table.column(j), *change)
        table = table.set_column(j, field.with_type(cells.type), cells)
        if cells.type != field.type:
            metadata.pop(b"pandas", None)  # which would ask `to_pandas` for the old type
    return table.replace_schema_metadata(metadata or None)


def _arrow_with_cells(cells: Any, rows: Array, new: Array) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    fills, kind = pa.array(new), cells.type
    if pa.types.is_dictionary(kind):
        levels = pa.concat_arrays([cells.dictionary, fills.cast(kind.value_type)]).unique()
        plain = _arrow_with_cells(cells.dictionary_decode(), rows, new)
        codes = pc.index_in(plain, levels).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)
    if new.dtype.kind in "Ob":
        fits = not (pa.types.is_null(kind) or pa.types.is_floating(kind))
    else:
        is_discrete = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        fits = pa.types.is_floating(kind) or (is_discrete and are_whole(new))
    kind = kind if fits else fills.type
    order = np.arange(len(cells))
    order[rows] = len(cells) + np.arange(len(rows))
    return pa.concat_arrays([cells.cast(kind, safe=False), fills.cast(kind)]).take(order)
