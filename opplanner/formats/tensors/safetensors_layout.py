"""Where tensors lie in a safetensors file. The library reads and writes only what is in memory whole."""

import json
import math
import struct
from collections.abc import Iterator, Mapping
from typing import IO, Any, Protocol

import numpy as np
from pydantic import NonNegativeInt, ValidationError

from opplanner.ir import DType
from opplanner.support.validation import Model

METADATA = "__metadata__"
"""The one name that a tensor cannot have."""

_MAX_HEADER = 100_000_000  # the library's own limit


class Typed(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...


class _Entry(Model):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


def read_layout(file: IO[bytes], end: int) -> Iterator[tuple[str, int, tuple[int, ...], np.dtype[Any]]]:
    """The name, offset, shape and dtype of each tensor that lies between the file's position and `end`."""
    length = int.from_bytes(file.read(8), "little")
    data = file.tell() + length
    if data > end or length > _MAX_HEADER:
        raise ValueError("its header is too long")
    entries = json.loads(file.read(length))
    if not isinstance(entries, dict):
        raise ValueError("its header lists no tensors")
    entries.pop(METADATA, None)
    for name, fields in entries.items():
        try:
            entry = _Entry.model_validate(fields)
        except ValidationError:
            raise ValueError(f"its header is wrong about {name!r}") from None
        dtype, (first, last) = DType.parse(entry.dtype).numpy, entry.data_offsets
        if last - first != math.prod(entry.shape) * dtype.itemsize or data + last > end:
            raise ValueError(f"it does not hold {name!r} of shape {list(entry.shape)}")
        yield name, data + first, entry.shape, dtype


def lay_out(tensors: Mapping[str, Typed]) -> tuple[bytes, list[str]]:
    """The header, and the order in which the tensors follow it: widest first, so that each is aligned."""
    entries, end = {}, 0
    for name, x in sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize):
        start, end = end, end + math.prod(x.shape) * x.dtype.itemsize
        dtype = DType.parse(x.dtype.name).upper()
        entries[name] = {"dtype": dtype, "shape": x.shape, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text, list(entries)
