"""What all formats share: parts, chunks, the choice of columns, and errors that name the file."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

CHUNK_CELLS = 1 << 19  # enough to make Python's share small, and few enough for the cache
CHUNKS_IN_PART = 4


class Part(NamedTuple):
    """Rows that one thread reads in order, and where its file finds them."""

    first_row: int
    n_rows: int
    address: Any = None


class Wanted(NamedTuple):
    """The columns to read, or None for all, and the one that holds the weights."""

    columns: Sequence[Hashable] | None = None
    weights: Hashable | None = None

    def among(self, names: Sequence[Hashable]) -> list[Any]:
        """The names to read, with that of the weights last."""
        weights = [] if self.weights is None else [self.weights]
        chosen = [n for n in names if n not in weights] if self.columns is None else self.columns
        if not chosen:
            raise ValueError("no column is left to read")
        for name in [*chosen, *weights]:
            if name not in names:
                raise ValueError(f"there is no column {name!r}. The columns are {list(names)}")
            if names.count(name) > 1:
                raise ValueError(f"several columns are named {name!r}")
        return [*chosen, *weights]


class Dialect(NamedTuple):
    """How text is written. `scan` documents the fields."""

    separator: str | None
    decimal: str
    encoding: str
    missing: Sequence[str] | None


class FileError(ValueError):
    """A fault whose message names its file."""


class File(ABC):
    """A subclass sets `parts`, and `kinds`: what each column holds, or None if that is unknown."""

    parts: list[Part]
    kinds: dict[Hashable, str | None]
    library: str | None = None
    coded_text: frozenset[Hashable] = frozenset()

    def __init__(self, path: Path | str, wanted: Wanted) -> None:
        self.path, self._wanted = path, wanted
        self._place = Path(path).absolute()
        with self._naming():
            self._first_state = self._state()
            self._open()

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _read(self, part: Part) -> Iterator[tuple[Any, Any]]: ...

    @property
    def n_rows(self) -> int:
        return self.parts[-1].first_row + self.parts[-1].n_rows if self.parts else 0

    def chunks(self, part: Part) -> Iterator[tuple[Any, Any]]:
        """The cells and the weights of each chunk of `part`."""
        self.require_unchanged()
        try:
            with self._naming():
                for chunk in self._read(part):
                    if self._state() != self._first_state:
                        break
                    yield chunk
        except FileError:
            self.require_unchanged()  # which would be the cause
            raise
        self.require_unchanged()

    def _state(self) -> Any:
        status = self._place.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def require_unchanged(self) -> None:
        with self._naming():
            if self._state() != self._first_state:
                raise ValueError("the file has changed since it was first read")

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, NotImplementedError) as error:  # Arrow's are among them
            raise FileError(f"{self.path}: {getattr(error, 'strerror', None) or error}") from error


def chunk_rows(n_columns: int) -> int:
    return max(CHUNK_CELLS // max(n_columns, 1), 256)


def spans(first_row: int, n_rows: int, size: int) -> list[Part]:
    stop = first_row + n_rows
    return [Part(start, min(size, stop - start)) for start in range(first_row, stop, size)]
