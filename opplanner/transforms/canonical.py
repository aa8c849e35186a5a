"""The canonical form that patterns are matched on, in which spellings of one real function look alike.

Float arithmetic has four operators: `a - b` is `a + neg(b)`, and `a / b` is `a * inv(b)`. Casts between
floats vanish. A reduction's axes are a list counted from the end, whether an attribute or an input gave them.
Sums and products are not regrouped: `(a + b) + c` differs from `a + (b + c)`.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Node
from opplanner.ir import NeedsValue, Tensor
from opplanner.numerics.axes import reduced_axes

COMMUTATIVE = frozenset({"+", "*", "minimum", "maximum", "equal", "logical_and", "logical_or", "logical_xor"})
_WHOLE_REDUCTIONS = {"sum_all": "reduce_sum", "mean_all": "reduce_mean", "max_all": "reduce_max"}


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    key: int  # the value number: terms that share it are equal in real arithmetic
    operator: str = ""  # none for a leaf
    operands: tuple[Term | None, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    number: Fraction | None = None  # of a constant with one element
    value: str | None = None  # the name that it has, if any: in a graph, the `neg(b)` of `a - b` has none


class Terms:
    """Makes terms in canonical form, for a graph and for a pattern alike."""

    def __init__(self) -> None:
        self._keys: dict[Hashable, int] = {}

    def leaf(self, name: str) -> Term:
        return Term(self._key(name), value=name)

    def number(self, number: Fraction) -> Term:
        return Term(self._key(number), number=number)

    def plain(self, operator: str, *operands: Term | None, **attributes: Any) -> Term:
        keys = [-1 if x is None else x.key for x in operands]
        ordered = sorted(keys) if operator in COMMUTATIVE else keys
        key = self._key((operator, *ordered, repr(sorted(attributes.items()))))
        return Term(key, operator, operands, attributes)

    def on_floats(self, operator: str, operands: Sequence[Term | None], given: Mapping[str, Any]) -> Term:
        match operator, *operands:
            case "add", Term() as a, Term() as b:
                return self._sum(a, b)
            case "subtract", Term() as a, Term() as b:
                return self._sum(a, self._inverse("neg", b))
            case "multiply", Term() as a, Term() as b:
                return self._product(a, b)
            case "divide", Term() as a, Term() as b:
                return self._product(a, self._inverse("inv", b))
            case "negate", Term() as x:
                return self._inverse("neg", x)
            case "reciprocal", Term() as x:
                return self._inverse("inv", x)
            case "power", Term() as x, Term(number=Fraction() as power) if abs(power) in (0.5, 1, 2):
                x = (
                    self._product(x, x)
                    if abs(power) == 2
                    else x
                    if abs(power) == 1
                    else self.plain("sqrt", x)
                )
                return x if power > 0 else self._inverse("inv", x)
            case "reduce_sum_square", Term() as x:
                return self.plain("reduce_sum", self._product(x, x), **given)
            case "reduce_l1", Term() as x:
                return self.plain("reduce_sum", self.plain("abs", x), **given)
            case "reduce_l2", _:
                return self.plain("sqrt", self.on_floats("reduce_sum_square", operands, given))
            case "reduce_log_sum", Term() as x:
                return self.plain("log", self.plain("reduce_sum", x, **given))
        return self.plain(operator, *operands, **given)

    def _sum(self, a: Term, b: Term) -> Term:
        return a if b.number == 0 else b if a.number == 0 else self.plain("+", a, b)

    def _product(self, a: Term, b: Term) -> Term:
        for x, factor in ((a, b), (b, a)):
            if factor.number in (1, -1):
                return x if factor.number == 1 else self._inverse("neg", x)
        return self.plain("*", a, b)

    def _inverse(self, operator: str, x: Term) -> Term:
        if x.operator == operator and x.operands[0]:
            return x.operands[0]
        if x.number:
            number = -x.number if operator == "neg" else 1 / x.number
            return Term(self._key(number), operator, (x,), number=number)
        return self.plain(operator, x)

    def _key(self, identity: Hashable) -> int:
        return self._keys.setdefault(identity, len(self._keys))


def canonical_form(graph: NodeGraph, nodes: Iterable[Node], types: Mapping[str, Tensor]) -> dict[str, Term]:
    """The term of each value. `nodes` come after those that they read."""
    terms = Terms()
    found = {name: terms.leaf(name) for name in graph.inputs}
    for name, constant in graph.constants.items():
        number = _number(constant)
        found[name] = terms.leaf(name) if number is None else replace(terms.number(number), value=name)
    for node in nodes:
        found |= {name: terms.leaf(name) for name in node.outputs if name}
        is_single = node.outputs and node.outputs[0] in types and not any(node.outputs[1:])
        if is_single and (term := _term(terms, node, [found.get(x) for x in node.inputs], types)):
            found[node.outputs[0]] = replace(term, value=node.outputs[0])
    return found


def _number(constant: Constant) -> Fraction | None:
    if constant.array.size != 1 or not math.isfinite(element := constant.array.item()):
        return None
    return Fraction(element) / constant.scale


def _term(terms: Terms, node: Node, operands: list[Term | None], types: Mapping[str, Tensor]) -> Term | None:
    """None where patterns are not to look inside."""
    operator, attributes = node.operator.name, dict(node.attributes)
    while operands and operands[-1] is None:
        operands.pop()
    if not operands or operands[0] is None:
        return None
    first, result = types[node.inputs[0]], types[node.outputs[0]]
    if operator == "identity" or (
        operator in ("cast", "cast_like")
        and result.dtype.is_float
        and (first.dtype.is_float or operands[0].number is not None)
    ):
        return operands[0]
    ranks = [types[x.value].rank for x in operands if x and x.value and x.number is None]
    numbers = [types[x.value].rank for x in operands if x and x.value and x.number is not None]
    if ranks and numbers and max(ranks) < result.rank <= max(numbers):
        return None  # the number adds axes, which a match would lose

    if operator in _WHOLE_REDUCTIONS:
        operator, attributes = _WHOLE_REDUCTIONS[operator], {"axes": None, "keepdims": True}
    if "axes" in attributes and operator.startswith("reduce_"):
        if not (axes := _axes(node, types)):
            return None
        operands, attributes["axes"] = operands[:1], axes
        attributes.pop("noop_with_empty_axes", None)
    elif operator == "transpose" and attributes["perm"] is None:
        attributes["perm"] = list(reversed(range(first.rank)))
    elif "axis" in attributes and node.operator.signature.parameters["axis"].default == -1:
        attributes["axis"] -= first.rank * (attributes["axis"] >= 0)
    if result.dtype.is_float:
        return terms.on_floats(operator, operands, for_floats(attributes))
    return terms.plain(operator, *operands, **attributes)


def _axes(node: Node, types: Mapping[str, Tensor]) -> list[int]:
    """Counted from the end, they mean the same on both sides of a broadcast."""
    x, *rest = (types[name] for name in node.inputs if name)
    axes, is_noop = node.attributes.get("axes"), node.attributes.get("noop_with_empty_axes", False)
    try:
        return sorted({axis - x.rank for axis in reduced_axes(x, axes, is_noop, *rest)})
    except NeedsValue:
        return []


def for_floats(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Without the scale of a fixed-point result, which means nothing to a float one."""
    return {key: x for key, x in attributes.items() if not (key == "scale" and isinstance(x, int))}
