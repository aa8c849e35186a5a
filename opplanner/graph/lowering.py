"""A graph and a spec become a `Program`."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from opplanner.claims.input_ranges import End, input_range, lies_in, varies
from opplanner.claims.properties import PropertyClaim, property_claim
from opplanner.claims.runtimes import arithmetic_of
from opplanner.claims.spec import Spec
from opplanner.claims.stated import stated_condition
from opplanner.claims.syntax import Expression, parse
from opplanner.graph.masking_claims import masking_property
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Builder, Check, Program, Range, Resolver, Role, Tensor, Var, var_of
from opplanner.ir.program import DeferredClaim, needed_for
from opplanner.shapes import MAX_ELEMENTS, AllOf, Bounds, Compare, Sym, symbol
from opplanner.support.errors import Error, did_you_mean


def size_names(graph: NodeGraph) -> list[str]:
    shapes = (source.shape for source in graph.inputs.values())
    return list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))


def lower(
    graph: NodeGraph,
    spec: Spec,
    resolver: Resolver | None = None,
    sizes: Mapping[str, int] | None = None,
    data_size_ranges: Mapping[str, tuple[int, int]] | None = None,
) -> Program:
    """With `sizes`, the program is for those sizes alone, whatever `spec.dims` says."""
    if not graph.outputs:
        raise Error("bad-graph", f"The graph {graph.name!r} has no output.", "Name at least one output.")
    dims = {name: sizes[name] if sizes else symbol(name) for name in size_names(graph)}
    _refuse_unknown(spec.dims, dims, "size")
    _refuse_unknown(spec.ranges, graph.inputs, "input")
    assumptions, claims = ([parse(text) for text in texts] for texts in (spec.assume, spec.require))
    mentioned = {graph.outputs.get(name, name) for e in (*assumptions, *claims) for name in e.names}
    on_sizes = [e for e in assumptions if e.names <= dims.keys() - graph.values - graph.outputs.keys()]

    builder = Builder(_bounds(spec, on_sizes, dims), resolver)
    builder.bounds.ranges.update(data_size_ranges or {})
    expansion = graph.expanded(builder, [*graph.outputs.values(), *(mentioned & graph.values)], sizes)
    values = expansion.values
    values |= {name: values[source] for name, source in graph.outputs.items() if source in values}
    scope = ChainMap[str, Any](values, dims)
    waiting = (graph.values | graph.outputs.keys()) - values.keys()
    producers = graph.dataflow.producers
    ranges = {}
    for name, source in graph.inputs.items():
        declared = spec.ranges.get(name, source.range)
        ranges[name] = input_range(name, source.dtype, declared, source.finite)
        if declared and varies(declared):
            with builder.at(name):
                builder.checks.append(_range_by_element(name, values[name], declared, source.finite))
    deferred_claims = []
    for role, expressions in ((Role.ASSUMPTION, assumptions), (Role.CLAIM, claims)):
        for expression in expressions:
            about = [graph.outputs.get(x, x) for x in sorted(expression.names) if x in scope or x in waiting]
            node = next((producers[x] for x in about if x in producers), about[0] if about else graph.name)
            with builder.at(node):
                claim = _property_of(expression, role, graph, dims)
                if expression.names & waiting:
                    if role is Role.CLAIM:
                        place = graph.nodes[node].place if node in graph.nodes else None
                        kind = claim.kind if claim else "value"
                        deferred_claims.append(DeferredClaim(kind, expression.text, node, place))
                elif claim and claim.source:
                    expansion.properties.append(masking_property(claim, expression, scope, builder, ranges))
                elif claim:
                    expansion.add_property(claim, expression.text, claim.value)
                else:
                    builder.checks.append(_check_of(builder, expression, role, scope, ranges))

    outputs = {name: var_of(values[name]) for name in graph.outputs if name in values}
    checked = [
        var for check in builder.checks for var in (check.condition, check.subject) if isinstance(var, Var)
    ]
    expansion.escapes += builder.data_sizes.values()
    roots = [
        *outputs.values(),
        *checked,
        *expansion.escapes,
        *(x for claim in expansion.properties for x in claim.roots),
    ]
    return Program(
        vars=needed_for([*roots, *(var_of(values[name]) for name in graph.inputs)]),
        inputs={name: var_of(values[name]) for name in graph.inputs},
        outputs=outputs,
        ranges=ranges,
        bounds=builder.bounds,
        checks=tuple(builder.checks),
        properties=tuple(expansion.properties),
        nodes=expansion.traces,
        values={name: var_of(x) for name, x in values.items()},
        scales={name: x.scale for name, x in values.items() if x.scale != 1},
        deferred=expansion.deferred,
        escapes=tuple(expansion.escapes),
        deferred_claims=tuple(deferred_claims),
        shape_operands=tuple(x for x in builder.shape_operands if x[0] in expansion.traces),
        data_sizes=builder.data_sizes,
        stated=tuple(claim.text for claim in claims),
        arithmetic=arithmetic_of(spec.runtime),
    )


def _refuse_unknown(names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise Error(
                "unknown-name", f"The graph has no {what} called {name!r}.", did_you_mean(name, known)
            )


def _bounds(spec: Spec, assumptions: Iterable[Expression], dims: Mapping[str, Any]) -> Bounds:
    """The declared sizes, narrowed by assumptions such as `seq <= 512` and `n == m`."""
    declared = Bounds({name: (lo, min(hi, MAX_ELEMENTS)) for name, (lo, hi) in spec.dims.items()})
    names = {size: name for name, size in dims.items() if isinstance(size, Sym)}
    pending = [stated_condition(x, dims, Builder(), {}, is_assumed=True)[0] for x in assumptions]
    bounds = Bounds(declared.ranges)
    while pending:
        match pending.pop():
            case AllOf(parts):
                pending += parts
            case Compare(left, "==", right):
                bounds.note_equal(left, right, defines_a=left in names)
            case Compare(left, "<=", right):
                for size, name in names.items():
                    lo, hi = bounds.range_of(name)
                    if isinstance(top := right - left + size, int) and lo <= top:
                        bounds.ranges[name] = lo, min(hi, top)
                    if isinstance(bottom := left - right + size, int) and bottom <= hi:
                        bounds.ranges[name] = max(lo, bottom), hi
                bounds.note_order(left, right)
    return bounds


def _range_by_element(name: str, x: Tensor, declared: tuple[End, End], finite: bool) -> Check:
    """Ends that are arrays are an assumption, on top of the range that holds them all."""
    message = f"Each element of {name} must lie in its own range"
    fix = "Pass values in the range, or declare a wider one and check again."
    inside = var_of(lies_in(x, name, declared, finite))
    return Check(Role.ASSUMPTION, "outside-domain", name, inside, message, fix, var_of(x))


def _property_of(
    expression: Expression, role: Role, graph: NodeGraph, dims: Collection[str]
) -> PropertyClaim | None:
    if claim := property_claim(expression):
        if role is Role.ASSUMPTION:
            raise expression.error("a claim is assumed that no run can test", "Require it instead.")
        _refuse_unknown([claim.value], graph.values | graph.outputs.keys(), "value")
        _refuse_unknown([claim.source] if claim.source else [], graph.inputs, "input")
        _refuse_unknown([claim.dim] if claim.dim else [], dims, "size")
    return claim


def _check_of(
    builder: Builder,
    expression: Expression,
    role: Role,
    scope: Mapping[str, Any],
    ranges: Mapping[str, Range],
) -> Check:
    is_assumed = role is Role.ASSUMPTION
    condition, subject, provisos = stated_condition(expression, scope, builder, ranges, is_assumed=is_assumed)
    if role is Role.ASSUMPTION:
        code, fix = "outside-domain", "Pass inputs that meet the assumption, or drop it."
    else:
        code, fix = "value-claim", "Narrow the inputs' ranges, clip the value, or weaken the claim."
    settled = (
        role is Role.CLAIM and not isinstance(condition, Var) and condition.decide(builder.bounds) is True
    )
    message = f"{expression.text} is {'assumed' if role is Role.ASSUMPTION else 'required'}"
    essential = role is Role.ASSUMPTION and not isinstance(condition, Var)
    check = Check(role, code, builder.node, condition, message, fix, subject, essential, settled)
    return replace(check, text=expression.text, provisos=provisos)
