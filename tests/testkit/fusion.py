"""Programs made straight from primitives, and their comparison with the reference interpreter."""

import math
from dataclasses import dataclass, replace

import numpy as np

from opplanner.backends import reference
from opplanner.backends.native import compile_program
from opplanner.backends.native.codegen.target import host_target
from opplanner.backends.native.compiler import compile_schedule
from opplanner.ir import (
    Builder,
    Check,
    DType,
    Prim,
    Program,
    Range,
    Role,
    Tensor,
    accumulator,
    bounds_of,
    builder_of,
    concat,
    gathered,
    hazards_of,
    pointwise,
    reduce_along,
    sliced,
    var_of,
    where,
    windowed,
)
from opplanner.ir.primitives import OPERAND_DTYPES, POINTWISE, REDUCTIONS
from opplanner.ir.program import needed_for
from opplanner.schedule import Guards, schedule_of
from opplanner.shapes import Bounds, element_count, evaluate, evaluate_shape, symbol

UNARY = {prim for prim in POINTWISE if prim.arity == 1} - {Prim.CAST}


def require_true(condition, code, message, fix):
    builder = builder_of(condition)
    builder.checks.append(Check(Role.REQUIREMENT, code, builder.node, var_of(condition), message, fix))


class Sketch:
    """Collects inputs for a program. Named sizes may be 0."""

    def __init__(self, **bounds):
        self.builder = Builder(Bounds(dict.fromkeys("abn", (0, 1 << 30)) | bounds))
        self.inputs, self.ranges = {}, {}

    def input(self, dtype, shape, limits=None):
        name, dtype = f"x{len(self.inputs)}", DType(dtype)
        shape = tuple(symbol(size) if isinstance(size, str) else size for size in shape)
        self.inputs[name] = self.builder.emit(Prim.INPUT, (), dtype, shape, name=name)
        self.ranges[name] = limits or Range(dtype.lowest, dtype.highest)
        return Tensor(self.builder, self.inputs[name])

    def program(self, *outputs):
        checks = tuple(self.builder.checks)
        conditions = [check.condition for check in checks if hasattr(check.condition, "prim")]
        named = {f"y{number}": var_of(x) for number, x in enumerate(outputs)}
        order = needed_for([*named.values(), *conditions])
        return Program(order, self.inputs, named, self.ranges, self.builder.bounds, checks)


def all_guards(program):
    checks = tuple(check for check in program.checks if hasattr(check.condition, "prim"))
    return Guards(frozenset(filter(hazards_of, program.vars)), checks, program.ranges)


def run(program, arrays, sizes=None, guards=None, threads=1, cpu=None):
    return compile_program(program, guards or Guards(), threads, cpu).bind(sizes or {})(arrays)


def targets():
    """This CPU, its oldest kin, and the code of a 512-bit CPU, which LLVM splits to fit this one."""
    host = host_target()
    older = ["x86-64", "x86-64-v2"] if host.is_x86 else ["generic"]
    return [host, replace(host, vector_bits=512, registers=32), *map(host_target, older)]


def compiled(program, guards, target, threads=1):
    return compile_schedule(schedule_of(program, guards), list(program.inputs.values()), target, threads)


def expected(program, arrays, sizes=None):
    """The reference's outputs, or None after a fault."""
    outcome = reference.trace(
        program.outputs.values(), dict(zip(program.inputs, arrays, strict=True)), sizes or {}, watch=()
    )
    return (
        None
        if outcome.fault
        else [reference.canonical(outcome.values[var]) for var in program.outputs.values()]
    )


def must_flag(program, arrays, sizes):
    inputs = dict(zip(program.inputs, arrays, strict=True))
    for name, x in inputs.items():
        limits = program.ranges[name]
        values = x.astype(np.float64) if DType.of(x).is_float else x.astype(object)
        special = ~np.isfinite(values) if DType.of(x).is_float else np.zeros(x.shape, bool)
        if (special.any() and limits.finite) or any(
            not limits.lo <= v <= limits.hi for v in values[~special].flat
        ):
            return True
    return bool(reference.replay(program, inputs, sizes).failures)


def assert_same_bits(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_array_equal(*(x.reshape(-1).view(f"u{x.itemsize}") for x in (ours, theirs)))


def edge_values(dtype):
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_float:
        sizes = [
            0.0,
            0.5,
            1.0,
            1.5,
            2.5,
            127.5,
            255.5,
            256.0,
            2.0**15,
            dtype.smallest_subnormal,
            dtype.highest,
        ]
        sizes += [2.0**23 + 1, 2.0**31, 2.0**32, 2.0**52 + 1, 2.0**63, 2.0**64, math.inf, math.nan]
        with np.errstate(over="ignore"):
            return np.array([sign * size for size in sizes for sign in (1, -1)]).astype(dtype.numpy)
    low, high = dtype.lowest, dtype.highest
    values = [
        0,
        1,
        2,
        3,
        7,
        -1,
        -2,
        -7,
        dtype.bits - 1,
        dtype.bits,
        low,
        low + 1,
        high - 1,
        high,
        high // 2 + 1,
    ]
    values += [math.isqrt(high), math.isqrt(high) + 1, 2**24 + 1, 2**53 + 1, 2**62 + 2**38 + 1]
    return np.array(sorted({value for value in values if low <= value <= high}), dtype.numpy)


def random_array(rng, dtype, shape, wild=False):
    """Tame values, with a few edge cases among them if `wild`."""
    if dtype.is_float:
        x = np.array(rng.standard_normal(shape) * 2.0 ** rng.integers(-6, 3, shape)).astype(dtype.numpy)
    elif dtype is DType.BOOL:
        x = np.array(rng.random(shape) < 0.5)
    else:
        x = np.array(
            rng.integers(1, 4, shape) * (rng.choice([1, -1], shape) if dtype.is_signed else 1), dtype.numpy
        )
    if wild and x.size:
        count = rng.choice([1, 1, 2, 8])
        x.flat[rng.integers(x.size, size=count)] = rng.choice(edge_values(dtype), count)
    return x


@dataclass
class RandomProgram:
    """A seeded program, whose tensors stay small at each of `sizes`."""

    seed: int
    length: int = 14

    def __post_init__(self):
        self.rng = rng = np.random.default_rng(self.seed)
        lengths = [0, 1, 2, 3, 5, 16, 17, 31, 64, 100]
        self.sizes = [
            {"a": int(rng.integers(4)), "b": self.pick(lengths)},
            {"a": 3, "b": self.pick(lengths[1:])},
        ]
        for sizes in self.sizes:
            sizes["n"] = self.pick([7, 257, 600, 4097, 9000, 20000])
        self.sketch = Sketch()
        self.values = [self.new_input(self.random_dtype(), self.random_shape())]
        moves = [self.pointwise] * 8 + [self.reduce] * 3 + [self.normalise, self.cast, self.view] * 2
        moves += [self.select, self.scan, self.gather, self.join, self.matmul, self.counted, self.require]
        for step in range(self.length):
            x = self.values[-1] if rng.random() < 0.7 else self.pick(self.values)
            with self.sketch.builder.at(f"step{step}"):
                y = self.pick(moves)(x)
            if y is not None and y.rank <= 5 and self.is_small(y.shape):
                self.values.append(y)
        self.outputs = [self.values[-1], *(self.pick(self.values) for _ in range(rng.integers(3)))]
        self.program = self.sketch.program(*self.outputs)

    def arrays(self, sizes, wild):
        return [
            random_array(
                self.rng, var.dtype, evaluate_shape(var.shape, sizes), wild and self.rng.random() < 0.6
            )
            for var in self.program.inputs.values()
        ]

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def is_small(self, shape):
        return all(evaluate(element_count(shape), sizes) <= 100_000 for sizes in self.sizes)

    def random_dtype(self):
        return self.pick([DType.F32] * 12 + [DType.I64] * 3 + list(DType))

    def random_shape(self):
        choices = [*map(symbol, "aabbn"), 1, 2, 3, 4, 6, 8, 16, 24, 33, 70, 300, 5000]
        while True:
            shape = tuple(
                self.pick(choices) if self.rng.random() > 0.01 else 0
                for _ in range(self.pick([0, 1, 2, 2, 2, 3, 3, 4]))
            )
            if self.is_small(shape):
                return shape

    def new_input(self, dtype, shape):
        limits = self.pick([None, None, None, Range(dtype.lowest, dtype.highest, False)])
        if dtype is not DType.BOOL and self.rng.random() < 0.2:
            limits = Range(self.pick([-64, -32]) * dtype.is_signed, 64, self.pick([True, False]))
        return self.sketch.input(dtype, shape, limits)

    def beside(self, x, dtype=None):
        """Something that broadcasts to `x`."""
        dtype, chance = dtype or x.dtype, self.rng.random()
        peers = [y for y in self.values if (y.dtype, y.shape) == (dtype, x.shape)]
        if peers and chance < 0.4:
            return self.pick(peers)
        shape = tuple(size if self.rng.random() < 0.6 else 1 for size in x.shape)
        if chance < 0.75:
            return self.new_input(dtype, shape)
        shape = tuple(size if isinstance(size, int) and chance < 0.9 else 1 for size in shape)
        constant = x.constant(random_array(self.rng, dtype, shape, self.rng.random() < 0.2), dtype)
        return (
            constant * constant if dtype in OPERAND_DTYPES[Prim.MUL] and self.rng.random() < 0.3 else constant
        )

    def number(self, x):
        return x.cast(DType.F32) if x.dtype.is_half or x.dtype is DType.BOOL else x

    def pointwise(self, x):
        x = x.cast(DType.F32) if x.dtype.is_half else x
        prims = [prim for prim in sorted(POINTWISE) if x.dtype in OPERAND_DTYPES.get(prim, ())]
        prim = self.pick(prims + [prim for prim in (Prim.ADD, Prim.SUB, Prim.MUL) if prim in prims] * 4)
        if prim in UNARY:
            return pointwise(prim, x)
        y = self.beside(x)
        return pointwise(prim, x, y) if self.rng.random() < 0.7 else pointwise(prim, y, x)

    def cast(self, x):
        return x.cast(self.random_dtype())

    def select(self, x):
        if x.dtype is DType.F32 and self.rng.random() < 0.2:
            return where(x.is_nan(), self.beside(x), x)
        condition = self.beside(x, DType.BOOL) if self.rng.random() < 0.5 else self.number(self.beside(x)) > 0
        return (
            where(condition, x, self.beside(x))
            if self.rng.random() < 0.5
            else where(condition, self.beside(x), x)
        )

    def reduce(self, x):
        x, prim = self.number(x), self.pick([*sorted(REDUCTIONS), Prim.REDUCE_SUM, Prim.REDUCE_SUM])
        axes = self.pick([None, [-1], [-1], [axis for axis in range(x.rank) if self.rng.random() < 0.5]])
        axes = axes if x.rank else None
        if prim in (Prim.REDUCE_MAX, Prim.REDUCE_MIN):
            return reduce_along(prim, x, axes)
        wide = x.cast(DType.F64) if prim is Prim.REDUCE_M2 else accumulator(x)
        return reduce_along(prim, wide, axes).cast(self.pick([x.dtype, wide.dtype]))

    def normalise(self, x):
        x = self.number(x)
        if x.dtype.is_float and x.rank and self.rng.random() < 0.4:
            weights = (x - x.max(-1)).exp()
            return weights / weights.sum(-1)
        return x - self.reduce(x).cast(x.dtype)

    def scan(self, x):
        return self.number(x).cumsum(int(self.rng.integers(x.rank))) if x.rank else None

    def view(self, x):
        if not x.rank:
            return x.broadcast(self.random_shape())
        axis = int(self.rng.integers(x.rank))
        size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
        match self.pick(["transpose", "merge", "merge", "split", "reverse", "slice", "window", "broadcast"]):
            case "transpose":
                return x.transpose(map(int, self.rng.permutation(x.rank)))
            case "merge":
                return x.reshape((*before, element_count(x.shape[axis : axis + 2]), *after[1:]))
            case "split" if size % 2 == 0:
                return x.reshape((*before, *self.pick([(2, size // 2), (size // 2, 2)]), *after))
            case "reverse":
                return sliced(x, axis, size - 1, size, -1)
            case "slice":
                return sliced(x, axis, *self.pick([(0, size // 2, 2), (size // 2, size - size // 2, 1)]))
            case "window" if isinstance(size, int) and size >= 3:
                return windowed(x, axis, *self.pick([(size - 2, 3), ((size - 1) // 2, 2, 2, 2)]))
        return x.unsqueeze([axis]).broadcast((*before, self.pick([2, symbol("a")]), size, *after))

    def gather(self, x):
        if not x.rank:
            return None
        axis = int(self.rng.integers(x.rank))
        index = self.new_input(DType.I64, self.pick([(), (5,), (symbol("b"),), (2, symbol("a"))]))
        if x.rank > 1 and self.rng.random() < 0.3:
            return gathered(x, index, self.beside(index))
        return x.take(
            index if self.rng.random() < 0.5 else index % bounds_of(x).maximum(x.shape[axis], 1), axis
        )

    def join(self, x):
        if not x.rank:
            return None
        axis = int(self.rng.integers(x.rank))
        return concat([x, self.beside(x).broadcast(x.shape), sliced(x, axis, 0, x.shape[axis] // 2)], axis)

    def matmul(self, x):
        if not x.rank or x.dtype not in OPERAND_DTYPES[Prim.MATMUL]:
            return None
        shape = (x.shape[-1], self.pick([1, 5, 16, symbol("a")]))
        is_short = all(evaluate(x.shape[-1], sizes) <= 100 for sizes in self.sizes)
        return x @ self.new_input(x.dtype, shape) if is_short else None

    def counted(self, x):
        x = self.number(x)
        return x + x.iota(x.shape, int(self.rng.integers(x.rank))).cast(x.dtype) if x.rank else None

    def require(self, x):
        require_true(self.number(x) < 100, "too-large", "It must be under 100", "Use less.")
