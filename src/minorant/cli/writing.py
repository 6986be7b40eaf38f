"""Write the user's rows back, with cells filled in or columns added."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from minorant.cli.lines import inert, lines
from minorant.cli.reading import Sheet, folded
from minorant.cli.reading.cells import QUANTITY, Column, Dialect
from minorant.cli.targets import drafts
from minorant.cli.workbook import write_workbook
from minorant.data.frames import are_whole
from minorant.data.threads import in_order, thread_count
from minorant.params.trees import Array

_BATCH_CELLS = 200_000
_TYPED = (".parquet", ".xlsx")
_SEPARATORS = {".tsv": "\t", ".tab": "\t"}


@dataclass(frozen=True)
class Copy:
    """A table on its way to a file with this `suffix`. `more` tables may follow it."""

    table: pa.Table
    dialect: Dialect
    suffix: str
    more: Iterable[pa.Table] = ()

    @classmethod
    def of(cls, sheet: Sheet, target: str) -> Self:
        """All the columns of a file: as they are written there, or typed if the target is."""
        suffix, table = Path(target).suffix.lower(), sheet.grid.table
        if suffix not in _TYPED:
            table = sheet.grid.written()
        table = table[: len(sheet.table)]
        if not any(table.column_names):
            table = table.rename_columns([f"column{j + 1}" for j in range(table.num_columns)])
        for name, j in sheet.positions.items() if suffix in _TYPED else ():
            if table.column(j).type == "string":
                table = table.set_column(j, name, sheet.table[name])
        return cls(table, sheet.grid.dialect, suffix)

    @property
    def is_typed(self) -> bool:
        return self.suffix in _TYPED

    def with_columns(self, columns: Mapping[str, Array]) -> Self:
        """New columns at the end. They all get a prefix if one's name is taken."""
        table, taken, prefix = self.table, set(map(folded, self.table.column_names)), ""
        while any(folded(prefix + name) in taken for name in columns):
            prefix += "new_"
        for name, values in columns.items():
            table = table.append_column(prefix + name, pa.array(values))
        return replace(self, table=table)

    def with_cells(self, j: int, gaps: Array, values: Array) -> Self:
        """`values` in the cells of column j that `gaps` marks."""
        table, new = self.table, pa.array(values)
        old = table.column(j).combine_chunks()
        if pa.types.is_dictionary(old.type):
            old = old.dictionary_decode()
        if old.type in ("string", "large_string"):
            new = self._written_like(old.filter(~gaps).drop_null(), new)
        elif values.dtype == float and not (pa.types.is_floating(old.type) or are_whole(values)):
            old = old.cast(pa.float64(), safe=False)
            table = table.replace_schema_metadata()  # where pandas may have noted the old type
        elif old.null_count == len(old):
            old = pa.nulls(len(old), new.type)
        filled = pc.replace_with_mask(old, pa.array(gaps), new.cast(old.type))
        return replace(self, table=table.set_column(j, table.field(j).name, filled))

    def deliver(self, target: str) -> None:
        with drafts(target) as (path,):
            self.write(path)

    def write(self, path: Path | None) -> None:
        """To standard output if there is no path."""
        tables = chain([self.table], self.more)
        if path and self.suffix == ".xlsx":
            write_workbook(path, self.table.schema, tables)
        elif path and self.suffix == ".parquet":
            from pyarrow.parquet import ParquetWriter

            with path.open("wb") as sink, ParquetWriter(sink, self.table.schema) as writer:
                for table in tables:
                    writer.write_table(table)
        else:
            self._write_text(path, tables)

    def _write_text(self, path: Path | None, tables: Iterable[pa.Table]) -> None:
        separator = _SEPARATORS.get(self.suffix, self.dialect.separator.strip(" ") or ",")
        size, n_threads = max(_BATCH_CELLS // self.table.num_columns, 1), thread_count(None)
        batches = (batch for table in tables for batch in table.to_batches(size))

        def lines_of(some: Sequence[pa.RecordBatch], i: int) -> pa.Buffer:
            return lines(list(map(self._text, some[i])), separator)

        with path.open("wb") if path else nullcontext(sys.stdout.buffer) as file:
            if path and self.dialect.has_mark:
                file.write("\ufeff".encode())
            names = inert(pa.array(self.table.column_names))
            file.write(lines([names[j : j + 1] for j in range(len(names))], separator))
            while some := list(islice(batches, 4 * n_threads)):
                file.writelines(in_order(partial(lines_of, some), len(some), n_threads))

    def _written_like(self, others: Column, new: Column) -> Column:
        """`new` cells with the unit, such as $ or mm, or the case that the `others` have."""
        usual = others[0].as_py().strip() if len(others) else ""
        if pa.types.is_boolean(new.type):
            case = str.upper if usual.isupper() else str.title if usual.istitle() else str.lower
            return pc.if_else(new, case("true"), case("false"))
        if pa.types.is_floating(new.type):
            before, after = match.groups() if (match := QUANTITY.fullmatch(usual)) else ("", "")
            return pc.binary_join_element_wise(before, self._text(new), after, "")
        return new

    def _text(self, column: Column) -> Column:
        if pa.types.is_floating(column.type):
            return pc.replace_substring(column.cast(pa.string()), ".", self.dialect.decimal)
        try:
            return inert(column.cast(pa.string()))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise ValueError(f"a column holds {column.type}. Write to a .parquet file") from None
