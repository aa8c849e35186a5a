"""Parses a binary ONNX file but for its large tensors, which protobuf would hold twice in memory."""

import os
from typing import IO, Any

import onnx

from opplanner.graph.node_graph import check_node_count

OWN_FILE = "."
"""The side file that a tensor left behind is said to be in. No real one has this name."""

_LARGE = 1 << 16
_VARINT, _DELIMITED = 0, 2
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"]
_NODES = onnx.GraphProto.DESCRIPTOR.fields_by_name["node"]


def parse_without_weights(file: IO[bytes]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    _merge(model, file, 0, file.seek(0, os.SEEK_END))
    return model


def _merge(message: Any, file: IO[bytes], start: int, end: int) -> None:
    """Protobuf parses each run of small fields, and judges whatever is amiss. Large ones are entered."""
    left_behind = None
    for field, head, body, tail in _large_fields(message, file, start, end):
        file.seek(start)
        message.MergeFromString(file.read(head - start))
        start = tail
        if field is _RAW_DATA:
            message.ClearField(field.name)
            left_behind = {"location": OWN_FILE, "offset": body, "length": tail - body}
        else:
            inner = getattr(message, field.name)
            _merge(inner.add() if hasattr(inner, "add") else inner, file, body, tail)
    file.seek(start)
    message.MergeFromString(file.read(end - start))
    if left_behind and not message.HasField("raw_data") and message.data_location == message.DEFAULT:
        message.data_location = message.EXTERNAL
        message.ClearField("external_data")
        for key, value in left_behind.items():
            message.external_data.add(key=key, value=str(value))


def _large_fields(message: Any, file: IO[bytes], start: int, end: int) -> list[tuple[Any, int, int, int]]:
    """Each with where its tag starts, and where its content starts and ends."""
    fields, found, nodes = dict(message.DESCRIPTOR.fields_by_number), [], 0
    head = file.seek(start)
    while end - head >= _LARGE:
        number, kind = divmod(_varint(file), 8)
        if number not in fields or kind not in (_VARINT, _DELIMITED):
            break
        field, value = fields[number], _varint(file)
        body = file.tell()
        tail = body + value * (kind == _DELIMITED)
        if tail > end:
            raise ValueError("a field runs past its end")
        if tail - body >= _LARGE and (field is _RAW_DATA or field.message_type):
            found.append((field, head, body, tail))
        if field is _NODES:
            check_node_count(nodes := nodes + 1)
        head = file.seek(tail)
    return found


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number has more than ten bytes")
