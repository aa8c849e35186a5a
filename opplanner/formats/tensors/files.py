"""Reads and writes `.npy`, `.npz` and `.safetensors` files. Nothing is ever unpickled."""

import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.lib import format as npy

from opplanner.formats.tensors.safetensors_layout import METADATA
from opplanner.ir import Array, DType
from opplanner.support.atomic import atomic_file
from opplanner.support.errors import Error, did_you_mean
from opplanner.support.file_errors import file_errors, located

SUFFIXES = (".npy", ".npz", ".safetensors")

# NumPy has no bf16, and stores that of ml_dtypes as two opaque bytes.
_OPAQUE = np.dtype("V2")
_DAMAGE = (
    *(ValueError, EOFError, SyntaxError, OverflowError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error, RuntimeError, safetensors.SafetensorError),
)


def read_tensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays of an `.npz` or `.safetensors` file, by name."""
    suffix = tensor_suffix(path)
    if suffix == ".npy":
        raise unnamed(path)
    with reading(path), open(path, "rb") as file:
        if suffix == ".safetensors":
            entries = safetensors.deserialize(file.read())  # type: ignore[no-untyped-call]
            return {
                name: np.frombuffer(x["data"], DType.parse(x["dtype"]).numpy).reshape(x["shape"])
                for name, x in sorted(entries)
            }
        with zipfile.ZipFile(file) as archive:
            arrays = {}
            for name, member in npz_members(archive).items():
                with archive.open(member) as stream:
                    arrays[name] = _read_npy(stream, member.file_size)
            return arrays


def read_tensor(path: str | os.PathLike[str], name: str | None = None) -> Array:
    """The only array in a file, or else the one called `name`."""
    if tensor_suffix(path) == ".npy":
        with reading(path), open(path, "rb") as file:
            return _read_npy(file, os.path.getsize(path))
    arrays = read_tensors(path)
    return arrays[chosen(arrays, name, path)]


def write_tensors(path: str | os.PathLike[str], arrays: Mapping[str, Array]) -> None:
    """An `.npy` file takes one array, and forgets its name."""
    suffix = check_writable(path, arrays)
    with atomic_file(path) as file:
        if suffix == ".safetensors":
            file.write(safetensors.numpy.save({name: np.asarray(x, order="C") for name, x in arrays.items()}))
            return
        with npy_streams(file, suffix) as stream_of:
            for name, array in arrays.items():
                with stream_of(name) as stream:
                    npy.write_array(stream, np.asarray(array), allow_pickle=False)


def tensor_suffix(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        fix = f"Use a name that ends in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}."
        raise Error("unsupported-file", f"{path} is not named like a tensor file.", fix)
    return suffix


def check_writable(path: str | os.PathLike[str], names: Mapping[str, Any]) -> str:
    """The suffix of `path`, whose format must be able to hold tensors of these names."""
    suffix = tensor_suffix(path)
    if suffix == ".npy" and len(names) != 1:
        message = f"{path} can hold one array, and there are {len(names)}: {', '.join(names)}."
        raise Error("unsupported-file", message, "Write an .npz or .safetensors file.")
    for name in names:
        if (suffix, name) == (".safetensors", METADATA) or (
            suffix == ".npz" and ("\0" in name or len(name.encode()) > 65_000)
        ):
            message = f"{path} cannot hold a tensor called {name[:80]!r}."
            raise Error("unsupported-file", message, "Write another kind of file, or rename the tensor.")
    return suffix


@contextmanager
def npy_streams(file: IO[bytes], suffix: str) -> Iterator[Callable[[str], AbstractContextManager[IO[bytes]]]]:
    """Gives a function that opens the place in an `.npy` or `.npz` file where the named array goes."""
    if suffix == ".npy":
        yield lambda _: nullcontext(file)
        return
    with zipfile.ZipFile(file, "w") as archive:
        yield lambda name: archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True)


def chosen(names: Mapping[str, Any], name: str | None, path: str | os.PathLike[str]) -> str:
    if name is not None and name in names:
        return name
    if len(names) == 1:
        return next(iter(names))
    message = f"{path} holds {len(names)} tensors, and none is called {name!r}."
    raise Error("bad-tensor-file", message, did_you_mean(name or "", names))


def unnamed(path: str | os.PathLike[str]) -> Error:
    message = f"{path} holds one array, which has no name."
    return Error("bad-tensor-file", message, f"Say which input it is: --input NAME={path}.")


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    with file_errors(path), located(str(path)):
        try:
            yield
        except MemoryError:
            fix = "Run it in chunks with --split."
            raise Error("limit-exceeded", f"{path} does not fit in memory.", fix) from None
        except _DAMAGE as damage:
            message = f"{path} is cut, damaged or no {Path(path).suffix.lower()} file: {damage}."
            fix = "Write it again with numpy.save, numpy.savez or safetensors, to match its name."
            raise Error("bad-tensor-file", message, fix) from None


def npz_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if len(members) < len(archive.infolist()):
        raise ValueError("two arrays have one name")
    return members


def npy_header(stream: IO[bytes], length: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Shape, Fortran order and dtype, once it is known that the `length` bytes of the stream hold them."""
    version = npy.read_magic(stream)
    shape, fortran, dtype = (npy.read_array_header_1_0 if version[0] == 1 else npy.read_array_header_2_0)(
        stream
    )
    if dtype.hasobject:
        message = "An array holds Python objects, and those are never unpickled."
        raise Error("bad-tensor-file", message, "Save a rectangular array of numbers.")
    dtype = DType.BF16.numpy if dtype == _OPAQUE else dtype
    if dtype.kind not in "biuf" and dtype != DType.BF16.numpy:
        raise Error(
            "unsupported-dtype", f"An array has the dtype {dtype}.", "Save bools, integers or floats."
        )
    if min(shape, default=0) < 0 or stream.tell() + math.prod(shape) * dtype.itemsize > length:
        raise ValueError(f"it is too short for an array of shape {list(shape)}")
    return shape, fortran, dtype


def _read_npy(stream: IO[bytes], length: int) -> Array:
    dtype = npy_header(stream, length)[2]
    stream.seek(0)
    array: Array = npy.read_array(stream, allow_pickle=False)
    return array.view(dtype)
