"""Random programs over all primitives, seeded with the prover's relations and with near misses of them."""

import contextlib
import math
import random

import numpy as np

from opplanner.errors import Error
from opplanner.ir import DType, Hazard, Prim, Role, concat, where
from opplanner.ir.primitives import OPERAND_DTYPES, POINTWISE
from support.corners import corner_number
from support.sketch import Sketch

F32, F64, I64, BOOL = DType.F32, DType.F64, DType.I64, DType.BOOL
UNARY = [
    Prim[name]
    for name in "NEG ABS SQRT ISQRT FLOOR CEIL ROUND EXP LOG TANH ERF SIGMOID SIN COS NOT IS_NAN".split()
]
BINARY = sorted(POINTWISE - {*UNARY, Prim.CAST, Prim.SELECT})
ASSUMPTIONS = [
    *(
        "a > 0",
        "a != 0",
        "abs(a) >= 0.1",
        "a <= b",
        "a < b",
        "a != b",
        "a * a < 100",
        "a + 1 > b",
        "a * 3 <= 7",
    ),
    *(
        "a < -1 or a > 1",
        "not (a < 0.5)",
        "0 <= a <= 1 and is_whole(a)",
        "is_finite(a)",
        "a - b >= 1",
        "a == b",
    ),
    *("sum(a, axis=-1) >= 1", "sum(a, axis=0) >= 1", "sum(a) <= 3", "max(a, axis=-1) > 0", "min(a) >= -1"),
    *(
        "any(a, axis=-1)",
        "norm(a, axis=-1) >= 0.1",
        "mean(a, axis=-1) > 0.25",
        "a < size(a, -1)",
        "sqrt(a) < 4",
    ),
]


def random_program(seed):
    """The program, and the ranges of its named sizes."""
    with np.errstate(all="ignore"):
        return _Generator(random.Random(seed)).program()


class _Generator:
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

    def program(self):
        rng, sketch = self.rng, self.sketch
        for _ in range(rng.randint(1, 2)):
            self.new_input(rng.choice([F32] * 16 + [F64, F64, I64, I64, I64, *DType]))
        results = []
        for _ in range(rng.choice([1, 1, 2, 2, 3, 4, 5])):
            sketch.node()
            excused = [kind for kind in Hazard if rng.random() < 0.5] if rng.random() < 0.1 else []
            with contextlib.suppress(Error), sketch.builder.excusing(*excused):
                result = rng.choices(list(STEPS), list(STEPS.values()))[0](self)
                if result.rank <= 4 and result.var.prim is not Prim.INPUT:
                    self.pool.append(result)
                    results.append(result)
            if rng.random() < 0.1:
                with contextlib.suppress(Error):
                    sketch.check(rng.choice([Role.REQUIREMENT, Role.CLAIM]), self.condition(self.number()))
        while rng.random() < 0.3:
            a, b = (rng.choice([*sketch.inputs.values()] * 4 + self.pool) for _ in "ab")
            with contextlib.suppress(Error):
                sketch.assume(rng.choice(ASSUMPTIONS), a=a, b=b)
        outputs = [x for x in results[:-1] if rng.random() < 0.3] + self.pool[-1:]
        return sketch.program(*outputs), sketch.dims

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
            lambda: x.slice(-1, x.shape[-1] - 1, x.shape[-1], -1) if x.rank else x,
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
            [side < bound, side <= bound, side > bound, side >= bound, side.equals(bound), side.cast(BOOL)]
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
            lambda: a * b.apply(Prim.POW, -1),
        ]
        return self.nearly(self.rng.choice(forms)())

    def floored(self, x):
        return self.nearly(self.rng.choice([x.__add__, x.maximum])(self.epsilon()))

    def square(self, x):
        return x.apply(Prim.POW, 2) if x.dtype is F32 and self.rng.random() < 0.15 else x * self.nearly(x)

    # Single primitives.

    def unary(self, x=None):
        x = self.number() if x is None else x
        return x.apply(self.rng.choice([prim for prim in UNARY if x.dtype in OPERAND_DTYPES[prim]]))

    def binary(self, x=None):
        x = self.number() if x is None else x
        prims = [prim for prim in BINARY if x.dtype in OPERAND_DTYPES[prim]] + [
            Prim.ADD,
            Prim.SUB,
            Prim.MUL,
            Prim.DIV,
        ]
        a, b = self.rng.sample([x, self.partner(x)], 2)
        return a.apply(self.rng.choice(prims), b)

    def cast(self):
        return self.any().cast(self.rng.choice(list(DType)))

    def reduction(self):
        x = self.number()
        prim = self.rng.choice([Prim.REDUCE_PROD, Prim.REDUCE_M2, None, None, None, None])
        if prim:
            total = x.accumulator().reduce(prim, self.axis(x))
            return (total / x.builder.bounds.maximum(x.count(self.axis(x)) - self.rng.randrange(2), 1)).cast(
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
        size, bounds = x.shape[axis], x.builder.bounds
        views = [
            lambda: x.transpose(rng.sample(range(x.rank), x.rank)),
            lambda: x.reshape([x.count()]),
            lambda: x.reshape(x.shape[::-1]),
            lambda: x.reshape(
                [*x.shape[:axis], 2, size // 2, *x.shape[axis + 1 :]] if size in (2, 4, 20) else x.shape
            ),
            lambda: x.unsqueeze([0]).broadcast([rng.choice([2, size]), *x.shape]),
            lambda: x.slice(axis, bounds.minimum(size, 1), size - bounds.minimum(size, 1)),
            lambda: x.slice(axis, 0, bounds.minimum(size, 2)),
            lambda: x.slice(axis, size - 1, size, -1),
            lambda: x.window(axis, size - 1, 2) if bounds.le(2, size) else x,
            lambda: concat([x, self.partner(x).broadcast(x.shape)], axis),
            lambda: concat([x, self.partner(x).broadcast(x.shape)], axis).slice(
                axis, rng.choice([0, size]), size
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
            lambda: where(x.equals(self.reduced(x, "max", axis)), position, size).min(axis),
            lambda: x.iota(x.shape, 0) * x.shape[-1] + x.iota(x.shape, x.rank - 1),
        ]
        index = rng.choice(indices)()
        return x.reshape([x.count()]).gather(index) if rng.random() < 0.25 else x.take(index, axis)

    # Patterns.

    def softmax(self):
        x = self.real()
        axis = self.axis(x)
        if self.rng.random() < 0.4:
            keep = self.rng.choice(
                [
                    self.mask(x).cast(BOOL),
                    self.constant(x.cast(BOOL)),
                    x.iota(x.shape, axis) <= x.iota(x.shape),
                ]
            )
            x = self.rng.choice(
                [
                    where(keep, x, -math.inf),
                    x + where(keep, x.constant(0), self.rng.choice([-math.inf, -3e38])),
                ]
            )
        e = self.nearly(x - self.reduced(x, "max", axis) if self.rng.random() < 0.85 else x).exp()
        total = self.reduced(e, "sum", axis)
        if self.rng.random() < 0.15:
            return total.log()
        p = self.divided(e, total)
        return self.then(where(self.nearly(p).is_nan(), 0, p) if self.rng.random() < 0.4 else p)

    def normalized(self):
        rng, x = self.rng, self.real()
        axis = self.axis(x)
        d = x - self.reduced(x, "mean", axis) if rng.random() < 0.4 else x
        squares = self.reduced(self.square(d), rng.choice(["mean", "sum"]), axis)
        divisors = [
            lambda: self.floored(squares).sqrt(),
            lambda: self.floored(squares).sqrt(),
            lambda: self.floored(squares.sqrt()),
            lambda: self.floored(self.reduced(abs(d), rng.choice(["max", "sum", "mean"]), axis)),
            lambda: self.floored(self.square(d) + self.square(self.partner(d))).sqrt(),
            lambda: self.floored(abs(d)),
            lambda: self.floored(squares).apply(Prim.POW, 0.5),
        ]
        return self.then(self.divided(d, rng.choice(divisors)()))

    def then(self, x):
        """What usually follows a normalised row."""
        rng = self.rng
        for _ in range(rng.randrange(3)):
            follow = [
                self.view,
                self.binary,
                self.nearly,
                lambda y: y * self.constant(y),
                lambda y: y + self.constant(y),
            ]
            x = rng.choice(follow)(x)
        ends = [lambda y: y, self.matmul, self.matmul, lambda y: (y * self.partner(y)).sum(self.axis(y))]
        return rng.choice([*ends, lambda y: self.square(y).sum(self.axis(y))])(x)

    def mask(self, x):
        name = f"x{len(self.sketch.inputs)}"
        shape = [size if isinstance(size, int) else str(size) for size in x.shape]
        if any(size not in ("n", "m") for size in shape if isinstance(size, str)):
            return self.condition(x)
        mask = self.new_input(self.rng.choice([I64, I64, F32, BOOL]), (0, 1), shape)
        if self.rng.random() < 0.6:
            self.sketch.assume(f"sum({name}, axis={self.axis(mask)}) >= 1")
        return mask

    def pooled(self):
        x = self.real()
        axis, w = (
            self.axis(x),
            self.rng.choice([self.mask, self.mask, self.partner])(x).cast(x.dtype).broadcast(x.shape),
        )
        kept = self.rng.choice([x * w, where(w.cast(BOOL), x, 0), x])
        count = self.rng.choice([self.reduced(w, "sum", axis)] * 3 + [x.constant(x.count(self.axis(x)))])
        return self.divided(
            self.reduced(kept, "sum", axis), self.floored(count) if self.rng.random() < 0.5 else count
        )

    def cosine(self):
        a = self.real()
        b, axis = self.partner(a).broadcast(a.shape), a.rank - 1
        aa, bb = (self.reduced(self.square(x), "sum", axis) for x in (a, b))
        if a.rank == 2 and a.dtype is F32 and self.rng.random() < 0.4:
            return self.divided(a @ b.transpose([1, 0]), self.floored(aa.sqrt() * bb.sqrt().move_axis(0, -1)))
        norms = self.rng.choice([self.floored(aa.sqrt() * bb.sqrt()), self.floored(aa * bb).sqrt()])
        return self.divided(self.reduced(a * b, "sum", axis), norms)

    def ordered(self):
        rng, x = self.rng, self.number()
        axis = self.axis(x)
        least, most = self.reduced(x, "min", axis), self.reduced(x, "max", axis)
        if rng.random() < 0.3:
            return (x - least) / self.floored(most - least)
        sides = [
            x,
            least,
            most,
            x.maximum(self.partner(x)),
            x.minimum(self.partner(x)),
            x + abs(self.partner(x)),
        ]
        a, b = map(self.nearly, rng.choices([*sides, abs(x), x.sum(axis), x - abs(self.partner(x))], k=2))
        return rng.choice([a - b, a / b, a < b, a <= b, a.equals(b), (a - b).max(axis)])

    def guarded(self):
        rng, x = self.rng, self.number()
        other = self.partner(x)
        risks = [
            lambda: other / x,
            lambda: x.sqrt(),
            lambda: x.log(),
            lambda: (x - other).sqrt(),
            lambda: x * x,
        ]
        risky = rng.choice(
            [*risks, lambda: self.unary(x), lambda: self.binary(x), lambda: x.apply(Prim.SIN) / x]
        )()
        if rng.random() < 0.2:
            self.pool.append(risky)
        for _ in range(rng.randrange(3)):
            follow = [
                self.unary,
                self.binary,
                self.nearly,
                lambda y: y.cast(I64),
                lambda y: y.sum(self.axis(y)),
            ]
            risky = rng.choice(follow)(risky)
            risky = risky.cast(x.dtype) if risky.dtype is BOOL else risky
        for _ in range(rng.choice([1, 1, 2])):
            tested = self.nearly(rng.choice([x, x, x, risky]))
            test = (
                tested.is_nan() if tested.dtype.is_float and rng.random() < 0.25 else self.condition(tested)
            )
            risky = where(test, *rng.sample([risky, self.partner(risky)], 2))
        return risky

    def remainder(self):
        x = self.number()
        if x.dtype.is_float:
            return x - self.nearly(x).apply(self.rng.choice([Prim.FLOOR, Prim.CEIL, Prim.ROUND]))
        n = self.rng.choice([self.partner(x), x.constant(x.count())])
        return x - self.nearly(x).apply(self.rng.choice([Prim.DIV, Prim.FLOOR_DIV]), n) * self.nearly(n)

    def formula(self):
        """Reads its operand several times, as subdivision needs."""
        terms = [self.number()]
        for _ in range(self.rng.randint(2, 5)):
            a, b = (
                self.rng.choice(terms),
                self.rng.choice([*terms, terms[0].constant(self.rng.randint(1, 3))]),
            )
            terms.append(a.apply(self.rng.choice([Prim.ADD, Prim.SUB, Prim.MUL, Prim.MUL]), b))
        return self.rng.choice([lambda y: y.sqrt(), lambda y: 1 / y, self.unary])(terms[-1])


G = _Generator
STEPS = {
    **{G.unary: 4, G.binary: 8, G.cast: 2, G.reduction: 3, G.matmul: 2, G.view: 3, G.gather: 3},
    **{
        G.softmax: 3,
        G.normalized: 4,
        G.pooled: 2,
        G.cosine: 1,
        G.ordered: 2,
        G.guarded: 6,
        G.remainder: 1,
        G.formula: 1,
    },
}
