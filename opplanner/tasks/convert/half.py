"""`convert --precision f16|bf16`: as much of the graph in 16 bits as the proved ranges allow."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import networkx as nx

from opplanner import ops
from opplanner.formats.onnx.writer.opsets import has_half_form, opset_for_half
from opplanner.formats.onnx.writer.patching import compound_nodes
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.ir import DType, Prim, Program
from opplanner.report.wording import counted
from opplanner.search.keep_f32 import Choice, Reason, holder_of, in_f32
from opplanner.shapes import element_count, evaluate, symbols_of
from opplanner.support.errors import Error, did_you_mean
from opplanner.tasks.convert.proof import Announce, Conversion, NotProved, proved, write_proved
from opplanner.transforms.mixed_precision import MixedGraph, named_values, without_idle_casts

_WEIGHT = 1024  # elements; to store a smaller constant in 16 bits is not worth a cast
_WIDEST_ANGLE = 8.0  # beyond it, rounding an angle costs its sine more than a few last digits


def to_half(original: NodeGraph, path: Path, announce: Announce) -> Conversion:
    dtype, asked = DType.parse(original.spec.precision), original.spec.keep_f32
    for name in sorted(set(asked) - original.nodes.keys()):
        raise Error(
            "unknown-name", f"The graph has no node called {name!r}.", did_you_mean(name, original.nodes)
        )
    original.spec = in_f32(original.spec)
    announce("Proving ranges in f32")
    choice = Choice(proved(original, f"Even in f32, {original.name}"), dtype, asked)
    dtypes = {name: var.dtype for name, var in choice.program.values.items()}
    graph = without_idle_casts(original, dtypes)
    sizes = _example_sizes(graph, choice.program)
    flops = _product_flops(graph, choice.program, sizes)
    _keep_digits(choice, original)
    opset = opset_for_half(graph, dtypes, dtype, flops) if path.suffix.lower() == ".onnx" else None
    for node in _float_nodes(graph, choice):
        if not _can_be_half(node, dtypes) or (opset and not has_half_form(node, dtypes, dtype, opset)):
            choice.kept.setdefault(node.name, Reason.NO_FORM)

    compounds = compound_nodes(original)
    simple = [parts for parts in compounds if parts.isdisjoint(flops)]
    while True:
        _keep_whole(choice, simple)
        weights = _weights(graph, choice)
        half = _half_nodes(graph, choice, weights, flops)
        generic = set[str]().union(*(x for x in simple if x & half and _is_generic(x, original, choice)))
        half |= generic.intersection(choice.float_nodes)
        sealed = generic.union(*filter(half.isdisjoint, compounds))
        mixed = MixedGraph(without_idle_casts(original, dtypes, sealed), dtypes, dtype, half, weights, sealed)
        try:
            conversion = write_proved(mixed.graph, path, announce)
            break
        except NotProved as failure:
            if not choice.grow([name for node in failure.nodes for name in _blamed(node, mixed, choice)]):
                raise

    kept = {
        x.name: choice.kept.get(x.name, Reason.CASTS)
        for x in _float_nodes(graph, choice)
        if x.name not in half
    }
    total = sum(flops.values())
    share = sum(flops[name] for name in half) / total if total else None
    notes = (*conversion.notes, *_notes(dtype, half, kept, flops, sizes, len(mixed.cast_of)))
    return replace(
        conversion, notes=notes, half_share=share, kept={name: x.value for name, x in kept.items()}
    )


def _float_nodes(graph: NodeGraph, choice: Choice) -> list[Node]:
    """Casts take whichever form of a value there is, so there is nothing to choose for them."""
    nodes = (graph.nodes[name] for name in choice.float_nodes if name in graph.nodes)
    return [node for node in nodes if node.operator not in (ops.cast, ops.cast_like)]


def _moves_data(node: Node) -> bool:
    """Only such operators both pass floats on as they are and say which of their inputs are data."""
    return node.operator.floats == "stored" and node.operator.scaled not in ((), "own")


def _can_be_half(node: Node, dtypes: Mapping[str, DType]) -> bool:
    floats = [[dtypes[x] for x in side if x and dtypes[x].is_float] for side in (node.inputs, node.outputs)]
    computes = node.operator.floats != "stored"
    return bool(floats[0]) and {*floats[0], *floats[1]} == {DType.F32} and (computes or _moves_data(node))


def _keep_digits(choice: Choice, graph: NodeGraph) -> None:
    """What no proof asks for, and results depend on: f16 cannot count past 2,048, nor bf16 past 256."""
    program = choice.program
    layers = {x.node for x in program.vars if x.prim is Prim.MATMUL and x.operands[0].shape[-1] != 1}
    counting = {name for name, x in graph.constants.items() if x.array.size <= _WEIGHT}
    for node in (graph.nodes[name] for name in choice.float_nodes if name in graph.nodes):
        if node.name not in layers and choice.floats.intersection(node.inputs) <= counting:
            counting.update(node.outputs)
            choice.kept.setdefault(node.name, Reason.DIGITS)

    def is_wide(value: str) -> bool:
        return choice.largest(value) > _WIDEST_ANGLE

    def goes_on(value: str) -> bool:
        return is_wide(value) and choice.single.dataflow.producers.get(value) not in layers

    periodic = {x.node for x in program.vars if x.prim in (Prim.SIN, Prim.COS)}
    angles = (value for name in periodic if name in program.nodes for value in program.nodes[name].inputs)
    choice.keep_values(filter(is_wide, choice.upstream(angles, goes_on)), Reason.DIGITS)


def _keep_whole(choice: Choice, compounds: Iterable[set[str]]) -> None:
    """One operator of the model is not spelled out just to have a part of it in 16 bits."""
    for parts in compounds:
        reasons = (choice.kept[name] for name in sorted(parts) if name in choice.kept)
        if reason := next((x for x in reasons if x is not Reason.DIGITS), None):  # its constants have that
            choice.kept |= dict.fromkeys(parts - choice.kept.keys(), reason)


def _is_generic(parts: set[str], graph: NodeGraph, choice: Choice) -> bool:
    """Most of ONNX's definitions cast their constants like the input, and so hold in 16 bits as they are."""
    operators = {graph.nodes[name].operator for name in parts}
    return (
        ops.cast_like in operators
        and ops.cast not in operators
        and all(choice.kept.get(name, Reason.DIGITS) is Reason.DIGITS for name in parts)
    )


def _weights(graph: NodeGraph, choice: Choice) -> set[str]:
    """The constants to store in 16 bits, even for a node that computes in f32."""
    exact, spoken_of = (Reason.ASKED, Reason.PROOF), named_values(graph) | choice.wide
    return {
        name
        for name, constant in graph.constants.items()
        if constant.array.size > _WEIGHT
        and DType.of(constant.array) is DType.F32
        and name in choice.readers
        and name not in spoken_of
        and all(choice.kept.get(reader) not in exact for reader in choice.readers[name])
    }


def _half_nodes(graph: NodeGraph, choice: Choice, weights: set[str], flops: Collection[str]) -> set[str]:
    """A node that only moves data follows its inputs. A stretch with no product is not worth its casts."""
    regions: nx.Graph[str] = nx.Graph()
    made_by: dict[str, str] = {}
    anchors = set()
    for node in _float_nodes(graph, choice):
        before = [made_by[name] for name in node.inputs if name in made_by]
        reads_weights = _moves_data(node) and not weights.isdisjoint(node.inputs)
        if node.name not in choice.kept and (before or reads_weights or not _moves_data(node)):
            regions.add_node(node.name)
            regions.add_edges_from((name, node.name) for name in before)
            made_by |= dict.fromkeys(choice.floats.intersection(node.outputs), node.name)
            anchors |= {node.name} if reads_weights or node.name in flops else set()
    worthwhile = (region for region in nx.connected_components(regions) if region & anchors or not flops)
    return set[str]().union(*worthwhile)


def _blamed(name: str, mixed: MixedGraph, choice: Choice) -> list[str]:
    """The original nodes behind a node of the file."""
    if (value := mixed.cast_of.get(name)) is None:
        return [name]
    return [choice.single.dataflow.producers.get(value, ""), *choice.readers[value]]


def _example_sizes(graph: NodeGraph, program: Program) -> dict[str, int]:
    """The largest that each named size is declared to be, or else 1."""
    names = {
        name
        for var in program.vars
        if var.prim is Prim.MATMUL
        for x in var.operands
        for size in x.shape
        for name in symbols_of(size)
    }
    return {name: graph.spec.dims.get(name, (1, 1))[1] for name in sorted(names)}


def _product_flops(graph: NodeGraph, program: Program, sizes: Mapping[str, int]) -> Counter[str]:
    flops = Counter[str]()
    for var in program.vars:
        if var.prim is Prim.MATMUL and var.dtype.is_float:
            flops[holder_of(var.node, graph.nodes)] += 2 * evaluate(
                element_count((*var.shape, var.operands[0].shape[-1])), sizes
            )
    return flops


def _notes(
    dtype: DType,
    half: Collection[str],
    kept: Mapping[str, Reason],
    flops: Counter[str],
    sizes: Mapping[str, int],
    casts: int,
) -> Iterator[str]:
    def share(nodes: Collection[str]) -> str:
        return f"{sum(flops[name] for name in nodes) * 1000 // flops.total() / 10:g}%"

    at = f" (at {', '.join(f'{name}={size}' for name, size in sizes.items())})" if sizes else ""
    work = f" and {share(half)} of the matmul flops{at}" if flops.total() else ""
    yield f"In {dtype}: {counted(len(half), 'node')}{work}, with {counted(casts, 'cast')}."
    for reason in Reason:
        if nodes := [name for name in kept if kept[name] is reason]:
            first = max(nodes, key=flops.__getitem__)
            held = f" and {share(nodes)} of the flops" if flops[first] else ""
            count, more = counted(len(nodes), "node"), ", ..." if nodes[1:] else ""
            yield f"In f32: {count}{held}, as {reason.value}: {first}{more}"
