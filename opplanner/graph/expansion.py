"""Expands nodes to primitives, one at a time: dtypes, scales, contracts and the definition itself."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from string import Template
from typing import Any

from opplanner.claims.contracts import Approximate, Provision
from opplanner.claims.evaluation import condition_of
from opplanner.claims.properties import PropertyClaim, property_claim
from opplanner.claims.syntax import parse
from opplanner.graph.bodies import expand_body
from opplanner.graph.nodes import Constant, Input, Node
from opplanner.graph.operator import Operator
from opplanner.ir import (
    Builder,
    Check,
    DType,
    NeedsValue,
    NodeTrace,
    Prim,
    Property,
    Role,
    Tensor,
    Var,
    declared_scale,
    var_of,
)
from opplanner.ir.primitives import VIEWS, only_widens, unviewed
from opplanner.ir.program import Call
from opplanner.shapes import show_shape, symbol
from opplanner.support.errors import Error

_UNSCALE = "Cast it to a float, which divides by its scale. rescale(x, 1) would round it to a whole number."


class Expansion:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.values: dict[str, Tensor] = {}  # a deferred node's results are absent
        self.traces: dict[str, NodeTrace] = {}
        self.properties: list[Property] = []
        self.deferred: dict[str, str] = {}
        self.escapes: list[Var] = []
        self._calls: list[Call] = []  # of the node in hand

    def add_input(self, source: Input, sizes: Mapping[str, int] | None = None) -> None:
        """With `sizes`, the input gets the shape that it has in one run."""
        named = symbol if sizes is None else sizes.__getitem__
        shape = tuple(size if isinstance(size, int) else named(size) for size in source.shape)
        with self.builder.at(source.name):
            var = self.builder.emit(Prim.INPUT, (), source.dtype, shape, name=source.name)
        self.values[source.name] = Tensor(self.builder, var, source.scale)

    def add_constant(self, source: Constant) -> None:
        with self.builder.at(source.name):
            self.values[source.name] = Tensor(self.builder, self.builder.constant(source.array), source.scale)

    def add_node(self, node: Node) -> None:
        if all(name in self.values for name in node.inputs if name):
            try:
                self.expand(node)
                return
            except NeedsValue as need:
                self.deferred[node.name] = str(need)
        self.escapes += [var_of(self.values[name]) for name in node.inputs if name in self.values]

    def expand(self, node: Node) -> None:
        """Of a node whose inputs have values. It may be one in the body of the node in hand."""
        builder = self.builder
        outer, builder.expander = (builder.expander, self._calls), partial(expand_body, self, node)
        try:
            with builder.at(node.name):
                if node.name in self.traces or not self.values.keys().isdisjoint(node.outputs):
                    message = "This node or its result has the name of one in a branch or a loop."
                    raise Error("duplicate-name", message, "Rename one of them.")
                self._expand(node)
        except Error as error:
            error.place = error.place or node.place
            raise
        finally:
            builder.expander, self._calls = outer

    def add_property(self, claim: PropertyClaim, text: str, name: str, x: Tensor | None = None) -> None:
        x = self.values[name] if x is None else x
        self.properties.append(
            Property(claim.kind, text, self.builder.node, name, var_of(x), x.scale, claim.bound, claim.dim)
        )

    def _expand(self, node: Node) -> None:
        operator = node.operator
        inputs = [_rounded(self.values[name], node.precision) if name else None for name in node.inputs]
        named = operator.by_name(inputs)
        typed = _typed(operator, inputs)
        provision = _provision(node, typed.dtype)
        shared = _shared_scale(node, named)
        half = None if operator.floats == "stored" else _half_type(node, _tensors(inputs), typed)
        if operator.floats != "stored":
            inputs = [x.cast(DType.F32) if x is not None and x.dtype.is_half else x for x in inputs]
        scope = _scope(operator, inputs, node.attributes)
        sources = operator.by_name([name or None for name in node.inputs])
        self._require(operator, typed.dtype, scope, sources)

        self._calls, start = [], self.builder.last_index
        with (
            self.builder.folding(not _may_round_constants(node, provision, _tensors(inputs))),
            self.builder.inlining(None if operator.is_shipped else self._inline),
        ):
            results = operator.applied(inputs, node.attributes)
        if not operator.is_shipped:
            results = [self._own(result, start) for result in results]
        attributes = operator.attributes_for(typed.dtype, node.attributes)
        call = _call(operator, attributes, provision.approximate, inputs, results, shared)
        if len(node.outputs) > len(results) and any(node.outputs[len(results) :]):
            message = f"{operator.name} gives {len(results)} results, not {len(node.outputs)}."
            raise Error("bad-inputs", message, "Name no more outputs than it gives.")
        for place, (name, result) in enumerate(zip(node.outputs, results, strict=False)):
            scale = call.scales[place]
            if place == 0:
                self._provide(provision, scope | {"y": result.with_scale(scale)})
            if name:
                result = result.cast(half) if half and result.dtype is DType.F32 else result
                self.values[name] = _rounded(result, node.precision).with_scale(scale)
        calls = (*self._calls, call)
        self.traces[node.name] = NodeTrace(
            node.name, operator, node.inputs, node.outputs, attributes, provision, node.place, calls
        )

    def _inline(self, operator: Operator, inputs: list[Tensor | None], attributes: Mapping[str, Any]) -> Any:
        """An operator that a user's definition calls keeps its contract: requirements and error terms."""
        dtype, start = _typed(operator, inputs).dtype, self.builder.last_index
        self._require(operator, dtype, _scope(operator, inputs, attributes), None)
        with self.builder.inlining(None if operator.is_shipped else self._inline):
            given = operator.invoke(operator.define, inputs, attributes)
        results = list(given) if isinstance(given, list | tuple) else [given]
        terms = _inlined_terms(operator, dtype, _tensors(inputs))
        if not operator.is_shipped:
            results = [self._own(result, start) for result in results]
        elif terms and terms.slope is not None:
            moved = {unviewed(var_of(x))[0] for x in _tensors(inputs)}
            results = [x if unviewed(var_of(x))[0] in moved else self._own(x, start) for x in results]
        named = operator.by_name(inputs)
        sharing = [x for name in named if name in operator.scaled for x in _tensors(named[name])]
        shared = sharing[0].scale if sharing and operator.scaled != "own" else 1
        attributes = operator.attributes_for(dtype, attributes)
        self._calls.append(_call(operator, attributes, terms, inputs, results, shared))
        return type(given)(results) if isinstance(given, list | tuple) else results[0]

    def _own(self, result: Tensor, start: int) -> Tensor:
        """A contract speaks of its result alone, so no input and no other step may be the same var."""
        var = unviewed(var_of(result))[0]
        is_step = var.operands and var.prim not in VIEWS and not only_widens(var)
        if var.index > start and is_step and self.builder.unshare(var):
            return result
        return Tensor(self.builder, self.builder.copy(var_of(result)), declared_scale(result))

    def _require(
        self, operator: Operator, dtype: DType, scope: Mapping[str, Any], sources: Mapping[str, Any] | None
    ) -> None:
        """`sources` names the inputs' values. Those of an inlined operator have no names."""
        node = self.builder.node
        absent = {p.name for p in operator.inputs if scope[p.name] is None}
        for requirement in operator.contract.requires:
            expression = parse(requirement.that)
            if dtype not in requirement.dtypes or (expression.names & absent and not requirement.always):
                continue
            if claim := property_claim(expression):
                single = {p.name for p in operator.inputs if p.kind is not p.VAR_POSITIONAL} - absent
                if claim.source:
                    raise expression.error(
                        f"a contract cannot require {claim.kind}", "Require it in the spec."
                    )
                if claim.value not in single:
                    raise expression.error(f"{claim.value!r} is no single input of {operator.name}")
                if sources:
                    self.add_property(claim, requirement.that, sources[claim.value])
                else:
                    self.add_property(claim, requirement.that, claim.value, scope[claim.value])
                continue
            condition, subject = condition_of(expression, scope, self.builder)
            shown = {name: show_shape(x.shape) if isinstance(x, Tensor) else x for name, x in scope.items()}
            message = requirement.message.rstrip(".") or f"{operator.name} requires {requirement.that}"
            message, fix = (Template(text).safe_substitute(shown) for text in (message, requirement.fix))
            if isinstance(condition, Var):
                check = Check(Role.REQUIREMENT, requirement.code, node, condition, message, fix, subject)
                self.builder.checks.append(check)
            else:
                self.builder.require(
                    condition, requirement.code, message, fix, essential=requirement.essential
                )

    def _provide(self, provision: Provision, scope: Mapping[str, Any]) -> None:
        for fact in provision.facts:
            if fact.evidence.proves:
                condition, subject = condition_of(parse(fact.that), scope, self.builder)
                node = self.builder.node
                check = Check(
                    Role.FACT, "fact", node, condition, fact.that, "", subject, evidence=fact.evidence
                )
                self.builder.checks.append(check)


def _tensors(value: Tensor | Sequence[Tensor | None] | None) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else [x for x in value or () if x is not None]


def _typed(operator: Operator, inputs: Sequence[Tensor | None]) -> Tensor:
    named = operator.by_name(inputs)[operator.contract.typed_by or operator.inputs[0].name]
    if not (present := _tensors(named) or _tensors(inputs)):
        raise Error("bad-inputs", f"{operator.name} has no input.", "Give it at least one.")
    return present[0]


def _scope(
    operator: Operator, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]
) -> dict[str, Any]:
    firsts = {name: next(iter(_tensors(x)), None) for name, x in operator.by_name(inputs).items()}
    return {**firsts, **attributes}


def _call(
    operator: Operator,
    attributes: Mapping[str, Any],
    terms: Approximate | None,
    inputs: Sequence[Tensor | None],
    results: Sequence[Tensor],
    shared_scale: int,
) -> Call:
    return Call(
        operator,
        attributes,
        terms,
        tuple(None if x is None else var_of(x) for x in inputs),
        tuple(1 if x is None else x.scale for x in inputs),
        tuple(map(var_of, results)),
        tuple(declared_scale(x) or (shared_scale if x.dtype is DType.I64 else 1) for x in results),
    )


def _inlined_terms(operator: Operator, dtype: DType, inputs: Sequence[Tensor]) -> Approximate | None:
    """Inlined, a definition may meet dtypes for which its contract gives no bound: halves are not widened."""
    provision = operator.contract.provision(dtype)
    if provision and (operator.floats == "stored" or not any(x.dtype.is_half for x in inputs)):
        return provision.approximate
    stated = [other.approximate for other in operator.contract.provides if other.approximate]
    if any(terms.slope is not None or not operator.is_shipped for terms in stated):
        return Approximate(absolute=math.inf, slope=math.inf)
    return None


def _provision(node: Node, dtype: DType) -> Provision:
    contract = node.operator.contract
    provision = contract.provision(dtype)
    if provision is None:
        allowed = ", ".join(other for other in DType if contract.provision(other))
        raise Error(
            "type-mismatch", f"{node.operator.name} does not take {dtype}.", f"Cast to one of {allowed}."
        )
    return provision


def _may_round_constants(node: Node, provision: Provision, inputs: Sequence[Tensor]) -> bool:
    """Folded, such a result would pass for a stored constant, and its error would be lost."""
    if not all(var_of(x).data is not None and x.dtype.is_integer for x in inputs):
        return False
    terms = provision.approximate
    approximates = terms is not None and (terms.slope is not None or not node.operator.is_shipped)
    return approximates or any(x.scale != 1 for x in inputs)


def _half_type(node: Node, inputs: Sequence[Tensor], typed: Tensor) -> DType | None:
    floats = list(dict.fromkeys(x.dtype for x in inputs if x.dtype.is_float))
    if len(floats) > 1 and node.operator.floats == "widened":
        message = f"The inputs are {' and '.join(floats)}, and must have one float dtype."
        raise Error("type-mismatch", message, "Cast one of them.")
    dtype = typed.dtype if typed.dtype.is_float or not floats else floats[0]
    return dtype if dtype.is_half else None


def _shared_scale(node: Node, named: Mapping[str, Any]) -> int:
    """The scale that i64 results take unless the definition sets one."""
    if node.operator.scaled == "own":
        return 1
    sharing = [x for name in node.operator.scaled for x in _tensors(named[name])]
    if len(scales := {x.scale for x in sharing}) > 1:
        message = f"The inputs have scales {' and '.join(map(str, sorted(scales)))}, and must share one."
        raise Error("scale-mismatch", message, f"Apply rescale(x, {max(scales)}) to those of another scale.")
    for name in named.keys() - node.operator.scaled:
        if scaled := [x.scale for x in _tensors(named[name]) if x.scale != 1]:
            message = f"{node.operator.name} takes {name} at scale 1, not {scaled[0]}."
            raise Error("scale-mismatch", message, _UNSCALE)
    return sharing[0].scale if sharing else 1


def _rounded(x: Tensor, precision: DType | None) -> Tensor:
    if precision is None or not x.dtype.is_float or x.dtype is precision:
        return x
    source = var_of(x)
    while source.prim in VIEWS or source.prim is Prim.GATHER:
        source = source.operands[0]
    if source.prim is Prim.CAST and source.operands[0].dtype is precision:
        return x
    return x.cast(precision).cast(x.dtype)
