"""Random float graphs, converted to integers and held against mpmath."""

import mpmath
import numpy as np

import opplanner as op
from opplanner import ops

WIDTH = 4
SHAPE = (2, WIDTH)


def reals(array):
    return np.vectorize(lambda x: mpmath.mpf(x.item() if hasattr(x, "item") else x), [object])(array)


def each(function):
    return np.vectorize(function, [object])


def _rms_norm(x, epsilon):
    return x / each(mpmath.sqrt)((x * x).sum(-1, keepdims=True) / WIDTH + epsilon)


def _centred(x):
    return x - x.sum(-1, keepdims=True) / WIDTH


def _softmax(x):
    return each(mpmath.exp)(x) / each(mpmath.exp)(x).sum(-1, keepdims=True)


def _windows(x):
    padded = np.pad(x, [(0, 0), (1, 1)])
    return [padded[:, start : start + WIDTH] for start in range(3)]


def _image(x):
    return x.reshape(2, 1, WIDTH)


_tanh, _relu = each(mpmath.tanh), each(lambda x: max(x, 0))

# Each step is given twice, for the builder and for mpmath. It takes two values and a square of weights.
STEPS = {
    "add": (lambda a, b, w: a + b + w[0],) * 2,
    "subtract": (lambda a, b, w: a - b,) * 2,
    "multiply": (lambda a, b, w: a * b * w[1],) * 2,
    "dense": (lambda a, b, w: a @ w,) * 2,
    "attention": (lambda a, b, w: a @ b.T @ a,) * 2,
    "divide": (lambda a, b, w: a / (b * b + 0.5) / 3,) * 2,
    "cube": (lambda a, b, w: a**3,) * 2,
    "abs": (lambda a, b, w: -abs(a),) * 2,
    "gemm": (
        lambda a, b, w: ops.gemm(a, w, b, alpha=0.3, beta=-2.0, transpose_b=True),
        lambda a, b, w: a @ w.T * 0.3 - b * 2,
    ),
    "relu": (lambda a, b, w: ops.relu(a), lambda a, b, w: _relu(a)),
    "leaky": (lambda a, b, w: ops.where(a < 0, a * 0.25, a), lambda a, b, w: _relu(a) - _relu(-a) / 4),
    "elu": (
        lambda a, b, w: ops.where(a > 0, a * 1.5, ops.exp(a) * w[0] - w[0]),
        lambda a, b, w: _relu(a) * 1.5 + each(mpmath.expm1)(-_relu(-a)) * w[0],
    ),
    "silu": (lambda a, b, w: ops.silu(a), lambda a, b, w: a * each(mpmath.sigmoid)(a)),
    "waves": (
        lambda a, b, w: ops.sin(a) + ops.cos(b * 9),
        lambda a, b, w: each(mpmath.sin)(a) + each(mpmath.cos)(b * 9),
    ),
    "hyperbolic": (
        lambda a, b, w: ops.sinh(ops.tanh(a)) * ops.log1p(ops.cosh(ops.tanh(b))),
        lambda a, b, w: each(mpmath.sinh)(_tanh(a)) * each(mpmath.log1p)(each(mpmath.cosh)(_tanh(b))),
    ),
    "power": (lambda a, b, w: (abs(a) + 1) ** ops.tanh(b), lambda a, b, w: (abs(a) + 1) ** _tanh(b)),
    "log_sum_exp": (
        lambda a, b, w: b + ops.reduce_log_sum_exp(a, [0], False),
        lambda a, b, w: b + each(mpmath.log)(each(mpmath.exp)(a).sum(0)),
    ),
    "shares": (lambda a, b, w: (y := ops.softmax(a)) / ops.reduce_l1(y, [1]), lambda a, b, w: _softmax(a)),
    "unit": (
        lambda a, b, w: (y := abs(a) + 0.5) / ops.clip(ops.reduce_l2(y, [0]), 1e-12),
        lambda a, b, w: (y := abs(a) + 0.5) / each(mpmath.sqrt)((y * y).sum(0)),
    ),
    "einsum": (
        lambda a, b, w: ops.einsum(a, w, equation="ij,kl->il") + ops.einsum(b, equation="ij->j"),
        lambda a, b, w: a.sum(1, keepdims=True) * w.sum(0) + b.sum(0),
    ),
    "conv_transpose": (
        lambda a, b, w: ops.conv_transpose(_image(a), w[:1, None, :3], w[0, 3:], pads=[1, 1]).reshape(SHAPE),
        lambda a, b, w: sum(x * w[0, 2 - tap] for tap, x in enumerate(_windows(a))) + w[0, 3],
    ),
    "resize": (
        lambda a, b, w: (
            ops.resize(a[:, :2], None, None, [2, 4], mode="linear", coordinates="align_corners")
            + ops.resize(b[:, :2], None, [1.0, 2.0])
        ),
        lambda a, b, w: a[:, :1] + (a[:, 1:2] - a[:, :1]) * np.arange(4) / 3 + b[:, [0, 0, 1, 1]],
    ),
    "rnn": (
        lambda a, b, w: ops.rnn(a[:, None], w[None], w[None], None, None, b[None, :1])[0].reshape(SHAPE),
        lambda a, b, w: np.stack([h := _tanh(w @ (a[0] + b[0])), _tanh(w @ (a[1] + h))]),
    ),
    "maximum": (lambda a, b, w: ops.maximum(a, b), lambda a, b, w: each(max)(a, b)),
    "tanh": (lambda a, b, w: ops.tanh(a), lambda a, b, w: _tanh(a)),
    "erf": (lambda a, b, w: ops.erf(a), lambda a, b, w: each(mpmath.erf)(a)),
    "sigmoid": (lambda a, b, w: ops.sigmoid(a), lambda a, b, w: each(mpmath.sigmoid)(a)),
    "gelu": (lambda a, b, w: ops.gelu(a, "none"), lambda a, b, w: a * each(mpmath.ncdf)(a)),
    "exp": (lambda a, b, w: ops.exp(ops.tanh(a) * 3), lambda a, b, w: each(mpmath.exp)(_tanh(a) * 3)),
    "log": (lambda a, b, w: ops.log(abs(a) + 0.25), lambda a, b, w: each(mpmath.log)(abs(a) + 0.25)),
    "sqrt": (lambda a, b, w: ops.sqrt(abs(a)), lambda a, b, w: each(mpmath.sqrt)(abs(a))),
    "softplus": (lambda a, b, w: ops.softplus(a), lambda a, b, w: each(mpmath.log1p)(each(mpmath.exp)(a))),
    "softmax": (lambda a, b, w: ops.softmax(a), lambda a, b, w: _softmax(a)),
    "log_softmax": (lambda a, b, w: ops.log_softmax(a), lambda a, b, w: each(mpmath.log)(_softmax(a))),
    "centre": (lambda a, b, w: a - a.mean(-1, True), lambda a, b, w: _centred(a)),
    "variance": (
        lambda a, b, w: b + a.var(-1, True),
        lambda a, b, w: b + (_centred(a) ** 2).sum(-1, keepdims=True) / WIDTH,
    ),
    "length": (
        lambda a, b, w: b * ops.reduce_l2(a, [-1]),
        lambda a, b, w: b * each(mpmath.sqrt)((a * a).sum(-1, keepdims=True)),
    ),
    "cumsum": (lambda a, b, w: ops.cumsum(a, 1), lambda a, b, w: a.cumsum(1)),
    "layer_norm": (
        lambda a, b, w: ops.layer_norm(a, w[0], w[1], epsilon=2**-10),
        lambda a, b, w: _rms_norm(_centred(a), 2**-10) * w[0] + w[1],
    ),
    "group_norm": (
        lambda a, b, w: ops.group_norm(a, w[0], w[1], 1, 2**-10),
        lambda a, b, w: _rms_norm(_centred(a), 2**-10) * w[0] + w[1],
    ),
    "dropout": (lambda a, b, w: ops.dropout(a)[0], lambda a, b, w: a),
    "spelt norm": (
        lambda a, b, w: a * ops.rsqrt((a**2).mean(-1, True) + 2**-6),
        lambda a, b, w: _rms_norm(a, 2**-6),
    ),
    "conv": (
        lambda a, b, w: ops.conv(_image(a), w[:1, None, :3], w[0, 3:], pads=[1, 1]).reshape(SHAPE),
        lambda a, b, w: sum(x * w[0, tap] for tap, x in enumerate(_windows(a))) + w[0, 3],
    ),
    "average_pool": (
        lambda a, b, w: ops.average_pool(_image(a), [3], pads=[1, 1], count_pads=True).reshape(SHAPE),
        lambda a, b, w: sum(_windows(a)) / 3,
    ),
    "max_pool": (
        lambda a, b, w: ops.max_pool(_image(abs(a)), [3], pads=[1, 1]).reshape(SHAPE),
        lambda a, b, w: each(max)(*_windows(abs(a))),
    ),
}


def worst_share(seed, path, first=None, most_steps=3):
    """The largest distance seen over the proved bound, or None if the error asked for was refused."""
    rng = np.random.default_rng(seed)
    names = [first or rng.choice([*STEPS]), *rng.choice([*STEPS], rng.integers(0, most_steps))]
    reach = 2.0 ** int(rng.integers(-2, 3))
    weights = rng.standard_normal((len(names), WIDTH, WIDTH), np.float32)
    others = [rng.integers(place + 1) for place in range(len(names))]

    def result(x, squares, form):
        values = [x]
        for name, other, square in zip(names, others, squares, strict=True):
            values.append(STEPS[name][form](values[-1], values[other], square))
        return values[-1]

    graph = op.Graph("random")
    x = graph.input("x", "f32", SHAPE, range=(-reach, reach))
    graph.output("y", result(x, [graph.constant(f"w{n}", w) for n, w in enumerate(weights)], 0))
    error = 10.0 ** -int(rng.integers(0, 5))
    try:
        bound = op.convert(graph, path, precision="i64", error=error).error_bounds["y"]
    except op.Error as refusal:
        if "The best bound" not in str(refusal):
            raise
        return None
    assert bound <= error
    fixed = op.load(path)
    plan, worst = op.plan(fixed, backend="reference"), 0
    with mpmath.workdps(40):
        for draw in range(6):
            x = (
                rng.uniform(-reach, reach, SHAPE) / 30 ** (draw % 3)
                if draw
                else rng.choice([-reach, reach], SHAPE)
            )
            y = plan.run({"x": np.rint(x * fixed.inputs["x"].scale).astype(np.int64)})["y"]
            distance = abs(reals(y) / fixed.outputs["y"].scale - result(reals(x), reals(weights), 1)).max()
            worst = max(worst, float(distance))
    return worst / bound if bound else worst and np.inf


def conversion_violations(seed, path):
    """As the other round-off fuzzers: what went wrong, and how many bounds were tested."""
    share = worst_share(seed, path)
    return [f"seed {seed}: {share:.3g} times the bound"] * (
        share is not None and share > 1
    ), share is not None
