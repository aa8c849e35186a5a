"""A change to a graph, as text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node

_SIGNS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "matmul": "@",
    "less": "<",
    "equal": "==",
}
_ELEMENTS_SHOWN = 4
_LONGEST_INLINED = 30  # of a value that is read twice


@dataclass(frozen=True)
class Edit:
    """A change to one node, in words."""

    rewrite: str
    node: str
    place: str | None
    before: str
    after: str
    differs: str | None  # the condition under which the result differs; None where it is equal
    witness: str | None = None  # what an input that used to fail gives now


def formula(nodes: Sequence[Node], graph: NodeGraph) -> str:
    """Such as `y = log(softmax(x))`. The nodes come after those that they read."""
    reads = Counter(name for node in nodes for name in node.inputs)
    inlined: dict[str, tuple[str, bool]] = {}  # the text, and whether an operand of a sign needs brackets
    statements = []

    def operand(name: str, is_bracketed: bool) -> str:
        text, is_compound = inlined.get(name) or (_constant(name, graph), False)
        return f"({text})" if is_compound and is_bracketed else text

    for node in nodes:
        sign = _SIGNS.get(node.operator.name)
        operands = [operand(name, bool(sign) or node.operator.name == "negate") for name in node.inputs]
        text = f" {sign} ".join(operands) if sign else _call(node, operands)
        results = [name for name in node.outputs if name]
        uses = reads[results[0]] if len(results) == 1 else 0
        if uses == 1 or (uses and len(text) <= _LONGEST_INLINED):
            inlined[results[0]] = text, bool(sign)
        else:
            statements.append(f"{', '.join(results)} = {text}")
    return "; ".join(statements)


def _call(node: Node, operands: list[str]) -> str:
    while operands and operands[-1] == "None":
        operands.pop()
    if node.operator.name == "negate":
        return f"-{operands[0]}"
    fields = node.operator.attributes.model_fields
    settings = [f"{key}={value}" for key, value in node.attributes.items() if value != fields[key].default]
    return f"{node.operator.name}({', '.join([*operands, *settings])})"


def _constant(name: str, graph: NodeGraph) -> str:
    """A small one by its value."""
    constant = graph.constants.get(name)
    if constant is None or constant.array.size > _ELEMENTS_SHOWN or constant.scale != 1:
        return name or "None"
    numbers = ", ".join(str(number).removesuffix(".0") for number in constant.array.flat)
    return f"[{numbers}]" if constant.array.ndim else numbers
