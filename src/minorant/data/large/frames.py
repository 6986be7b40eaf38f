"""Frames in files: Parquet, and text, which is parsed once into a temporary file."""

import csv
import io
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, open_csv
from pyarrow.parquet import ParquetFile

from minorant.data.large.file import CHUNKS_IN_PART, Dialect, File, Part, Wanted, chunk_rows
from minorant.data.large.spool import Spool

_BUFFER_BYTES = 1 << 20  # for each column, so that a huge row group is not read whole
_TEXT_BYTES = 4 << 20  # in a chunk
_TYPES = {"numbers": [pa.int64(), pa.float64()], "booleans": [pa.bool_()]}  # long ids stay exact


class _FrameFile(File):
    library = "pandas"

    def _split(self, batch: pa.RecordBatch) -> tuple[pa.Table, Any]:
        table = pa.Table.from_batches([batch.select(list(self.kinds))])
        if (weights := self._wanted.weights) is None:
            return table, None
        is_cell_too = weights in (self._wanted.columns or ())
        return table if is_cell_too else table.drop_columns(weights), table[weights]


def _kind(type: pa.DataType) -> str | None:
    if pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type):
        return "numbers"
    if pa.types.is_string(type) or pa.types.is_large_string(type):
        return "text"
    if pa.types.is_dictionary(type):
        return "categories"
    return None if pa.types.is_null(type) else "booleans" if type == pa.bool_() else str(type)


class Parquet(_FrameFile):
    def _open(self) -> None:
        with ParquetFile(self._place) as file:
            self._metadata, schema = file.metadata, file.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        is_listed = self._wanted.columns is not None
        names = [
            n for n in schema.names if is_listed or n not in index or n == self._wanted.weights
        ]
        self.kinds = {name: _kind(schema.field(name).type) for name in self._wanted.among(names)}
        self.coded_text = frozenset(name for name, kind in self.kinds.items() if kind == "text")
        self._chunk_rows = chunk_rows(len(self.kinds))
        self.parts, groups, n_rows = [], [], 0
        for group in range(n_groups := self._metadata.num_row_groups):
            groups.append(group)
            n_rows += self._metadata.row_group(group).num_rows
            if n_rows >= CHUNKS_IN_PART * self._chunk_rows or (n_rows and group == n_groups - 1):
                self.parts.append(Part(self.n_rows, n_rows, groups))
                groups, n_rows = [], 0

    def _read(self, part: Part) -> Iterator[tuple[pa.Table, Any]]:
        with ParquetFile(
            self._place,
            metadata=self._metadata,
            read_dictionary=list(self.coded_text),
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            names = list(self.kinds)
            for batch in file.iter_batches(self._chunk_rows, part.address, names, False):
                if len(batch):
                    yield self._split(batch)


class Text(_FrameFile):
    """A column has the type of its first cells that are not missing, and must keep to it."""

    def __init__(self, path: Path, wanted: Wanted, dialect: Dialect, spool: Spool) -> None:
        self._dialect, self._spool = dialect, spool
        super().__init__(path, wanted)

    def _open(self) -> None:
        separator, names = self._header()
        self.kinds, self.parts = dict.fromkeys(self._wanted.among(names)), []
        options = (
            ReadOptions(use_threads=False, block_size=_TEXT_BYTES, encoding=self._dialect.encoding),
            ParseOptions(delimiter=separator, newlines_in_values=True),
            ConvertOptions(
                column_types=dict.fromkeys(self.kinds, pa.string()),
                include_columns=list(self.kinds),
            ),
        )
        with open_csv(self._place, *options) as batches:
            for batch in filter(len, batches):
                typed = pa.record_batch({n: self._typed(batch[n], n) for n in batch.column_names})
                self.parts.append(Part(self.n_rows, len(batch), self._spool.add(typed)))
        self.coded_text = frozenset(name for name, kind in self.kinds.items() if kind == "text")

    def _header(self) -> tuple[str, list[str]]:
        with io.TextIOWrapper(pa.input_stream(self._place), self._dialect.encoding) as text:
            line = text.readline(_TEXT_BYTES).removeprefix("\ufeff")
        separator = self._dialect.separator or max(",\t;|", key=line.count)
        names = next(csv.reader([line], delimiter=separator))
        are_positions = names == [str(j) for j in range(len(names))]
        if not names or (not are_positions and self._cast(pa.array(names), "numbers") is not None):
            raise ValueError(f"the first line must name the columns, but it is {line[:60]!r}")
        return separator, names

    def _typed(self, text: pa.Array, name: str) -> pa.Array:
        text = pc.utf8_trim_whitespace(text)
        given = self._dialect.missing
        missing = pa.array(["", *(ConvertOptions().null_values if given is None else given)])
        text = pc.if_else(pc.is_in(text, missing), None, text)
        if text.null_count == len(text):
            return pa.nulls(len(text))
        known = self.kinds[name]
        for kind in [known] if known else ["numbers", "booleans", "text"]:
            if (cells := self._cast(text, kind)) is not None:
                self.kinds[name] = kind
                return cells
        row = bisect_left(range(len(text)), True, key=lambda i: not self._cast(text[: i + 1], kind))
        raise ValueError(
            f"row {self.n_rows + row}, column {name!r} holds {text[row].as_py()!r} among {kind}"
        )

    def _cast(self, text: pa.Array, kind: str) -> pa.Array | None:
        if kind == "text":
            return text.dictionary_encode()
        if kind == "numbers" and self._dialect.decimal != ".":
            # A point would be a separator of thousands, which is refused rather than misread.
            text = pc.replace_substring(text, ".", "_")
            text = pc.replace_substring(text, self._dialect.decimal, ".")
        for type in _TYPES[kind]:
            with suppress(pa.ArrowInvalid):
                text[:100].cast(type)  # a cast that fails is slow
                return text.cast(type)
        return None

    def _read(self, part: Part) -> Iterator[tuple[pa.Table, Any]]:
        yield self._split(self._spool.get(part.address))
