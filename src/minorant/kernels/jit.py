"""The one decorator that compiles kernels, and where their machine code is kept."""

import os
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

_FILES = sorted(Path(__file__).parent.glob("*.py"))
_SOURCES = f"_{zlib.crc32(b''.join(map(Path.read_bytes, _FILES))):08x}"

if hasattr(os, "register_at_fork"):
    # A child that is forked while another thread compiles or loads a kernel could never do either.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` at its first call, and keep the result for later processes."""
    # Numba would notice a change only in the kernel's own file, and not in those that it calls.
    function.__qualname__ += _SOURCES
    compiled = numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath={"contract", "reassoc"},  # the other flags would assume away NaN and infinity
        no_cfunc_wrapper=True,
    )
    try:
        compiled.enable_caching()
    except RuntimeError:  # a read-only install, and no home folder
        if folder := _private_temporary_folder():
            usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
            compiled.enable_caching()
            numba.config.CACHE_DIR = usual
    return compiled


# A part of a kernel that allocates nothing, and so costs neither a call nor a count of references.
inlined = numba.njit(
    forceinline=True,
    _nrt=False,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)
template = numba.njit(inline="always")  # a part that takes its number of lanes as a constant


def _private_temporary_folder() -> Path | None:
    """A folder that no other user can write to: what is cached there will be run."""
    try:
        folder = Path(tempfile.gettempdir(), f"minorant-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except (AttributeError, OSError):  # Windows has no user ids
        return None
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o077 else None
