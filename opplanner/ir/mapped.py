"""What is mapped from a file, as large weights are, need take memory only while it is read."""

import ctypes
import mmap
import sys
from pathlib import Path

import numpy as np

from opplanner.ir.dtypes import Array


def mapping_of(array: Array) -> mmap.mmap | None:
    """The read-only mapping that holds the elements of `array`, if one does."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview) and owner.readonly and isinstance(owner.obj, mmap.mmap):
        return owner.obj
    return None


def release_pages(array: Array) -> None:
    """Call this after reading a weight through. Its pages come back should anything read it again."""
    # The whole mapping, since the system also maps the neighbours of a page that is read.
    if mapping := mapping_of(array):
        mapping.madvise(mmap.MADV_DONTNEED)


def release_heap() -> None:
    """glibc keeps what is freed between blocks that live on, as are the temporaries of packing weights."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def release_library(name: str) -> None:
    """The same for the code of a shared library, which is never written to. Only Linux lists where it is."""
    if sys.platform == "linux" and (maps := Path("/proc/self/maps")).exists():
        for line in maps.read_bytes().splitlines():
            span, access, *_, path = line.split(maxsplit=5)
            if access == b"r-xp" and name.encode() in path.rpartition(b"/")[2]:
                start, end = (int(address, 16) for address in span.split(b"-"))
                ctypes.CDLL(None).madvise(
                    ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
                )
