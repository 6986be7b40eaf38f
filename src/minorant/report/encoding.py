"""Values as JSON and back, exactly. docs/saving.md describes the format.

Decoding builds only numbers, text, containers, arrays, and records of the classes it is given.
"""

import datetime
import decimal
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_ARRAY_KINDS = "biufO"
_MAX_DEPTH = 100
# Levels and column names may be of these types, which their text gives exactly.
_SPELLED: dict[str, tuple[type, Callable[[str], Any]]] = {
    "$float": (float, float),
    "$decimal": (decimal.Decimal, decimal.Decimal),
    "$datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "$date": (datetime.date, datetime.date.fromisoformat),
}


class Record(NamedTuple):
    """A class, and for each field in a file, the attribute and argument that holds it."""

    kind: type
    fields: dict[str, str]


def record(kind: type, names: str = "", /, **renamed: str) -> Record:
    """`names` are the fields that have one name in files and in the code, with spaces between."""
    return Record(kind, {name: name for name in names.split()} | renamed)


class Codec:
    """`records` are under the names that files know them by.

    A user's function is written as its place among all that occur, and read from `functions`.
    """

    def __init__(self, records: Mapping[str, Record], functions: Sequence[Any] = ()) -> None:
        self._records, self._functions = records, list(functions)
        self._names = {known.kind: name for name, known in records.items()}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if name := self._names.get(type(value)):
            fields = {key: getattr(value, own) for key, own in self._records[name].fields.items()}
            return {"$record": name, **self._encode_items(fields)}
        if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
            is_plain = value.dtype.kind != "O" and np.isfinite(value).all()
            cells = value.ravel().tolist() if is_plain else self.encode(value.ravel().tolist())
            return {"$array": value.dtype.name, "shape": list(value.shape), "cells": cells}
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return self._encode_items(value)
            return {"$dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if type(value) in (tuple, range):
            return {"$tuple": self.encode(list(value))}
        for tag, (kind, _) in _SPELLED.items():
            if isinstance(value, kind):
                return {tag: str(value)}
        if isinstance(value, type) and value in self._names:
            return {"$class": self._names[value]}
        if callable(value) or hasattr(value, "rvs"):  # SciPy's distributions count as functions
            if value not in self._functions:
                self._functions.append(value)
            name = getattr(value, "__name__", type(value).__name__)
            return {"$function": self._functions.index(value), "name": name}
        raise ValueError(f"a {type(value).__name__} cannot be saved: {value!r}")

    def _encode_items(self, items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self.encode(item) for key, item in items.items()}

    def decode(self, value: Any, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        if isinstance(value, list):
            return [self.decode(item, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        items = {key: self.decode(item, depth + 1) for key, item in value.items()}
        match items:
            case {"$record": name, **fields}:
                kind, own = self._record(name)
                return kind(**{own[key]: item for key, item in fields.items()})
            case {"$array": dtype, "shape": shape, "cells": cells}:
                if np.dtype(dtype).kind not in _ARRAY_KINDS:
                    raise ValueError(f"it holds an array of {dtype}")
                return np.fromiter(cells, dtype, len(cells)).reshape(shape)
            case {"$dict": pairs}:
                return dict(pairs)
            case {"$tuple": members}:
                return tuple(members)
            case {"$class": name}:
                return self._record(name).kind
            case {"$function": place, "name": name}:
                if place >= len(self._functions):
                    raise MissingFunctionError(name)
                return self._functions[place]
        spelled = next((tag for tag in _SPELLED if tag in items), None)
        return _SPELLED[spelled][1](items[spelled]) if spelled else items

    def _record(self, name: str) -> Record:
        if name not in self._records:
            raise ValueError(f"it holds a {name!r}, which is no part of a model")
        return self._records[name]


class MissingFunctionError(LookupError):
    """A file names a function of the user's, which it does not hold."""
