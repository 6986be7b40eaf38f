"""Notices and errors on standard error, with no traceback for a user's mistake."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from minorant.params.errors import MinorantWarning

_BAD_INPUT = 2
_AS_OPTIONS = {
    r"family=\{'([^']*)': '(\w+)'\}": r"--family '\1=\2'",
    r"\bfamily=": "--family",
    r"\bprior=True": "--prior",
    r"\bX\b": "the file",
}


def tell(kind: str, message: object) -> None:
    """Print a message of the library, with its advice in the command's terms."""
    from minorant.report.summary import printable

    text = str(message)
    for pattern, replacement in _AS_OPTIONS.items():
        text = re.sub(rf"(?<!')(?:{pattern})", replacement, text)
    print(f"{kind}: {printable(text)}", file=sys.stderr)


@contextmanager
def reporting() -> Iterator[None]:
    with warnings.catch_warnings(action="default", category=MinorantWarning):
        warnings.showwarning = lambda message, *_, **__: tell("Note", message)
        try:
            yield
        except ValueError as error:
            tell("Error", error)
            raise typer.Exit(_BAD_INPUT) from None
