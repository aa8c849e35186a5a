"""Chooses, from the ranges that are proved in f32, the nodes that cannot go to half precision.

A value that half precision cannot hold keeps the node that makes it, and those that read it, in f32. The
choice is not trusted: it is proved, and grows around whatever stays open.
"""

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from enum import Enum
from functools import cached_property
from itertools import chain, islice

import ml_dtypes
import networkx as nx

from opplanner.claims.spec import Spec
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import DType, Hazard, Prim, Var, hazards_of
from opplanner.ir.primitives import VIEWS
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for

READ_ONLY_A_SHAPE = ("shape_of", "size_of")
_HEADROOM = 0.9  # for the roundings that half precision adds on the way to a value
_REACHES = (1, 2, 4, 8, 32)  # in nodes, upstream of an obligation that stays open
_POLES = {Prim.DIV: 1, Prim.REM: 1, Prim.LOG: 0, Prim.POW: 0}  # the operand that must not be zero
_ADDITIVE = (Prim.ADD, Prim.MAX, Prim.REDUCE_SUM, Prim.REDUCE_MAX)


class Reason(Enum):
    """Why a node stays in f32."""

    ASKED = "they were named with --keep-f32"
    LARGE = "a value may be too large"
    SMALL = "a value may be too small"
    DIGITS = "positions, sizes, masks and angles need their digits"
    NO_FORM = "the operator has no 16-bit form"
    CASTS = "they would add casts, and no product"
    PROOF = "the proof needs them"


class Choice:
    """`single` assesses the graph in f32."""

    def __init__(self, single: Assessment, dtype: DType, asked: Collection[str]) -> None:
        self.single, self.program, self.dtype = single, single.program, dtype
        self._smallest = float(ml_dtypes.finfo(dtype.numpy).smallest_normal)
        self._reaches = iter(_REACHES)
        self.kept: dict[str, Reason] = dict.fromkeys(asked, Reason.ASKED)
        self.wide: set[str] = set()  # the values that must not be rounded
        floats = [name for name in self.readers if self.program.values[name].dtype.is_float]
        self.floats = set(floats)
        self.keep_values((x for x in floats if self.largest(x) > _HEADROOM * dtype.highest), Reason.LARGE)
        self.keep_values((x for x in floats if 0 < self.largest(x) < self._smallest), Reason.SMALL)
        self.keep_values(self._near_a_pole(), Reason.SMALL)

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        """Of each value that a node reads or gives."""
        readers: dict[str, list[str]] = {}
        for node in self.program.nodes.values():
            for name in filter(None, (*node.inputs, *node.outputs)):
                readers.setdefault(name, [])
                if name in node.inputs and node.operator.name not in READ_ONLY_A_SHAPE:
                    readers[name].append(node.name)
        return readers

    @cached_property
    def float_nodes(self) -> list[str]:
        return [
            node.name
            for node in self.program.nodes.values()
            if node.operator.name not in READ_ONLY_A_SHAPE and self.floats & {*node.inputs, *node.outputs}
        ]

    def keep_values(self, names: Iterable[str], reason: Reason) -> None:
        producers = self.single.dataflow.producers
        for name in names:
            self.wide.add(name)
            for node in (*([producers[name]] if name in producers else []), *self.readers[name]):
                self.kept.setdefault(node, reason)

    def largest(self, value: str) -> float:
        return max(map(abs, self._interval(self.program.values[value])))

    def upstream(self, values: Iterable[str], goes_on: Callable[[str], bool]) -> Iterator[str]:
        """`values`, and the floats that they are computed from, for as long as `goes_on` holds of a value."""
        pending, seen = list(values), set()
        while pending:
            if (name := pending.pop()) in self.floats and name not in seen:
                seen.add(name)
                yield name
                if goes_on(name) and (node := self.single.dataflow.producer(name)):
                    pending += node.inputs

    def grow(self, nodes: Collection[str]) -> bool:
        """Keeps more of what lies before the `nodes` at which a proof failed. False once all is kept."""
        before = len(self.kept)
        for reach in self._reaches:
            self._keep_before(nodes, reach)
            if len(self.kept) > before:
                return True
        self._keep_before(self.float_nodes, 0)
        return len(self.kept) > before

    def _keep_before(self, nodes: Iterable[str], reach: int) -> None:
        graph = self.single.dataflow.digraph.subgraph(self.float_nodes).reverse(copy=False)
        holders = (holder_of(name, self.program.nodes) for name in nodes)
        layers = nx.bfs_layers(graph, [name for name in dict.fromkeys(holders) if name in graph])
        for name in chain.from_iterable(islice(layers, reach + 1)):
            self.kept.setdefault(name, Reason.PROOF)

    def _interval(self, var: Var) -> tuple[float, float]:
        """A view that a later one absorbed was not analysed, and neither was what nothing needs."""
        while var not in self.single.analysed and (var.prim in VIEWS or var.prim is Prim.CAST):
            var = var.operands[0]
        return (self.single.ranges.interval(var) if var in self.single.analysed else None) or (0, 0)

    def _near_a_pole(self) -> Iterator[str]:
        """What a divisor or a logarithm's operand is made of, where it has one sign and may underflow."""
        names: dict[Var, list[str]] = {}
        for name in self.floats:
            names.setdefault(self.program.values[name], []).append(name)
        pending = [var.operands[_POLES[var.prim]] for var in self.program.vars if self._has_pole(var)]
        seen = set(pending)
        while pending:
            lo, hi = self._interval(var := pending.pop())
            least = min(abs(lo), abs(hi))
            if lo < 0 < hi or lo == hi == 0 or (least >= self._smallest and var.prim in _ADDITIVE):
                continue
            if least < self._smallest:
                yield from names.get(var, ())
            operands = {x for x in var.operands if x.dtype.is_float and var.prim is not Prim.MATMUL} - seen
            seen |= operands
            pending += operands

    def _has_pole(self, var: Var) -> bool:
        if var.prim is Prim.POW:
            return Hazard.DIVISION_BY_ZERO in hazards_of(var) and self._interval(var.operands[1])[0] < 0
        return var.prim in _POLES and var.dtype.is_float


def holder_of(name: str, nodes: Container[str]) -> str:
    """The steps of a gradient, a branch or a loop are named under their node. Empty if `nodes` has none."""
    while name and name not in nodes:
        name = name.rpartition("/")[0]
    return name


def in_f32(spec: Spec) -> Spec:
    return spec.model_copy(update={"precision": None, "keep_f32": ()})


def open_nodes(assessment: Assessment) -> list[str]:
    return [obligation.node for obligation in assessment.obligations if obligation.status == "unknown"]


def nodes_to_keep(graph: NodeGraph, spec: Spec) -> list[str] | None:
    """With those that `spec` keeps already; None where not even f32 is proved."""
    single = Assessment(program_for(graph, in_f32(spec)), spec.waive)
    if not single.is_settled or spec.precision is None:
        return None
    choice = Choice(single, DType(spec.precision), spec.keep_f32)
    while True:
        holders = {holder_of(name, graph.nodes) for name in choice.kept}
        kept = [name for name in graph.nodes if name in holders]
        program = program_for(graph, spec.model_copy(update={"keep_f32": tuple(kept)}))
        trial = Assessment(program, spec.waive, single.effort_for_variants)
        if trial.is_settled:
            return kept
        if not choice.grow(open_nodes(trial)):
            return None
