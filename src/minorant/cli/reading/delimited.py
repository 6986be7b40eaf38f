"""Split text into cells: by Arrow alone if the rows are regular, else after tidying them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from minorant.cli.reading.cells import MISSING, Dialect, Grid, Places
from minorant.cli.reading.layout import Layout, Rows, find_decimal, find_layout, find_separator

HEAD_BYTES, HEAD_ROWS = 1 << 20, 400  # the part of a file that shows its layout


@dataclass(frozen=True)
class Options:
    separator: str | None
    decimal: str | None
    header: bool | None
    encoding: str | None

    def __post_init__(self) -> None:
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            raise ValueError(f"--separator must be one character or 'tab', not {self.separator!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}")


class Body(NamedTuple):
    """The rows of data, as `Grid` holds them."""

    table: pa.Table
    places: Places
    written: Callable[[], pa.Table]


def from_text(raw: pa.Buffer, options: Options, notices: list[str]) -> Grid:
    """The grid of a UTF-8 file."""
    lines = bytes(raw[:HEAD_BYTES]).splitlines(keepends=True)[:HEAD_ROWS] or [b""]
    texts = [line.decode(errors="replace") for line in lines]
    separator = options.separator or find_separator(texts, options.decimal)
    head = list(islice(_rows(raw, separator), len(lines)))
    layout = find_layout(head, options.header, "line", notices)
    usual = options.decimal or find_decimal(head[layout.start :])
    mark = usual or ("," if separator == ";" and len(layout.names) > 1 else ".")
    body = None
    if separator != " " and not any(f'{separator} "' in text for text in texts):
        with suppress(pa.ArrowInvalid):  # tidying either mends the rows or names the bad one
            body = _regular(raw[sum(map(len, lines[: layout.start])) :], separator, mark, layout)
    table, places, written = body or _tidied(_rows(raw, separator), mark, layout)
    if len(layout.names) == 1 and len(table) and (gaps := places[-1] - layout.start - len(table)):
        notices.append(
            f"Skipped {gaps} empty line(s). Write NA in them if they are missing values."
        )
    dialect = Dialect(separator, mark)
    return Grid(table, places, "line", options.decimal, usual, written, dialect)


def from_rows(rows: Rows, options: Options, notices: list[str]) -> Grid:
    """The grid of a spreadsheet's rows."""
    layout = find_layout(rows[:HEAD_ROWS], options.header, "row", notices)
    dialect = Dialect(decimal=options.decimal or ".", has_mark=True)
    table, places, written = _tidied(rows, dialect.decimal, layout)
    return Grid(table, places, "row", options.decimal, options.decimal, written, dialect)


def owned(data: bytes) -> pa.Buffer:
    """A copy in Arrow's memory. Its threads abort the process if they free Python's during exit."""
    sink = pa.BufferOutputStream()
    sink.write(data)
    return sink.getvalue()


def _regular(body: pa.Buffer, separator: str, mark: str, layout: Layout) -> Body:
    """Read a body that has one row to a line, or raise ArrowInvalid."""
    table = _parse(body, mark, layout, delimiter=separator)
    written = partial(_parse, body, None, layout, delimiter=separator)
    chunks = (
        chunk for column in table.columns if column.type == "string" for chunk in column.chunks
    )
    if any(b"\n" in (text := bytes(chunk.buffers()[2])) or b"\r" in text for chunk in chunks):
        raise pa.ArrowInvalid("a cell spans lines")
    places = range(layout.start + 1, layout.start + 1 + len(table))
    if not all(column.null_count for column in table.columns):
        return Body(table, places, written)
    # Arrow reads both "NA,NA" and "," as nulls, but only the first is an observation.
    nulls = pc.indices_nonzero(reduce(pc.and_, map(pc.is_null, table.columns)))
    if not len(nulls):
        return Body(table, places, written)
    edges = np.r_[0, np.flatnonzero(np.frombuffer(body, np.uint8)[:-1] == ord("\n")) + 1, len(body)]
    if len(edges) != len(table) + 1:
        raise pa.ArrowInvalid("some lines end in a bare carriage return")
    lines = pa.Array.from_buffers(pa.large_string(), len(table), [None, pa.py_buffer(edges), body])
    filler = f" \t\r\n{separator}" + '"' * (table.num_columns > 1)
    rest = pc.binary_length(pc.ascii_trim(lines.take(nulls), filler))
    empty = nulls.filter(pc.invert(rest.cast(pa.bool_()))).to_pylist()
    runs = list(zip([-1, *empty], [*empty, len(table)], strict=True))

    def filled(rows: pa.Table) -> pa.Table:
        return pa.concat_tables(rows[above + 1 : below] for above, below in runs)

    kept = np.delete(np.arange(places.start, places.stop), empty) if empty else places
    return Body(filled(table), kept, lambda: filled(written()))


def _tidied(rows: Iterable[list[str]], mark: str, layout: Layout) -> Body:
    width = len(layout.names)
    needed = max((j + 1 for j, name in enumerate(layout.names) if name), default=width)
    out, places = io.StringIO(), []
    writer = csv.writer(out)
    for line, row in islice(enumerate(rows, 1), layout.start, None):
        if any(row) or len(row) == width == 1:
            if len(row) < needed or any(row[width:]):
                raise ValueError(
                    f"line {line} ({', '.join(row)[:60]!r}) has {len(row)} cell(s), not {width}. "
                    "Correct or delete it, or give the right --separator"
                )
            writer.writerow(row[:width] + [""] * (width - len(row)))
            places.append(line)
    if not places:
        raise ValueError("there are no rows of data")
    parse = partial(_parse, owned(out.getvalue().encode()), layout=layout, newlines_in_values=True)
    return Body(parse(mark), places, partial(parse, None))


def conversion(types: dict[str, pa.DataType], mark: str | None) -> ConvertOptions:
    """How Arrow is to read cells. With no decimal `mark`, text stays as it is written."""
    return ConvertOptions(
        column_types=types,
        null_values=[*MISSING, *(" " * n for n in range(1, 9))],
        strings_can_be_null=bool(mark),
        true_values=["TRUE", "True", "true"],
        false_values=["FALSE", "False", "false"],
        decimal_point=mark or ".",
    )


def _parse(body: pa.Buffer, mark: str | None, layout: Layout, **dialect: object) -> pa.Table:
    """With no decimal `mark`, every cell stays the text that it is."""
    keys = [str(j) for j in range(len(layout.names))]
    as_text = [keys[j] for j in layout.coded] if mark else keys
    convert = conversion(dict.fromkeys(as_text, pa.string()), mark)
    read = ReadOptions(column_names=keys, block_size=max(1 << 20, 1024 * len(keys)))
    parse = ParseOptions(ignore_empty_lines=False, **dialect)
    return read_csv(pa.BufferReader(body), read, parse, convert).rename_columns(layout.names)


def _rows(raw: pa.Buffer, separator: str) -> Iterator[list[str]]:
    """The trimmed cells that start on each line, however they are spaced and quoted."""
    record: list[str] = []

    def lines() -> Iterator[str]:
        for line in io.TextIOWrapper(pa.BufferReader(raw), "utf-8", newline=""):
            record.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if len(record) > 1:  # an unclosed quote would swallow the lines below it
                next(csv.reader(record, reader.dialect, strict=True))
            yield [cell.strip() for cell in row] if record[0].strip() else []
            yield from [[]] * (len(record) - 1)
            record.clear()
    except csv.Error as error:
        line = reader.line_num - len(record) + 1
        raise ValueError(f"line {line} has an unclosed quote, or too long a cell") from error
    except UnicodeError as error:
        raise ValueError("the text is not all UTF-8. Give its --encoding") from error
