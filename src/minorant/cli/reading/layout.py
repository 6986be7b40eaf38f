"""Where the table is in a file: its separator, header and row names."""

import re
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from statistics import mode

import pyarrow as pa
import pyarrow.compute as pc

from minorant.cli.reading.cells import CODE, MISSING, NUMBER, PLAIN, Grid, first_row, form, strings

MAX_COLUMNS = 16_384  # as in Excel
NOTE = ("# ", "```", "sep=")
ROW_NAMES = re.compile(r"Unnamed: 0|\.\.\.1|rownames|__index_level_\d+__")

Rows = list[list[str]]


@dataclass(frozen=True)
class Layout:
    names: list[str]  # "" where a column has none
    start: int  # lines above the data
    coded: list[int]  # columns with cells such as 007, which Arrow must leave as text


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"there are {width:,} columns, and the limit is {MAX_COLUMNS:,}")


def find_separator(lines: list[str], decimal: str | None) -> str:
    """The separator that splits most lines alike. Ties go against the comma, which numbers hold."""
    if declared := re.match(r'"?sep=([\t,;|])', lines[0]):
        return declared[1]
    unquoted = re.sub(r'(?<![^\s;|,])"(?:[^"]++|"")*+"', "x", "".join(lines))
    lines = [line for line in unquoted.splitlines() if line.strip()] or [""]

    def agreement(separator: str) -> int:
        counts = [line.count(separator) for line in lines]
        usual = mode(counts[len(counts) // 2 :])
        return counts.count(usual) if usual else 0

    if agreement(best := max("\t;|,", key=agreement)) and best != ",":
        return best
    alone = [form(line.strip()) == PLAIN for line in lines]
    if 2 * sum(alone) < len(alone):
        numbers = [word for word in lines[-1].split() if form(word) == PLAIN]
        return " " if len(numbers) > 1 and not agreement(",") else ","
    top = alone.index(True)
    if not any("," in line for line in lines[top:]) or (top and "," in lines[top - 1]):
        return ","
    if top or decimal == ",":
        return ";"  # there is one column, whose numbers hold the commas
    raise ValueError(
        f"{lines[0]!r} may be separate columns or one number. "
        "Say which with --separator , or --decimal ,"
    )


def find_decimal(rows: Rows) -> str | None:
    """The decimal mark of the cells that can be read in only one way, if they agree on one."""
    cells = {cell for row in rows for cell in row}
    point, comma = (re.compile(NUMBER[mark]).fullmatch for mark in ".,")
    tests = {".": (point, comma), ",": (comma, point)}
    shown = {m for m, (own, other) in tests.items() if not all(map(other, filter(own, cells)))}
    return shown.pop() if len(shown) == 1 else None


def find_layout(rows: Rows, header: bool | None, unit: str, notices: list[str]) -> Layout:
    """Tell titles, header and data apart in a file's first rows, by what the later ones hold."""
    filled = [i for i, row in enumerate(rows) if any(row)]
    if not filled:
        raise ValueError("the file is empty")
    body = [rows[i] for i in filled[len(filled) // 2 :]]
    width = mode(map(len, body))
    check_width(width)
    cells = {i: {j: c for j, c in enumerate(rows[i][:width]) if c not in MISSING} for i in filled}
    later = [[row[j] for row in body if row[j:] and row[j] not in MISSING] for j in range(width)]
    used = [j for j in range(width) if later[j]]
    forms = {j: usual for j in used if (usual := mode(map(form, later[j][::-1][:25])))}

    def is_data(i: int) -> bool:
        fits = [form(cells[i][j]) == forms[j] for j in forms if j in cells[i]]
        is_whole = any(fits) and len(rows[i]) > max(forms)
        return is_whole and all(fits) and not rows[i][0].startswith(NOTE)

    def rank(i: int) -> tuple[int, bool, bool, int]:
        """The header is the fullest row above the data, and titles often end in an empty row."""
        names = sum(j in cells[i] or (j == 0 and width > 1) for j in used)
        return names, not rows[i][0].startswith(NOTE), not any(rows[i][width:]), i - filled.index(i)

    def is_wide(i: int) -> bool:
        return 2 * rank(i)[0] > len(used)

    first = next((i for i in filled if is_data(i)), None)
    if first is None:  # there are only labels, and a header's do not recur below it
        top = next((i for i in filled if is_wide(i) and rank(i)[1]), filled[0])
        # A copy of the whole row may be a repeated header, and so shows nothing.
        others = [row for row in rows[top:] if row != rows[top]] if width > 1 else body
        recur = (any(row[j : j + 1] == [cell] for row in others) for j, cell in cells[top].items())
        named = len(filled) < 3 or not all(recur)
    else:
        top = max(filled[: filled.index(first)], key=rank, default=first)
        named = top < first and (is_wide(top) or (top == first - 1 and any(rows[top][1:])))
        top = top if named else first
    if header is None:
        numbers = [c for j, c in cells[top].items() if form(c) == forms.get(j) and not c.isalpha()]
        header = named or (not rows[top][0] and _counts_up(numbers))
        if numbers and header != _counts_up(numbers):
            raise ValueError(
                f"{unit} {top + 1} ({', '.join(rows[top])[:60]!r}) may be names or data. "
                "Say which with --header or --no-header"
            )
        if not header:
            notices.append("There is no header, so the columns are named column1, column2, ...")
    if top > filled[0]:
        title = next(filter(None, rows[filled[0]]))[:40]
        notices.append(f"Skipped what is above {unit} {top + 1}, starting with {title!r}.")

    names = rows[top] if header else [""] * width
    if used and len(names) <= used[-1]:
        if len(names) < used[-1] or len(set(later[0])) < len(body) or "." in "".join(later[0]):
            raise ValueError(
                f"{unit} {top + 1} has {len(names)} name(s), but the rows have {width} cells. "
                "Name every column, put quotes around cells with commas, or give --separator"
            )
        names = ["", *names]  # R's write.table gives its row names no cell in the header
    names = names if any(names[width:]) else (names + [""] * width)[:width]
    coded = {
        j for i in filled if i >= top + header for j, c in cells[i].items() if CODE.fullmatch(c)
    }
    return Layout(names, top + header, sorted(coded))


def _counts_up(cells: list[str]) -> bool:
    """Whether cells are like 0, 1, 2 or 1990, 2000, 2010: numbers that name columns."""
    if not all(cell.isdecimal() for cell in cells):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    return cells == ["0"] or steps == {1} or (0 < len(steps) <= len(cells) // 3 and min(steps) > 0)


def refuse_repeated_header(grid: Grid) -> None:
    """Files that were joined with their headers would get a level named after each column."""
    named = [
        (name, own) for name, own in zip(grid.table.column_names, grid.table, strict=True) if name
    ]
    if not named or any(column.type != "string" for _, column in named):
        return
    matches = (
        pc.is_in(pc.utf8_trim(column, " \t\ufeff"), value_set=strings([name]))
        for name, column in named
    )
    if (row := first_row(reduce(pc.and_, matches))) is not None:
        raise ValueError(
            f"{grid.unit} {grid.places[row]} repeats the header. Delete it, or if it is data, "
            "say whether the first is too with --header or --no-header"
        )


def column_names(table: pa.Table, notices: list[str], keep_row_names: bool) -> dict[int, str]:
    """The name of each column, by position, without row names and empty unnamed columns."""
    given = [" ".join(name.split()) for name in table.column_names]
    kept = [j for j, name in enumerate(given) if name or table.column(j).null_count < len(table)]
    names = {j: given[j] or f"column{j + 1}" for j in kept}
    if keep_row_names or not any(given):
        return names
    for j in kept:
        if len(names) > 1 and (ROW_NAMES.fullmatch(given[j]) or (j == kept[0] and not given[j])):
            notices.append(f"Set aside {names.pop(j)!r} as row names. --columns can include it.")
        elif not given[j]:
            notices.append(f"Column {j + 1} has no name, so it is called {names[j]!r}.")
    return names
