"""What a rewrite's condition and replacement are handed."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from opplanner.graph.builder import Value, contents
from opplanner.graph.nodes import Node
from opplanner.ir import Array, DType, Program, Var
from opplanner.transforms.canonical import Term
from opplanner.transforms.draft import Draft
from opplanner.transforms.patterns import Bindings


class ProvedRanges(Protocol):
    """The part of the range analysis that conditions use. That analysis lies in a later layer."""

    def interval(self, var: Var) -> tuple[int | float, int | float] | None: ...
    def may_be_nan(self, var: Var) -> bool: ...
    def may_be_infinite(self, var: Var) -> bool: ...
    def may_be_tainted(self, var: Var) -> bool: ...


@dataclass(frozen=True)
class Facts:
    """What is known of the graph before it is rewritten."""

    program: Program
    ranges: ProvedRanges
    open_nodes: Collection[str] = frozenset()  # those with an obligation that is not proved

    def range(self, value: str) -> tuple[float, float]:
        var, ranges = self.program.values.get(value), self.ranges
        if var is None or var not in self._analysed:
            return -math.inf, math.inf
        is_finite = not (ranges.may_be_nan(var) or ranges.may_be_infinite(var) or ranges.may_be_tainted(var))
        return (ranges.interval(var) if is_finite else None) or (-math.inf, math.inf)

    @cached_property
    def _analysed(self) -> frozenset[Var]:
        return frozenset(self.program.vars)


class Match:
    """A name in the pattern is an attribute: `m.x` is a builder `Value`, and `m.axes` the setting found.

    Casts inside the match may leave its floats with several dtypes. They then all come in the widest.
    """

    node: Node  # the one that is replaced

    def __init__(self, node: Node, bound: Bindings, draft: Draft, facts: Facts | None) -> None:
        self.node = node
        self._bound, self._draft, self._facts = bound, draft, facts

    def __getattr__(self, name: str) -> Any:
        if name not in self._bound:
            raise AttributeError(f"The pattern has no {name}.")
        if not isinstance(found := self._bound[name], Term):
            return found
        x, types = Value(self._draft.builder, str(found.value)), self._draft.types
        if not types[x.name].dtype.is_float:
            return x
        dtypes = {types[str(y.value)].dtype for y in self._bound.values() if isinstance(y, Term)}
        floats = [dtype for dtype in dtypes if dtype.is_float]
        return self.cast(x, next((wide for wide in floats if all(map(wide.holds, floats))), DType.F32))

    def term(self, name: str) -> Term:
        """How the value that the pattern calls `name` is computed."""
        found: Term = self._bound[name]
        return found

    @property
    def inputs(self) -> list[Value | None]:
        """Those of the node, as it reads them."""
        return [Value(self._draft.builder, name) if name else None for name in self.node.inputs]

    @property
    def dtype(self) -> DType | None:
        """Of the node's first result. None where only a run can tell its shape: builder code fails there."""
        result = self._draft.types.get(next(filter(None, self.node.outputs), ""))
        return None if result is None else result.dtype

    @property
    def is_open(self) -> bool:
        """Whether the node has an obligation that is not proved."""
        return self._facts is not None and self.node.name in self._facts.open_nodes

    def range(self, x: Value | None = None) -> tuple[float, float]:
        """Proved of a value of the original graph, or else of the node's result; in stored units.

        It is (-inf, inf) unless the value is proved finite, with no open hazard behind it.
        """
        name = self.node.outputs[0] if x is None else x.name
        if x is not None and (source := self._draft.cast_from.get(name)):
            name = source if DType(x.dtype).holds(self._draft.types[source].dtype) else name
        return self._facts.range(name) if self._facts else (-math.inf, math.inf)

    def constant(self, value: Any, dtype: str | None = None, *, scale: int = 1) -> Value:
        return self._draft.constant(value, dtype, scale)

    def stored(self, x: Value) -> Array | None:
        """The array, if `x` is a constant."""
        constant = contents(self._draft.builder).constants.get(x.name)
        return None if constant is None else constant.array

    def converted(self, x: Value) -> Value:
        """`x` as an earlier replacement gave it, before it was cast back. A cast that nothing reads goes."""
        return self._draft.converted.get(x.name, x)

    def cast(self, x: Value, dtype: str) -> Value:
        """A cast that all replacements share, and none if `x` has that dtype."""
        return self._draft.cast(x, dtype)

    def applied_to(self, *inputs: Any) -> Any:
        """The node's operator, with its attributes, on other inputs."""
        return self._draft.builder._apply(self.node.operator, inputs, self.node.attributes, None)
