"""From a file and the command's options to the table and the families to fit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from minorant.cli.families import family_of
from minorant.cli.outcome import Voice
from minorant.cli.reading import Sheet, folded, read_table
from minorant.cli.reading.cells import Column
from minorant.data import screening
from minorant.data.convert import as_table
from minorant.data.sequence_input import as_sequences
from minorant.data.table import Table
from minorant.families.censored.interval import with_bounds
from minorant.families.choice import own_columns
from minorant.params.trees import Array

_MAX_COMPONENTS = 10_000
_LEAST_COUNTED = 10  # rows; fewer can rise by 1 by chance
_STRETCHES, _STRETCH = 50, 1000  # and the rows in each
_TIME = r"(?i)^\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?$"


@dataclass(frozen=True)
class Roles:
    """What the options say of the columns, in the user's spelling."""

    columns: str | None
    families: Sequence[str]
    formula: str | None
    covariates: str | None
    weights: str | None
    groups: str | None
    is_series: bool


@dataclass(frozen=True)
class Dataset:
    sheet: Sheet
    table: Table
    family: Any  # as `Mixture` takes it
    covariates: list[str]
    aids: dict[str, str]  # the columns of "weights" and "groups"
    set_aside: dict[str, str]  # columns, and why
    time: tuple[str, Array] | None  # the name and values of what a lone series runs along

    @property
    def unweighted(self) -> Table:
        return replace(self.table, weights=None)


def parse_sizes(text: str) -> range:
    """The values of K in "3" or "1:9"."""
    match = re.fullmatch(r"\s*(\d+)\s*(?:[:-]\s*(\d+)\s*)?", text)
    first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= first <= last <= _MAX_COMPONENTS:
        raise ValueError(
            f"-k takes a number from 1 to {_MAX_COMPONENTS:,}, or a range such as 1:9, not {text!r}"
        )
    return range(first, last + 1)


def read(path: str, columns: Sequence[str] | None, voice: Voice, **options: Any) -> Sheet:
    wanted = None if columns is None else list(dict.fromkeys(columns))
    sheet = read_table(path, wanted, **options)
    for notice in sheet.notices:
        voice.note(notice)
    voice.grid = sheet.grid
    return sheet


def load(path: str, roles: Roles, layout: Mapping[str, Any], voice: Voice) -> Dataset:
    if roles.groups is not None and not roles.is_series:
        raise ValueError("--groups marks the sequences of a hidden Markov model: add --hmm")
    covariates = roles.covariates.split(",") if roles.covariates else []
    aids = {role: name for role in ("weights", "groups") if (name := getattr(roles, role))}
    named = [*covariates, *aids.values()]

    def remember(name: str) -> str:
        named.append(name)
        return name

    stands_alone = own_columns(family_of(roles.families, roles.formula, remember))
    listed = roles.columns.split(",") if roles.columns else [] if stands_alone else None
    sheet = read(
        path,
        None if listed is None else [*listed, *map(str, stands_alone), *named],
        voice,
        **layout,
    )

    def find(name: str) -> str:
        return find_column(name, sheet)

    aids = {role: find(name) for role, name in aids.items()}
    frame = sheet.table.drop_columns(list(set(aids.values())))
    needed = set(map(find, named))
    set_aside = {} if listed is not None else _unfit_columns(frame, needed, "weights" in aids)
    for name, reason in set_aside.items():
        voice.note(f"Column {name!r} {reason}, and is set aside")
    if not (frame := frame.drop_columns(list(set_aside))).num_columns:
        raise ValueError("no column is left to fit")

    weights = sheet.table[aids["weights"]].to_numpy() if "weights" in aids else None
    time = None
    if roles.is_series:
        ids = aids.get("groups")
        labelled = frame.append_column(ids, sheet.table[ids]) if ids else frame
        table: Table = as_sequences(labelled, weights, groups=ids)
        time = None if ids else _time(sheet, frame.column_names, voice)
    else:
        table = as_table(frame, weights)
    family = family_of(roles.families, roles.formula, find)
    table = replace(table, columns=with_bounds(table.columns, [family]))
    return Dataset(sheet, table, family, list(map(find, covariates)), aids, set_aside, time)


def find_column(name: str, sheet: Sheet) -> str:
    """The file's own spelling of a column's name."""
    names = sheet.table.column_names
    alike = [own for own in names if folded(own) == folded(name)]
    if name not in alike and len(alike) != 1:
        raise ValueError(f"there is no column {name!r}. The columns are {names}")
    return name if name in alike else alike[0]


def _unfit_columns(frame: pa.Table, needed: set[str], is_weighted: bool) -> dict[str, str]:
    """Dates, empty columns, identifiers and free text, unless an option names them."""
    reasons, open_names = {}, [name for name in frame.column_names if name not in needed]
    for name in open_names:
        if pa.types.is_temporal(frame[name].type) or _holds_times(frame[name]):
            reasons[name] = "holds dates or times"
        elif frame[name].null_count == frame.num_rows:
            reasons[name] = "is empty"
        # In a table of frequencies, the values themselves rise by 1.
        elif not is_weighted and frame.num_columns > 1 and _counts_rows(frame[name]):
            reasons[name] = "rises by 1 in each row, like a row number or a year"
    if rest := [name for name in open_names if name not in reasons]:
        found = screening.identifiers(sample := _stretches(frame.select(rest)))
        remark = " in a sample" * (sample.n_rows < len(frame))
        reasons |= {str(name): reason + remark for name, reason in found.items()}
    return reasons


def _stretches(frame: pa.Table) -> Table:
    """Enough rows to judge the columns by. Millions of identifiers would take long to list."""
    if len(frame) <= 2 * _STRETCHES * _STRETCH:
        return as_table(frame)
    starts = np.arange(_STRETCHES) * (len(frame) // _STRETCHES)
    sample = as_table(pa.concat_tables(frame.slice(start, _STRETCH) for start in starts))
    return replace(sample, row_numbers=np.add.outer(starts, np.arange(_STRETCH)).ravel())


def _holds_times(column: Column) -> bool:
    if column.type != "string":
        return False
    return bool(pc.all(pc.match_substring_regex(column[:_STRETCH], _TIME)).as_py())


def _counts_rows(column: Column) -> bool:
    if column.type != "int64" or len(column) < _LEAST_COUNTED:
        return False
    return all((np.diff(part.to_numpy()) == 1).all() for part in (column[:100], column))


def _time(sheet: Sheet, fitted: Sequence[str], voice: Voice) -> tuple[str, Array]:
    """A column of dates or years, or else the rows' numbers."""
    n_rows = len(sheet.table)
    tables = sheet.grid.table[:n_rows], sheet.table
    columns = {name: own for t in tables for name, own in zip(t.column_names, t, strict=True)}
    kinds = pa.types.is_date, pa.types.is_timestamp
    dated = [name for name, own in columns.items() if any(kind(own.type) for kind in kinds)]
    counted = [name for name, own in columns.items() if _counts_rows(own)]
    # Years start higher than row numbers.
    for name in [*dated, *sorted(counted, key=lambda name: -columns[name][0].as_py())]:
        if name not in fitted and not (column := columns[name]).null_count:
            if ((times := column.to_numpy())[1:] >= times[:-1]).all():
                return name, times
            voice.note(
                f"Column {name!r} is not in rising order, and the rows are fitted in the file's "
                "order. Sort them, or give --groups if there are several sequences"
            )
    return sheet.grid.unit, np.asarray(sheet.grid.places[:n_rows])
