"""The source lines and module paths that torch's exporter records in a model's nodes."""

import re
from collections.abc import Mapping
from dataclasses import replace

from onnx import NodeProto

from opplanner.graph.node_graph import NodeGraph
from opplanner.support.places import RecordedPlace, from_stack_trace


def recorded_place(node: NodeProto) -> RecordedPlace | None:
    if not node.metadata_props:
        return None
    entries = {entry.key: str(entry.value) for entry in node.metadata_props}
    # A list in Python's notation: the modules around the node, outermost first, and then the node.
    scopes = re.findall(r"'([^']*)'", entries.get("pkg.torch.onnx.name_scopes", ""))
    return from_stack_trace(entries.get("pkg.torch.onnx.stack_trace", ""), "".join(scopes[-2:-1]))


def add_places(graph: NodeGraph, originals: Mapping[str, NodeProto]) -> None:
    """`originals` are the file's nodes by name. The parts that one is read as are called NAME/PART."""
    places = {name: recorded_place(node) for name, node in originals.items()}
    for node in list(graph.nodes.values()) if any(places.values()) else ():
        name = node.name
        while name and name not in places:
            name = name.rpartition("/")[0]
        if place := places.get(name):
            graph.replace(replace(node, place=place))
