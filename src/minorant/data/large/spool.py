"""A temporary file for what would be slow to work out again on every pass."""

import io
import math
import mmap
import os
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, NamedTuple

from minorant.data.large.store import Pieces
from minorant.data.source import E
from minorant.data.table import footprint
from minorant.kernels.memory import aligned

_CACHE_LINE, _PAGE, _HUGE_PAGE = 64, mmap.ALLOCATIONGRANULARITY, 2 << 20
_BATCH_BYTES = 8 << 20
_LEAST_COUNTED = 1 << 20  # for a piece, whose footprint misses the frames of a user's model
# The system writes more than about an eighth of the memory to disk before it takes any more.
_SHARE_OF_MEMORY, _SHARE_OF_DISK = 1 / 8, 1 / 4


class Address(NamedTuple):
    """Where an object starts in a spool, and from there the spans of its pickle and its arrays."""

    start: int
    spans: list[slice]


class Spool:
    """The file has no name: it goes even if the process is killed, and is safe to map."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, thing: Any) -> Address:
        arrays: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(thing, 5, buffer_callback=arrays.append)
        content: list[Any] = []
        spans, size = [], 0
        for data in skeleton, *(array.raw() for array in arrays):
            spans.append(slice(size, size + len(data)))
            content += [data, padding := bytes(-len(data) % _CACHE_LINE)]
            size += len(data) + len(padding)
        # One aligned write lets the system cache huge pages, which are much quicker to map.
        whole, page = b"".join(content), _HUGE_PAGE if size > _HUGE_PAGE else _PAGE
        with self._lock:
            start = self._file.seek(-self._file.tell() % page, io.SEEK_CUR)
            self._file.write(whole)
            self._file.flush()
        return Address(start, spans)

    def get(self, address: Address) -> Any:
        """A copy whose arrays map the file, and so are resident only while they are in use."""
        start, spans = address
        mapped = mmap.mmap(
            self._file.fileno(), spans[-1].stop, access=mmap.ACCESS_COPY, offset=start
        )
        whole: Any = mapped
        if len(mapped) <= _HUGE_PAGE:  # each map holds a file descriptor, and these can be many
            whole = aligned(len(mapped) // 8 + 1).view("B")[: len(mapped)]
            whole.data[:] = mapped
        skeleton, *arrays = (memoryview(whole)[span] for span in spans)
        return pickle.loads(skeleton, buffers=arrays)


def memory_size() -> float:
    """The bytes of the machine, or a container's limit."""
    limits = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


class Kept(Generic[E]):
    """The encoded blocks of as many parts as there is room for. It never fails a pass."""

    def __init__(self, is_wanted: bool) -> None:
        self._parts: dict[int, list[Address]] = {}
        self._room = 0.0
        if is_wanted:
            with suppress(OSError):  # no folder may be writable
                self._spool, free = Spool(), shutil.disk_usage(tempfile.gettempdir()).free
                self._room = min(_SHARE_OF_MEMORY * memory_size(), _SHARE_OF_DISK * free)

    def __len__(self) -> int:
        return len(self._parts)

    def __contains__(self, part: int) -> bool:
        return part in self._parts

    def __getitem__(self, part: int) -> Pieces[E]:
        return (piece for address in self._parts[part] for piece in self._spool.get(address))

    def keeping(self, part: int, pieces: Pieces[E]) -> Pieces[E]:
        """The same pieces, which are kept as they go by."""
        return self._passing(part, pieces) if self._room > 0 else pieces

    def _passing(self, part: int, pieces: Pieces[E]) -> Pieces[E]:
        addresses = []
        for batch in _batched(pieces):
            if self._room > 0:
                try:
                    addresses.append(address := self._spool.add(batch))
                    self._room -= address.spans[-1].stop
                except (OSError, pickle.PicklingError, AttributeError, TypeError):
                    self._room = -math.inf  # a full disk, or a user's data that has no pickle
            yield from batch
        if self._room > 0:
            self._parts[part] = addresses


def _batched(pieces: Pieces[E]) -> Iterator[Pieces[E]]:
    """So that what neighbours share is stored once, and maps are few."""
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + max(footprint(piece), _LEAST_COUNTED)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
