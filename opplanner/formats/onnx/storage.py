"""ONNX's bytes: model files, tensors, and the side files that hold weights."""

import math
import mmap
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import json_format, text_format  # type: ignore[import-untyped, unused-ignore]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto, helper, numpy_helper

from opplanner.claims.file_errors import file_errors
from opplanner.errors import Error
from opplanner.ir import Array, DType
from opplanner.ir.builder import MAX_RANK

MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit
MAX_SPARSE_ELEMENTS = 2**28
_MAPPED_FROM = 2**26  # bytes of a side file
_DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in DType}
_REEXPORT = "Export or download the model again."


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        fix = "Export the model with bool, 8- to 64-bit integers, f16, bf16, f32 or f64."
        raise Error("unsupported-dtype", f"The element type {name} is not supported.", fix)
    return _DTYPES[code]


def load_model(path: Path) -> onnx.ModelProto:
    """Protobuf, unless the name's ending says that it is text."""
    suffix = path.suffix.lower()
    form = onnx.serialization.registry.get_format_from_file_extension(
        ".onnxtxt" if suffix == ".txt" else suffix
    )
    with file_errors(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            message = f"{path} is larger than 2 GB, which no ONNX file can be."
            raise Error("limit-exceeded", message, "Save the weights in a side file.")
        content = path.read_bytes()
    model: onnx.ModelProto
    try:
        if form in (None, "protobuf"):
            model = onnx.ModelProto.FromString(content)
        elif form == "onnxtxt":
            model = onnx.parser.parse_model(content.decode("utf-8-sig"))
        else:
            model = onnx.serialization.registry.get(form).deserialize_proto(
                content.decode("utf-8-sig"), onnx.ModelProto()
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


class Tensors:
    """Makes arrays of one model's tensors. They hold no reference to the protobuf."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._side_files: dict[str, bytes | mmap.mmap] = {}

    def array(self, tensor: TensorProto | onnx.SparseTensorProto, name: str) -> Array:
        if len(tensor.dims) > MAX_RANK:
            raise Error(
                "limit-exceeded", f"{name} has {len(tensor.dims)} axes.", f"Use at most {MAX_RANK} axes."
            )
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            array = self._dense(tensor) if isinstance(tensor, TensorProto) else self._sparse(tensor, name)
        except (ValueError, IndexError, OverflowError, TypeError) as failure:
            message = (
                f"The data of {name} do not fit its shape {list(tensor.dims)}: {str(failure).rstrip('.')}."
            )
            raise Error("bad-onnx", message, _REEXPORT) from None
        # The proofs take a bool to be 0 or 1, whatever byte the file holds.
        return (
            np.asarray(array.view(np.uint8) != 0)
            if array.dtype == bool
            else np.require(array, None, ["A", "C"])
        )

    def _dense(self, tensor: TensorProto) -> Array:
        dtype = dtype_of(tensor.data_type).numpy
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        if location not in self._side_files:
            self._side_files[location] = self._open(location)
        content, count = self._side_files[location], math.prod(tensor.dims)
        length = count * dtype.itemsize
        if not 0 <= offset <= len(content) - length or int(entries.get("length", length)) != length:
            raise ValueError(f"{location} does not give it {length} bytes from byte {offset}")
        return np.frombuffer(content, dtype, count, offset).reshape(tensor.dims)

    def _sparse(self, tensor: onnx.SparseTensorProto, name: str) -> Array:
        if math.prod(tensor.dims) > MAX_SPARSE_ELEMENTS:
            message = f"The sparse tensor {name} has more than {MAX_SPARSE_ELEMENTS} elements."
            raise Error("limit-exceeded", message, "Store it densely, in a side file.")
        values, places = self.array(tensor.values, name), self.array(tensor.indices, name)
        dense = np.zeros(tensor.dims, values.dtype)
        dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)] = values
        return dense

    def _open(self, location: str) -> bytes | mmap.mmap:
        if self._path is None:
            message = f"The weights are in {location}, and a model in memory has no folder."
            raise Error("unreadable-file", message, "Give the model's path, or load its weights into it.")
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
                is_large = path.stat().st_size >= _MAPPED_FROM
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()


def _belongs_to(model: Path, location: str) -> bool:
    """A link may leave the model's folder only for where the model is, or its Hugging Face blobs."""
    if os.pardir in Path(os.path.normpath(location)).parts:
        return False
    folder, target = (Path(os.path.realpath(path)) for path in (model.parent, model.parent / location))
    blobs = [above.parent / "blobs" for above in folder.parents if above.name == "snapshots"]
    return target.is_relative_to(folder) or target.parent in (model.resolve().parent, *blobs)
