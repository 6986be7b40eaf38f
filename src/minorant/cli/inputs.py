"""From a file and the command's options to the table and the families to fit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from minorant.cli.outcome import tell
from minorant.cli.reading import read_table
from minorant.data import screening
from minorant.data.convert import as_table
from minorant.data.table import Table
from minorant.families.binomial import Binomial
from minorant.families.choice import as_family

_MAX_COMPONENTS = 10_000


@dataclass(frozen=True)
class Dataset:
    table: Table
    family: Any  # as `Mixture` takes it
    set_aside: dict[str, str]  # columns, and why


def parse_sizes(text: str) -> range:
    """The values of K in "3" or "1:9"."""
    match = re.fullmatch(r"\s*(\d+)\s*(?:[:-]\s*(\d+)\s*)?", text)
    first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= first <= last <= _MAX_COMPONENTS:
        raise ValueError(
            f"-k takes a number from 1 to {_MAX_COMPONENTS:,}, or a range such as 1:9, not {text!r}"
        )
    return range(first, last + 1)


def load(
    path: str,
    columns: str | None,
    weights: str | None,
    families: Sequence[str],
    layout: dict[str, Any],
) -> Dataset:
    specs = [_parse_family(text) for text in families]
    needed = [name for names, _, trials in specs for name in [*names, *filter(None, [trials])]]
    wanted = None
    if columns is not None:
        listed = [*columns.split(","), *needed, *filter(None, [weights])]
        wanted = list({_folded(name): name for name in listed}.values())
    sheet = read_table(path, wanted, **layout)
    for notice in sheet.notices:
        tell("Note", notice)

    frame, row_weights = sheet.table, None
    if weights is not None:
        weights = _find(weights, frame)
        frame, row_weights = frame.drop_columns(weights), frame[weights].to_numpy()
    family = _family(specs, frame)
    set_aside = {} if columns else _unfit_columns(frame, [_find(name, frame) for name in needed])
    for name, reason in set_aside.items():
        tell("Note", f"column {name!r} {reason}, and is set aside")
    if len(set_aside) == frame.num_columns:
        raise ValueError("no column is left to fit")
    return Dataset(as_table(frame.drop_columns(list(set_aside)), row_weights), family, set_aside)


def _parse_family(text: str) -> tuple[list[str], str, str]:
    """The columns, the name and the trials in "a,b=binomial:n". The first and last may be empty."""
    names, _, rest = text.rpartition("=")
    name, _, trials = rest.partition(":")
    return names.split(",") if names else [], name.strip(), trials.strip()


def _family(specs: Sequence[tuple[list[str], str, str]], frame: pa.Table) -> Any:
    def build(name: str, trials: str) -> Any:
        if not trials:
            return as_family(name)
        if name.lower() != "binomial":
            raise ValueError(f"only the binomial family takes trials, and {name!r} does not")
        return Binomial(trials=int(trials) if trials.isdigit() else _find(trials, frame))

    if len(specs) == 1 and not specs[0][0]:
        return build(*specs[0][1:])
    if not all(names for names, *_ in specs):
        raise ValueError("when --family is repeated, each must name columns, as in visits=poisson")
    keys = [tuple(_find(name, frame) for name in names) for names, *_ in specs]
    return {
        key if len(key) > 1 else key[0]: build(*spec[1:])
        for key, spec in zip(keys, specs, strict=True)
    } or None


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def _find(name: str, frame: pa.Table) -> str:
    """The file's own spelling of a column's name."""
    alike = [own for own in frame.column_names if _folded(own) == _folded(name)]
    if name not in alike and len(alike) != 1:
        raise ValueError(f"there is no column {name!r}. The columns are {frame.column_names}")
    return name if name in alike else alike[0]


def _unfit_columns(frame: pa.Table, named: Sequence[str]) -> dict[str, str]:
    """Dates, empty columns, identifiers and free text, unless an option names them."""
    reasons = {}
    for name in frame.column_names:
        if pa.types.is_temporal(frame[name].type):
            reasons[name] = "holds dates or times"
        elif frame[name].null_count == frame.num_rows:
            reasons[name] = "is empty"
    if len(reasons) < frame.num_columns:
        found = screening.identifiers(as_table(frame.drop_columns(list(reasons))))
        reasons |= {str(name): reason for name, reason in found.items()}
    return {name: reason for name, reason in reasons.items() if name not in named}
