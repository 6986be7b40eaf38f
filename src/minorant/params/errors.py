"""The warnings that minorant gives. Bad input raises a plain `ValueError`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType


class MinorantWarning(UserWarning):
    """Base class of every warning, for use in warning filters."""


class ConvergenceWarning(MinorantWarning):
    """A fit stopped before it reached a maximum."""


class DegeneracyWarning(MinorantWarning):
    """A component of the returned fit has collapsed, or rests on too few rows."""


class DataWarning(MinorantWarning):
    """The data was read, or is used, in a way that the caller may not expect."""


class IdentifiabilityWarning(MinorantWarning):
    """The data cannot determine some parameters, or they lie on a boundary."""


def warn(message: str, category: type[MinorantWarning]) -> None:
    """Warn at the caller's line, however deep in minorant the cause lies."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "minorant":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


_is_strict = ContextVar("is_strict", default=False)


class _AnyIfStrict(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_strict.get()


class _StrictWarning(Warning, metaclass=_AnyIfStrict):
    """As a filter's category, it matches any warning within `raising_warnings`, and else none."""


@contextmanager
def raising_warnings() -> Iterator[None]:
    """Turn warnings into errors on this thread alone. `catch_warnings` would act on all threads."""
    warnings.simplefilter("error", _StrictWarning)
    token = _is_strict.set(True)
    try:
        yield
    finally:
        _is_strict.reset(token)
