"""What `operations.py` times.

Each module's `MODELS` maps a model's name to a function `(n_rows, rng)` that yields its operations.
The function draws its shape from `rng` before its data, so that every size has the same shape.
"""

import contextlib
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pyarrow import csv, table

from minorant.cli.main import app


class Operation(NamedTuple):
    name: str
    shape: str
    ours: Callable
    peers: dict[str, Callable] | None = None  # each does the same work
    agree: Callable | None = None  # (our result, a peer's) -> whether they are the same
    is_search: bool = False  # which may be slower than a peer's one start, on small data


@contextlib.contextmanager
def csv_file(frame):
    """The path of a temporary CSV file of `frame`, in a folder for the command's other files."""
    with tempfile.TemporaryDirectory() as folder:
        csv.write_csv(table(frame), path := Path(folder, "data.csv"))
        yield path


def command(*arguments):
    """What `minorant *arguments` prints. It runs in this process; `command.py` times start-up."""
    with (
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as printed,
        contextlib.redirect_stderr(io.StringIO()) as notices,
    ):
        if app(list(map(str, arguments)), standalone_mode=False):
            raise SystemExit(notices.getvalue())
    printed.seek(0)
    return printed.read()
