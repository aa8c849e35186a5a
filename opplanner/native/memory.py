"""The memory of a run: whether there is enough, and blocks for what it returns."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections import deque
from functools import cache
from pathlib import Path

import numpy as np

from opplanner.errors import Error
from opplanner.ir import Array
from opplanner.native.pool import aligned_bytes

RECYCLED_BYTES = 1 << 16
"""From here on, the page faults of fresh memory cost more than keeping track of blocks."""

_SPARE_BLOCKS = 2
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_read_pointer = ctypes.c_void_p.from_address


class Recycler:
    """The blocks of one output. A block comes back when the last view of it has been dropped."""

    def __init__(self) -> None:
        self._spare: deque[tuple[memoryview, int]] = deque(maxlen=_SPARE_BLOCKS)

    def take(self, shape: tuple[int, ...], dtype: np.dtype[np.generic], size: int) -> tuple[Array, int]:
        """An array of `size` bytes, and its address."""
        try:
            block = self._spare.pop()
        except IndexError:
            block = None
        if block is None or not size <= len(block[0]) <= 2 * size:
            fresh = aligned_bytes(size)
            block = fresh.data, fresh.ctypes.data
        # NumPy gives every view this array as its base, since the array's own base is no array.
        owner = np.frombuffer(block[0], np.uint8, size)
        weakref.finalize(owner, self._spare.append, block).atexit = False
        return owner.view(dtype).reshape(shape), block[1]


def address_of(array: Array) -> int:
    """`array.ctypes.data`, several times quicker: the field after the object's header, as in PyArray_DATA."""
    return _read_pointer(id(array) + object.__basicsize__).value or 0


def require_memory(needed: int) -> None:
    """The system would grant more than it has, and then end the process."""
    if needed > (present := _present_bytes()):
        raise out_of_memory(
            f"A run needs {needed / 2**30:,.1f} GiB, and there are {present / 2**30:,.1f} GiB."
        )


def out_of_memory(message: str) -> Error:
    return Error("out-of-memory", message, "Use smaller inputs, or split the batch.")


@cache
def _present_bytes() -> int:
    texts = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if os.access(path, os.R_OK)]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(text) for text in texts if text.isdigit())])
