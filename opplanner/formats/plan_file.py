"""Saved plans: a graph, its weights and its spec in one file that holds no code and no verdict.

Three lines of text come first: `opplanner plan 1`; a JSON object with the arithmetic version, and the size
and SHA-256 of each part; the SHA-256 of those two lines. The parts follow: a JSON graph, then safetensors.
"""

import json
import os
import re
from collections.abc import Iterable
from typing import BinaryIO

from pydantic import NonNegativeInt, ValidationError

from opplanner.claims.spec import Spec
from opplanner.formats.file_kinds import PLAN_MAGIC
from opplanner.formats.graph_files.constants import as_safetensors, sha256_of
from opplanner.formats.graph_files.reader import graph_of, refuse_too_many_nodes
from opplanner.formats.graph_files.writer import graph_data
from opplanner.formats.tensors.files import reading
from opplanner.formats.tensors.snapshot import Snapshot
from opplanner.formats.tensors.stored import in_safetensors
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array
from opplanner.numerics import ARITHMETIC_VERSION
from opplanner.support.atomic import atomic_file
from opplanner.support.document_writing import json_text
from opplanner.support.documents import check_size, parse_json
from opplanner.support.errors import Error
from opplanner.support.file_errors import file_errors
from opplanner.support.validation import Model

FORMAT = 1

_WEIGHTS = "weights"
_MAX_LINE = 4096
_BLOCK = 1 << 20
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
    text = json_text(data).encode()
    check_size(len(text), path)
    header = _Header(
        arithmetic=ARITHMETIC_VERSION,
        graph=_Part(bytes=len(text), sha256=sha256_of([text])),
        weights=_Part(bytes=sum(map(len, as_safetensors(arrays))), sha256=sha256_of(as_safetensors(arrays))),
    )
    lines = PLAN_MAGIC + f"{FORMAT}\n{json.dumps(header.model_dump())}\n".encode()
    with atomic_file(path) as file:
        file.writelines([lines, f"{sha256_of([lines])}\n".encode(), text])
        file.writelines(as_safetensors(arrays))


def read_plan(path: str | os.PathLike[str]) -> NodeGraph:
    """The graph, with the spec that it was planned under. It has yet to be checked."""
    with file_errors(path), open(path, "rb") as file, Snapshot() as snapshot:
        header = _read_header(file, path)
        expected, size = file.tell() + header.graph.bytes + header.weights.bytes, os.path.getsize(path)
        if size != expected:
            code, cause = ("cut-file", "is cut short") if size < expected else ("altered-file", "was altered")
            raise Error(code, f"{path} {cause}: it has {size:,} bytes, not {expected:,}.", _FIX)
        check_size(header.graph.bytes, path)
        text = file.read(header.graph.bytes)
        _check_digest([text], header.graph, "graph", path)
        refuse_too_many_nodes(text, path)
        _check_digest(iter(lambda: file.read(_BLOCK), b""), header.weights, "weights", path)
        file.seek(size - header.weights.bytes)
        with reading(path):
            weights = in_safetensors(file, size)

        def fetch(part: str, name: str) -> Array:
            if part != _WEIGHTS or name not in weights:
                raise Error("altered-file", f"{path} lacks the weight {name!r}.", _FIX)
            with reading(path):
                return snapshot.copy(weights[name])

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
    if not version or third != f"{sha256_of([first, second])}\n".encode():
        raise altered
    try:
        header = _Header.model_validate_json(second)
    except ValidationError:
        raise altered from None
    if header.arithmetic != ARITHMETIC_VERSION:
        message = (
            f"{path} was planned for arithmetic version {header.arithmetic}. "
            f"This opplanner has version {ARITHMETIC_VERSION}, and would give other bits."
        )
        raise Error("other-arithmetic", message, "Use the release that wrote it, or plan the graph again.")
    return header


def _check_digest(content: Iterable[bytes], part: _Part, name: str, path: str | os.PathLike[str]) -> None:
    if sha256_of(content) != part.sha256:
        raise Error("altered-file", f"{path} was altered: the digest of its {name} does not match.", _FIX)
