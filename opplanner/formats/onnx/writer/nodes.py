"""Turns a graph's nodes into ONNX nodes: as they were in its model, as counterparts, or from primitives."""

from collections.abc import Collection, Mapping
from functools import cached_property

from onnx import NodeProto, helper

from opplanner.formats.onnx.calls import domain_of
from opplanner.formats.onnx.origin import Origin
from opplanner.formats.onnx.writer import patching
from opplanner.formats.onnx.writer.counterparts import counterpart, takes
from opplanner.formats.onnx.writer.draft import Draft, NotInOpset
from opplanner.formats.onnx.writer.opsets import BF16_OPSET
from opplanner.formats.onnx.writer.primitives import Primitives
from opplanner.graph.expansion import Expansion
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.ir import Builder, DType, Tensor, var_of
from opplanner.planner.programs import constant_value
from opplanner.shapes import MAX_ELEMENTS, Bounds
from opplanner.support.errors import Error


class Translation:
    def __init__(self, graph: NodeGraph, origin: Origin | None, opset: int) -> None:
        self.originals = patching.originals(origin) if origin else []
        graph = patching.with_absorbed_constants(graph, origin, self.originals) if origin else graph
        self.graph, self.origin = graph, origin
        taken = [*graph.values, *graph.nodes, *graph.outputs]
        for proto in origin.model.graph.node if origin else ():
            inner = (name for x in patching.subgraphs(proto) for name in patching.value_names(x))
            taken += [proto.name, *proto.output, *inner]
        self.draft = Draft(
            opset, Names([*taken, *(patching.value_names(origin.model.graph) if origin else ())])
        )
        self.draft.constants |= {name: constant.array for name, constant in graph.constants.items()}
        self.packed_weights: set[str] = set()  # those that `nodes` has left as they were
        self._original_of = {node.name: x for x in self.originals for node in x.nodes}

    @cached_property
    def _expansion(self) -> Expansion:
        """For sizes of any magnitude: a formula must not hold within the declared domain alone."""
        sizes = {name: (min(lo, 1), MAX_ELEMENTS) for name, (lo, _) in self.graph.spec.dims.items()}
        return self.graph.expanded(Builder(Bounds(sizes), constant_value), self.graph.values)

    @cached_property
    def is_unchanged(self) -> bool:
        if self.origin is None:
            return False
        parts = [(x.inputs, x.constants, x.nodes, x.outputs) for x in (self.graph, self.origin.graph)]
        return parts[0] == parts[1]

    @cached_property
    def types(self) -> Mapping[str, Tensor]:
        """Values whose shapes only a run can tell are absent, and so are all where nothing has changed."""
        return {} if self.is_unchanged else self._expansion.values

    def nodes(self) -> list[tuple[int | None, NodeProto]]:
        """Each with its place in the original model, if it has one."""
        graph, draft = self.graph, self.draft
        standing = patching.standing(graph, self.origin, self.originals) if self.origin else {}
        kept = {x: proto for x, proto in standing.items() if self._is_well_typed(proto, x.inner)}
        placed: list[tuple[int | None, NodeProto]] = [(x.place, kept[x]) for x in kept if x.proto.op_type]
        self.packed_weights = {x.proto.output[0] for x in kept if not x.proto.op_type}
        if self.is_unchanged and len(kept) == len(self.originals):
            return placed
        done = {node.name for x in kept for node in x.nodes}
        hidden = {name for x in kept for name in x.inner}
        primitives = Primitives(draft, self._expansion.builder.bounds if self.types else Bounds())

        def note(names: Collection[str]) -> None:
            for name in names:
                if name in self.types and name not in hidden:
                    primitives.note(name, var_of(self.types[name]))

        note([*graph.inputs, *graph.constants])
        for node in (graph.nodes[name] for name in graph.dataflow.order):
            if node.name not in done:
                draft.stem, draft.nodes = node.name, []
                self._write(node, primitives)
                original = self._original_of.get(node.name)
                placed += [(original.place if original else None, proto) for proto in draft.nodes]
            note(node.outputs)
        for name, value in graph.outputs.items():
            if name != value:
                called = draft.names.fresh(name) if name in graph.nodes else name
                placed.append((None, helper.make_node("Identity", [value], [name], called)))
        return placed

    def _is_well_typed(self, proto: NodeProto, inner: Collection[str]) -> bool:
        """A node that stayed may now meet other dtypes, or scales."""
        if any(x.scale != 1 for name in (*proto.input, *inner) if (x := self.types.get(name)) is not None):
            return False
        dtypes = [self.types[name].dtype if name in self.types else None for name in proto.input]
        is_suspect = any(dtype and dtype.is_half for dtype in dtypes) and not domain_of(proto.domain)
        return not is_suspect or takes(proto.op_type, self.draft.opset, dtypes)

    def _write(self, node: Node, primitives: Primitives) -> None:
        if (proto := counterpart(self.draft, node, self.types)) is not None:
            self.draft.nodes.append(proto)
        else:
            self._from_primitives(node, primitives)
        if original := self._original_of.get(node.name):
            for new in self.draft.nodes:  # exporters record the line of source here
                new.metadata_props.extend(original.proto.metadata_props)

    def _reads_bf16(self, node: Node) -> bool:
        return any(
            self.types[name].dtype is DType.BF16 for name in filter(None, (*node.inputs, *node.outputs))
        )

    def _from_primitives(self, node: Node, primitives: Primitives) -> None:
        draft, wanted = self.draft, list(filter(None, node.outputs))
        try:
            if not all(name in self.types for name in wanted):
                raise NotInOpset("counterpart to it, and only a run can tell its shape")
            if self.origin and draft.opset < BF16_OPSET and self._reads_bf16(node):
                raise NotInOpset("bf16 form of it")
            primitives.needs_f64 = any(self.types[name].dtype is DType.F64 for name in wanted)
            results = [primitives.name_of(var_of(self.types[name])) for name in wanted]
        except NotInOpset as lack:
            message = f"{node.operator.name} cannot be written: ONNX's opset {draft.opset} has no {lack}."
            fix = "Compute it from other operators, or write a .yaml or .opplan file."
            raise Error("unwritable", message, fix, node.name, node.place) from None
        is_last_step = bool(draft.nodes) and len(results) == 1 and draft.nodes[-1].output == results
        if is_last_step and primitives.rename(var_of(self.types[wanted[0]]), wanted[0]):
            draft.nodes[-1].name, draft.nodes[-1].output[0] = node.name, wanted[0]
            return
        for place, (result, name) in enumerate(zip(results, wanted, strict=True)):
            called = draft.names.fresh(f"{node.name}/Identity") if place else node.name
            draft.nodes.append(helper.make_node("Identity", [result], [name], called))
