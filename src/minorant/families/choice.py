"""From `family=` to a family: names, dicts by column, and the choice from column types."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from itertools import compress
from typing import Any

import numpy as np

from minorant import families
from minorant.data import screening
from minorant.data.checks import require_observed
from minorant.data.distinct import count_values
from minorant.data.factors import positions_of
from minorant.data.source import Column, Source
from minorant.families.base import Family
from minorant.families.product import Part, Product
from minorant.params.trees import Array

_MAX_NAMED = 8  # columns in a message


def as_family(given: Any) -> Family:
    """A family from itself, its class, or its name in snake case."""
    if isinstance(given, Family):
        return given
    given = family_class(given)
    if needed := [p.name for p in signature(given).parameters.values() if p.default is p.empty]:
        call = f"{given.__name__}({', '.join(f'{name}=...' for name in needed)})"
        raise ValueError(f"the family needs arguments: pass minorant.families.{call}")
    return given()


def family_class(given: Any) -> type[Family]:
    exported = {_snake_case(name): getattr(families, name) for name in families.__all__}
    known = {name: kind for name, kind in exported.items() if Family in kind.__mro__[1:]}
    if isinstance(given, str):
        alike = {name.replace("_", ""): kind for name, kind in known.items()}
        given = alike.get(given.lower().replace("_", ""), given)
    if not (isinstance(given, type) and issubclass(given, Family)):
        raise ValueError(f"{given!r} is no family. The families are: {', '.join(known)}")
    return given


def name_of_family(family: Family) -> str:
    return _snake_case(type(family).__name__)


def _snake_case(name: str) -> str:
    return re.sub(r"\B([A-Z])", r"_\1", name).lower()


def own_columns(given: Any) -> list[Hashable]:
    """All the columns of a family that stands alone and names its own; none of any other."""
    if not (isinstance(given, Family) and given.modelled_columns):
        return []
    return [*given.modelled_columns, *given.named_columns]


def choose_family(
    given: Any, source: Source, covariance: str = "full", covariates: Sequence[Hashable] = ()
) -> Product:
    """The family that `family=given` means for this data, not yet bound to it.

    A dict gives families to some columns. The others, and with None all, get the family that
    their type suggests, under the keys "gaussian" and "categorical". `covariance` is the structure
    of the `open_gaussians`. No family describes the `covariates`.
    """
    columns, is_one = source.columns, not (given is None or isinstance(given, Mapping))
    spared = positions_of(covariates, columns, "covariates")
    free = [j for j in range(len(columns)) if j not in spared]
    if not free:
        raise ValueError("every column of X is a covariate, which leaves nothing to fit")
    parts: dict[Hashable, Part]
    if is_one:
        family = as_family(given)
        own = positions_of(own_columns(family), columns, f"the {family.title} family") or [
            j for j, c in enumerate(columns) if j not in spared or c.name in family.named_columns
        ]
        parts = {name_of_family(family): Part(family, own)}
    else:
        parts = _named_parts(given or {}, [column.name for column in columns])
    if both := [name for name in Product(parts).modelled_among(columns) if name in covariates]:
        raise ValueError(f"{Column(both[0])} is a covariate, so family= cannot describe it too")
    taken = {j for part in parts.values() for j in part.columns}
    remarks: list[str] = []
    if rest := [j for j in free if j not in taken and not is_one]:
        are_categories, remarks = _suggest(source.select(rest))
        for key, suits in ("gaussian", ~are_categories), ("categorical", are_categories):
            if chosen := list(compress(rest, suits)):
                parts[f"other {key}" if key in parts else key] = Part(as_family(key), chosen)
    modelled = set(Product(parts).modelled_among(columns))
    remarks += _doubts_about_levels([column for column in columns if column.name in modelled])
    return with_structure(Product(parts, remarks), covariance)


def with_structure(product: Product, covariance: str) -> Product:
    structured = {
        key: Part(replace(family, covariance=covariance), own)  # type: ignore[type-var]
        for key, (family, own) in open_gaussians(product).items()
    }
    return replace(product, parts=product.parts | structured)


def open_gaussians(product: Product) -> dict[Hashable, Part]:
    """The parts whose covariance structure was left at its default."""
    parts = product.parts.items()
    return {key: part for key, part in parts if getattr(part.family, "covariance", "") == "full"}


def columns_of(key: Any, names: Sequence[Hashable] = ()) -> list[Hashable]:
    """The names in a key of `family=`: one, or a tuple of them."""
    return list(key) if isinstance(key, tuple | range) and key not in names else [key]


def _named_parts(given: Mapping[Any, Any], names: Sequence[Hashable]) -> dict[Hashable, Part]:
    places = {name: j for j, name in enumerate(names)}
    parts, owners = {}, {}  # type: dict[Hashable, Part], dict[Hashable, Hashable]
    for key, value in given.items():
        family, own = as_family(value), columns_of(key, names)
        if (named := own_columns(family)) and (strays := [n for n in own if n not in named]):
            raise ValueError(f"family= gives {family.title} {strays}, but it names only {named}")
        own = list(dict.fromkeys([*own, *family.modelled_columns]))
        for name in own:
            if name not in family.named_columns and name in owners:
                raise ValueError(
                    f"family= names column {name!r} twice: in {owners[name]!r} and {key!r}"
                )
            owners[name] = key
        used = named or list(dict.fromkeys([*own, *family.named_columns]))
        if absent := [name for name in used if name not in places]:
            raise ValueError(f"family= names the columns {absent}, but X has {list(names)}")
        if not used:
            raise ValueError(f"family= gives {family.title} no column")
        parts[key] = Part(family, [places[name] for name in used])
    return parts


def _suggest(source: Source) -> tuple[Array, list[str]]:
    """Whether each column holds categories, and a notice about the numeric ones that do."""
    require_observed(source)
    _refuse_doubtful(source)
    n_values = count_values(source, screening.MAX_CODES + 1)
    is_whole = source.profile.n_fractional == 0
    has_levels = np.array([column.levels is not None for column in source.columns])
    is_coded = ~has_levels & (n_values <= np.where(is_whole, screening.MAX_CODES, 2))
    coded = [source.columns[j] for j in np.flatnonzero(is_coded)]
    return has_levels | is_coded, [_coded_notice(coded)] if coded else []


def _refuse_doubtful(source: Source) -> None:
    for j, column in enumerate(source.columns):
        if fault := screening.numbers_as_text(source, j):
            raise ValueError(
                f"{fault}. Make each cell a number or missing or, if they are labels, pass "
                f"{_override(column.name, 'categorical')}"
            )
    if found := screening.identifiers(source):
        faults = "; ".join(f"{Column(name)} {reason}" for name, reason in found.items())
        raise ValueError(f"{faults}. Drop such a column or, to fit it, name its family in family=")
    for column in source.columns:
        if not column.is_declared and (fault := screening.twin_levels(column)):
            raise ValueError(
                f"{fault}. Spell them alike or, if they are two levels, pass "
                f"{_override(column.name, 'categorical')}"
            )


def _doubts_about_levels(columns: Sequence[Column]) -> list[str]:
    doubts = []
    for column in columns:
        if twins := screening.twin_levels(column):
            doubts.append(f"{twins}, which are fitted as two levels")
        if void := screening.void_level(column):
            doubts.append(f"{column} holds {void!r}, which is fitted as a level, not as missing")
    return doubts


def _coded_notice(coded: Sequence[Column]) -> str:
    names = ", ".join(repr(column.name) for column in coded[:_MAX_NAMED])
    if len(coded) == 1:
        return (
            f"column {names} holds few different numbers, and is fitted as categorical; to treat "
            f"it as a measurement, pass {_override(coded[0].name, 'gaussian')}"
        )
    more = f" and {len(coded) - _MAX_NAMED} more" if len(coded) > _MAX_NAMED else ""
    return (
        f"columns {names}{more} hold few different numbers, and are fitted as categorical; to "
        f"treat some as measurements, name them as in {_override(coded[0].name, 'gaussian')}"
    )


def _override(name: Hashable, family: str) -> str:
    return f"family={ {name: family}!r}"
