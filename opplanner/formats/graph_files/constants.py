"""Constants as a graph file gives them: spelled out, or in a tensor file."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from opplanner.formats.graph_files.model import ConstantEntry
from opplanner.formats.tensors.safetensors_layout import lay_out
from opplanner.formats.tensors.snapshot import frozen
from opplanner.ir import Array, DType
from opplanner.ir.builder import MAX_RANK
from opplanner.ir.mapped import release_pages
from opplanner.support.errors import Error

MAX_INLINE = 64


def array_of(name: str, entry: ConstantEntry, fetch: Callable[[str, str], Array]) -> Array:
    """`fetch` gives a tensor by file and name."""
    if entry.file is None:
        array = _from_numbers(name, entry.value, entry.dtype)
    else:
        array = fetch(entry.file, entry.tensor or name)
        stored = DType.of(array)
        if entry.dtype and not entry.dtype.holds(stored):
            message = f"{entry.file} holds {name} as {stored}, which {entry.dtype} cannot hold."
            raise Error("type-mismatch", message, f"Remove dtype, or store the tensor as {entry.dtype}.")
        array = np.asarray(array, (entry.dtype or stored).numpy, order="C")
    if entry.shape is not None and list(array.shape) != entry.shape:
        sizes: list[Any] = entry.shape
        if (
            array.ndim > 1
            or len(sizes) > MAX_RANK
            or str in map(type, sizes)
            or math.prod(sizes) != array.size
        ):
            message = f"The constant {name} has shape {list(array.shape)}, not {entry.shape}."
            raise Error("shape-mismatch", message, "Correct its shape or its values.")
        array = array.reshape(sizes)
    if entry.sha256 is not None and entry.sha256.lower() != digest(array):
        message = f"The constant {name} is not the one that this graph was saved with."
        raise Error("altered-file", message, "Restore its file, or remove sha256 to accept the new values.")
    return frozen(array)


def spelled_out(array: Array) -> dict[str, Any] | None:
    """The keys of a small constant, if its text reads back as the same bits."""
    if array.size > MAX_INLINE:
        return None
    dtype = DType.of(array)
    if not array.size:
        return {"dtype": dtype, "value": [], "shape": list(array.shape)}
    value = array.tolist()
    if dtype.is_float:
        value = np.array([float(str(x)) for x in array.flat]).reshape(array.shape).tolist()
    with suppress(Error):
        if _from_numbers("", value, dtype).tobytes() == array.tobytes() and not np.isnan(array).any():
            return {"dtype": dtype, "value": value}
    return None


def digest(array: Array) -> str:
    return sha256_of(_content(array))


def sha256_of(pieces: Iterable[bytes | memoryview]) -> str:
    state = hashlib.sha256()
    for piece in pieces:
        state.update(piece)
    return state.hexdigest()


def as_safetensors(arrays: Mapping[str, Array]) -> Iterator[bytes | memoryview]:
    """The pieces of a file, of which no more than one is in memory."""
    header, order = lay_out(arrays)
    yield header
    for name in order:
        yield from _content(arrays[name])


def _content(array: Array) -> Iterator[memoryview]:
    yield np.ravel(array).view(np.uint8).data
    release_pages(array)


def _from_numbers(name: str, value: Any, dtype: DType | None) -> Array:
    try:
        cells = np.array(value, object)
        numbers = [_number(cell) for cell in cells.ravel()]
        kinds = set(map(type, numbers))
        dtype = dtype or (DType.BOOL if kinds == {bool} else DType.I64 if kinds == {int} else DType.F32)
        if dtype.is_float:
            with np.errstate(over="ignore"):
                array = np.array(numbers, np.float64).astype(dtype.numpy)
            fits = np.isinf(array).sum() == sum(map(math.isinf, numbers))
        else:
            array = np.array(numbers, dtype.numpy)
            fits = array.tolist() == numbers
        if fits:
            return array.reshape(cells.shape)
    except (ValueError, TypeError, OverflowError):
        pass
    message = f"The constant {name} is no rectangular array of {dtype or 'numeric'} values."
    raise Error("type-mismatch", message, "Give a number, or lists of one length, that its dtype can hold.")


def _number(cell: Any) -> int | float:
    """JSON has only text for the infinities and NaN."""
    if isinstance(cell, str):
        return int(cell) if cell.strip().lstrip("+-").isdecimal() else float(cell)
    if not isinstance(cell, int | float):
        raise TypeError
    return cell
