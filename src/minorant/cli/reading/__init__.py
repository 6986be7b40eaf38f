"""Read a table as people save it. The rules are in docs/files.md.

`formats` opens the file, `layout` finds the table in it, `delimited` splits that into cells,
`cells` types each column, and `totals` finds the rows that are no data. None gives Arrow a Python
value to convert: that would import pandas.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from minorant.cli.reading.cells import Column, Grid, as_labels, typed, unescaped
from minorant.cli.reading.delimited import Options
from minorant.cli.reading.formats import read_grid
from minorant.cli.reading.layout import column_names, refuse_repeated_header
from minorant.cli.reading.totals import check_inner_totals, without_sums, without_totals


@dataclass(frozen=True)
class Sheet:
    """A file's typed columns, and what was skipped or assumed to get them.

    `positions` gives the place of each column in `grid`, whose first rows are those of `table`.
    """

    table: pa.Table
    notices: list[str]
    grid: Grid
    positions: dict[str, int]


def read_table(
    path: str,
    columns: Sequence[str] | None = None,
    *,
    optional: Sequence[str] = (),
    levels: Mapping[str, Sequence[str]] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Sheet:
    """Read a CSV, TSV, Parquet or xlsx file, or standard input if `path` is "-".

    Only `columns` are checked and returned, in that order and under the file's own names.
    The `optional` ones among them may be absent.
    Those in `levels` are labels, whatever they look like, and take the spellings given there.
    An option left at None is found from the file. Every failure is a ValueError.
    """
    options = Options("\t" if separator in ("tab", r"\t") else separator, decimal, header, encoding)
    notices: list[str] = []
    known = {folded(name): own for name, own in (levels or {}).items()}

    def column(name: str, j: int) -> Column:
        if folded(name) not in known:
            return typed(grid, j, name, notices)
        cells = grid.table if grid.table.column(j).type == "string" else grid.written()
        text = cells.column(j)[: len(grid.table)].cast(pa.string())
        return as_labels(text, name, notices, known[folded(name)])

    try:
        grid = without_totals(read_grid(path, options, notices), notices)
        if not grid.table.num_rows:
            raise ValueError("there are no rows of data")
        if header is None:
            refuse_repeated_header(grid)
        names = column_names(grid.table, notices, keep_row_names=columns is not None)
        if columns is not None:
            absent = set(map(folded, optional)) - set(map(folded, names.values()))
            columns = [name for name in columns if folded(name) not in absent]
        positions = {names[j]: j for j in _choose(columns, names)}
        table = pa.table({name: column(name, j) for name, j in positions.items()})
        table = without_sums(table, grid, notices)
        check_inner_totals(table, grid, notices)
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"{'standard input' if path == '-' else path}: {cause}") from error
    return Sheet(table, notices, grid, positions)


def folded(name: str) -> str:
    """A column's name without the case and spaces that users need not type."""
    return " ".join(unescaped(name).split()).casefold()


def _choose(columns: Sequence[str] | None, names: dict[int, str]) -> Iterator[int]:
    """The position of each wanted column. An exact name comes before one in another case."""
    alike = defaultdict(list)
    for j, name in names.items():
        alike[folded(name)].append(j)
    for name in names.values() if columns is None else (" ".join(c.split()) for c in columns):
        found = [j for j in alike[folded(name)] if names[j] == name] or alike[folded(name)]
        if not found:
            raise ValueError(f"there is no column {name!r}. The columns are {list(names.values())}")
        if len(found) > 1:
            raise ValueError(
                f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}. "
                "Rename one, or leave them out with --columns"
            )
        yield found[0]
