"""Arrays laid out as the kernels like them."""

import math
import threading

import numpy as np

from minorant.kernels.simd import WIDE

_CACHE_LINE = 64


def padded(n_rows: int) -> int:
    """The width B of a block of `n_rows`.

    It is an odd multiple of the vector, so that a row's cells do not compete for one cache set.
    """
    return (-(-n_rows // WIDE) | 1) * WIDE


def aligned(*shape: int) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    buffer = np.empty(size + _CACHE_LINE // 8)
    skip = -buffer.ctypes.data % _CACHE_LINE // 8
    return buffer[skip : skip + size].reshape(shape)


class Scratch(threading.local):
    """Work space that each thread reuses from block to block, and so finds in its cache."""

    def __init__(self) -> None:
        self._buffer = np.empty(0)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Another process gets work space of its own."""
        return Scratch, ()

    def __call__(self, n_lines: int, width: int) -> np.ndarray:
        """An aligned array, valid until this thread's next call."""
        if len(self._buffer) < n_lines * width:
            self._buffer = aligned(n_lines * width)
        return self._buffer[: n_lines * width].reshape(n_lines, width)
