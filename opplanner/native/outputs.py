"""Memory for what a run returns. It is the caller's for as long as any array refers to it."""

from __future__ import annotations

import weakref
from collections import deque

import numpy as np

from opplanner.ir import Array
from opplanner.native.pool import aligned_bytes

RECYCLED_BYTES = 1 << 16
"""From here on, the page faults of fresh memory cost more than keeping track of blocks."""

_SPARE_BLOCKS = 2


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
