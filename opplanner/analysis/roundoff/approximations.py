"""Where an operator's primitives, even in real arithmetic, are not its equation."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opplanner.analysis.ranges import analyze
from opplanner.analysis.roundoff.state import ErrorState, Rounding
from opplanner.claims.contracts import Approximate
from opplanner.claims.evaluation import value_of
from opplanner.claims.stated import stated_condition
from opplanner.claims.syntax import Expression, parse
from opplanner.ir import Builder, Check, DType, Prim, Program, Range, Role, Tensor, Var, var_of
from opplanner.ir.folding import MAX_FOLDED
from opplanner.ir.primitives import unviewed
from opplanner.ir.program import Call, needed_for
from opplanner.numerics.rounding import SLACK, spacing, underflow, unit_roundoff
from opplanner.shapes import Bounds, Sym
from opplanner.support.errors import Error


@dataclass(frozen=True)
class CallResult:
    """One result of a call, before any rounding to half precision around the definition."""

    node: str
    call: Call
    place: int  # among the call's results
    var: Var
    views: tuple[Var, ...]  # from the call's result back to `var`: a consumer may merge them with its own

    @property
    def scale(self) -> int:
        return self.call.scales[self.place]

    @property
    def gain(self) -> float:
        """The most that the result moves for a unit change of the first input, both in stored units."""
        terms = self.call.approximate
        slope = (
            terms.slope if terms and isinstance(terms.slope, int | float) and terms.slope >= 0 else math.inf
        )
        return slope * self.scale / self.call.input_scales[0]


@dataclass(frozen=True)
class Approximation(CallResult):
    """A result that only its contract's bound relates to the equation."""

    assumptions: Sequence[tuple[Expression, Mapping[str, tuple[Var, int]]]] = ()  # each name's var and scale

    @property
    def terms(self) -> Approximate:
        terms: Approximate = self.call.approximate
        return terms

    def rounding(self, out: ErrorState, given: Iterable[ErrorState], bounds: Bounds) -> Rounding:
        """The contract's bound, for these inputs and this result."""
        dtype, ulp = out.var.dtype, self.terms.ulp
        absolute = self._largest(self.terms.absolute, out, given, bounds)
        if not (absolute >= 0 and ulp >= 0):
            return Rounding(math.inf, math.inf)
        if not (ulp and dtype.is_float):
            return Rounding(absolute + ulp, absolute + ulp)
        floor, relative = absolute + 2 * ulp * underflow(dtype), 2 * ulp * unit_roundoff(dtype)
        size = (out.size + floor) / (1 - relative) if relative < 0.5 else math.inf
        return Rounding((absolute + ulp * spacing(size, dtype)) * SLACK, floor, relative)

    def gain_at(self, out: ErrorState, given: Iterable[ErrorState], bounds: Bounds) -> float:
        """The `gain` of a slope that may depend on the inputs."""
        if not isinstance(self.terms.slope, str):
            return self.gain
        slope = self._largest(self.terms.slope, out, given, bounds)
        return slope * SLACK * self.scale / self.call.input_scales[0] if slope >= 0 else math.inf

    def _largest(
        self, stated: float | str, out: ErrorState, given: Iterable[ErrorState], bounds: Bounds
    ) -> float:
        """The largest value of one of the contract's expressions."""
        if not isinstance(stated, str):
            return stated
        named_vars = (*filter(None, self.call.inputs), self.var)
        ranges = dict(zip(named_vars, map(_range, (*given, out)), strict=True))
        builder = Builder(Bounds(bounds.ranges))
        declared: dict[str, tuple[Var, Range]] = {}

        def stand_in(var: Var, scale: int) -> Tensor:
            name = str(len(declared))
            declared[name] = builder.emit(Prim.INPUT, (), var.dtype, var.shape, name=name), ranges[var]
            return Tensor(builder, declared[name][0], scale)

        scaled = zip(self.call.inputs, self.call.input_scales, strict=True)
        operands = [stand_in(x, scale) if x else None for x, scale in scaled]
        named = self.call.operator.by_name(operands)
        scope = {name: next(iter(x), None) if isinstance(x, list) else x for name, x in named.items()}
        scope |= {**self.call.attributes, "y": stand_in(self.var, self.scale)}
        try:
            value = value_of(parse(stated), scope, builder)
        except Error:  # it needs a constant size where this graph has a named one
            return math.inf
        if not isinstance(value, Tensor):
            return float(bounds.interval(value)[1] if isinstance(value, Sym) else value)
        inputs = {name: var for name, (var, _) in declared.items()}
        limits = {name: limit for name, (_, limit) in declared.items()}
        assumed = list(self._assumed(dict(zip(self.call.inputs, operands, strict=True)), builder, limits))
        checks = tuple(Check(Role.ASSUMPTION, "outside-domain", self.node, x, "", "") for x in assumed)
        steps = needed_for([var_of(value), *inputs.values(), *assumed])
        found = analyze(Program(steps, inputs, {}, limits, builder.bounds, checks))
        interval = found.interval(var_of(value))
        finite = not (found.may_be_infinite(var_of(value)) or found.may_be_nan(var_of(value)))
        return float(interval[1]) if interval and finite else math.inf

    def _assumed(
        self, stand_ins: Mapping[Var | None, Tensor | None], builder: Builder, limits: Mapping[str, Range]
    ) -> Iterator[Var]:
        """What the domain says of the call's inputs alone, such as a floor under their variance."""
        for expression, named in self.assumptions:
            scope = {name: stand_ins.get(var) for name, (var, _) in named.items()}
            if all((x := scope[name]) is not None and x.scale == scale for name, (_, scale) in named.items()):
                condition = stated_condition(expression, scope, builder, limits, is_assumed=True)[0]
                if isinstance(condition, Var):
                    yield condition


class RealSemantics:
    """Where a program's real-number result is not simply that of its primitives."""

    def __init__(self, program: Program) -> None:
        results = [
            CallResult(node.name, call, place, *unviewed(var))
            for node in program.nodes.values()
            for call in node.calls
            for place, var in enumerate(call.results)
        ]
        stated = [parse(x.text) for x in program.checks if x.role is Role.ASSUMPTION and x.text]
        assumptions = [
            (
                expression,
                {name: (program.values[name], program.scales.get(name, 1)) for name in expression.names},
            )
            for expression in stated
            if expression.names and all(name in program.values for name in expression.names)
        ]
        self.approximations = {
            x.var: Approximation(**vars(x), assumptions=assumptions) for x in results if _approximates(x)
        }
        # Exact or Approximate, only a user's word ties these to their equations.
        self.assumed = {x.var: x for x in results if not x.call.operator.is_shipped}
        self.rounded_constants = _rounded_constants(program)
        self.truncations = {x.var for x in results if _truncates(x)} - self.approximations.keys()

    def node_of(self, var: Var) -> str:
        return self.approximations[var].node if var in self.approximations else var.node


def _approximates(result: CallResult) -> bool:
    call = result.call
    if call.approximate is None or not call.operator.is_shipped:
        return call.approximate is not None
    return call.approximate.slope is not None and not _is_only_moved(result)


def _truncates(result: CallResult) -> bool:
    """Whether it drops a fraction. Plain integers do so by their equation; scaled ones stand for reals."""
    var, call = result.var, result.call
    if max(*call.input_scales, *call.scales, 1) == 1 or not var.dtype.is_integer or _is_only_moved(result):
        return False
    from_float = var.prim is Prim.CAST and var.operands[0].dtype.is_float
    return var.node == result.node and (from_float or var.prim in (Prim.DIV, Prim.FLOOR_DIV))


def _is_only_moved(result: CallResult) -> bool:
    return any(result.var is unviewed(var)[0] for var in result.call.inputs if var)


def _rounded_constants(program: Program) -> set[Var]:
    """Numbers in definitions, such as 1/3, that are neither short nor among those that the graph stores."""
    stored = set(program.values.values())
    suspects = {
        var: long
        for var in program.vars
        if var.prim is Prim.CONSTANT and var.dtype in (DType.F32, DType.F64)
        if var not in stored and var.array.size <= MAX_FOLDED
        if (long := {x for x in var.array.ravel().tolist() if not _is_short(x, var.dtype)})
    }
    if not suspects:
        return set()
    numbers = set(_stored_numbers(program, stored))
    with np.errstate(over="ignore"):
        numbers |= {float(np.float32(number)) for number in numbers}
    return {var for var, long in suspects.items() if long - numbers}


def _range(x: ErrorState) -> Range:
    dtype = x.var.dtype
    if dtype.is_float:
        return Range(x.lo, x.hi)
    return Range(max(int(x.lo), dtype.lowest), min(int(x.hi), dtype.highest))


def _is_short(number: float, dtype: DType) -> bool:
    if not abs(number) < DType.F32.highest or (number == int(number) and abs(number) <= 2**dtype.precision):
        return True
    return math.ldexp(math.frexp(number)[0], dtype.precision // 2).is_integer()


def _stored_numbers(program: Program, stored: set[Var]) -> Iterator[float]:
    arrays: list[Any] = [var.array for var in stored if var.prim is Prim.CONSTANT and var.dtype.is_float]
    for node in program.nodes.values():
        arrays += [x for x in node.attributes.values() if isinstance(x, float)]
    for array in map(np.asarray, arrays):
        if array.size <= MAX_FOLDED:
            yield from array.astype(np.float64).ravel().tolist()
