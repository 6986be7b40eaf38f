"""One column of a user's data, as numbers or as positions among its levels."""

import unicodedata
from collections import Counter
from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from minorant.data.source import Column, RowError
from minorant.params.trees import Array

_MAX_LISTED = 20  # levels in a message


def cells_of(series: Any) -> Any:
    """Numbers as an array with NaN for null; anything else stays a series."""
    if not series.dtype.is_numeric():
        return series
    cells = (series.cast(nw.Float64) if series.null_count() else series).to_numpy()
    return cells if cells.dtype.kind in "fiu" else cells.astype(float)


def read_column(cells: Any, name: Hashable, like: Column | None) -> tuple[Array, Column]:
    """The values of an array or a series. Levels are those of `like`, or else are learned."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu" and not (like and like.levels):
        return cells, like or Column(name)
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
    return meanings[codes], column


def factorize(cells: Any, subject: str) -> tuple[Array, list[Any], list[Any] | None]:
    """Each cell's position among the values (−1 if missing), those values, and their order.

    Text loses its spare spaces, and blank text becomes None, so two values may be equal. The order
    is None unless the type is categorical, and empty unless that is ordered.
    """
    import pandas as pd

    if cells.dtype.is_temporal() if isinstance(cells, nw.Series) else cells.dtype.kind in "mM":
        raise ValueError(f"{subject} holds dates or times: turn them into numbers, or leave it out")
    is_declared = isinstance(cells, nw.Series) and cells.dtype in (nw.Categorical, nw.Enum)
    if isinstance(cells, nw.Series):
        # Converted as a series, an Arrow dictionary would give its nulls a level.
        cells = cells.to_frame().to_pandas().iloc[:, 0]
    try:
        codes, seen = pd.factorize(cells)
    except (TypeError, NotImplementedError):
        kinds = Counter(type(cell).__name__ for cell in cells)
        raise TypeError(
            f"{subject} holds {list(kinds)}: each argument must be a string or a number"
        ) from None
    order = list(cells.dtype.categories) if getattr(cells.dtype, "ordered", False) else []
    return codes, list(map(_tidy, seen.tolist())), list(map(_tidy, order)) if is_declared else None


def _tidy(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", " ".join(value.split())) or None
    return value.item() if isinstance(value, np.generic) else value


def _learn(name: Hashable, seen: list[Any], order: list[Any] | None) -> Column:
    if seen and all(isinstance(value, bool) for value in seen):
        return Column(name, (False, True))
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
