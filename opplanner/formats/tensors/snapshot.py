"""Private copies of weights. What is proved rests on them, so the user's file may change once it is read."""

import mmap
import shutil
import tempfile
from contextlib import ExitStack, suppress
from typing import IO

import numpy as np

from opplanner.formats.tensors.stored import Stored
from opplanner.ir import Array, DType

_SMALL_TENSOR = 1 << 16
_SMALL_MODEL = 1 << 22  # is not worth the open file that a mapping holds
_MAPPING = 1 << 29  # of which only what is written takes room
_SPARE_DISK = 1 << 30
_BLOCK = 1 << 16  # the system maps as much at once as was written at once


class Snapshot(ExitStack):
    """Large tensors go to nameless temporary files, and are mapped. The arrays outlive the snapshot."""

    def __init__(self) -> None:
        super().__init__()
        self._file: IO[bytes]
        self._mapping = memoryview(b"")
        self._used = self._total = 0

    def copy(self, stored: Stored) -> Array:
        self._total += stored.nbytes
        content = None
        if stored.nbytes >= _SMALL_TENSOR and self._total >= _SMALL_MODEL:
            with suppress(OSError):  # with no room on disk, it is kept in memory
                content = self._mapped(stored)
        if content is None:
            stored.file.seek(stored.offset)
            content = memoryview(stored.file.read(stored.nbytes))
        array = np.frombuffer(content, stored.dtype)
        return frozen(array.reshape(stored.shape, order="F" if stored.fortran else "C"))

    def _mapped(self, stored: Stored) -> memoryview | None:
        if shutil.disk_usage(tempfile.gettempdir()).free < stored.nbytes + _SPARE_DISK:
            return None
        start = self._used + -self._used % mmap.PAGESIZE
        if start + stored.nbytes > len(self._mapping):
            self._map_new_file(max(stored.nbytes, _MAPPING))
            start = 0
        # Written rather than assigned to the mapping, which would die on a full disk.
        self._file.seek(start)
        stored.file.seek(stored.offset)
        for done in range(0, stored.nbytes, _BLOCK):
            length = min(_BLOCK, stored.nbytes - done)
            if self._file.write(stored.file.read(length)) != length:
                return None
        self._used = start + stored.nbytes
        return self._mapping[start : self._used]

    def _map_new_file(self, length: int) -> None:
        file = self.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        file.truncate(length)
        self._mapping = memoryview(mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ))
        self._file, self._used = file, 0


def frozen(array: Array) -> Array:
    """A constant as proofs and kernels take it. Being read-only lets the analyses remember it."""
    if array.dtype == bool:  # whatever byte the file holds
        array = np.asarray(array.view(np.uint8) != 0)
    array = np.require(array, DType.of(array).numpy, ["A", "C"])
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner.flags.writeable, owner = False, owner.base
    return array
