"""One column of a user's data, as numbers or as positions among its levels."""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from minorant.data.source import Column, RowError
from minorant.params.trees import Array

_MAX_LISTED = 20  # levels in a message
_BOOLEANS = False, True


def cells_in(frame: Any, positions: Sequence[int]) -> list[Any]:
    """Those columns of a frame, as `cells_of` gives them, or as a list of chunks of numbers."""
    if not frame.implementation.is_pandas():
        labels = frame.columns
        return [_chunks_or_cells(frame.get_column(labels[j])) for j in positions]
    # A narwhals series takes longer to make than a short column takes to read.
    series = [column for _, column in frame.to_native().items()]
    return [_pandas_cells(series[j]) for j in positions]


def _chunks_or_cells(series: Any) -> Any:
    """Joining Arrow's chunks here would copy them twice."""
    if series.implementation.is_pyarrow() and series.dtype in (nw.Float64, nw.Int64):
        return [chunk.to_numpy(zero_copy_only=False) for chunk in series.to_native().chunks]
    return cells_of(series)


def cells_of(series: Any) -> Any:
    """Numbers as a NumPy array with NaN for null; others as an array of NumPy, pandas or Arrow."""
    if series.implementation.is_pandas():
        return _pandas_cells(series.to_native())
    if series.dtype.is_numeric():
        cells = (series.cast(nw.Float64) if series.dtype == nw.Int128 else series).to_numpy()
        return cells if cells.dtype.kind in "fiu" else cells.astype(float)
    return series.to_numpy() if series.dtype == nw.Object else series.to_arrow()


def _pandas_cells(series: Any) -> Any:
    import pandas as pd

    if isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    if (cells := series.array).dtype.kind in "fiu":
        return cells.to_numpy(float, na_value=np.nan) if series.hasnans else cells.to_numpy()
    if isinstance(cells, pd.arrays.ArrowExtensionArray):
        chunks = cells.__arrow_array__()
        return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    return cells


def read_column(cells: Any, name: Hashable, like: Column | None) -> tuple[Array, Column]:
    """The values of a column's `cells`. Levels are those of `like`, or else are learned."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub":
        own = _BOOLEANS if cells.dtype == bool else None
        if like is None or like.levels in (None, own):
            return cells, like or Column(name, own)
    codes, seen, order = factorize(cells, str(Column(name)))
    column = like or _learn(name, [value for value in seen if value is not None], order)
    places = {level: code for code, level in enumerate(column.levels or ())}
    meanings = np.full(len(seen) + 1, np.nan)
    for code, value in enumerate(seen):
        if value in places or (not places and isinstance(value, Real | Decimal)):
            meanings[code] = places.get(value, value)
        elif value is not None:
            known = list(places)[:_MAX_LISTED]
            cause = f"the fit saw only {known}" if places else "that is no number"
            raise RowError(int(np.argmax(codes == code)), f", {column} holds {value!r}: {cause}")
    return meanings.take(codes), column


def factorize(cells: Any, subject: str) -> tuple[Array, list[Any], list[Any] | None]:
    """Each cell's position among the values (−1 if missing), those values, and their order.

    Text loses its spare spaces, and blank text becomes None, so two values may be equal. The order
    is None unless the type is categorical, and empty unless that is ordered.
    """
    import pandas as pd
    import pyarrow as pa

    cells = cells_of(cells) if isinstance(cells, nw.Series) else cells
    is_arrow = isinstance(cells, pa.Array)
    if pa.types.is_temporal(cells.type) if is_arrow else cells.dtype.kind in "mM":
        raise ValueError(f"{subject} holds dates or times: turn them into numbers, or leave it out")
    if is_arrow and pa.types.is_dictionary(cells.type):
        # polars numbers its levels without a sign, which older pyarrow cannot hand to pandas.
        signed = pa.dictionary(pa.int32(), cells.type.value_type, cells.type.ordered)
        cells, is_arrow = cells.cast(signed).to_pandas().array, False
    try:
        codes, seen = _factorize_arrow(cells) if is_arrow else pd.factorize(cells)
    except (TypeError, NotImplementedError):
        kinds = Counter(type(cell).__name__ for cell in cells.tolist())
        raise TypeError(
            f"{subject} holds {list(kinds)}: each argument must be a string or a number"
        ) from None
    order = None
    if isinstance(cells, pd.Categorical):
        order = list(map(as_level, cells.categories)) if cells.ordered else []
    return codes, list(map(as_level, seen.tolist())), order


def _factorize_arrow(cells: Any) -> tuple[Array, Any]:
    coded = cells.dictionary_encode()
    codes = coded.indices.fill_null(-1) if coded.null_count else coded.indices
    return codes.to_numpy(), coded.dictionary


def as_level(value: Any) -> Any:
    """A cell as a `Column` holds it among its levels; None for blank text."""
    import pandas as pd

    if isinstance(value, str):
        return unicodedata.normalize("NFC", " ".join(value.split())) or None
    if isinstance(value, pd.Interval | pd.Period):  # as text they can be saved, and read from files
        return str(value)
    return value.item() if isinstance(value, np.generic) else value


def _learn(name: Hashable, seen: list[Any], order: list[Any] | None) -> Column:
    if seen and all(isinstance(value, bool) for value in seen):
        return Column(name, _BOOLEANS)
    if not seen or (order is None and all(isinstance(value, Real | Decimal) for value in seen)):
        return Column(name)
    return Column(name, sorted_levels(seen, order), is_declared=order is not None)


def sorted_levels(seen: list[Any], order: list[Any] | None) -> tuple[Any, ...]:
    """The distinct values in `order`, or else numbers by size and then text."""
    rank = {value: place for place, value in enumerate(order or ())}

    def key(value: Any) -> tuple[int, bool, Any]:
        is_number = isinstance(value, Real)
        return rank.get(value, 0), not is_number, value if is_number else str(value)

    return tuple(sorted(dict.fromkeys(seen), key=key))
