"""Rows that sum up the others, known by their labels or by their arithmetic."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from minorant.cli.reading.cells import Column, Grid, first_row

MAX_SHEET_ROWS = 1_048_576  # as in Excel
WORD = r"(?i:\b((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt)\b)"
TOTAL = rf"^\s*{WORD}\s*:?\s*$"
SUBTOTAL = rf"^\s*{WORD}|{WORD}\s*:?\s*$"  # "Total (n=344)" or "North total"
FOOTER = r"(?i)^\s*((mean|average|avg|median)\s*:?\s*$|(sources?|notes?):)"
_LEAST_SUMMED = 8  # rows; fewer add up to a neighbour by chance


def without_totals(grid: Grid, notices: list[str]) -> Grid:
    """Drop the labelled totals and notes that end a table."""
    texts, end = _of_type(grid.table, "string"), len(grid.table)

    def ends_in_total(column: Column) -> bool:
        last = column[end - 1]
        is_total = any(re.match(pattern, last.as_py() or "") for pattern in (TOTAL, FOOTER))
        return is_total and not pc.any(pc.equal(column[: end - 1], last)).as_py()

    while end > 2 and any(map(ends_in_total, texts)):
        end -= 1
        notices.append(f"Skipped {grid.unit} {grid.places[end]}, which is a total or a note.")
    return replace(grid, table=grid.table[:end])


def without_sums(table: pa.Table, grid: Grid, notices: list[str]) -> pa.Table:
    """Drop a last row with a value that is far beyond the rest of its column and is their sum."""
    if any(_towers(own[-1], own[:-1]) for own in _of_type(table, "int64", "double")):
        place = f"{grid.unit} {grid.places[len(table) - 1]}"
        notices.append(f"Skipped {place}, which sums up the rows above it.")
        return table[:-1]
    return table


def check_inner_totals(table: pa.Table, grid: Grid, notices: list[str]) -> None:
    """Refuse totals inside a table, and point out a row that only has the label of one."""
    if len(table) > MAX_SHEET_ROWS:
        return
    numbers = _of_type(table, "int64", "double")
    total = _unlabelled_total(numbers)
    for labels in _of_type(grid.table[: len(table)], "string"):
        if first_row(marked := pc.match_substring_regex(labels, SUBTOTAL)) is None:
            continue
        rows = pc.indices_nonzero(marked).to_pylist()
        agree = [_are_totals(own, rows) for own in numbers if own[rows[0]].is_valid]
        if 2 * sum(agree) >= len(agree) > 0:  # one column among many may add up by chance
            total = rows[0]
        else:
            place = f"{labels[rows[0]].as_py()[:60]!r} in {grid.unit} {grid.places[rows[0]]}"
            notices.append(f"{place} is read as data. Delete the row if it is a total.")
    if total is not None:
        raise ValueError(
            f"{grid.unit} {grid.places[total]} is a total of other rows. "
            "Delete it, and any other totals"
        )


def _unlabelled_total(numbers: list[Column]) -> int | None:
    """A row in which every number is the sum of those above it, or of those below."""
    sizes = pc.abs(numbers[-1]) if numbers else None
    if sizes is None or (row := first_row(pc.equal(sizes, pc.max(sizes)))) is None:
        return None
    filled = [own for own in numbers if own[row].is_valid]
    sides = slice(row), slice(row + 1, None)
    return row if any(all(_towers(own[row], own[s]) for own in filled) for s in sides) else None


def _are_totals(column: Column, rows: list[int]) -> bool:
    """Whether `rows` hold the sums of the blocks above them, of those below, or of all the rest."""

    def close(edges: Iterable[int]) -> bool:
        blocks = (column[above + 1 : below] for above, below in pairwise(edges))
        return all(_is_sum(column[row], own) for row, own in zip(rows, blocks, strict=True))

    rest = pa.chunked_array(column[: rows[0]].chunks + column[rows[0] + 1 :].chunks, column.type)
    return close([-1, *rows]) or close([*rows, len(column)]) or _towers(column[rows[0]], rest)


def _is_sum(cell: pa.Scalar, others: Column) -> bool:
    total = cell.as_py()
    return bool(total) and math.isclose(total, pc.sum(others).as_py() or 0, rel_tol=1e-3)


def _towers(cell: pa.Scalar, others: Column) -> bool:
    """Whether `cell` is a sum that needs no label. It is over twice each term: doubling is none."""
    is_sum = len(others) >= _LEAST_SUMMED and _is_sum(cell, others)
    return is_sum and abs(cell.as_py()) > 2.1 * pc.max(pc.abs(others)).as_py()


def _of_type(table: pa.Table, *kinds: str) -> list[Column]:
    return [column for column in table.columns if column.type in kinds]
