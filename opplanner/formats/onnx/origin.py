"""The ONNX model that a graph was read from, kept so that writing can patch it."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx

from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array


@dataclass(frozen=True, eq=False)
class Origin:
    model: onnx.ModelProto  # its large tensors only say where their data lay
    graph: NodeGraph  # as it was read
    arrays: Mapping[tuple[str, int], Array]  # those data, by file and offset, if a node needed them

    def array_of(self, tensor: onnx.TensorProto) -> Array | None:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        return self.arrays.get((entries.get("location", ""), int(entries.get("offset", 0))))
