"""Random programs whose every value is held against its error bound, and random graphs against invariance."""

import math
from fractions import Fraction

import numpy as np
from testkit.roundoff_exact import OutOfReach, exact, real_values

from opplanner.analysis.dependence import Mixed, Rows, dependence
from opplanner.analysis.ranges import analyze
from opplanner.analysis.roundoff.forward import ErrorAnalysis
from opplanner.backends import reference
from opplanner.ir import (
    Builder,
    DType,
    Hazard,
    Prim,
    Program,
    Range,
    Tensor,
    builder_of,
    concat,
    gathered,
    pointwise,
    reduce_along,
    sliced,
    var_of,
    where,
    windowed,
)
from opplanner.ir.program import needed_for
from opplanner.search.real_values import RealEvaluator
from opplanner.shapes import Bounds, evaluate, evaluate_shape, symbol
from opplanner.support.errors import Error

F32, F64, I64 = DType.F32, DType.F64, DType.I64
RANGES = [
    *[(-1, 1), (0, 1), (1, 2), (0.5, 4), (-10, 10), (0.1, 0.3), (-5, -0.25), (2, 100), (1000, 1001)] * 2,
    *[
        (-1e4, 1e4),
        (1e-30, 1e-20),
        (-1e-38, 1e-38),
        (0, 1e-44),
        (1e-3, 1e6),
        (-200, 0),
        (3, 3),
        (-3e38, 3e38),
    ],
]
NUMBERS = [0, 1, 2, 0.5, 3, -1, 0.1, 1 / 3, 1e-5, 0.75, 7, 1e4, 2**24, 1e-20, 2**-126, 1.0000001]
SLIGHT = Fraction(1, 10**80)  # the oracle's own error


def _softmax(x):
    with builder_of(x).excusing(Hazard.FLOAT_OVERFLOW):
        distance = x - x.max(1)
    return distance.exp() * (1 / distance.exp().sum(1))


def _layer_norm(x, epsilon):
    distance = x - x.mean(1)
    return distance / ((distance * distance).mean(1) + epsilon).sqrt()


def _pooled(x, weight, other, rng):
    """Often a true weighted mean, and as often one whose count is of another tensor or axis."""
    total = (where(weight > 0, x, 0) if rng.random() < 0.3 else x * weight).sum(1)
    count = [
        weight.sum(1),
        weight.sum(1),
        other.sum(1),
        weight.sum(0).max(),
        weight.transpose([1, 0]).sum(0).transpose([1, 0]),
    ]
    return total / count[rng.integers(5)].maximum([1, 1e-9][rng.integers(2)])


def _without_nan(x):
    return where(x.is_nan(), 0, x)


def _steps(rng, a, b, c, mask):
    """Each gives a float tensor of rank 2."""
    k = NUMBERS[rng.integers(len(NUMBERS))]
    half = (DType.F16, DType.BF16)[rng.integers(2)]
    weights = a.constant(rng.standard_normal((5, 5)).round(rng.integers(0, 8)))
    width = a.shape[1]
    return [
        *[lambda: a + b, lambda: a - b, lambda: a * b, lambda: a / b, lambda: a * a] * 3,
        *[lambda: a + k, lambda: k - a, lambda: a * k, lambda: a / k, lambda: k / a] * 2,
        *[lambda: a.cast(half).cast(F32), lambda: (a.cast(F64) * b.cast(F64) + k).cast(F32)] * 2,
        *[lambda: -a, lambda: abs(a), lambda: a.maximum(b), lambda: a.minimum(k), lambda: a.maximum(k)],
        *[a.sqrt, lambda: abs(a).sqrt(), a.exp, lambda: (-abs(a)).exp(), a.log, a.tanh, a.erf, a.sigmoid],
        *[lambda p=p: pointwise(p, a) for p in (Prim.SIN, Prim.COS, Prim.FLOOR, Prim.CEIL, Prim.ROUND)],
        *[lambda p=p: pointwise(Prim.POW, a, p) for p in (b, 2, 3, 0.5, 1.5, -1, k)],
        lambda: pointwise(Prim.REM, a, b),
        lambda: (a.cast(F64).exp() + 1).log().cast(F32),
        *[lambda: where(a < b, c, k), lambda: where(a <= k, a * 0.1, a), lambda: where(a > 0, a.log(), b)],
        *[lambda: where((a == b) | ~(c < k), a, c), lambda: ((a < k) ^ (b < c)).cast(F32)],
        *[lambda: where(a.cast(DType.BOOL) & (b < c), b / a, 1), lambda: _without_nan(a.sqrt() / b)],
        *[lambda: a.cast(I64).cast(F32), lambda: (a.cast(I64) * 3 / 2 + (b.cast(I64) >> 1)).cast(F32)],
        lambda: (pointwise(Prim.ISQRT, abs(a).cast(I64) << 2) // 3 + b.cast(I64) % 5).cast(F32),
        *[lambda: a.sum(1), lambda: a.mean(1), lambda: a.mean(), lambda: a.max(1), lambda: a.min(0)],
        *[lambda: a.cumsum(1), lambda: reduce_along(Prim.REDUCE_PROD, a.cast(F64), 1).cast(F32)],
        *[lambda: reduce_along(Prim.REDUCE_M2, a.cast(F64), 1).cast(F32), lambda: a.sum(1) / width],
        *[
            lambda: a @ sliced(sliced(weights, 0, 0, width), 1, 0, width),
            lambda: (a @ b.transpose([1, 0])) @ c,
        ],
        *[lambda: _softmax(a), lambda: _layer_norm(a, k), lambda: a * mask, lambda: a + mask],
        *[lambda: _pooled(a, mask, abs(b), rng), lambda: _pooled(a, abs(b), mask, rng)],
        lambda: _without_nan(_softmax(a + where(mask > 0, a.constant(0), -math.inf))),
        lambda: concat([sliced(a, 0, 1, 1), sliced(b, 0, 0, 1)], 0) if a.shape == b.shape else a,
        lambda: a.take(mask.cast(I64).max(1).squeeze(1), 0),
    ]


def _program(builder, inputs, ranges, results):
    variables = needed_for([*(var_of(x) for x in results), *inputs.values()])
    constants = {f"c{var.index}": var for var in variables if var.prim is Prim.CONSTANT}
    outputs = {"y": var_of(results[-1])}
    return Program(
        variables, inputs, outputs, ranges, builder.bounds, tuple(builder.checks), values=constants
    )


def random_program(rng):
    builder = Builder(Bounds({"n": (1, 5)}))
    shape = (2, symbol("n") if rng.random() < 0.4 else int(rng.integers(1, 6)))
    ranges = {
        name: Range(*(float(np.float32(end)) for end in RANGES[rng.integers(len(RANGES))]))
        for name in "xuv"[: rng.integers(1, 4)]
    }
    inputs = {name: builder.emit(Prim.INPUT, (), F32, shape, name=name) for name in ranges}
    pool = [Tensor(builder, var) for var in inputs.values()]
    inputs["mask"], ranges["mask"] = builder.emit(Prim.INPUT, (), I64, shape, name="mask"), Range(0, 1)
    mask = Tensor(builder, inputs["mask"]).cast(F32)
    for number in range(rng.integers(2, 9)):
        a, b, c = (pool[-1 if rng.random() < p else rng.integers(len(pool))] for p in (0.7, 0.2, 0))
        steps = _steps(rng, a, b, c, mask)
        with builder.at(f"n{number}"):
            pool.append(steps[rng.integers(len(steps))]().broadcast(shape))
    return _program(builder, inputs, ranges, pool)


def random_inputs(rng, program, sizes):
    inputs = {}
    for name, var in program.inputs.items():
        lo, hi = program.ranges[name].lo, program.ranges[name].hi
        shape = evaluate_shape(var.shape, sizes)
        if var.dtype is I64:
            inputs[name] = rng.integers(lo, hi + 1, shape)
            continue
        near = 1 + rng.integers(-3, 4, shape) * 2.0**-23
        choices = [
            lo + (hi - lo) * rng.beta(0.3, 0.3, shape),
            rng.uniform(lo, hi, shape),
            rng.uniform(lo, hi) * near,
            rng.choice(NUMBERS, shape) * rng.choice([1, -1, 3, 10], shape) * near,
            rng.standard_normal(shape) * 2.0 ** rng.integers(-150, 10, shape),
        ]
        inputs[name] = np.clip(choices[rng.integers(len(choices))], lo, hi).astype(np.float32)
    return inputs


def bound_violations(seed, runs=4):
    """Returns what is wrong, and how many elements with a finite bound were tested."""
    rng = np.random.default_rng(seed)
    program = random_program(rng)
    values = ErrorAnalysis(program, analyze(program), set(program.outputs.values())).values
    wrong, tested = [], 0
    for _ in range(runs):
        sizes = {"n": int(rng.integers(1, 6))}
        inputs = random_inputs(rng, program, sizes)
        run = reference.trace(values, inputs, sizes)
        try:
            real = real_values(values, inputs, sizes) if not run.fault else {}
        except OutOfReach:
            continue
        with np.errstate(all="ignore"):
            enclosed = dict(RealEvaluator(program, list(real), enclose=True).run(inputs, sizes))
        for var, truth in real.items():
            wrong += _outside_enclosure(seed, var, enclosed[var].as_float(), truth)
            value = values[var]
            clean = ~run.tainted(var) if value.error < math.inf else np.zeros(truth.shape, bool)
            for computed, right in zip(exact(run.values[var])[clean], truth[clean], strict=True):
                tested += 1
                if not _within(value, computed, right):
                    wrong.append(
                        f"seed {seed}: {var} is {float(computed)!r}, not {float(right)!r}: {value.bound}"
                    )
    return wrong, tested


def _within(value, computed, right):
    if isinstance(computed, float):
        overflowed = value.overflowed and abs(right) > 1e38
        return computed == right or overflowed or (computed != computed and right != right)
    if isinstance(right, float):
        return False
    bound = Fraction(value.bound.at(abs(float(computed)))) * (1 + Fraction(1, 2**48))
    return abs(computed - right) <= bound + abs(right) * SLIGHT


def _outside_enclosure(seed, var, enclosed, truth):
    centers, radii = np.broadcast_arrays(enclosed.center, enclosed.radius)
    return [
        f"seed {seed}: {var} is enclosed in {center!r} ± {radius!r}, and is {float(right)!r}"
        for center, radius, right in zip(centers.flat, radii.flat, truth.flat, strict=True)
        if math.isfinite(center) and math.isfinite(radius) and not isinstance(right, float)
        if abs(Fraction(center) - right) > Fraction(radius) + abs(right) * SLIGHT + Fraction(1, 10**299)
    ]


def _rearrangements(rng, a, b):
    """Steps that keep rows apart on one axis and mix them on another."""
    batch = symbol("batch")
    axis, other = (int(x) for x in rng.integers(a.rank, size=2))
    size = a.shape[axis]
    factors = [
        f
        for s in a.shape
        for f in ([batch, s // batch] if not isinstance(s, int) and s % batch == 0 else [s])
    ]
    shuffled = [factors[i] for i in rng.permutation(len(factors))] if rng.random() < 0.4 else factors
    cut = int(rng.integers(len(shuffled)))
    rows, offset = a.iota((batch,)).unsqueeze([1]), a.constant(rng.integers(-1, 4, 2), I64)
    inner = a.count() // batch
    return [
        *[
            lambda: a.reshape([math.prod(shuffled[:cut]), math.prod(shuffled[cut:])]),
            lambda: a.reshape(shuffled),
        ]
        * 2,
        *[lambda: a.transpose(rng.permutation(a.rank).tolist()), lambda: a + b, lambda: a * b] * 2,
        *[
            lambda: a.sum(axis),
            lambda: a - a.max(axis),
            lambda: a.cumsum(axis),
            lambda: concat([a, a * a], axis),
        ],
        *[
            lambda: sliced(a, axis, 0, 1),
            lambda: sliced(a, axis, size - 1, size, -1),
            lambda: sliced(a, axis, size // 2, size // 2),
        ],
        *[lambda: windowed(a, axis, size, 1), lambda: a @ b, lambda: a @ a.move_axis(-1, max(a.rank - 2, 0))],
        *[lambda: a.take(a.iota((size,)), axis), lambda: a.take(size - 1 - a.iota((size,)), axis)],
        *[
            lambda: a + a.iota(a.shape, axis).cast(I64),
            lambda: a * a.count(axis),
            lambda: a.take(abs(b) % 2, axis),
        ],
        *[
            lambda: gathered(a.reshape([a.count()]), rows * inner + offset),
            lambda: gathered(a.move_axis(axis, 0), rows, offset % 2),
        ],
        *[
            lambda: gathered(a.reshape([a.count()]), rows * inner + abs(offset)),
            lambda: gathered(a.constant(np.arange(5)), a % 5),
        ],
        *[
            lambda: concat([a.constant(1).broadcast(a.shape), a.constant(2).broadcast(a.shape)], axis),
            lambda: a.max(other),
        ],
    ]


def invariance_violations(seed):
    """Returns what is wrong, and how many values were said to keep rows apart."""
    rng = np.random.default_rng(seed)
    builder, batch = Builder(Bounds({"batch": (1, 6)})), symbol("batch")
    shapes = {"x": (batch, 2, 3), "u": (2, batch), "w": (3, 2)}
    inputs = {name: builder.emit(Prim.INPUT, (), I64, shape, name=name) for name, shape in shapes.items()}
    pool = [Tensor(builder, var) for var in reversed(inputs.values())]
    for _ in range(12):
        a, b = (pool[-1 if rng.random() < p else rng.integers(len(pool))] for p in (0.4, 0.4))
        steps = _rearrangements(rng, a, b)
        try:
            made = steps[rng.integers(len(steps))]()
        except Error:
            continue
        if 0 < made.rank < 6 and not builder.checks and evaluate(made.count(), {"batch": 6}) < 10**4:
            pool.append(made)
        builder.checks.clear()
    program = _program(builder, inputs, dict.fromkeys(inputs, Range(-9, 9)), pool)
    states = dependence(program, analyze(program), "batch", program.vars)
    kept = {
        var: state for var, state in zip(program.vars, states, strict=True) if not isinstance(state, Mixed)
    }
    sizes, wrong = {"batch": int(rng.integers(2, 7))}, []
    given = random_inputs(rng, program, sizes)
    together = reference.trace(kept, given, sizes, watch=()).values
    for row in range(sizes["batch"]):
        single = {"x": given["x"][row : row + 1], "u": given["u"][:, row : row + 1], "w": given["w"]}
        alone = reference.trace(kept, single, {"batch": 1}, watch=()).values
        for var in kept.keys() & together.keys() & alone.keys():
            if not np.array_equal(_row(together[var], kept[var], row, sizes), alone[var]):
                wrong.append(f"seed {seed}: row {row} of {var} is not as it is alone, though {kept[var]}")
    return wrong, sum(isinstance(state, Rows) for state in kept.values())


def _row(array, state, row, sizes):
    if not isinstance(state, Rows):
        return array
    owners = np.arange(array.shape[state.axis]) // evaluate(state.inner or 1, sizes) % sizes["batch"]
    return np.compress(owners == row, array, state.axis)
