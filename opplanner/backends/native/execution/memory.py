"""The memory of a run: whether there is enough, and blocks for what it returns."""

from __future__ import annotations

import math
import os
import weakref
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from opplanner.backends.native.execution.pool import aligned_bytes
from opplanner.ir import Array
from opplanner.support.errors import Error

_RECYCLED_BYTES = 1 << 16
"""From here on, the page faults of fresh memory cost more than keeping track of blocks."""

_SPARE_BLOCKS = 2
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Recycler:
    """The blocks of one output. A block comes back when the last view of it has been dropped."""

    def __init__(self) -> None:
        self._spare: deque[memoryview] = deque(maxlen=_SPARE_BLOCKS)

    def maker(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Callable[[], Array]:
        """A function that gives such an array, which nobody else holds."""
        size = math.prod(shape) * dtype.itemsize
        return partial(np.empty if size < _RECYCLED_BYTES else partial(self._take, size), shape, dtype)

    def _take(self, size: int, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        try:
            block = self._spare.pop()
        except IndexError:
            block = None
        if block is None or not size <= len(block) <= 2 * size:
            block = aligned_bytes(size).data
        # NumPy gives every view this array as its base, since the array's own base is no array.
        owner = np.frombuffer(block, dtype, size // dtype.itemsize)
        weakref.finalize(owner, self._spare.append, block).atexit = False
        return owner.reshape(shape)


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
