"""The files that a command writes: checked before its work, and moved into place after."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from minorant.data.files import replacing

STDOUT = "-"


def check_targets(inputs: Sequence[str], table: str | None, *others: str | None) -> None:
    """Refuse, before any long work, paths that cannot be written or that would lose data."""
    targets = [Path(name) for name in (table, *others) if name and name != STDOUT]
    for i, target in enumerate(targets):
        if target.is_dir():
            raise ValueError(f"{target} is a folder. Give the name of a file")
        if target.exists() and not target.is_file():
            continue  # a device or a pipe
        if not (folder := target.resolve().parent).is_dir():
            raise ValueError(f"{target} cannot be written: there is no folder {target.parent}")
        if not all(os.access(path, os.W_OK) for path in (folder, target) if path.exists()):
            raise ValueError(f"{target} cannot be written: permission denied")
        if any(_is_same(source, target) for source in inputs):
            raise ValueError(f"{target} is an input, and is never overwritten. Give another name")
        if any(target.resolve() == other.resolve() for other in targets[:i]):
            raise ValueError(f"{target} is given for two outputs")
    if table and Path(table).suffix.lower() in (".xls", ".ods", ".json", ".gz", ".zip"):
        raise ValueError(f"{table}: tables are written as .csv, .tsv, .xlsx or .parquet")


def check_fit_targets(data: str, table: str | None, *others: str | None) -> None:
    if STDOUT in (table, *others):
        raise ValueError("standard output is for the summary: give each output a file")
    check_targets([data], table, *others)


def _is_same(source: str, target: Path) -> bool:
    with suppress(OSError):
        found = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
        return os.path.samestat(found, target.stat())
    return False


@contextmanager
def drafts(*targets: str | None) -> Iterator[list[Path | None]]:
    """A temporary path for each target that is a file. None is moved until all are written."""
    with ExitStack() as stack:
        yield [
            stack.enter_context(replacing(target)) if target and target != STDOUT else None
            for target in targets
        ]
