"""Columns of text as the lines of a CSV file. Arrow's own writer would quote every cell."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from minorant.cli.reading.cells import NUMBER, Column

_FORMULA = r"^\s*[-+=@]"
_AMOUNT = f"(?:-[$€£¥] ?)?(?:{NUMBER['.']}|{NUMBER[',']})"
_SIGNED = rf"^\s*(?:{_AMOUNT}\s?[\pL%€°]{{0,8}}|[-+]|(?i:-nan))\s*$"
_PLAIN = r"^(?:[^-+=@\s]|-[0-9]+(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]+)?$|$)"  # a far quicker test


def inert(text: Column) -> Column:
    """An apostrophe before each cell that a spreadsheet would run as a formula."""
    if pc.all(pc.match_substring_regex(text, _PLAIN), min_count=0).as_py():
        return text
    formulas = pc.and_not(*(pc.match_substring_regex(text, p) for p in (_FORMULA, _SIGNED)))
    return pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)


def lines(columns: Sequence[pa.StringArray], separator: str) -> pa.Buffer:
    """UTF-8, with a line end after each row. A null is an empty cell."""
    *others, last = (_quoted(column.fill_null(""), separator) for column in columns)
    if not others:  # readers skip an empty line
        last = pc.if_else(pc.equal(last, ""), '""', last)
    ended = pc.binary_join_element_wise(last, "\n", "")
    return _bytes_of(pc.binary_join_element_wise(*others, ended, separator))


def _quoted(text: pa.StringArray, separator: str) -> pa.StringArray:
    marks, written = separator + '"\r\n', bytes(_bytes_of(text))
    if not any(mark in written for mark in marks.encode()):
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f"[{re.escape(marks)}]"), quoted, text)


def _bytes_of(text: pa.StringArray) -> pa.Buffer:
    """The cells, end to end."""
    _, offsets, cells = text.buffers()
    edges = memoryview(offsets).cast("i")
    return cells[edges[text.offset] : edges[text.offset + len(text)]]
