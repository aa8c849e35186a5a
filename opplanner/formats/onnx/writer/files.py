"""Writes a model's bytes. Weights go from their arrays to the file, since protobuf would copy them twice."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto

from opplanner.formats.onnx import storage
from opplanner.formats.onnx.origin import Origin
from opplanner.formats.onnx.writer.draft import element_type
from opplanner.formats.onnx.writer.patching import tensors_in
from opplanner.ir import Array, DType
from opplanner.support.atomic import atomic_file
from opplanner.support.errors import Error

_SMALL = 1024  # bytes; shape inference reads such tensors, and only from the model's own file
_ALIGNMENT = 4096  # so that a runtime can map the side file
_Pieces = list[bytes | Array]


def write_model(model: ModelProto, weights: Mapping[str, Array], origin: Origin | None, path: Path) -> None:
    """`model` is used up. Past 2 GB, large tensors go to a file that adds `.data` to the name."""
    graph = model.graph
    tensors: list[tuple[TensorProto, Array | None]] = [(x, _take_data(x, origin)) for x in graph.initializer]
    for name, array in weights.items():
        tensors.append(
            (TensorProto(name=name, data_type=element_type(DType.of(array)), dims=array.shape), array)
        )
    holders = (*graph.node, *(node for function in model.functions for node in function.node))
    inner = [tensor for node in holders for tensor in tensors_in(node)]
    inner += [tensor for sparse in graph.sparse_initializer for tensor in (sparse.values, sparse.indices)]
    nested: list[tuple[TensorProto, Array | None]] = [
        (tensor, held) for tensor in inner if (held := _take_data(tensor, origin)) is not None
    ]
    graph.ClearField("initializer")

    overhead = 32  # of the tags and lengths around a tensor
    size = model.ByteSize() + sum(
        tensor.ByteSize() + overhead + (0 if array is None else array.nbytes)
        for tensor, array in (*tensors, *nested)
    )
    with ExitStack() as files:
        file = files.enter_context(atomic_file(path))
        if size > storage.MAX_FILE_BYTES:
            side = path.with_name(f"{path.name}.data")
            data = files.enter_context(atomic_file(side))
            tensors, nested = ([_moved(*x, data, side.name) for x in part] for part in (tensors, nested))
        for tensor, content in nested:
            if content is not None:
                tensor.raw_data = content.tobytes()
        pieces = _encoded(model, tensors)
        if _length(pieces) > storage.MAX_FILE_BYTES:
            message = "The model is larger than 2 GB even without its weights."
            raise Error("limit-exceeded", message, "Split the graph, or write a .opplan file.")
        _write(file, pieces)
        file.flush()  # or the side file might take its place, and this one fail


def _take_data(tensor: TensorProto, origin: Origin | None) -> Array | None:
    """The data that a tensor of the original model points to. It then points nowhere."""
    if origin is None or tensor.data_location != TensorProto.EXTERNAL:
        return None
    if (array := origin.array_of(tensor)) is None:
        message = f"The tensor {tensor.name!r} lies in a part of the model that was not read."
        raise Error("unwritable", message, "Remove what no output needs from the model.")
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return array


def _moved(
    tensor: TensorProto, array: Array | None, file: BinaryIO, name: str
) -> tuple[TensorProto, Array | None]:
    if array is None or array.nbytes <= _SMALL:
        return tensor, array
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", name), ("offset", file.tell()), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    _write(file, [array])
    return tensor, None


def _encoded(model: ModelProto, tensors: Iterable[tuple[TensorProto, Array | None]]) -> _Pieces:
    graph: _Pieces = [model.graph.SerializeToString()]
    for tensor, array in tensors:
        data = [] if array is None else _field(TensorProto, "raw_data", [array])
        graph += _field(GraphProto, "initializer", [tensor.SerializeToString(), *data])
    model.ClearField("graph")
    return [model.SerializeToString(), *_field(ModelProto, "graph", graph)]


def _field(message: Any, name: str, content: _Pieces) -> _Pieces:
    """Protobuf's form of a field of any length: its number and kind, the length, and the content."""
    tag = message.DESCRIPTOR.fields_by_name[name].number << 3 | 2
    return [_varint(tag) + _varint(_length(content)), *content]


def _varint(value: int) -> bytes:
    shifts = range(0, max(value.bit_length(), 1), 7)
    return bytes(value >> shift & 127 | 128 * (shift != shifts[-1]) for shift in shifts)


def _length(pieces: _Pieces) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def _write(file: BinaryIO, pieces: _Pieces) -> None:
    for piece in pieces:
        file.write(
            piece if isinstance(piece, bytes) else np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data
        )
