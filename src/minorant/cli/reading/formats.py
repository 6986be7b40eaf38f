"""From a text file, workbook or Parquet file to a grid of cells."""

import io
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa

from minorant.cli.reading.cells import Dialect, Grid
from minorant.cli.reading.delimited import HEAD_BYTES, Options, from_rows, from_text, owned
from minorant.cli.reading.layout import Rows, check_width

MAX_WORKBOOK_MB = 500  # unpacked
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def read_grid(path: str, options: Options, notices: list[str]) -> Grid:
    if path != "-" and Path(path).is_file():
        with pa.memory_map(path) as file:
            raw = file.read_buffer()
    else:
        raw = owned(sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())
    head = bytes(raw[:HEAD_BYTES])
    if head.startswith(b"PAR1") and b"\0" in head:
        from pyarrow.parquet import ParquetFile

        parquet = ParquetFile(pa.BufferReader(raw))
        check_width(len(parquet.schema_arrow))
        table = parquet.read()
        places, mark = range(1, len(table) + 1), options.decimal
        return Grid(table, places, "row", mark, mark, lambda: table, Dialect())
    if head.startswith(b"PK\3\4"):
        return from_rows(_workbook(bytes(raw), options.decimal or ".", notices), options, notices)

    found = chardet.detect(_telling(raw), max_bytes=HEAD_BYTES, include_encodings=ENCODINGS)
    encoding = options.encoding or found["encoding"]
    if encoding is None:
        raise ValueError("this is not a CSV, Parquet or xlsx file. If it is text, give --encoding")
    if encoding == "Windows-1252" and not options.encoding:
        notices.append("Read the text as Windows-1252. If it looks wrong, give --encoding.")
    if encoding not in ("ascii", "utf-8", "UTF-8-SIG"):
        try:
            raw = owned(str(raw, encoding).encode())
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"{error}. Give the right --encoding") from error
    grid = from_text(raw[3:] if bytes(raw[:3]) == "\ufeff".encode() else raw, options, notices)
    has_mark = encoding not in ("ascii", "utf-8")
    return replace(grid, dialect=grid.dialect._replace(has_mark=has_mark))


def _telling(raw: pa.Buffer) -> bytes:
    """Bytes that show the encoding: the first, or if those are plain, the first that are not."""
    head, codes = bytes(raw[:HEAD_BYTES]), np.frombuffer(raw, np.uint8)
    if not head.isascii() or b"\0" in head or codes.max(initial=0) < 128:
        return head
    return bytes(raw[int(np.argmax(codes >= 128)) - 100 :][:HEAD_BYTES])


def _workbook(raw: bytes, decimal: str, notices: list[str]) -> Rows:
    """The first visible sheet that has cells, as text, so that the rules for CSV serve it too."""
    import python_calamine as calamine

    def text(cell: object) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        return cell.value if isinstance(cell, calamine.CellError) else str(cell).strip()

    try:
        parts = zipfile.ZipFile(io.BytesIO(raw)).infolist()
        if sum(part.file_size for part in parts) > MAX_WORKBOOK_MB * 10**6:
            raise ValueError(f"the workbook unpacks to over {MAX_WORKBOOK_MB} MB. Save it as CSV")
        book = calamine.load_workbook(io.BytesIO(raw))
        visible = calamine.SheetVisibleEnum.Visible
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
        for name in names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            if sheet.start:
                if len(names) > 1:
                    notices.append(f"Read sheet {name!r} of {names}. For another, move it first.")
                return [list(map(text, row)) for row in sheet.iter_rows(preserve_errors=True)]
    except (zipfile.BadZipFile, calamine.CalamineError) as error:
        raise ValueError(f"this is not a readable workbook ({error})") from error
    return []
