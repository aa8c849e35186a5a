"""ONNX's bytes: model files, tensors, and the side files that hold weights."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from google.protobuf import json_format, text_format  # type: ignore[import-untyped, unused-ignore]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto, helper, numpy_helper

from opplanner.formats.onnx.wire import OWN_FILE, parse_without_weights
from opplanner.formats.tensors.snapshot import Snapshot
from opplanner.formats.tensors.stored import Stored
from opplanner.ir import Array, DType
from opplanner.ir.builder import MAX_RANK
from opplanner.support.compression import inner_path, is_compressed, unpacked
from opplanner.support.errors import Error
from opplanner.support.file_errors import file_errors

MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit
MAX_SPARSE_ELEMENTS = 2**28
_DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in DType}
_REEXPORT = "Export or download the model again."


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        fix = "Export the model with bool, 8- to 64-bit integers, f16, bf16, f32 or f64."
        raise Error("unsupported-dtype", f"The element type {name} is not supported.", fix)
    return _DTYPES[code]


def _parsed(file: IO[bytes], path: Path) -> onnx.ModelProto:
    """Protobuf, unless the name's ending says that it is text."""
    suffix = inner_path(path).suffix.lower()
    form = onnx.serialization.registry.get_format_from_file_extension(
        ".onnxtxt" if suffix == ".txt" else suffix
    )
    if file.seek(0, os.SEEK_END) > MAX_FILE_BYTES:
        message = f"{path} is larger than 2 GB, which no ONNX file can be."
        raise Error("limit-exceeded", message, "Save the weights in a side file.")
    file.seek(0)
    model: onnx.ModelProto
    try:
        if form in (None, "protobuf"):
            model = parse_without_weights(file)
        elif form == "onnxtxt":
            model = onnx.parser.parse_model(file.read().decode("utf-8-sig"))
        else:
            model = onnx.serialization.registry.get(form).deserialize_proto(
                file.read().decode("utf-8-sig"), onnx.ModelProto()
            )
    except (
        DecodeError,
        ValueError,
        IndexError,
        RuntimeError,
        onnx.parser.ParseError,
        text_format.ParseError,
        json_format.ParseError,
    ) as failure:
        reason = (
            failure.args[0].decode(errors="replace") if isinstance(failure.args[0], bytes) else str(failure)
        )
        message = f"{path} is no ONNX model, or is cut short: {' '.join(reason.split())[:200].rstrip('.')}."
        raise Error("bad-onnx", message, f"{_REEXPORT} Text goes in a file that ends in .onnxtxt.") from None
    if not model.HasField("graph"):
        raise Error("bad-onnx", f"{path} holds no ONNX graph.", _REEXPORT)
    return model


class Tensors(Snapshot):
    """Makes arrays of one model's tensors. They hold no reference to the protobuf or to the user's files."""

    def __init__(self) -> None:
        super().__init__()
        self._path: Path | None = None
        self.external: dict[tuple[str, int], Array] = {}  # what was read, by file and offset

    def open_model(self, path: Path) -> onnx.ModelProto:
        """Its large tensors stay in the file until they are asked for."""
        self._path = path
        with file_errors(path):
            file = self.enter_context(path.open("rb"))
            is_plain = file.seekable() and not is_compressed(path)
            self._own_file = file if is_plain else io.BytesIO(unpacked(file, path, MAX_FILE_BYTES))
            return _parsed(self._own_file, path)

    def array(self, tensor: TensorProto | onnx.SparseTensorProto, name: str) -> Array:
        if len(tensor.dims) > MAX_RANK:
            raise Error(
                "limit-exceeded", f"{name} has {len(tensor.dims)} axes.", f"Use at most {MAX_RANK} axes."
            )
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            return self._dense(tensor) if isinstance(tensor, TensorProto) else self._sparse(tensor, name)
        except (ValueError, IndexError, OverflowError, TypeError) as failure:
            message = (
                f"The data of {name} do not fit its shape {list(tensor.dims)}: {str(failure).rstrip('.')}."
            )
            raise Error("bad-onnx", message, _REEXPORT) from None

    def _dense(self, tensor: TensorProto) -> Array:
        dtype = dtype_of(tensor.data_type).numpy
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        with self._open(location) as file:
            stored = Stored(file, offset, tuple(tensor.dims), dtype)
            length = int(entries.get("length", stored.nbytes))
            if length != stored.nbytes or not 0 <= offset <= file.seek(0, os.SEEK_END) - length:
                holder = "the file" if location == OWN_FILE else location
                raise ValueError(f"{holder} does not give it {stored.nbytes} bytes from byte {offset}")
            self.external[location, offset] = self.copy(stored)
            return self.external[location, offset]

    def _sparse(self, tensor: onnx.SparseTensorProto, name: str) -> Array:
        if math.prod(tensor.dims) > MAX_SPARSE_ELEMENTS:
            message = f"The sparse tensor {name} has more than {MAX_SPARSE_ELEMENTS} elements."
            raise Error("limit-exceeded", message, "Store it densely, in a side file.")
        values, places = self.array(tensor.values, name), self.array(tensor.indices, name)
        dense = np.zeros(tensor.dims, values.dtype)
        dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)] = values
        return dense

    @contextmanager
    def _open(self, location: str) -> Iterator[IO[bytes]]:
        if self._path is None:
            message = f"The weights are in {location}, and a model in memory has no folder."
            raise Error("unreadable-file", message, "Give the model's path, or load its weights into it.")
        if location == OWN_FILE:
            with file_errors(self._path):
                yield self._own_file
            return
        path = self._path.parent / location
        with file_errors(path):
            if os.path.isabs(location) or not _belongs_to(self._path, location):
                message = f"The side file {location} lies outside the folder of {self._path}."
                raise Error(
                    "unsafe-path", message, "Copy it beside the model, and name it by a relative path."
                )
            if not path.is_file():
                message = f"The side file {path}, which holds weights, is missing."
                raise Error("unreadable-file", message, "Put it beside the model.")
            with path.open("rb") as file:
                yield file


def _belongs_to(model: Path, location: str) -> bool:
    """A link may leave the model's folder only for where the model is, or its Hugging Face blobs."""
    if os.pardir in Path(os.path.normpath(location)).parts:
        return False
    folder, target = (Path(os.path.realpath(path)) for path in (model.parent, model.parent / location))
    blobs = [above.parent / "blobs" for above in folder.parents if above.name == "snapshots"]
    return target.is_relative_to(folder) or target.parent in (model.resolve().parent, *blobs)
