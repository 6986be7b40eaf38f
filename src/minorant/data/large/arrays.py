"""Arrays in files: .npy, and whatever an `np.memmap` maps."""

import math
import mmap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.lib.array_utils import byte_bounds

from minorant.data.large.file import CHUNKS_IN_PART, File, Part, Wanted, chunk_rows, spans
from minorant.params.trees import Array

_LEAST_STREAMED = 256 << 20  # bytes; joblib hands its workers small arrays as maps


class _ArrayFile(File):
    def _lay_out(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if dtype.kind not in "fiub" or len(shape) not in (1, 2):
            raise ValueError(f"the array must be a table of numbers, not {dtype} of shape {shape}")
        self._width = math.prod(shape[1:])
        self._chosen = self._wanted.among(range(self._width))
        self.kinds = dict.fromkeys(self._chosen, "numbers")
        self._chunk_rows = chunk_rows(self._width)
        self.parts = spans(0, shape[0], CHUNKS_IN_PART * self._chunk_rows)

    def _split(self, rows: Array) -> tuple[Array, Array | None]:
        if self._wanted.weights is not None:
            return rows[:, self._chosen[:-1]], rows[:, self._chosen[-1]]
        return rows if self._wanted.columns is None else rows[:, self._chosen], None


class Npy(_ArrayFile):
    """It is read, not mapped: a map of a file that someone truncates would kill the process."""

    def _open(self) -> None:
        with self._place.open("rb") as file:
            is_first = npy.read_magic(file) == (1, 0)
            header = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
            shape, self._by_column, self._dtype = header
            self._offset = file.tell()
        self._lay_out(shape, self._dtype)
        needed = self._offset + math.prod(shape) * self._dtype.itemsize
        if (size := self._place.stat().st_size) != needed:
            cause = "is truncated" if size < needed else "holds more than its one array"
            raise ValueError(f"the file {cause}: it has {size:,} bytes, not {needed:,}")

    def _read(self, part: Part) -> Iterator[tuple[Array, Array | None]]:
        order: Any = "F" if self._by_column else "C"
        with self._place.open("rb") as file:
            for first, n_rows, _ in spans(part.first_row, part.n_rows, self._chunk_rows):
                # Arrow's allocator reuses its pages, where NumPy's would fault on new ones.
                memory = pa.allocate_buffer(n_rows * self._width * self._dtype.itemsize)
                rows = np.ndarray((n_rows, self._width), self._dtype, memory, order=order)
                if self._by_column:
                    for j in self._chosen:
                        self._fill(rows[:, j], file, j * self.n_rows + first)
                else:
                    self._fill(rows, file, first * self._width)
                yield self._split(rows)

    def _fill(self, out: Array, file: BinaryIO, first_cell: int) -> None:
        file.seek(self._offset + first_cell * self._dtype.itemsize)
        if file.readinto(out.data) != out.nbytes:  # type: ignore[attr-defined]
            raise ValueError("the file is truncated")


def is_large_map(X: Any) -> bool:
    """Whether `X` maps a file, and may be too large to stay resident.

    Under copy-on-write, releasing a page would undo the user's changes to it.
    """
    is_shared = isinstance(X, np.memmap) and X.mode != "c" and X._mmap is not None  # type: ignore[attr-defined]
    return is_shared and X.nbytes >= _LEAST_STREAMED


class Mapped(_ArrayFile):
    """The pages of each chunk are released once it is copied, so that they do not add up."""

    def __init__(self, array: Any) -> None:
        self._array, self._map = np.asarray(array), array._mmap
        super().__init__(array.filename or "the mapped file", Wanted())

    def _open(self) -> None:
        self._lay_out(self._array.shape, self._array.dtype)

    def _state(self) -> Any:
        """A map outlives its file's name."""
        with suppress(OSError):
            return self._map.size(), super()._state()
        return self._map.size()

    def _read(self, part: Part) -> Iterator[tuple[Array, None]]:
        for first, n_rows, _ in spans(part.first_row, part.n_rows, self._chunk_rows):
            view = self._array[first : first + n_rows]
            rows = view.copy("K")
            if hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
                origin = np.frombuffer(self._map, np.uint8).ctypes.data
                low, high = (bound - origin for bound in byte_bounds(view))
                low -= low % mmap.PAGESIZE
                self._map.madvise(mmap.MADV_DONTNEED, low, high - low)
            yield rows, None
