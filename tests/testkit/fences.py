"""Memory that ends just before, or starts just after, a page that must not be touched."""

import ctypes
import mmap

import numpy as np


def fenced_bytes(count, at_end=True):
    room = (count // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (block, block[-mmap.PAGESIZE :]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), mmap.PAGESIZE, 0)
    return block[mmap.PAGESIZE + (room - count) * at_end :][:count]


def fenced(x, at_end):
    copy = fenced_bytes(x.nbytes, at_end).view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy
