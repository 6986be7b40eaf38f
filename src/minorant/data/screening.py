"""Columns that are not what their type says: identifiers, free text, and numbers held as text."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np

from minorant.data.checks import first_row_holding, is_number
from minorant.data.source import Column, Source

MAX_CODES = 7  # a whole-number column with no more values holds coded answers
_MAX_LEVELS = 1000
_LEAST_ROWS = 6  # fewer can all differ by chance
_NEARLY_ALL = 0.9

_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|idx|index|row[\W_]?(id|no|num|number|names?)?"
    r"|unnamed: \d+|__index_level_\d+__|\W*|\.\.\.\d+)|.*[a-z0-9](ID|Id)"
)
_COUNTER = re.compile(
    r"(?i)(.*[\W_])?(no|nr|num|number)\.?|obs|case|key|record|serial|subject|participant|respondent"
)
_NUMERAL = re.compile(r"[-+−]?[$€£]? ?(\d[\d.,' ]*|[.,]\d+)([eE][-+]?\d+)? ?[%€]?")
_BRACKET = re.compile(r"(?i)[<>≤≥]=? ?\d+|\d+ ?(\+|(-|–|to) ?\d+|or (more|less|fewer))")
_NO_ANSWER = {"na", "n/a", "#n/a", "nan", "null", "<na>", "?"}


def identifiers(source: Source) -> dict[Hashable, str]:
    """The names of the columns that tell rows apart rather than describe them, and why.

    Each reason follows the words "column 'id' ".
    """
    reasons = {
        column.name: (_as_row_label if column.levels else _as_row_number)(source, j)
        for j, column in enumerate(source.columns)
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _as_row_label(source: Source, j: int) -> str | None:
    unit = 1.0 if source.has_whole_weights else source.unit_weight
    column, n_cells = source.columns[j], source.profile.weight[j] / unit
    n_levels = len(column.levels or ())
    if (
        (n_levels >= _NEARLY_ALL * n_cells and n_levels >= _LEAST_ROWS)
        or (n_levels > max(n_cells / 2, 50) and not column.is_declared)
        or (n_levels > _MAX_LEVELS and not column.is_declared)
    ):
        return (
            f"looks like an identifier or free text ({n_levels:,} different values in "
            f"{n_cells:,.0f} rows)"
        )
    return None


def _as_row_number(source: Source, j: int) -> str | None:
    name, profile = source.columns[j].name, source.profile
    if not isinstance(name, str) or profile.n_fractional[j]:
        return None
    counts_rows = profile.high[j] - profile.low[j] + 1 == source.n_rows
    if not (_IDENTIFIER.fullmatch(name) or (counts_rows and _COUNTER.fullmatch(name))):
        return None
    cells = source.preview.values[:, j]
    cells = cells[~np.isnan(cells)]
    if len(np.unique(cells)) < max(_NEARLY_ALL * len(cells), _LEAST_ROWS):
        return None
    return (
        f"looks like {'a row number' if counts_rows else 'an identifier'} (whole numbers from "
        f"{profile.low[j]:.0f} to {profile.high[j]:.0f}, a different one in each row)"
    )


def numbers_as_text(source: Source, j: int) -> str | None:
    """What is wrong, if column `j` has levels only because some of its numbers are text."""
    column = source.columns[j]
    if not column.levels or column.is_declared or column.levels == (False, True):
        return None
    is_numeral = np.array([bool(_NUMERAL.fullmatch(str(level))) for level in column.levels])
    is_void = np.array([str(level).casefold() in _NO_ANSWER for level in column.levels])
    cells = source.preview.values[:, j]
    codes = cells[~np.isnan(cells)].astype(np.intp)
    if 2 * is_numeral[codes].sum() <= (~is_void[codes]).sum():
        return None
    are_codes = is_numeral.sum() <= MAX_CODES
    odd = [
        code
        for code, level in enumerate(column.levels)
        if not is_number(level) and not (are_codes and _BRACKET.fullmatch(str(level)))
    ]
    if found := first_row_holding(source, j, odd):
        row, code = found
        return f"row {row}, {column} holds {column.levels[int(code)]!r} among numbers"
    return None if are_codes else f"{column} holds numbers as text, such as {column.levels[0]!r}"


def twin_levels(column: Column) -> str | None:
    """What is wrong, if two levels differ only in case or type."""
    seen: dict[str, Any] = {}
    for level in column.levels or ():
        if (twin := seen.setdefault(str(level).casefold(), level)) is not level:
            return f"{column} holds both {twin!r} and {level!r}"
    return None


def void_level(column: Column) -> Any:
    """A level such as "NA", which may have been meant as a missing cell."""
    levels = () if column.is_declared else column.levels or ()
    return next((level for level in levels if str(level).casefold() in _NO_ANSWER), None)
