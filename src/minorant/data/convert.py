"""From the arrays and frames that users bring to a `Table`."""

import sys
from collections import Counter
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from minorant.data.source import Column
from minorant.data.table import Table
from minorant.data.threads import thread_count
from minorant.params.trees import Array


def as_table(
    X: Any,
    sample_weight: Any = None,
    like: Sequence[Column] | None = None,
    n_jobs: int | None = None,
) -> Table:
    """The table of `X`. With `like`, it has those columns in that order, and their levels.

    A frame's columns are matched by name if `like` has names, and else by position.
    """
    if isinstance(X, Table):
        return X
    frame = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(frame, nw.Series):
        frame = frame.to_frame() if frame.name else frame.to_numpy()
    if isinstance(frame, nw.DataFrame):
        names: list[Hashable] = list(frame.columns)
        chosen = _match(names, len(frame), like)
        cells = [_series_cells(frame.get_column(frame.columns[j])) for j in chosen]
        values, columns = _assemble(cells, [names[j] for j in chosen], like)
    else:
        values = _as_matrix(frame)
        names = list(range(values.shape[1]))
        _match(names, len(values), like)
        if values.dtype.kind in "fiub" and not any(column.levels for column in like or ()):
            columns = tuple(like or map(Column, names))
        else:
            values, columns = _assemble(list(values.T), names, like)
    is_copy = not (isinstance(X, np.ndarray) and np.may_share_memory(X, values))
    weights = as_weights(sample_weight, len(values))
    return Table(values, columns, weights, n_threads=thread_count(n_jobs), is_copy=is_copy)


def as_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from None
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows")
    if not (weights.min() >= 0 and weights.max() < np.inf):
        row = np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[0]
        raise ValueError(
            f"row {row} has the weight {weights[row]:g}: a weight must be finite and not negative"
        )
    if not weights.any():
        raise ValueError("all weights are zero: no row is left to fit")
    return weights


def _as_matrix(X: Any) -> Array:
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(X):
        raise TypeError("sparse input is not supported: pass X.toarray()")
    if isinstance(X, np.ma.MaskedArray):
        X = X.astype(float).filled(np.nan)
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


def _match(names: list[Hashable], n_rows: int, like: Sequence[Column] | None) -> list[int]:
    """The positions of the columns to read."""
    if n_rows == 0:
        raise ValueError("X has no rows")
    if not names:
        raise ValueError(
            f"X has 0 feature(s) (shape=({n_rows}, 0)) while a minimum of 1 is required."
        )
    if like is None:
        return list(range(len(names)))
    wanted = [column.name for column in like]
    if _are_positions(names) or _are_positions(wanted):
        if len(names) != len(wanted):
            hint = ". Reshape your data if it is one row" if len(names) == 1 else ""
            raise ValueError(
                f"X has {len(names)} features, but minorant is expecting {len(wanted)} features "
                f"as input, the number of columns in the fit{hint}"
            )
        return list(range(len(names)))
    places = {name: j for j, name in enumerate(names)}
    if absent := [name for name in wanted if name not in places]:
        raise ValueError(f"X lacks the columns {absent} of the fit; it has {names}")
    return [places[name] for name in wanted]


def _are_positions(names: list[Hashable]) -> bool:
    return names == list(range(len(names)))


def _series_cells(series: Any) -> Any:
    """Numbers as an array with NaN for null; anything else stays a series."""
    if not series.dtype.is_numeric():
        return series
    cells = (series.cast(nw.Float64) if series.null_count() else series).to_numpy()
    return cells if cells.dtype.kind in "fiu" else cells.astype(float)


def _assemble(
    cells: list[Any], names: list[Hashable], like: Sequence[Column] | None
) -> tuple[Array, tuple[Column, ...]]:
    numeric = all(isinstance(part, np.ndarray) and part.dtype == np.float32 for part in cells)
    values = np.empty((len(cells[0]), len(cells)), np.float32 if numeric else float, order="F")
    columns = []
    for j, (part, name) in enumerate(zip(cells, names, strict=True)):
        values[:, j], column = _read_column(part, name, like[j] if like else None)
        columns.append(column)
    return values, tuple(columns)


def _read_column(cells: Any, name: Hashable, like: Column | None) -> tuple[Array, Column]:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu" and not (like and like.levels):
        return cells, like or Column(name)
    declared = isinstance(cells, nw.Series) and cells.dtype in (nw.Categorical, nw.Enum)
    codes, seen = _factorize(cells, Column(name))
    if like is None:
        numbers = all(isinstance(v, Real) and not isinstance(v, bool) for v in seen)
        is_numeric = numbers and not declared
        like = Column(name, None if is_numeric else tuple(sorted(seen, key=_level_order)))
    places = {level: code for code, level in enumerate(like.levels or ())}
    meanings = [places.get(v) if like.levels else v if isinstance(v, Real) else None for v in seen]
    if None in meanings:
        code = meanings.index(None)
        cause = f"the fit saw only {list(places)[:20]}" if like.levels else "that is no number"
        raise ValueError(f"row {np.argmax(codes == code)}, {like} holds {seen[code]!r}: {cause}")
    return np.array([*meanings, np.nan], dtype=float)[codes], like


def _factorize(cells: Any, column: Column) -> tuple[Array, list[Any]]:
    """Each cell's position among the distinct values (−1 if missing), and those values."""
    import pandas as pd

    if cells.dtype.is_temporal() if isinstance(cells, nw.Series) else cells.dtype.kind in "mM":
        raise ValueError(f"{column} holds dates or times: turn them into numbers, or leave it out")
    try:
        codes, seen = pd.factorize(cells.to_pandas() if isinstance(cells, nw.Series) else cells)
    except TypeError:
        kinds = Counter(type(cell).__name__ for cell in cells)
        raise TypeError(
            f"{column} holds {list(kinds)}: each argument must be a string or a number"
        ) from None
    return codes, seen.tolist()


def _level_order(level: Any) -> tuple[bool, Any]:
    return (False, level) if isinstance(level, Real) else (True, str(level))
