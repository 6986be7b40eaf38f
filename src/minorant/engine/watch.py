"""Looking inside a user's data and statistics, whatever containers they come in."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


class Watch:
    """Notices if a call changes its arguments."""

    def __init__(self, **arguments: Any) -> None:
        self._arguments = arguments
        self._before = self._digests()

    def _digests(self) -> dict[str, bytes]:
        found = {}
        for name, argument in self._arguments.items():
            for place, array in _arrays(argument, name).items():
                content = (
                    repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
                )
                found[place] = hashlib.sha256(content).digest()
        return found

    def first_change(self) -> str | None:
        """The code that reaches the first array that has changed, if any."""
        before, after = self._before, self._digests()
        return next((at for at in before | after if before.get(at) != after.get(at)), None)


def _arrays(thing: Any, place: str) -> dict[str, Any]:
    """The numbers, arrays and frames within containers, each under the code that reaches it."""
    if isinstance(thing, int | float) or hasattr(thing, "__array__"):
        return {place: np.asarray(thing)}
    if isinstance(thing, Mapping):
        parts = {f"{place}[{key!r}]": part for key, part in thing.items()}
    elif isinstance(thing, tuple | list):
        parts = {f"{place}[{i}]": part for i, part in enumerate(thing)}
    elif is_dataclass(thing):
        parts = {f"{place}.{field.name}": getattr(thing, field.name) for field in fields(thing)}
    else:
        return {}
    return {at: array for name, part in parts.items() for at, array in _arrays(part, name).items()}


def first_nan(stats: Any) -> str | None:
    """The code that reaches the first array with a NaN, if any."""
    arrays = _arrays(stats, "stats").items()
    return next((at for at, a in arrays if a.dtype.kind == "f" and np.isnan(a).any()), None)
