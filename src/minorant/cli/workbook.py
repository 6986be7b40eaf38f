"""Write tables as one sheet of an xlsx file."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

_MAX_ROWS, _MAX_DIGITS = 1_048_575, 15  # below the header; of a number
_FIRST_YEAR = 1901  # Excel has no dates before 1900, and miscounts its days
_OPTIONS = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
_DATE_FORMATS = {
    pa.types.is_date: "yyyy-mm-dd",
    pa.types.is_time: "hh:mm:ss",
    pa.types.is_timestamp: "yyyy-mm-dd hh:mm:ss",
}


def check_room(target: str | Path | None, n_rows: int) -> None:
    if target and Path(target).suffix.lower() == ".xlsx" and n_rows > _MAX_ROWS:
        raise ValueError(
            f"a workbook holds {_MAX_ROWS:,} rows at most. Write a .csv or .parquet file"
        )


def write_workbook(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    from xlsxwriter import Workbook

    for field in schema:
        if pa.types.is_nested(field.type) or "binary" in str(field.type):
            raise ValueError(f"column {field.name!r} holds {field.type}. Write to a .parquet file")
    with path.open("wb") as file, Workbook(file, _OPTIONS) as book:
        sheet, row = book.add_worksheet(), 0
        dated = {test: book.add_format({"num_format": f}) for test, f in _DATE_FORMATS.items()}
        styles = [next((dated[test] for test in dated if test(t)), None) for t in schema.types]
        bold = book.add_format({"bold": True})
        for j, (name, style) in enumerate(zip(schema.names, styles, strict=True)):
            sheet.set_column(j, j, max(len(name) + 2, 19 if style else 10))
            sheet.write_string(0, j, name, bold)
        for batch in (batch for table in tables for batch in table.to_batches(10_000)):
            check_room(path, row + len(batch))
            for cells in zip(*(_exact(column).to_pylist() for column in batch), strict=True):
                row += 1
                for j, (cell, style) in enumerate(zip(cells, styles, strict=True)):
                    # Plain `write` would take some text for a formula or a link.
                    write = sheet.write_string if isinstance(cell, str) else sheet.write
                    if write(row, j, cell, style):  # it would cut or drop the cell
                        raise ValueError(f"column {schema.names[j]!r} does not fit in a workbook")


def _exact(column: pa.Array) -> pa.Array:
    """As text, what a spreadsheet cannot hold: long numbers such as identifiers, and old dates."""
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        bare = pc.replace_substring_regex(column.cast(pa.string()), r"\.0*$|[-.]", "")
        digits = pc.utf8_length(bare)
        is_lost = (pc.max(digits).as_py() or 0) > _MAX_DIGITS
    elif pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        is_lost = (pc.min(pc.year(column)).as_py() or _FIRST_YEAR) < _FIRST_YEAR
    else:
        return column
    return column.cast(pa.string()) if is_lost else column
