"""The family and the columns of a model that is built from parameters, with no data."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, count, islice
from typing import Any

import numpy as np

from minorant.families.base import Family
from minorant.families.choice import as_family, columns_of, name_of_family, with_structure
from minorant.families.gaussian.family import Gaussian
from minorant.families.product import Part, Product
from minorant.params.trees import Params, leaves

Groups = dict[Hashable, list[Hashable]]  # the names of each family's columns


def family_of_params(
    given: Any,
    params: Params,
    columns: Any,
    covariance: str,
    covariates: Sequence[Hashable] = (),
    levels: Mapping[Hashable, Any] | None = None,
) -> tuple[Family, list[Hashable]]:
    """The bound family that `family=given` means for `params`, and the names of all its columns.

    `columns` is None, a list of all names, or a dict with the names of each family.
    """
    listed = [] if columns is None or isinstance(columns, Mapping) else list(columns)
    known = {key: columns_of(key, listed) for key in given} if isinstance(given, Mapping) else {}
    if isinstance(columns, Mapping):
        known |= {key: list(names) for key, names in columns.items()}
    families, widths = {}, {}
    for key, own in _entries_by_key(given, params, list(known), covariance).items():
        chosen = given.get(key) if isinstance(given, Mapping) else given
        family = _evident(own, covariance) if chosen is None else as_family(chosen)
        families[key] = family.with_levels(levels or {})
        widths[key] = _width(families[key].bind_params(own))
    known |= {key: list(f.modelled_columns) for key, f in families.items() if f.modelled_columns}
    groups = _groups(families, widths, known, listed, covariates)
    names = _all_names([*chain(*groups.values()), *covariates], listed)
    parts = {key: Part(families[key], list(map(names.index, own))) for key, own in groups.items()}
    return with_structure(Product(parts), covariance).bind_params(params), names


def _entries_by_key(given: Any, params: Params, keys: list[Hashable], covariance: str) -> Params:
    if "families" in params:
        if len(entries := params["families"]) < 2:
            raise ValueError("'families' is for several families: give a lone one's entries flat")
    elif keys:
        entries = {keys[0]: params}
    else:
        family = as_family(given) if given else _evident(params, covariance)
        entries = {name_of_family(family): params}
    if lacking := [key for key in keys if key not in entries]:
        raise ValueError(f"the parameters lack the families {lacking}")
    return entries


def _evident(entries: Params, covariance: str) -> Family:
    """The family that the choice from column types would have given such entries."""
    if "means" in entries:
        return Gaussian("diag" if "variances" in entries and covariance == "full" else covariance)
    if np.ndim(entries.get("probs", 0.0)) == 3:
        return as_family("categorical")
    raise ValueError(f"several families have the entries {list(entries)}: pass family=")


def _width(family: Family) -> int:
    return len(family.modelled_columns) or next(iter(leaves(family.blank(1)).values())).shape[1]


def _groups(
    families: dict[Hashable, Family],
    widths: dict[Hashable, int],
    known: Groups,
    listed: list[Any],
    covariates: Sequence[Hashable],
) -> Groups:
    """A family whose columns are not `known` takes the next of the listed ones, or positions."""
    claimed = {name for names in known.values() for name in names} | set(covariates)
    claimed |= {name for family in families.values() for name in family.named_columns}
    free = (name for name in listed or count() if name not in claimed)
    groups = {}
    for key, family in families.items():
        names = known[key] if key in known else islice(free, widths[key])
        own = [name for name in names if name not in family.named_columns]
        if len(own) != widths[key]:
            raise ValueError(f"the parameters of {key!r} are for {widths[key]} columns, not {own}")
        groups[key] = [*own, *family.named_columns]
    return groups


def _all_names(used: list[Hashable], listed: list[Hashable]) -> list[Hashable]:
    if spare := [name for name in listed if name not in used]:
        raise ValueError(f"the parameters have nothing for the columns {spare}")
    names = list(dict.fromkeys([*listed, *used]))
    positions: list[Hashable] = list(range(len(names)))
    return positions if not listed and set(names) == set(positions) else names
