"""Lowers a user's claim or assumption, in which integers are whole numbers of any size."""

import math
import operator
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from opplanner.claims.evaluation import FUNCTIONS, Evaluator, number
from opplanner.claims.syntax import Expression
from opplanner.claims.whole_numbers import Binary, Whole, WholeNumbers, Wide
from opplanner.ir import Builder, DType, Prim, Range, Tensor, Var, var_of
from opplanner.shapes import MAX_ELEMENTS, SizeCondition, Sym

_OF_REALS = ("mean", "norm", "sqrt", "exp", "log", "is_finite", "f64")
_OF_TYPES = ("size", "rank", "scale", "is_whole", "given")
_MIRRORED: dict[Binary, Binary] = {operator.lt: operator.gt, operator.le: operator.ge}


def stated_condition(
    expression: Expression,
    scope: Mapping[str, Any],
    builder: Builder,
    ranges: Mapping[str, Range],
    *,
    is_assumed: bool,
) -> tuple[Var | SizeCondition, Var | None, tuple[Var, ...]]:
    """As `condition_of`, for inputs in `ranges`, and the provisos without which it counts as not met."""
    numbers = WholeNumbers(ranges, is_assumed)
    return *_Stated(expression, scope, builder, numbers).condition(), tuple(map(var_of, numbers.provisos))


class _Stated(Evaluator):
    def __init__(
        self, expression: Expression, scope: Mapping[str, Any], builder: Builder, numbers: WholeNumbers
    ) -> None:
        super().__init__(expression, scope, builder)
        self.numbers = numbers

    def run(self) -> Any:
        result = self.truth(super().run())
        return self.join(True, [result, *map(FUNCTIONS["all"], self.numbers.provisos)])

    def subscript(self, x: Any, key: Any) -> Any:
        return x.map(lambda part: part[key]) if isinstance(x, Wide) else super().subscript(x, key)

    def signed(self, x: Any, is_negated: bool) -> Any:
        if not _is_integer_tensor(x):
            return super().signed(x, is_negated)
        return self.numbers.negated(self.whole(x)) if is_negated else self.whole(x)

    def arithmetic(self, sign: Binary, a: Any, b: Any) -> Any:
        if sign is operator.truediv or not _are_whole(a, b):
            return super().arithmetic(sign, self.real(a), self.real(b))
        step = self.numbers.divided if sign in (operator.floordiv, operator.mod) else self.numbers.arithmetic
        return step(sign, self.whole(a), self.whole(b))

    def power(self, base: Any, exponent: Any) -> Any:
        if _is_integer_tensor(base) and 1 <= exponent <= 8:
            return reduce(partial(self.arithmetic, operator.mul), [self.whole(base)] * exponent)
        return super().power(base, exponent)

    def ordered(self, sign: Binary, a: Any, b: Any) -> Any:
        if _is_integer_tensor(b) and not _is_integer_tensor(a):
            sign, a, b = _MIRRORED.get(sign, sign), b, a
        if not _is_integer_tensor(a):
            return super().ordered(sign, a, b)
        a = self.whole(a)
        if isinstance(b, Tensor) and b.dtype.is_float:
            return self.numbers.compare_with_floats(sign, a, b.cast(DType.F64))
        if isinstance(b, int | float):
            return self.against_number(sign, a, b)
        return self.numbers.compare(sign, a, self.whole(b))

    def against_number(self, sign: Binary, x: Whole, limit: float) -> Any:
        like = x.plain if isinstance(x, Wide) else x
        is_beyond = isinstance(x, Tensor) and not x.dtype.lowest <= limit <= x.dtype.highest
        if is_beyond or not abs(limit) < math.inf or (sign is operator.eq and limit % 1):
            always = like <= like.dtype.highest  # keeps the shape, and any taint
            return always if sign(0, limit) else ~always
        limit = math.floor(limit) if sign in (operator.le, operator.gt) else math.ceil(limit)
        return sign(x, limit) if isinstance(x, Tensor) else self.numbers.compare(sign, x, self.whole(limit))

    def function(self, name: str, arguments: dict[str, Any]) -> Any:
        first, *rest = arguments.values()
        numbers, apply = self.numbers, FUNCTIONS[name]
        if name in ("minimum", "maximum"):
            if _are_whole(first, *rest):
                return numbers.extreme(Prim(name[:3]), self.whole(first), self.whole(*rest))
            return apply(self.real(first), self.real(*rest))
        if not _is_integer_tensor(first):
            return apply(**arguments)
        options = dict(list(arguments.items())[1:])
        if name == "abs":
            return numbers.absolute(self.whole(first))
        if name == "sum":
            count = (first.plain if isinstance(first, Wide) else first).count(options.get("axis"))
            most = min(max(self.builder.bounds.interval(count)[1], 1), MAX_ELEMENTS)
            return numbers.total(self.whole(first), partial(apply, **options), most)
        if isinstance(first, Wide):
            if name == "reshape":
                return first.map(partial(apply, **options))
            if name in ("any", "all"):
                first = ~self.against_number(operator.eq, first, 0)
            elif name in _OF_REALS:
                first = numbers.real(first)
            else:
                first = first.plain if name in _OF_TYPES else numbers.fitted(first)
        return apply(first, **options)

    def promoted(self, *operands: Any, real: bool = False) -> list[Any]:
        """A number that f32 would turn into 0 or infinity is met in f64."""
        if any(isinstance(x, int | float) and _is_lost_in_f32(x) for x in operands):
            operands = tuple(x.cast(DType.F64) if isinstance(x, Tensor) else x for x in operands)
        if not real and all(isinstance(x, int | Sym) for x in operands):
            return [x if isinstance(x, Sym) else int(x) for x in operands]
        return super().promoted(*operands, real=real)

    def whole(self, x: Any) -> Whole:
        if isinstance(x, Wide):
            return x
        if isinstance(x := number(x), Tensor):
            return x
        return self.scalar(x) if isinstance(x, Sym) else self.numbers.constant(self.scalar(0), int(x))

    def real(self, x: Any) -> Any:
        return self.numbers.real(x) if isinstance(x, Wide) else x


def _is_integer_tensor(x: Any) -> bool:
    return isinstance(x, Wide) or (isinstance(x, Tensor) and not x.dtype.is_float)


def _are_whole(*operands: Any) -> bool:
    """Whether there is a tensor among them, and no fraction or float tensor."""
    others = [x for x in operands if not _is_integer_tensor(x)]
    return len(others) < len(operands) and all(
        isinstance(x, int | Sym) or (isinstance(x, float) and x.is_integer()) for x in others
    )


def _is_lost_in_f32(x: float) -> bool:
    with np.errstate(over="ignore"):
        return 0 < abs(x) < math.inf and not 0 < abs(np.float32(x)) < math.inf
