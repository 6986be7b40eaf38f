"""Files too large for memory. Their first rows are read as usual, and settle the scan of all."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from minorant.cli import applying, inputs
from minorant.cli.outcome import Voice
from minorant.cli.reading import Sheet
from minorant.cli.reading.cells import MISSING
from minorant.cli.reading.delimited import conversion
from minorant.cli.writing import Copy
from minorant.data.convert import as_table
from minorant.data.large.opening import as_source
from minorant.data.large.scan import Scan, format_of, scan
from minorant.data.large.sequences import as_partitioned_sequences
from minorant.data.large.spool import memory_size
from minorant.params.trees import Array

T = TypeVar("T")

_HEAD_BYTES, _BATCH_ROWS = 2 << 20, 50_000
_COPIES = 4  # of its cells, which reading a file whole takes at the peak


def is_too_large(path: str) -> bool:
    kind = format_of(Path(path))
    if kind not in ("text", "Parquet") or not Path(path).is_file():
        return False
    size = Path(path).stat().st_size
    if kind == "Parquet":
        from pyarrow.parquet import read_metadata

        with suppress(OSError, ValueError):  # the usual reader will tell
            size = 8 * (metadata := read_metadata(path)).num_rows * metadata.num_columns
    return _COPIES * size > memory_size()


def load(path: str, roles: inputs.Roles, layout: Mapping[str, Any], voice: Voice) -> inputs.Dataset:
    """As `inputs.load`, but the table stays in the file."""
    head = _on_head(path, voice, lambda short: inputs.load(short, roles, layout, voice))
    unseen = [name for name, reason in head.set_aside.items() if reason == "is empty"]
    if unseen:
        raise ValueError(f"{path}: {unseen} are empty in the first rows. Choose with --columns")
    names, ids = [str(column.name) for column in head.table.columns], head.aids.get("groups")
    rows = _scan(path, head.sheet, layout, [*names, *filter(None, [ids])], head.aids.get("weights"))
    table = (
        as_partitioned_sequences(rows, None, None, ids, as_source, None)
        if roles.is_series
        else as_source(rows)
    )
    return replace(head, table=table, time=None)  # type: ignore[arg-type]


def predict(
    model: Any, path: str, groups: str | None, layout: Mapping[str, Any], voice: Voice, target: str
) -> Copy:
    if applying.responses(model) or not hasattr(model, "predict_proba"):
        raise ValueError(f"{path} is too large for memory, and only classes are streamed: split it")
    head = _on_head(path, voice, lambda short: applying.read(model, short, groups, layout, voice))
    ids = {name: column.column_names[0] for name, column in head.options.items()}
    rows = _scan(path, head.sheet, layout, [*filter(None, head.names), *ids.values()])
    return copy(path, head.sheet, layout, target, applying.classes(model, rows, **ids))


def _on_head(path: str, voice: Voice, read: Callable[[str], T]) -> T:
    voice.note(f"{path} is too large for memory, and is read in chunks")
    with tempfile.TemporaryDirectory() as folder:
        short = Path(folder, Path(path).name)
        if format_of(short) == "Parquet":
            from pyarrow.parquet import write_table

            write_table(next(_parquet_batches(path)), short)
        else:
            with Path(path).open("rb") as file:
                short.write_bytes(file.read(_HEAD_BYTES) + file.readline(_HEAD_BYTES))
        try:
            return read(str(short))
        except ValueError as error:
            raise ValueError(str(error).replace(str(short), path)) from error
        finally:
            voice.grid = None  # it knows the lines of the first rows only


def _scan(
    path: str,
    head: Sheet,
    layout: Mapping[str, Any],
    names: Sequence[str],
    weights: str | None = None,
) -> Scan:
    """A scan knows fewer ways to write a table, so it must agree with the usual reader's `head`."""
    separator, decimal, _ = head.grid.dialect
    text = {"separator": separator, "decimal": decimal, "encoding": layout["encoding"] or "utf-8"}
    try:
        rows = scan([Path(path)], names, weights, missing=sorted(MISSING), **text)
        first = next(iter(rows))[: len(head.table)]
        for name in names:
            usual = as_table(head.table.select([name])[: len(first)])
            scanned = as_table(first.select([name]), like=usual.columns)
            if not np.array_equal(usual.values, scanned.values, equal_nan=True):
                raise ValueError(f"{path}: column {name!r} needs tidying")
    except ValueError as error:
        raise ValueError(
            f"{error}. A file this large must be plain: one line of names, then bare cells"
        ) from error
    return rows


def copy(
    path: str, head: Sheet, layout: Mapping[str, Any], target: str, new: Mapping[str, Array]
) -> Copy:
    """All the rows of the file with the `new` columns, a batch at a time."""

    def labelled() -> Iterator[Copy]:
        start, blank = 0, Copy.of(head, target)
        for batch in _batches(path, blank, head.positions.values(), layout["encoding"]):
            own = {name: cells[start : start + len(batch)] for name, cells in new.items()}
            yield replace(blank, table=batch).with_columns(own)
            start += len(batch)

    copies = labelled()
    return replace(next(copies), more=(later.table for later in copies))


def _batches(
    path: str, head: Copy, fitted: Iterable[int], encoding: str | None
) -> Iterator[pa.Table]:
    """All the columns. Text stays as it is written, unless the copy of the `head` is typed."""
    if format_of(Path(path)) == "Parquet":
        yield from _parquet_batches(path)
        return
    from pyarrow.csv import ParseOptions, ReadOptions, open_csv

    read = ReadOptions(encoding=encoding or "utf-8")
    parse = ParseOptions(delimiter=head.dialect.separator, newlines_in_values=True)
    with open_csv(path, read, parse) as batches:
        names = batches.schema.names
    kinds = [pa.string() if pa.types.is_null(kind) else kind for kind in head.table.schema.types]
    for j in fitted:  # whole numbers at the top may be chance
        kinds[j] = pa.float64() if pa.types.is_integer(kinds[j]) else kinds[j]
    types = dict(zip(names, kinds, strict=True))
    convert = conversion(types, head.dialect.decimal if head.is_typed else None)
    try:
        with open_csv(path, read, parse, convert) as batches:
            yield from (pa.Table.from_batches([batch]) for batch in batches)
    except pa.ArrowInvalid as error:
        advice = "A column is not of the type that its first rows show: write a .csv file"
        raise ValueError(f"{path}: {error}. {advice}") from error


def _parquet_batches(path: str) -> Iterator[pa.Table]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        yield from (pa.Table.from_batches([batch]) for batch in file.iter_batches(_BATCH_ROWS))
