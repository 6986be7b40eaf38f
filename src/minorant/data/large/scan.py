"""`scan`: files as the rows of a fit."""

import glob
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from minorant.data.large.arrays import Npy
from minorant.data.large.file import Dialect, File, Wanted
from minorant.data.large.spool import Spool

Place: TypeAlias = str | os.PathLike[str]

_PARQUET = (".parquet", ".pq", ".parq")
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_TEXT = (".csv", ".tsv", ".txt")


def scan(
    path: Place | Sequence[Place],
    columns: Sequence[Hashable] | None = None,
    weights: Hashable | None = None,
    *,
    separator: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8",
    missing: Sequence[str] | None = None,
) -> "Scan":
    """The rows of Parquet, CSV or .npy files, for fits and predictions that read them in chunks.

    Parameters
    ----------
    path : a file, a folder, a pattern such as "events/*.parquet", or a list of those. The files of
        a folder or a pattern are sorted, with 2 before 10. Rows are numbered through all from 0.
    columns : the names of the columns to read, or positions in .npy files. All, by default.
    weights : the column that holds each row's weight.
    separator, decimal, encoding : of text. By default, the header shows the separator.
    missing : how text spells a missing cell. By default: nothing, NA, N/A, NaN, null and the like.

    Returns
    -------
    A `Scan`, to pass wherever a mixture, an HMM, `select` or `infer` takes `X`. Text is parsed
    here, once. A file that is missing, truncated, unlike the others or later changed raises a
    ValueError that names it.
    """
    if isinstance(columns, str | int):
        columns = [columns]
    if weights is not None and not isinstance(weights, Hashable):
        raise ValueError("weights must name a column; pass an array to fit as sample_weight")
    places = [path] if isinstance(path, str | os.PathLike) else path
    if not (paths := [found for place in places for found in _files_at(Path(place).expanduser())]):
        raise ValueError("the list of files is empty")
    wanted = Wanted(None if columns is None else list(columns), weights)
    return Scan(paths, wanted, Dialect(separator, decimal, encoding, missing))


def _files_at(place: Path) -> list[Path]:
    if place.is_dir():  # Spark and others put their own records under names like _SUCCESS
        inside = (path.relative_to(place) for path in place.rglob("*"))
        found = [place / p for p in inside if not any(name[0] in "._" for name in p.parts)]
    elif place.exists():
        found = [place]
    else:
        matches = map(Path, glob.glob(str(place), recursive=True))  # noqa: PTH207
        found = [path for path in matches if format_of(path) or path.name[0] != "_"]
    if not (files := sorted((path for path in found if not path.is_dir()), key=_naturally)):
        raise ValueError(f"{place}: there is no such file")
    return files


def _naturally(path: Path) -> list[Any]:
    """So that part-2 comes before part-10."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [(int(piece), piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def format_of(path: Path) -> str | None:
    name = path.name.lower()
    if name.endswith(".npy"):
        return ".npy"
    if name.endswith(_PARQUET):
        return "Parquet"
    is_text = (Path(name).stem if name.endswith(_COMPRESSED) else name).endswith(_TEXT)
    return "text" if is_text else None


class Scan:
    """Files that `scan` has opened and found to agree.

    Iterating gives their rows in chunks: Arrow tables, or arrays from .npy files.
    """

    def __init__(self, paths: list[Path], wanted: Wanted, dialect: Dialect) -> None:
        self.paths, self.wanted, self._dialect = paths, wanted, dialect
        self.files = list(self._opened())
        _require_agreement(self.files)
        self.surveys: dict[Any, Any] = {}  # what first passes have found, for later fits

    def _opened(self) -> Iterator[File]:
        from minorant.data.large.frames import Parquet, Text

        formats = list(map(format_of, self.paths))
        if None in formats:
            path = self.paths[formats.index(None)]
            raise ValueError(f"{path}: scan reads files that end in .parquet, .csv, .tsv or .npy")
        spool = Spool() if "text" in formats else None
        for path, kind in zip(self.paths, formats, strict=True):
            if spool and kind == "text":
                yield Text(path, self.wanted, self._dialect, spool)
            else:
                yield (Npy if kind == ".npy" else Parquet)(path, self.wanted)

    @property
    def n_rows(self) -> int:
        """The number of rows in all the files."""
        return sum(file.n_rows for file in self.files)

    def __iter__(self) -> Iterator[Any]:
        """The cells of each chunk, as an array or an Arrow table."""
        for file in self.files:
            for part in file.parts:
                yield from (cells for cells, _ in file.chunks(part))

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise TypeError(
            "this needs the rows in memory, not a scan. Iterate over the scan for its chunks, "
            "or declare your own model additive"
        )

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Scan, (self.paths, self.wanted, self._dialect)

    def __repr__(self) -> str:
        return f"<scan of {self.n_rows:,} rows in {len(self.files):,} file(s)>"


def _require_agreement(files: Sequence[File]) -> None:
    first = files[0]
    known: dict[Hashable, tuple[str, File]] = {}
    for file in files:
        if file.kinds.keys() != first.kinds.keys():
            raise ValueError(
                f"{file.path} has the columns {list(file.kinds)}, but {first.path} has "
                f"{list(first.kinds)}"
            )
        file.kinds = {name: file.kinds[name] for name in first.kinds}  # the order of its chunks
        for name, kind in file.kinds.items():
            if kind and known.setdefault(name, (kind, file))[0] != kind:
                usual, other = known[name]
                raise ValueError(
                    f"{file.path}: column {name!r} holds {kind}, but {usual} in {other.path}"
                )
