"""What a cell's text means: a number, a date, a truth value, a label or nothing."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from statistics import mode
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset(
    spelling
    for word in ("", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "NaN", "-nan", "NaT", "null")
    for spelling in (word, word.lower(), word.upper())
)
NUMBER = {  # by decimal mark; Python and Arrow read these expressions alike
    mark: f"[-+−]?(?:[1-9][0-9]{{0,2}}(?:[{group} '’\xa0\u202f][0-9]{{3}})+(?:[{mark}][0-9]*)?"
    f"|(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))"
    for mark, group in (".,", ",.")
}
QUANTITY = re.compile(
    r"(?:[-−](?=[$€£¥]))?([$€£¥]?) ?"
    rf"(?:{NUMBER['.']}|{NUMBER[',']})\s?((?:[%€°]|[^\W\d])[^\d\s]{{0,7}}|)"
)
CODE = re.compile(r"0[0-9]{2,}|[0-9]{19,}|0[xX]\w+")  # digits that a number would not preserve
DATE = re.compile(
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|(\d\d?/){2}\d\d|(\d\d[-.]){2}\d\d"
    r"|(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ](\d\d?,? )?"
    r"(\d\d)?\d\d)(,?[ T]\d\d?:\d\d.*)?"
)
DAYS = ("%d %m %y", "%d %m %Y", "%m %d %y", "%m %d %Y", "%Y %m %d", "%b %y", "%b %Y")
DAYS_NAMED = ("%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y")
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
SAMPLE = 1000  # cells that decide a column's type; every cell must then fit it
PLAIN, DATED = ("", ""), ("date",)

Column: TypeAlias = pa.ChunkedArray
Places = Sequence[int] | np.ndarray


class Dialect(NamedTuple):
    """How a file is written, so that a copy can be written alike."""

    separator: str = ","
    decimal: str = "."
    has_mark: bool = False  # of byte order, without which Excel would not take it for UTF-8


@dataclass(frozen=True)
class Grid:
    """A table whose text is not yet interpreted, and where its rows came from."""

    table: pa.Table
    places: Places  # each row's number in the file
    unit: str  # what those numbers count: "line" or "row"
    decimal: str | None  # the user's decimal mark
    usual: str | None  # the mark that settles 1.234 and 1,234, if the file shows one
    written: Callable[[], pa.Table]  # the same rows, with each cell as it stands in the file
    dialect: Dialect

    def refuse(self, where: Column, text: Column, name: str, cause: str) -> None:
        """Raise for the first cell of `text` that `where` marks, if it marks any."""
        if (row := first_row(where)) is not None:
            cell = text[row].as_py()[:60]
            raise ValueError(f"{self.unit} {self.places[row]}, column {name!r}: {cell!r} {cause}")


def form(cell: str) -> tuple[str, ...]:
    """What a number has before and after it, DATED for a date, or () for other text."""
    if match := QUANTITY.fullmatch(cell):
        return match.groups()
    return DATED if DATE.fullmatch(cell) else ()


def unescaped(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running `text` as a formula."""
    return re.sub(r"^'(?=\s*[-+=@])", "", text)


def first_row(mask: Column) -> int | None:
    return pc.indices_nonzero(mask)[0].as_py() if pc.any(mask).as_py() else None


def typed(grid: Grid, j: int, name: str, notices: list[str]) -> Column:
    """Column j as float64, int64, booleans, dates or strings, with nulls for missing cells."""
    column = grid.table.column(j)
    kind = column.type
    if column.null_count == len(column):
        return pa.nulls(len(column), pa.float64())
    if "binary" in str(kind):
        raise ValueError(f"column {name!r} is not UTF-8. Give --encoding, or --columns without it")
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        raise ValueError(f"column {name!r} holds {kind}. Leave it out with --columns")
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return _blank(column := column.cast(pa.float64()), pc.is_nan(column))
    if pa.types.is_integer(kind) and kind != "uint64":
        return column.cast(pa.int64())
    if pa.types.is_boolean(kind) or pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return column
    return _from_text(column.cast(pa.string()), grid, name, notices)


def _from_text(text: Column, grid: Grid, name: str, notices: list[str]) -> Column:
    filled = text.drop_null() if text.null_count > len(text) / 2 else text
    rows = Random(0).sample(range(len(filled)), min(len(filled), SAMPLE))
    written = [filled[i].as_py() or "" for i in rows]
    sample = [cell for cell in map(str.strip, written) if cell not in MISSING]
    forms = {cell: form(cell) for cell in sample}
    if usual := mode([forms[cell] for cell in sample if forms[cell]] or [()]):
        alike = [cell for cell in sample if forms[cell] == usual]
        others = len(forms) - len(set(alike))
        mostly = 2 * len(alike) >= len(sample) or len(forms) > 2 * others + 1
        worded = usual[-1] and not re.search("[.,]", "".join(alike))
        ordinals = worded and others and len(forms) <= 10  # such as 1st, 2nd or 1 year, 2 years
        codes = others > 20 or any(map(CODE.fullmatch, alike))
        if mostly and usual == DATED:
            return _dates(_trimmed(text), grid, name, notices)
        if mostly and codes and all(cell.isalnum() and len(cell) > 2 for cell in alike):
            notices.append(f"Column {name!r} holds codes, so its digits are read as text.")
        elif mostly and not ordinals:
            return _numbers(_trimmed(text), usual, grid, name, notices)
    if len(text) > 100 * SAMPLE and len(forms) > 0.95 * len(sample) > 0:  # too varied for labels
        return text if all(cell == cell.strip() for cell in written) else _trimmed(text)
    return as_labels(text, name, notices)


def _numbers(
    text: Column, unit: tuple[str, ...], grid: Grid, name: str, notices: list[str]
) -> Column:
    bare = text
    if unit != PLAIN:
        notices.append(f"Column {name!r}: dropped {''.join(unit)!r} from the numbers.")
        ends = f"^([-−]?){re.escape(unit[0])} ?|{re.escape(unit[1])}$"
        bare = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, ends, r"\1"))
    marks = grid.decimal or ".,"
    wrong = {m: pc.invert(pc.match_substring_regex(bare, f"^{NUMBER[m]}$")) for m in marks}
    counts = {m: pc.sum(wrong[m]).as_py() for m in marks}
    mark = min(marks, key=lambda m: (counts[m], m != grid.usual))
    if 20 * counts[expected := grid.usual or grid.dialect.decimal] < len(bare) - bare.null_count:
        mark = expected  # a stray 1,2 among whole numbers is a dirty cell
    cause = (
        f"is not a number (with {mark!r} as the decimal mark). Correct or empty the cell, "
        "delete the row if it holds units or notes, or leave the column out with --columns"
    )
    grid.refuse(wrong[mark], text, name, cause)
    if grid.usual is None and not any(counts.values()):
        cause = "may have decimals or thousands. Say which with --decimal . or --decimal ,"
        grid.refuse(pc.match_substring_regex(bare, "[.,]"), text, name, cause)
    if mark == "," != grid.usual:
        notices.append(f"Column {name!r}: read its commas as decimal marks.")
    signed = pc.replace_substring(bare, "−", "-")
    digits = pc.replace_substring_regex(signed, f"[^-0-9a-zA-Z{mark}]", "")
    whole = pc.all(pc.match_substring_regex(digits, "^-?[0-9]{1,18}$")).as_py()
    return pc.replace_substring(digits, mark, ".").cast(pa.int64() if whole else pa.float64())


def _dates(text: Column, grid: Grid, name: str, notices: list[str]) -> Column:
    for kind in (pa.date32(), pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)  # ISO 8601
    distinct = pc.unique(text.drop_null())
    plain = pc.replace_substring_regex(distinct, r"(\d)T|[-/., ]+", r"\1 ")

    def parse(cells: pa.Array, formats: list[str]) -> pa.Array:
        dates = (pc.strptime(cells, f, "s", error_is_null=True) for f in formats)
        return pc.coalesce(pa.nulls(len(cells), pa.timestamp("s")), *dates)

    probe = pa.concat_arrays([plain[:SAMPLE], plain[-SAMPLE:]])
    tried = [day + time for day in DAYS + DAYS_NAMED for time in TIMES]
    used = [f for f in tried if parse(probe, [f]).null_count < len(probe)]
    day_first = parse(plain, [f for f in used if not f.startswith("%m")])
    month_first = parse(plain, [f for f in used if not f.startswith("%d %m")])
    best = min(day_first, month_first, key=lambda dates: dates.null_count)
    dates = best.take(pc.index_in(text, value_set=distinct))
    cause = "is not a date like the rest. Correct it, or leave the column out with --columns"
    grid.refuse(pc.and_(dates.is_null(), text.is_valid()), text, name, cause)
    if not month_first.null_count and not month_first.equals(best):
        notices.append(f"Column {name!r} may be day/month or month/day. It is read as day/month.")
    return dates if any(":" in f for f in used) else dates.cast(pa.date32())


def as_labels(text: Column, name: str, notices: list[str], known: Sequence[str] = ()) -> Column:
    """Give labels that differ only in case, spaces or Unicode form one spelling.

    That is the `known` one, or else the commonest.
    """
    distinct, counts = pc.value_counts(text).flatten()
    written = distinct.to_pylist()
    tidy = [unicodedata.normalize("NFC", (cell or "").strip().strip("\0")) for cell in written]
    ranked = pc.array_sort_indices(counts, order="descending").to_pylist()
    labels = [*known, *(tidy[i] for i in ranked if tidy[i] not in MISSING)]
    genotypes = all(re.fullmatch(r"((.)/?\2)+", label.lower()) for label in labels)  # AA, Aa, aa
    commonest: dict[str, str] = {}
    spelling = {}
    for label in labels:
        words = unicodedata.normalize("NFKC", unescaped(label)).casefold().split()
        key = " ".join(words).removesuffix(".")
        spelling[label] = commonest.setdefault(label if genotypes else key, label)
    spelling |= {label: label for label in known}
    if merged := [f"{old!r} as {new!r}" for old, new in spelling.items() if old != new]:
        more = f" and {len(merged) - 3} more like these" * (len(merged) > 3)
        notices.append(f"Column {name!r}: read {', '.join(merged[:3])}{more}.")
    if (final := [spelling.get(label) for label in tidy]) != written:
        text = _trimmed(strings(final)).take(pc.index_in(text, value_set=distinct))
    are_truths = commonest and commonest.keys() <= {"true", "false"} and not known
    return text.cast(pa.bool_()) if are_truths else text


def strings(cells: Sequence[str | None]) -> pa.Array:
    encoded = [(cell or "").encode() for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(cells), *map(pa.py_buffer, (offsets, b"".join(encoded))))


def _trimmed(text: Column) -> Column:
    text = pc.utf8_trim_whitespace(text)
    return _blank(text, pc.is_in(text, value_set=strings(list(MISSING))))


def _blank(column: Column, where: Column) -> Column:
    if not pc.any(where).as_py():
        return column
    return pc.if_else(where, pa.nulls(1, column.type)[0], column)
