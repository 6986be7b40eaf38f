"""From the ways in which users give sequences to `Sequences`: a list, `lengths=` or `groups=`."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from minorant.data.cells import factorize
from minorant.data.convert import as_table, as_weights
from minorant.data.frames import as_frame
from minorant.data.sequences import Sequences
from minorant.data.table import Table
from minorant.params.trees import Array


def as_sequences(
    X: Any,
    sample_weight: Any = None,
    lengths: Any = None,
    groups: Any = None,
    read: Callable[[Any], Table] = as_table,
) -> Sequences:
    """One sequence or several, whose rows `read` takes. Weights go by sequence, or by row.

    `groups` is an id for each row, or the name of the column that holds them. The rows of an id
    keep their order, and need not be adjacent.
    """
    if isinstance(X, Sequences):
        return X
    parts = listed(X)
    if sum(given is not None for given in (parts, lengths, groups)) > 1:
        raise ValueError("give the sequences in one way only: as a list, by lengths= or by groups=")
    if parts is not None:
        X, lengths = _joined(parts), [len(part) for part in parts]
    id_column = groups if groups is not None and np.ndim(groups) == 0 else None
    if id_column is not None:
        X, groups = without_ids(X, id_column)
    table, names = read(np.asarray(X) if isinstance(X, np.memmap) else X), None
    if not isinstance(table, Table):
        raise ValueError("sequences must be in memory: pass an array or a frame")
    if groups is not None:
        codes, names = read_groups(groups, table.n_rows)
        lengths = np.bincount(codes)
        if (np.diff(codes) < 0).any():
            table = table.take(np.argsort(codes, kind="stable"))
    lengths = np.array([table.n_rows]) if lengths is None else read_lengths(lengths, table.n_rows)
    sequences = Sequences.of(table, lengths, names, id_column=id_column)
    return sequences if sample_weight is None else _weighted(sequences, sample_weight)


def listed(X: Any) -> list[Any] | None:
    """The sequences in `X`, if it is a list of them. Plain lists of one length are rows."""
    if isinstance(X, np.ndarray) and X.ndim == 3:
        return list(X)
    if not isinstance(X, list | tuple) or not X:
        return None
    if not all(hasattr(part, "__len__") and not isinstance(part, str) for part in X):
        return None
    are_rows = all(isinstance(part, list | tuple) and len(part) == len(X[0]) for part in X)
    return None if are_rows and (not X[0] or np.ndim(X[0][0]) == 0) else list(X)


def _joined(parts: list[Any]) -> Any:
    if empty := [i for i, part in enumerate(parts) if len(part) == 0]:
        raise ValueError(f"sequence {empty[0]} is empty")
    frames: list[Any] = [None if isinstance(part, np.ndarray) else as_frame(part) for part in parts]
    are_frames = all(frame is not None for frame in frames)
    cells: list[Any] = frames if are_frames else [_as_rows(part) for part in parts]
    layouts = [set(part.columns) if are_frames else part.shape[1] for part in cells]
    for i, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise ValueError(f"the columns differ: sequence 0 has {layouts[0]}, and {i} {layout}")
    if not are_frames:
        return np.concatenate(cells)
    if frames[0].implementation.is_pandas_like():
        return nw.concat(frames, how="diagonal").to_native()
    import pyarrow as pa  # which, unlike narwhals, joins a column of integers to one of floats

    joined = pa.concat_tables([f.to_arrow() for f in frames], promote_options="permissive")
    return nw.from_arrow(joined, backend=frames[0].implementation).to_native()


def _as_rows(part: Any) -> Array:
    if isinstance(part, np.ma.MaskedArray):
        part = np.ma.filled(part.astype(float), np.nan)
    rows = np.asarray(part)
    rows = np.asarray(part, dtype=object) if rows.dtype.kind in "US" else rows
    return rows[:, None] if rows.ndim == 1 else rows


def has_column(X: Any, name: Hashable) -> bool:
    return (frame := as_frame(X)) is not None and name in frame.columns


def without_ids(X: Any, name: Any) -> tuple[Any, Any]:
    if not has_column(X, name):
        raise ValueError(
            f"groups={name!r} is no column of X: name a column of a frame, or give an id for each "
            "row"
        )
    frame = as_frame(X)
    return frame.drop([name]).to_native(), frame.get_column(name).to_native()


def read_groups(groups: Any, n_rows: int, first_row: int = 0) -> tuple[Array, Array]:
    """Each row's sequence, numbered in order of first appearance, and the id of each."""
    if (frame := as_frame(groups)) is not None and frame.shape[1] == 1:
        ids = frame.to_pandas().iloc[:, 0].to_numpy()
    else:
        ids = np.asarray(groups, dtype=None if isinstance(groups, np.ndarray) else object)
    if ids.shape != (n_rows,):
        raise ValueError(f"groups needs an id for each of the {n_rows} rows; it has {ids.shape}")
    codes, seen, _ = factorize(ids.astype(object) if ids.dtype.kind in "mM" else ids, "groups")
    numbers: dict[Any, int] = {None: -1}  # ids that differ only in spare spaces are one
    codes = np.array([*(numbers.setdefault(name, len(numbers) - 1) for name in seen), -1])[codes]
    if codes.min() < 0:
        raise ValueError(f"groups has no id for row {first_row + codes.argmin()}")
    return codes, np.fromiter(numbers, dtype=object)[1:]


def read_lengths(given: Any, n_rows: int) -> Array:
    lengths = np.asarray(given)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf":
        raise ValueError("lengths must be a list of numbers, one for each sequence")
    if len(wrong := (np.maximum(np.rint(lengths), 1) != lengths).nonzero()[0]):
        raise ValueError(
            f"sequence {wrong[0]} has the length {lengths[wrong[0]]}: a length is a whole number, "
            "1 or more"
        )
    if (total := lengths.sum(dtype=float)) != n_rows:
        ends = np.cumsum(lengths, dtype=float)
        i = int(ends.searchsorted(n_rows, side="right"))
        cause = f"the rows from {total:.0f} on belong to no sequence"
        if total > n_rows:
            cause = f"sequence {i} runs out of rows at step {n_rows - ends[i] + lengths[i]:.0f}"
        raise ValueError(f"lengths add up to {total:.0f}, but X has {n_rows} rows: {cause}")
    return lengths.astype(np.intp)


def _weighted(sequences: Sequences, sample_weight: Any) -> Sequences:
    if np.shape(sample_weight) == sequences.firsts.shape:
        return sequences.reweighted(as_weights(sample_weight, len(sequences.firsts)))  # type: ignore[arg-type]
    weights = as_weights(sample_weight, sequences.n_rows)[sequences.places]  # type: ignore[index]
    return replace(sequences, weights=weights).with_steady_weights()
