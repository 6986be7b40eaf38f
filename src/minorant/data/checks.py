"""Refusals that name the column, for families to call when they meet their data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minorant.data.source import Block, Column, Source


def require_observed(source: Source) -> None:
    for column, weight in zip(source.columns, source.profile.weight, strict=True):
        if weight == 0:
            raise ValueError(f"{column} has no value: every cell is missing")


def require_numbers(source: Source) -> None:
    """Refuse text and categories. Booleans count as 0 and 1."""
    for j, column in enumerate(source.columns):
        if column.levels is not None and column.levels != (False, True):
            found = first_row_holding(source, j, _least_numeric_levels(column))
            row, code = found or (0, 0)
            raise ValueError(
                f"row {row}, {column} holds {column.levels[int(code)]!r}: it is a column of text "
                "or categories, where numbers are needed"
            )


def _least_numeric_levels(column: Column) -> Sequence[int]:
    levels = column.levels or ()
    return [code for code, level in enumerate(levels) if not is_number(level)] or range(len(levels))


def is_number(level: Any) -> bool:
    """Whether a level is a finite number, or spells one."""
    try:
        return math.isfinite(float(level))
    except (TypeError, ValueError):
        return False


def first_row_holding(source: Source, j: int, values: Sequence[float]) -> tuple[int, float] | None:
    """The first row that has one of `values` in column `j`, and which."""
    wanted = np.array(values, dtype=float)

    def first_in(block: Block) -> tuple[int, float] | None:
        found = np.flatnonzero(np.isin(block.values[0], wanted))
        return (int(block.rows[found[0]]), block.values[0, found[0]]) if len(found) else None

    blocks = source.select([j]).blocks(65_536, first_in)
    return blocks.reduce(lambda found: found, lambda earlier, later: earlier or later)
