"""Turns a graph into the program that is analysed and run."""

from collections.abc import Mapping
from typing import Any

from opplanner.backends import reference
from opplanner.claims.spec import Spec
from opplanner.graph.builder import GraphBuilder, contents
from opplanner.graph.lowering import lower
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array, DType, Program, Resolver, Var
from opplanner.planner.data_sizes import data_size_ranges
from opplanner.support.errors import Error
from opplanner.transforms.precision import with_precision


def with_spec(graph: GraphBuilder, **keys: Any) -> NodeGraph:
    """A copy of what `graph` holds, with its spec overridden by `keys`."""
    copy = contents(graph).copy()
    copy.spec = copy.spec.overridden_by(Spec.of(keys).for_inputs(copy.inputs))
    return copy


def program_of(graph: GraphBuilder, **keys: Any) -> Program:
    copy = with_spec(graph, **keys)
    return program_for(copy, copy.spec)


def program_for(
    graph: NodeGraph,
    spec: Spec,
    resolver: Resolver | None = None,
    sizes: Mapping[str, int] | None = None,
    *,
    is_checked: bool = True,
) -> Program:
    """Only where inputs are checked do their ranges bound the sizes that depend on data."""
    if spec.precision:
        graph = with_precision(graph, DType(spec.precision), spec.keep_f32)
    elif spec.keep_f32:
        raise Error("bad-spec", "keep_f32 means nothing without a precision.", "Add --precision f16 or bf16.")
    program = lower(graph, spec, resolver or constant_value, sizes)
    if program.data_sizes and is_checked and (narrower := data_size_ranges(program)):
        return lower(graph, spec, resolver or constant_value, sizes, narrower)
    return program


def constant_value(var: Var) -> Array | None:
    if not var.is_constant:
        return None
    outcome = reference.trace([var], {}, {})
    return None if outcome.fault or outcome.hazards_reaching([var]) else outcome.values[var]
