"""Tensors that stay in their files, and are read or written a slice at a time."""

import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from opplanner.formats.tensors import files as tensors
from opplanner.formats.tensors.safetensors_layout import lay_out, read_layout
from opplanner.ir import Array
from opplanner.support.atomic import atomic_file
from opplanner.support.file_errors import file_errors

_BLOCK = 1 << 22


@dataclass(frozen=True)
class Stored:
    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        """A copy. Only the span that holds it is mapped, and only for the moment."""
        whole = (*index, *[slice(None)] * (len(self.shape) - len(index)))
        turn = slice(None, None, -1 if self.fortran else 1)
        (length, *rest), (outer, *inner) = self.shape[turn] or (1,), whole[turn] or (slice(None),)
        first, stop, _ = outer.indices(length)
        shape = (stop - first, *rest)
        if math.prod(shape):
            offset = self.offset + first * math.prod(rest) * self.dtype.itemsize
            span: Array = np.memmap(self.file, self.dtype, "r", offset, shape)
        else:
            span = np.empty(shape, self.dtype)
        part = np.array(span[(slice(None), *inner)])
        return part.reshape(()) if not self.shape else part.T if self.fortran else part

    def __setitem__(self, index: tuple[slice, ...], value: Array) -> None:
        """Only the last slice may be partial. Nothing is mapped: that would die on a full disk."""
        axis = max(len(index) - 1, 0)
        first = index[-1].start or 0 if index else 0
        inner, length = math.prod(self.shape[axis + 1 :]), math.prod(self.shape[axis:])
        runs = (
            np.ravel(value).view(np.uint8).reshape(math.prod(self.shape[:axis]) or 1, -1)
            if value.size
            else ()
        )
        for number, run in enumerate(runs):
            self.file.seek(self.offset + (number * length + first * inner) * self.dtype.itemsize)
            self.file.write(run.data)
        self.file.flush()


class Store(ExitStack):
    """Keeps the files open. Scratch files have no name, and lie in `folder`, which should be on a disk."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self.folder = folder

    def read_tensors(self, path: str | os.PathLike[str]) -> dict[str, Stored]:
        suffix = tensors.tensor_suffix(path)
        if suffix == ".npy":
            raise tensors.unnamed(path)
        with tensors.reading(path):
            file = self.enter_context(open(path, "rb"))  # noqa: SIM115
            if suffix == ".npz":
                return self._in_npz(file)
            return in_safetensors(file, os.path.getsize(path))

    def read_tensor(self, path: str | os.PathLike[str], name: str | None = None) -> Stored:
        if tensors.tensor_suffix(path) != ".npy":
            found = self.read_tensors(path)
            return found[tensors.chosen(found, name, path)]
        with tensors.reading(path):
            file = self.enter_context(open(path, "rb"))  # noqa: SIM115
            shape, fortran, dtype = tensors.npy_header(file, os.path.getsize(path))
            return Stored(file, file.tell(), shape, dtype, fortran)

    def scratch(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Stored:
        return Stored(self._scratch_file(), 0, shape, dtype)

    def _scratch_file(self) -> IO[bytes]:
        with file_errors(self.folder or tempfile.gettempdir(), "write"):
            file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        self.callback(_discard, file)
        return file

    def _in_npz(self, file: IO[bytes]) -> dict[str, Stored]:
        found = {}
        with zipfile.ZipFile(file) as archive:
            for name, member in tensors.npz_members(archive).items():
                with archive.open(member) as stream:
                    start = file.tell()
                    shape, fortran, dtype = tensors.npy_header(stream, member.file_size)
                    home, offset = file, start + stream.tell()
                    if member.compress_type == zipfile.ZIP_STORED:
                        while stream.read(_BLOCK):  # which tests the checksum
                            pass
                    else:
                        home, offset = self._scratch_file(), 0
                        shutil.copyfileobj(stream, home, _BLOCK)
                        home.flush()
                found[name] = Stored(home, offset, shape, dtype, fortran)
        return found


def write_stored(path: str | os.PathLike[str], scratch: Mapping[str, Stored]) -> None:
    """As `write_tensors`, for the tensors of `Store.scratch`. Each gives up its room once it is copied."""
    suffix = tensors.check_writable(path, scratch)
    with atomic_file(path) as file:
        if suffix == ".safetensors":
            header, order = lay_out(scratch)
            file.write(header)
            for name in order:
                _move(scratch[name], file)
            return
        with tensors.npy_streams(file, suffix) as stream_of:
            for name, x in scratch.items():
                with stream_of(name) as stream:
                    fields = {"descr": npy.dtype_to_descr(x.dtype), "fortran_order": False, "shape": x.shape}
                    npy.write_array_header_1_0(stream, fields)
                    _move(x, stream)


def in_safetensors(file: IO[bytes], end: int) -> dict[str, Stored]:
    """The tensors that lie between the file's position and `end`."""
    return {name: Stored(file, at, shape, dtype) for name, at, shape, dtype in read_layout(file, end)}


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing tries the failed write again
        file.close()


def _move(x: Stored, stream: IO[bytes]) -> None:
    x.file.seek(0)
    shutil.copyfileobj(x.file, stream, _BLOCK)
    x.file.close()
