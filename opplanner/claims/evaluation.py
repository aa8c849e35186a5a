"""Lowers expressions to a condition on sizes, or to primitives in the program that they are about."""

import ast
import inspect
import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from opplanner.claims.properties import KINDS
from opplanner.claims.syntax import MAX_LENGTH, Expression
from opplanner.ir import Builder, DType, Hazard, Prim, Tensor, Var, as_real, pointwise, var_of
from opplanner.numerics.axes import axes_from, reduced_axes
from opplanner.shapes import AllOf, AnyOf, Compare, Size, SizeCondition, Sym
from opplanner.shapes.size import apply
from opplanner.support.errors import Error, did_you_mean

Axes = int | list[int] | None

_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def value_of(expression: Expression, scope: Mapping[str, Any], builder: Builder) -> Any:
    """A tensor, size, number, list or condition. `scope` holds tensors, sizes and attributes by name."""
    return Evaluator(expression, scope, builder).run()


def condition_of(
    expression: Expression, scope: Mapping[str, Any], builder: Builder
) -> tuple[Var | SizeCondition, Var | None]:
    """The condition, and the tensor whose element to show where it fails."""
    return Evaluator(expression, scope, builder).condition()


class Evaluator:
    """In machine numbers, as contracts are: their integers wrap like those of the operators."""

    def __init__(self, expression: Expression, scope: Mapping[str, Any], builder: Builder) -> None:
        self.expression, self.scope, self.builder = expression, scope, builder
        self.compared: list[Tensor] = []

    def condition(self) -> tuple[Var | SizeCondition, Var | None]:
        result = self.truth(self.run())
        if isinstance(result, bool):
            return AllOf(()) if result else AnyOf(()), None
        if not isinstance(result, Tensor):
            return result, None
        return var_of(result), next((var_of(x) for x in self.compared if x.shape == result.shape), None)

    def run(self) -> Any:
        with self.builder.excusing(*Hazard):
            try:
                return self.visit(self.expression.tree)
            except (TypeError, ArithmeticError, ValueError, AttributeError, IndexError):
                raise self.expression.error("an operand is of the wrong kind or out of range") from None

    def visit(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(name)
            case ast.List(items) | ast.Tuple(items):
                return [self.visit(item) for item in items]
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.visit(part) for part in (lower, upper, step)))
            case ast.Subscript(value, index):
                x, key = self.visit(value), self.visit(index)
                return self.subscript(x, tuple(key) if isinstance(index, ast.Tuple) else key)
            case ast.IfExp(test, body, orelse):
                return self.visit(body if operator.index(self.truth(self.visit(test))) else orelse)
            case ast.UnaryOp(ast.Not(), operand):
                return _negated(self.truth(self.visit(operand)))
            case ast.UnaryOp(sign, operand):
                return self.signed(self.visit(operand), isinstance(sign, ast.USub))
            case ast.BoolOp(sign, parts):
                return self.join(isinstance(sign, ast.And), (self.truth(self.visit(part)) for part in parts))
            case ast.BinOp(left, ast.Pow(), right):
                return self.power(self.visit(left), self.visit(right))
            case ast.BinOp(left, sign, right):
                return self.arithmetic(_ARITHMETIC[type(sign)], self.visit(left), self.visit(right))
            case ast.Compare(first, signs, others):
                pairs = pairwise(map(self.visit, [first, *others]))
                return self.join(
                    True, (self.compare(a, s, b) for s, (a, b) in zip(signs, pairs, strict=True))
                )
            case _:
                assert isinstance(node, ast.Call)
                return self.call(node)

    def subscript(self, x: Any, key: Any) -> Any:
        return x[key].with_scale(x.scale)

    def signed(self, x: Any, is_negated: bool) -> Any:
        return -number(x) if is_negated else number(x)

    def power(self, base: Any, exponent: Any) -> Any:
        return _power(number(base), exponent)

    def arithmetic(self, sign: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        return _modest(sign(*self.promoted(a, b, real=sign is operator.truediv)))

    def lookup(self, name: str) -> Any:
        if name not in self.scope:
            if name == "inf":
                return math.inf
            raise self.expression.error(f"{name!r} names no value or size", did_you_mean(name, self.scope))
        value = self.scope[name]
        if isinstance(value, Tensor) and value.dtype is not DType.BOOL and value.dtype.bits < 64:
            return value.cast(DType.F32 if value.dtype.is_float else DType.I64).with_scale(value.scale)
        return value

    def call(self, node: ast.Call) -> Any:
        name = ast.unparse(node.func)
        if name not in FUNCTIONS:
            raise self.expression.error(f"{name!r} is no function", did_you_mean(name, [*FUNCTIONS, *KINDS]))
        arguments = [self.visit(argument) for argument in node.args]
        keywords = {str(keyword.arg): self.visit(keyword.value) for keyword in node.keywords}
        signature = inspect.signature(FUNCTIONS[name])
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as mismatch:
            fix = f"Call it as {name}({', '.join(signature.parameters)})."
            raise self.expression.error(f"{name} {mismatch}", fix) from None
        return self.function(name, bound.arguments)

    def function(self, name: str, arguments: dict[str, Any]) -> Any:
        return FUNCTIONS[name](**arguments)

    def truth(self, value: Any) -> Any:
        if isinstance(value, bool | SizeCondition) or (
            isinstance(value, Tensor) and value.dtype is DType.BOOL
        ):
            return value
        raise self.expression.error("a condition is expected", "Compare it with something, as in x >= 1.")

    def join(self, every: bool, parts: Any) -> Any:
        open_parts = []
        for part in parts:
            if not isinstance(part, bool):
                open_parts.append(part)
            elif part != every:
                return part
        if any(isinstance(part, Tensor) for part in open_parts):
            return reduce(operator.and_ if every else operator.or_, map(self.as_tensor, open_parts))
        if len(open_parts) > 1:
            return (AllOf if every else AnyOf)(tuple(open_parts))
        return open_parts[0] if open_parts else every

    def as_tensor(self, condition: Tensor | SizeCondition) -> Any:
        if isinstance(condition, Tensor):
            return condition
        if isinstance(condition, Compare):
            left = self.scalar(condition.left)
            if condition.sign == "<=":
                return left <= condition.right
            return left == condition.right if condition.sign == "==" else left != condition.right
        return self.join(isinstance(condition, AllOf), map(self.as_tensor, condition.parts))

    def scalar(self, size: Size) -> Tensor:
        return Tensor(self.builder, self.builder.sizes(np.array(size, object)))

    def compare(self, a: Any, sign: ast.cmpop, b: Any) -> Any:
        if isinstance(sign, ast.NotEq):
            return _negated(self.compare(a, ast.Eq(), b))
        self.compared += [x for x in (a, b) if isinstance(x, Tensor)]
        if isinstance(sign, ast.Eq):
            return self.ordered(operator.eq, a, b)
        a, b = (b, a) if isinstance(sign, ast.Gt | ast.GtE) else (a, b)
        return self.ordered(operator.lt if isinstance(sign, ast.Lt | ast.Gt) else operator.le, a, b)

    def ordered(self, sign: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        """`sign` is <, <= or ==."""
        if sign is operator.eq and not any(isinstance(x, Tensor | Sym) for x in (a, b)):
            return a == b
        a, b = self.promoted(a, b)
        if isinstance(a, Sym) or isinstance(b, Sym):
            return Compare(a + int(sign is operator.lt), "==" if sign is operator.eq else "<=", b)
        return sign(a, b)

    def promoted(self, *operands: Any, real: bool = False) -> list[Any]:
        """Two numbers, two sizes, or two tensors of one dtype. `real` asks for floats."""
        values = [number(x) for x in operands]
        if not any(isinstance(x, Tensor | Sym) for x in values):
            return values
        numbers = [x for x in values if isinstance(x, int | float)]
        dtypes = {x.dtype for x in values if isinstance(x, Tensor)} or {DType.I64}
        dtype = dtypes.pop() if len(dtypes) == 1 else DType.F64
        whole = all(dtype.lowest <= x <= dtype.highest and x == int(x) for x in numbers)
        if not dtype.is_float and (real or not whole):
            dtype = DType.F64
        if dtype is DType.I64 and not any(isinstance(x, Tensor) for x in values):
            return [x if isinstance(x, Sym) else int(x) for x in values]
        return [x.cast(dtype) if isinstance(x, Tensor) else self.literal(x, dtype) for x in values]

    def literal(self, value: float | Sym, dtype: DType) -> Tensor:
        if dtype.is_float and not isinstance(value, Sym):
            with np.errstate(over="ignore"):
                return self.scalar(0).constant(np.array(value, dtype.numpy), dtype)
        return self.scalar(0).constant(value, dtype)


def number(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.cast(DType.I64) if value.dtype is DType.BOOL else value
    if not isinstance(value, int | float | Sym):
        raise TypeError
    return value


def _negated(condition: Any) -> Any:
    if isinstance(condition, bool):
        return not condition
    return ~condition if isinstance(condition, Tensor) else condition.negated()


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int | float):
        return (
            base**exponent
            if isinstance(base, int) and 0 <= exponent * (base.bit_length() - 1) <= 1024 and exponent <= 1024
            else math.pow(base, exponent)
        )
    if not 1 <= exponent <= 8:
        raise ValueError
    return reduce(lambda a, b: _modest(a * b), [base] * exponent)


def _modest(value: Any) -> Any:
    """Multiplied out, a short formula in sizes can be exponentially long."""
    if isinstance(value, Sym) and sum(len(a.key) for atoms, _ in value.terms for a in atoms) > MAX_LENGTH:
        raise Error("limit-exceeded", "A formula in sizes is too long once multiplied out.", "Simplify it.")
    return value


def _extreme(kind: Literal["min", "max"]) -> Callable[[Any, Any], Any]:
    def function(a: Any, b: Any) -> Any:
        a, b = sorted(map(number, (a, b)), key=lambda x: not isinstance(x, Tensor))
        if isinstance(a, Tensor):
            return pointwise(Prim(kind), a, b)
        if isinstance(a, Sym) or isinstance(b, Sym):
            return apply(kind, *(x if isinstance(x, Sym) else operator.index(x) for x in (a, b)))
        return min(a, b) if kind == "min" else max(a, b)

    return function


def _reduction(apply: Callable[[Tensor, Axes], Tensor]) -> Callable[..., Tensor]:
    def function(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        result = apply(number(x), axis)
        return result if keepdims else result.squeeze(axis)

    return function


def _pointwise(prim: Prim, of_number: Callable[[float], float]) -> Callable[[Any], Any]:
    return lambda x: pointwise(prim, as_real(x)) if isinstance(x, Tensor) else of_number(x)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": _reduction(Tensor.sum),
    "mean": _reduction(lambda x, axis: as_real(x).mean(axis)),
    "max": _reduction(Tensor.max),
    "min": _reduction(Tensor.min),
    "norm": _reduction(lambda x, axis: (as_real(x) * as_real(x)).sum(axis).sqrt()),
    "any": _reduction(lambda x, axis: x.cast(DType.BOOL).cast(DType.I64).max(axis) > 0),
    "all": _reduction(lambda x, axis: x.cast(DType.BOOL).cast(DType.I64).min(axis) > 0),
    "abs": lambda x: abs(number(x)),
    "minimum": _extreme("min"),
    "maximum": _extreme("max"),
    "sqrt": _pointwise(Prim.SQRT, math.sqrt),
    "exp": _pointwise(Prim.EXP, math.exp),
    "log": _pointwise(Prim.LOG, math.log),
    "f64": lambda x: number(x).cast(DType.F64) if isinstance(x, Tensor) else float(x),
    "is_finite": lambda x: abs(as_real(x)) < math.inf,
    "size": lambda x, axis=None: x.count(axis),
    "rank": lambda x: x.rank,
    "scale": lambda x: x.scale,
    "is_whole": lambda x: not x.dtype.is_float or pointwise(Prim.FLOOR, x) == x,
    "reshape": lambda x, shape: x.reshape(shape),
    "given": lambda x: x is not None,
    "axes_from": axes_from,
    "reduced_axes": reduced_axes,
}
