"""Random operands and single primitives, and ways to miss a pattern narrowly."""

import math

import numpy as np
from testkit.corners import corner_number
from testkit.sketch import Sketch

from opplanner.ir import (
    DType,
    Prim,
    accumulator,
    bounds_of,
    concat,
    gathered,
    pointwise,
    reduce_along,
    sliced,
    where,
    windowed,
)
from opplanner.ir.primitives import ELEMENTARY, OPERAND_DTYPES, POINTWISE

F32, F64, I64, BOOL = DType.F32, DType.F64, DType.I64, DType.BOOL
UNARY = [prim for prim in Prim if prim in POINTWISE - ELEMENTARY - {Prim.CAST} and prim.arity == 1]
UNARY += sorted(prim for prim in ELEMENTARY if prim.arity == 1)
BINARY = sorted(prim for prim in POINTWISE if prim.arity == 2)


class RandomSteps:
    def __init__(self, rng):
        self.rng = rng
        self.sketch = Sketch(
            **{name: (rng.choice([0, 1, 1, 1, 2]), rng.choice([3, 4, 40, 2**40])) for name in "nm"}
        )
        side = rng.choice([2, 3, 4, "n"])
        self.shape = rng.choice(
            [[side, side], [side, side], [2, side], ["m", side], [side], [2, side, side], [1, 20]]
        )
        self.pool = []

    # Operands.

    def new_input(self, dtype, ends=None, shape=None):
        rng = self.rng
        if ends is None:
            ends = sorted(corner_number(rng, dtype) for _ in range(2))
            top = max(map(abs, ends))
            ends = rng.choice(
                [ends, ends, (0, top), (-top, top) if dtype.is_signed else ends, (0, 1), (None, None)]
            )
            ends = (-9, 9) if dtype.is_signed and rng.random() < 0.2 else ends
            ends = [x if x is None else min(x, dtype.highest) for x in ends]
        shape = shape or [size if rng.random() < 0.93 else 1 for size in self.shape]
        finite = not dtype.is_float or rng.random() < 0.9
        self.pool.append(self.sketch.input(f"x{len(self.sketch.inputs)}", shape, *ends, dtype, finite))
        return self.pool[-1]

    def any(self):
        return self.pool[-1] if self.rng.random() < 0.5 else self.rng.choice(self.pool)

    def number(self):
        x = self.any()
        return x.cast(F32) if x.dtype.is_half else x.cast(I64) if x.dtype is BOOL else x

    def real(self):
        x = self.any()
        x = x if x.dtype is F64 else x.cast(F32)
        return x if x.rank else x.reshape([1])

    def constant(self, like, shape=None):
        rng, dtype = self.rng, like.dtype
        if shape is None:
            shape = [s if isinstance(s, int) and rng.random() < 0.3 else 1 for s in like.shape]
        wild = rng.random() < 0.4
        numbers = [
            corner_number(rng, dtype) if wild or not dtype.is_float else rng.gauss(0, 2)
            for _ in range(math.prod(shape))
        ]
        if dtype.is_float and numbers and rng.random() < 0.08:
            numbers[0] = rng.choice([math.inf, -math.inf, -math.inf, math.nan])
        return self.sketch.constant(np.array(numbers, dtype.numpy).reshape(shape), dtype)

    def partner(self, x):
        others = [y for y in self.pool if y.shape == x.shape]
        return (
            self.rng.choice(others).cast(x.dtype) if others and self.rng.random() < 0.6 else self.constant(x)
        )

    def axis(self, x):
        return self.rng.choice([x.rank - 1, self.rng.randrange(max(x.rank, 1))])

    def epsilon(self):
        return self.rng.choice([0, 1e-45, 1e-40, 1e-30, 1e-12, 1e-7, 1e-5, 1e-5, 1, -1e-5])

    def nearly(self, x):
        """Mostly `x`. Otherwise the same in other words, or something that only looks like it."""
        rng = self.rng
        self.sketch.node()
        if rng.random() < 0.7:
            return x
        other_spellings = [
            lambda: x.cast(rng.choice([DType.F16, DType.BF16, F32, F64])).cast(x.dtype),
            lambda: x.unsqueeze([0]).squeeze([0]) * 1,
            lambda: x * rng.choice([2, 3, -1, 0.5, 1e-20, 1e20] if x.dtype.is_float else [2, 1]),
            lambda: x + self.constant(x),
            lambda: self.partner(x).broadcast(x.shape),
            lambda: x.transpose(range(x.rank)[::-1]) if x.shape == x.shape[::-1] else x,
            lambda: sliced(x, -1, x.shape[-1] - 1, x.shape[-1], -1) if x.rank else x,
            lambda: where(self.condition(x), x, 0),
            lambda: abs(x),
            lambda: x.maximum(self.constant(x)),
        ]
        return rng.choice(other_spellings + other_spellings[:1] * 3)()

    def reduced(self, x, method, axis):
        rng = self.rng
        axes = rng.choice([axis] * 8 + [self.axis(x), None, {0, axis}])
        result = getattr(self.nearly(x), method)(axes)
        return self.nearly(result.squeeze(axes) if rng.random() < 0.1 else result)

    def condition(self, x):
        rng = self.rng
        bound = rng.choice([x.constant(0), x.constant(0), self.partner(x)])
        side = rng.choice([x, x, x, abs(x), x * x, x - self.partner(x), self.partner(x)])
        test = rng.choice(
            [side < bound, side <= bound, side > bound, side >= bound, side == bound, side.cast(BOOL)]
        )
        if rng.random() < 0.25:
            test = rng.choice([test.__and__, test.__or__])(self.condition(x))
        return ~test if rng.random() < 0.3 else test

    def divided(self, a, b):
        a, b = self.nearly(a), self.nearly(b)
        forms = [
            lambda: a / b,
            lambda: a / b,
            lambda: a * self.nearly(1 / b),
            lambda: a * pointwise(Prim.POW, b, -1),
        ]
        return self.nearly(self.rng.choice(forms)())

    def floored(self, x):
        return self.nearly(self.rng.choice([x.__add__, x.maximum])(self.epsilon()))

    def square(self, x):
        return (
            pointwise(Prim.POW, x, 2) if x.dtype is F32 and self.rng.random() < 0.15 else x * self.nearly(x)
        )

    # Single primitives.

    def unary(self, x=None):
        x = self.number() if x is None else x
        return pointwise(self.rng.choice([prim for prim in UNARY if x.dtype in OPERAND_DTYPES[prim]]), x)

    def binary(self, x=None):
        x = self.number() if x is None else x
        prims = [prim for prim in BINARY if x.dtype in OPERAND_DTYPES[prim]] + [
            Prim.ADD,
            Prim.SUB,
            Prim.MUL,
            Prim.DIV,
        ]
        a, b = self.rng.sample([x, self.partner(x)], 2)
        return pointwise(self.rng.choice(prims), a, b)

    def cast(self):
        return self.any().cast(self.rng.choice(list(DType)))

    def reduction(self):
        x = self.number()
        prim = self.rng.choice([Prim.REDUCE_PROD, Prim.REDUCE_M2, None, None, None, None])
        if prim:
            total = reduce_along(prim, accumulator(x), self.axis(x))
            return (total / bounds_of(x).maximum(x.count(self.axis(x)) - self.rng.randrange(2), 1)).cast(
                x.dtype
            )
        return getattr(x, self.rng.choice(["sum", "mean", "max", "min", "cumsum"]))(self.axis(x))

    def matmul(self, x=None):
        rng = self.rng
        x = self.number() if x is None else x
        x = x.cast(F32) if x.dtype.is_float else x.cast(rng.choice([I64, DType.I32]))
        x = x if x.rank > 1 else x.reshape([1, x.count()])
        form = rng.randrange(4)
        if form == 0 and isinstance(x.shape[-2], int):
            return self.constant(x, [3, x.shape[-2]]) @ x
        if form < 3 and isinstance(x.shape[-1], int):
            weights = self.constant(x, [x.shape[-1], 3])
            return x @ (weights.cast(DType.F16).cast(x.dtype) if rng.random() < 0.2 else weights)
        other = rng.choice([x, self.partner(x).broadcast(x.shape)])
        return x @ (other.move_axis(-1, -2) if x.shape[-1] != x.shape[-2] or rng.random() < 0.6 else other)

    def view(self, x=None):
        rng = self.rng
        x = self.any() if x is None else x
        axis = x.axis(self.axis(x))
        size, bounds = x.shape[axis], bounds_of(x)
        views = [
            lambda: x.transpose(rng.sample(range(x.rank), x.rank)),
            lambda: x.reshape([x.count()]),
            lambda: x.reshape(x.shape[::-1]),
            lambda: x.reshape(
                [*x.shape[:axis], 2, size // 2, *x.shape[axis + 1 :]] if size in (2, 4, 20) else x.shape
            ),
            lambda: x.unsqueeze([0]).broadcast([rng.choice([2, size]), *x.shape]),
            lambda: sliced(x, axis, bounds.minimum(size, 1), size - bounds.minimum(size, 1)),
            lambda: sliced(x, axis, 0, bounds.minimum(size, 2)),
            lambda: sliced(x, axis, size - 1, size, -1),
            lambda: windowed(x, axis, size - 1, 2) if bounds.le(2, size) else x,
            lambda: concat([x, self.partner(x).broadcast(x.shape)], axis),
            lambda: sliced(
                concat([x, self.partner(x).broadcast(x.shape)], axis), axis, rng.choice([0, size]), size
            ),
        ]
        return rng.choice(views)()

    def gather(self):
        rng, x = self.rng, self.any()
        axis = x.axis(self.axis(x))
        size, position, raw = x.shape[axis], x.iota(x.shape, axis), self.any().cast(I64)
        mask = self.condition(self.number()).cast(I64)
        indices = [
            lambda: raw,
            lambda: raw % size,
            lambda: raw.maximum(-rng.randrange(2)).minimum(size - rng.randrange(2)),
            lambda: position + rng.randint(-2, 1),
            lambda: position - x.iota(x.shape, 0),
            lambda: position * rng.randint(-1, 2) // rng.randint(1, 2),
            lambda: where(position + 1 < size + rng.randrange(2), position + 1, 0),
            lambda: mask.cumsum(-1) - rng.randrange(2),
            lambda: where(x == self.reduced(x, "max", axis), position, size).min(axis),
            lambda: x.iota(x.shape, 0) * x.shape[-1] + x.iota(x.shape, x.rank - 1),
        ]
        index = rng.choice(indices)()
        return gathered(x.reshape([x.count()]), index) if rng.random() < 0.25 else x.take(index, axis)
