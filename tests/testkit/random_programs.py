"""Random programs over all primitives, seeded with the prover's relations and with near misses of them."""

import contextlib
import math
import random

import numpy as np
from testkit.random_steps import BOOL, F32, F64, I64, RandomSteps

from opplanner.ir import DType, Hazard, Prim, Role, pointwise, var_of, where
from opplanner.support.errors import Error

ASSUMPTIONS = [
    *("a > 0", "a != 0", "abs(a) >= 0.1", "a <= b", "a < b", "a != b", "a == b", "a * a < 100"),
    *("a + 1 > b", "a - b >= 1", "a * 3 <= 7", "a < -1 or a > 1", "not (a < 0.5)", "sqrt(a) < 4"),
    *("0 <= a <= 1 and is_whole(a)", "is_finite(a)", "a < size(a, -1)", "any(a, axis=-1)"),
    *("sum(a, axis=-1) >= 1", "sum(a, axis=0) >= 1", "sum(a) <= 3", "max(a, axis=-1) > 0", "min(a) >= -1"),
    *("norm(a, axis=-1) >= 0.1", "mean(a, axis=-1) > 0.25"),
]


def random_program(seed):
    """The program, and the ranges of its named sizes."""
    with np.errstate(all="ignore"):
        return _Generator(random.Random(seed)).program()


class _Generator(RandomSteps):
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
                if result.rank <= 4 and var_of(result).prim is not Prim.INPUT:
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
        discarded = [
            lambda: self.nearly(p).is_nan(),
            lambda: self.reduced(x, "max", axis) == -math.inf,
            lambda: self.reduced((x == -math.inf).cast(I64), "min", axis) > 0,
            lambda: self.condition(self.reduced(x, self.rng.choice(["max", "min", "sum"]), axis)),
        ]
        return self.then(where(self.rng.choice(discarded)(), 0, p) if self.rng.random() < 0.5 else p)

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
            lambda: pointwise(Prim.POW, self.floored(squares), 0.5),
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
        return rng.choice([a - b, a / b, a < b, a <= b, a == b, (a - b).max(axis)])

    def guarded(self):
        rng, x = self.rng, self.number()
        other = self.partner(x)
        # Each risk, with the condition that usually guards it.
        risk, guard = rng.choice(
            [
                (lambda: other / x, lambda y: abs(y) > (self.epsilon() if y.dtype.is_float else 0)),
                (lambda: x.sqrt(), lambda y: y >= 0),
                (lambda: x.log(), lambda y: y > 0),
                (lambda: (x - other).sqrt(), lambda y: y > other),
                (lambda: x * x, lambda y: abs(y) < 9),
                (lambda: pointwise(Prim.SIN, x) / x, lambda y: y != 0),
                (lambda: self.unary(x), self.condition),
                (lambda: self.binary(x), self.condition),
            ]
        )
        risky = risk()
        for _ in range(rng.choice([0, 0, 1, 2])):
            follow = [
                self.unary,
                self.binary,
                self.nearly,
                lambda y: y.cast(I64),
                lambda y: y.sum(self.axis(y)),
            ]
            risky = rng.choice(follow)(risky)
            risky = risky.cast(x.dtype) if risky.dtype is BOOL else risky

        def selected(y):
            tests = [guard] * 3 + [
                self.condition,
                lambda _: self.condition(y),
                lambda _: ~self.nearly(y).is_nan(),
            ]
            test = rng.choice(tests)(self.nearly(x))
            return where(test, y, self.partner(y)) if rng.random() < 0.5 else where(~test, self.partner(y), y)

        result = selected(selected(risky) if rng.random() < 0.3 else risky)
        if rng.random() < 0.3:
            return result.minimum(rng.choice([abs, selected])(risky))
        return result

    def remainder(self):
        x = self.number()
        if x.dtype.is_float:
            return x - pointwise(self.rng.choice([Prim.FLOOR, Prim.CEIL, Prim.ROUND]), self.nearly(x))
        n = self.rng.choice([self.partner(x), x.constant(x.count())])
        return x - pointwise(self.rng.choice([Prim.DIV, Prim.FLOOR_DIV]), self.nearly(x), n) * self.nearly(n)

    def formula(self):
        """Reads its operand several times, as subdivision needs."""
        terms = [self.number()]
        for _ in range(self.rng.randint(2, 5)):
            a, b = (
                self.rng.choice(terms),
                self.rng.choice([*terms, terms[0].constant(self.rng.randint(1, 3))]),
            )
            terms.append(pointwise(self.rng.choice([Prim.ADD, Prim.SUB, Prim.MUL, Prim.MUL]), a, b))
        return self.rng.choice([lambda y: y.sqrt(), lambda y: 1 / y, self.unary])(terms[-1])


G = _Generator
STEPS = {
    G.unary: 4,
    G.binary: 8,
    G.cast: 2,
    G.reduction: 3,
    G.matmul: 2,
    G.view: 3,
    G.gather: 3,
    G.softmax: 3,
    G.normalized: 4,
    G.pooled: 2,
    G.cosine: 1,
    G.ordered: 2,
    G.guarded: 6,
    G.remainder: 1,
    G.formula: 1,
}
