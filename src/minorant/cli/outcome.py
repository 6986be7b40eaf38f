"""Notices, errors and exit codes, with no traceback for a user's mistake."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from minorant.params.errors import MinorantWarning

if TYPE_CHECKING:
    from minorant.cli.reading.cells import Grid

FAILED_FIT, BAD_INPUT = 1, 2
_INTERRUPTED, _CLOSED_PIPE = 130, 141  # as a shell reports these signals

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"[^"]*")"""  # users' text, which is left alone
_ROWS = r"\brow(s?)( \(?)(\d+(?:(?:, | and )\d+)*)\b(?! of )"
_AS_OPTIONS = {
    r"family=\{'([^']*)': '(\w+)'\}": r"--family '\1=\2'",
    r"\bfamily=": "--family",
    r"\bprior=True": "--prior",
    r"\bsample_weight\b": "--weights",
    r"\b(covariates|groups|given)=": r"--\1",
    r"(?<![^ (])X(?=[ ,:]|$)(?! ~)": "the file",
}


class Voice:
    """Speaks on standard error, and keeps its `notices`.

    Once it has the `grid` of a file, it gives rows the numbers that they have there.
    """

    def __init__(self) -> None:
        self.notices: list[str] = []
        self.grid: Grid | None = None

    def note(self, message: object) -> None:
        self.notices.append(text := self.reworded(str(message)))
        print(f"Note: {text}", file=sys.stderr)

    def fail(self, message: object, code: int) -> typer.Exit:
        print(f"Error: {self.reworded(str(message))}", file=sys.stderr)
        return typer.Exit(code)

    def reworded(self, text: str) -> str:
        """A message of the library, in the command's terms."""
        from minorant.report.summary import printable

        for pattern, option in _AS_OPTIONS.items():
            text = _outside_quotes(pattern, lambda match, new=option: match.expand(new), text)
        return printable(_outside_quotes(_ROWS, self._in_file, text))

    def _in_file(self, match: re.Match[str]) -> str:
        plural, gap, rows = match.groups()
        if not (grid := self.grid) or max(map(int, re.findall(r"\d+", rows))) >= len(grid.places):
            return match[0]
        places = re.sub(r"\d+", lambda row: str(grid.places[int(row[0])]), rows)
        return f"{grid.unit}{plural}{gap}{places}"


def _outside_quotes(pattern: str, change: Callable[..., str], text: str) -> str:
    return re.sub(f"{pattern}|{_QUOTED}", lambda m: m[0] if m[0][0] in "'\"" else change(m), text)


@contextmanager
def reporting() -> Iterator[Voice]:
    voice = Voice()
    with warnings.catch_warnings(action="default", category=MinorantWarning):
        warnings.showwarning = lambda message, *_, **__: voice.note(message)
        try:
            from minorant.engine.result import AscentError

            if hasattr(sys.stdout, "reconfigure"):
                sys.stdout.reconfigure(errors="backslashreplace")
            try:
                yield voice
            except AscentError as error:
                raise voice.fail(error, FAILED_FIT) from None
            sys.stdout.flush()
        except BrokenPipeError:
            # Python would flush again at exit, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(_CLOSED_PIPE) from None
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None
        except MemoryError:
            raise voice.fail("there is not enough memory", FAILED_FIT) from None
        except OSError as error:
            cause = ": ".join(map(str, filter(None, [error.filename, error.strerror])))
            raise voice.fail(cause or error, BAD_INPUT) from None
        except ValueError as error:
            raise voice.fail(error, BAD_INPUT) from None
