"""Saved plans: a graph, its weights and its spec in one file that holds no code and no verdict.

Three lines of text come first: `opplanner plan 1`; a JSON object with the arithmetic version, and the size
and SHA-256 of each part; the SHA-256 of those two lines. The parts follow: a JSON graph, then safetensors.
"""

import hashlib
import json
import os
import re
from typing import BinaryIO

from pydantic import NonNegativeInt, ValidationError

from opplanner import arithmetic
from opplanner.claims.documents import MAX_BYTES, parse_json
from opplanner.claims.file_errors import file_errors
from opplanner.claims.spec import Spec
from opplanner.claims.validation import Model
from opplanner.errors import Error
from opplanner.formats.atomic import atomic_file
from opplanner.formats.graph_file import graph_data, graph_of
from opplanner.formats.loading import PLAN_MAGIC
from opplanner.formats.tensors import from_safetensors, reading, to_safetensors
from opplanner.formats.writing import json_text
from opplanner.ir import Array
from opplanner.ops.node_graph import NodeGraph

FORMAT = 1

_WEIGHTS = "weights"
_MAX_LINE = 4096
_FIX = "Copy the file again as binary, or save the plan again."


class _Part(Model):
    bytes: NonNegativeInt
    sha256: str


class _Header(Model):
    arithmetic: int
    graph: _Part
    weights: _Part


def save_plan(graph: NodeGraph, spec: Spec, path: str | os.PathLike[str]) -> None:
    data, arrays = graph_data(graph, spec, _WEIGHTS)
    parts = {"graph": json_text(data).encode(), "weights": to_safetensors(arrays)}
    described = {name: {"bytes": len(part), "sha256": _sha256(part)} for name, part in parts.items()}
    header = json.dumps({"arithmetic": arithmetic.VERSION, **described})
    lines = PLAN_MAGIC + f"{FORMAT}\n{header}\n".encode()
    with atomic_file(path) as file:
        file.writelines([lines, f"{_sha256(lines)}\n".encode(), *parts.values()])


def read_plan(path: str | os.PathLike[str]) -> NodeGraph:
    """The graph, with the spec that it was planned under. It has yet to be checked."""
    with file_errors(path), open(path, "rb") as file:
        header = _read_header(file, path)
        expected, size = file.tell() + header.graph.bytes + header.weights.bytes, os.path.getsize(path)
        if size != expected:
            code, cause = ("cut-file", "is cut short") if size < expected else ("altered-file", "was altered")
            raise Error(code, f"{path} {cause}: it has {size:,} bytes, not {expected:,}.", _FIX)
        if header.graph.bytes > MAX_BYTES:
            raise Error("limit-exceeded", f"The graph in {path} is over {MAX_BYTES >> 20} MiB.", "Split it.")
        text = _read_part(file, header.graph, "graph", path)
        with reading(path):
            arrays = from_safetensors(_read_part(file, header.weights, "weights", path))

    def fetch(file: str, name: str) -> Array:
        if file != _WEIGHTS or name not in arrays:
            raise Error("altered-file", f"{path} lacks the weight {name!r}.", _FIX)
        return arrays[name]

    document = parse_json(text, str(path), "bad-graph")
    document.has_lines = False
    return graph_of(document, fetch, None)


def _read_header(file: BinaryIO, path: str | os.PathLike[str]) -> _Header:
    first, second, third = (file.readline(_MAX_LINE) for _ in range(3))
    if not (first.startswith(PLAN_MAGIC) or PLAN_MAGIC.startswith(first)):
        message = f"{path} is no saved plan, or its start was altered."
        raise Error(
            "unsupported-file", message, "Write one with `opplanner plan GRAPH --output FILE.opplan`."
        )
    version = re.fullmatch(rb"([0-9]{1,9})\n", first.removeprefix(PLAN_MAGIC))
    if version and int(version[1]) > FORMAT:
        message = f"{path} is a plan of format {int(version[1])}, newer than this opplanner's {FORMAT}."
        raise Error("file-too-new", message, "Upgrade opplanner.")
    if not third.endswith(b"\n") and len(third) <= 64:
        raise Error("cut-file", f"{path} is cut short: it ends inside its header.", _FIX)
    altered = Error("altered-file", f"{path} was altered: its header does not match its digest.", _FIX)
    if not version or third != f"{_sha256(first + second)}\n".encode():
        raise altered
    try:
        header = _Header.model_validate_json(second)
    except ValidationError:
        raise altered from None
    if header.arithmetic != arithmetic.VERSION:
        message = (
            f"{path} was planned for arithmetic version {header.arithmetic}. "
            f"This opplanner has version {arithmetic.VERSION}, and would give other bits."
        )
        raise Error("other-arithmetic", message, "Use the release that wrote it, or plan the graph again.")
    return header


def _read_part(file: BinaryIO, part: _Part, name: str, path: str | os.PathLike[str]) -> bytes:
    content = file.read(part.bytes)
    if _sha256(content) != part.sha256:
        raise Error("altered-file", f"{path} was altered: the digest of its {name} does not match.", _FIX)
    return content


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
