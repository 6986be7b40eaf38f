"""The family and the columns of a model that is built from parameters, with no data."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from minorant.families.base import Family
from minorant.families.choice import as_family, columns_of, name_of_family
from minorant.families.gaussian.family import Gaussian
from minorant.families.product import Part, Product
from minorant.params.trees import Params, leaves


def family_of_params(given: Any, params: Params, columns: Any) -> tuple[Family, list[Hashable]]:
    """The bound family that `family=given` means for `params`, and the names of all its columns.

    `columns` is None, a list of all names, or a dict with the names of each family.
    """
    entries = _entries_by_key(given, params, columns)
    listed = [] if columns is None or isinstance(columns, Mapping) else list(columns)
    named = given if isinstance(given, Mapping) else {}
    claimed = [name for key in named for name in columns_of(key, listed)]
    unclaimed = [name for name in listed if name not in claimed]
    families, groups, n_taken = {}, {}, 0  # type: dict[Hashable, Family], dict[Hashable, Any], int
    for key, own in entries.items():
        chosen = named.get(key) if isinstance(given, Mapping) else given
        family = families[key] = _evident(own) if chosen is None else as_family(chosen)
        width = _width(family.bind_params(own))
        if isinstance(columns, Mapping) and key in columns:
            names = list(columns[key])
        elif key in named:
            names = columns_of(key, listed)
        else:
            free = unclaimed or [
                j for j in range(len(claimed) + n_taken + width) if j not in claimed
            ]
            names = [name for name in free if name not in family.named_columns][n_taken:]
            names = names if len(entries) == 1 else names[:width]
            n_taken += width
        names = [name for name in names if name not in family.named_columns]
        if len(names) != width:
            raise ValueError(f"the parameters of {key!r} are for {width} columns, not for {names}")
        groups[key] = [*names, *family.named_columns]
    order = _in_order([name for names in groups.values() for name in names], listed)
    parts = {
        key: Part(f, [order.index(name) for name in groups[key]]) for key, f in families.items()
    }
    return Product(parts).bind_params(params), order


def _entries_by_key(given: Any, params: Params, columns: Any) -> Mapping[Hashable, Params]:
    keys = next((list(keyed) for keyed in (given, columns) if isinstance(keyed, Mapping)), [])
    if "families" not in params:
        family = _evident(params) if given is None else None if keys else as_family(given)
        entries = {keys[0] if keys or family is None else name_of_family(family): params}
    elif len(entries := params["families"]) < 2:
        raise ValueError("'families' is for several families: give a lone one's entries flat")
    if lacking := [key for key in keys if key not in entries]:
        raise ValueError(f"the parameters lack the families {lacking}")
    return entries


def _evident(entries: Params) -> Family:
    """The family that the choice from column types would have given such entries."""
    if "means" in entries:
        return Gaussian("diag" if "variances" in entries else "full")
    if np.ndim(entries.get("probs", 0.0)) == 3:
        return as_family("categorical")
    raise ValueError(
        f"the entries {list(entries)} could be those of several families: pass family="
    )


def _width(family: Family) -> int:
    return int(next(iter(leaves(family.blank(1)).values())).shape[1])


def _in_order(used: Sequence[Hashable], listed: list[Hashable]) -> list[Hashable]:
    if spare := [name for name in listed if name not in used]:
        raise ValueError(f"the parameters have nothing for the columns {spare}")
    names = list(dict.fromkeys([*listed, *used]))
    positions: list[Hashable] = list(range(len(names)))
    return positions if not listed and set(names) == set(positions) else names
