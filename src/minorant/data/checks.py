"""Refusals that name the column, for families to call when they meet their data."""

import numpy as np

from minorant.data.source import Column, Source


def require_observed(source: Source) -> None:
    for column, weight in zip(source.columns, source.profile.weight, strict=True):
        if weight == 0:
            raise ValueError(f"{column} has no value: every cell is missing")


def require_numbers(source: Source) -> None:
    """Refuse text and categories. Booleans count as 0 and 1."""
    for j, column in enumerate(source.columns):
        if column.levels is not None and column.levels != (False, True):
            code = _least_numeric_level(column)
            row = _first_row_holding(source, j, code)
            raise ValueError(
                f"row {row}, {column} holds {column.levels[code]!r}: it is a column of text or "
                "categories, where numbers are needed"
            )


def _least_numeric_level(column: Column) -> int:
    for code, level in enumerate(column.levels or ()):
        try:
            float(level)
        except (TypeError, ValueError):
            return code
    return 0


def _first_row_holding(source: Source, j: int, value: float) -> int:
    blocks = source.blocks(4096, lambda block: block)
    found = blocks.reduce(
        lambda block: [block.rows[i] for i in np.flatnonzero(block.values[j] == value)[:1]],
        lambda earlier, later: earlier or later,
    )
    return int(found[0])
