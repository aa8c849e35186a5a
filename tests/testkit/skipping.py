"""Small encoders and decoders, and runs of them beside the reference backend that note what was skipped."""

from contextlib import contextmanager
from itertools import pairwise
from unittest import mock

import numpy as np
from testkit.masking import CONSTANTS, MASKS
from testkit.onnx_models import graph_from

import opplanner as op
from opplanner.backends.native.sparse import SparseProgram
from opplanner.runtime import skipping

WIDTH = 4
_WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (3, WIDTH, WIDTH)).round(2)
_MORE = "".join(
    f", float[{WIDTH}, {WIDTH}] w{i} = {{{', '.join(map(str, w.ravel()))}}}" for i, w in enumerate(_WEIGHTS)
)
_MORE += ", float[4] bias = {0.5, -0.25, 0, 1}, float[4] gain = {1, -2, 0.5, 1}, int64[2] flat = {-1, 4}"
_MORE += ", int64[3] wide = {1, 1, 4}"

ADDED = "@b = Mul(shut, big)  @m = Add(@s, @b)"
TRIANGLE = "@m = Where(seen, @s, big)"
BOTH = "@a = And(seen, keys)  @b = Where(@a, zero, big)  @m = Add(@s, @b)"
POOL = " z = Mul(h, weight)  y = ReduceSum(z, a1)"


def attention(masking, x="x", y="h"):
    """`masking` makes @m from the scores @s."""
    body = (
        f"@q = MatMul({x}, w0)  @k = MatMul({x}, w1)  @v = MatMul({x}, w2)  @t = Transpose<perm=[0,2,1]>(@k) "
        f"@s = MatMul(@q, @t)  {masking}  @p = Softmax(@m)  @ = MatMul(@p, @v) "
    )
    return body.replace("@", y)


def dense(x="x", y="h"):
    return f"{y}d = MatMul({x}, w0)  {y}e = Add({y}d, bias)  {y} = Add({y}e, {x}) "


def norm(x, y):
    return f"{y} = LayerNormalization({x}, gain, bias) "


def model(body, mask="int64"):
    """`body` makes y from x [b, s, 4] and the names of `testkit.masking`."""
    return graph_from(
        f"(float[b, s, 4] x, {mask}[b, s] mask) => (y) <{CONSTANTS}{_MORE}> {{ {MASKS} {body} }}"
    )


def masks(rng, batch, length):
    """Padded on the right, on the left and anywhere. Each row has both padding and a token."""
    kept, positions = rng.integers(1, max(length * 3 // 4, 2), (batch, 1)), np.arange(length)
    holes = (rng.random((batch, length)) < 0.4) | (positions == kept)
    return [x.astype(np.int64) for x in (positions < kept, positions[::-1] < kept, holes & (positions > 0))]


def values(rng, shape):
    special = rng.choice([0.0, -0.0, 1e-45, -1e-45, -3, 3], shape)
    return np.where(rng.random(shape) < 0.2, special, rng.uniform(-3, 3, shape)).astype(np.float32)


@contextmanager
def _noted_choices(flags):
    """Runs skip however little they gain. Yields a list of their choices, and adds their flags to `flags`."""
    choices, call = [], SparseProgram.__call__

    def noting(program, inputs, chosen, *rest):
        choices.extend(chosen)
        outputs, is_flagged = call(program, inputs, chosen, *rest)
        flags.append(is_flagged)
        return outputs, is_flagged

    with (
        mock.patch.multiple(skipping, LEAST_WORK=0, LEAST_QUERIES=1),
        mock.patch.object(SparseProgram, "__call__", noting),
    ):
        yield choices


class Pair:
    """A native plan and a reference plan."""

    def __init__(self, graph, threads=1, ranges=None, **spec):
        spec |= {"ranges": {"x": (-3, 3), "mask": (0, 1)} | (ranges or {}), "dims": {"s": (1, 512)}}
        self.native = op.plan(graph, threads=threads, **spec)
        self.reference = op.plan(graph, backend="reference", **spec)

    def run(self, x, mask):
        """Asserts the same bits or the same error, which it keeps in `outcome`. Returns the run's choices."""
        inputs, flags = {"x": x, "mask": mask}, []
        with _noted_choices(flags) as choices:
            self.outcome = _outcome(self.native, inputs)
        assert self.outcome == _outcome(self.reference, inputs)
        assert isinstance(self.outcome, tuple) or not any(flags)  # a replay would hide a wrong skip
        return choices

    def skips_rows(self, x, mask):
        return any(choice.rows is not None and not choice.rows.all() for choice in self.run(x, mask))


def _outcome(plan, inputs):
    try:
        return plan.run(inputs)["y"].tobytes()
    except op.Error as error:
        return error.code, error.node, error.message


STEPS = [
    dense("{x}", "{y}"),
    dense("{x}", "{y}"),
    norm("{x}", "{y}"),
    "{y}d = MatMul({x}, w1)  {y} = Tanh({y}d)",
    "{y}d = MatMul({x}, w1)  {y} = Where(keep, {y}d, one)",
    "{y}d = MatMul({x}, w1)  {y} = Mul({y}d, weight)",
    "{y}d = MatMul({x}, w2)  {y}e = Abs({y}d)  {y}f = Add({y}e, one)  {y} = Div(one, {y}f)",
    "{y}f = Reshape({x}, flat)  {y}g = MatMul({y}f, w1)  {y} = Reshape({y}g, shape)",
    "{y}f = Transpose<perm=[1, 0, 2]>({x})  {y}g = MatMul({y}f, w1)  {y} = Transpose<perm=[1, 0, 2]>({y}g)",
    "{y}f = Transpose<perm=[1, 0, 2]>({x})  {y} = Reshape({y}f, shape)",
    "{y} = Softmax({x})",
    "{y} = Slice({x}, last, near, a1, last)",
    "{y} = CumSum({x}, i1)",
    "{y}z = Mul({x}, weight)  {y} = CumSum({y}z, i1)",
    "{y}m = MatMul(open, {x})  {y} = Sub({x}, {y}m)",
    "{y}z = Where(keep, {x}, big)  {y}m = ReduceMax({y}z, a1)  {y} = Min({x}, {y}m)",
    *(attention(x, "{x}", "{y}") for x in (ADDED, ADDED, BOTH, TRIANGLE, "@m = Where(keys, @s, ninf)")),
]
ENDS = [
    " y = MatMul(open, h)",
    " z = Mul(h, weight)  y = ReduceMin(z, a2)",
    " n = ReduceSum(column, a1)  j = Sub(n, i1)  i = Expand(j, wide)  y = GatherElements<axis=1>(h, i)",
    POOL,
    POOL,
    " y = Where(keep, h, zero)",
    " g = Gather<axis=1>(h, i0)  y = Add(g, bias)",
    " y = Neg(h)",
]


def check_random_model(seed):
    """Returns whether any run skipped rows."""
    rng = np.random.default_rng(seed)
    names = ["x", *["u_", "v_", "t_"][: rng.integers(1, 4)], "g_"]
    body = " ".join(STEPS[rng.integers(len(STEPS))].format(x=x, y=y) for x, y in pairwise(names))
    body += " " + [norm("g_", "h"), norm("g_", "h"), "h = Identity(g_)"][rng.integers(3)]
    pair = Pair(model(body + ENDS[rng.integers(len(ENDS))]), threads=1 + seed % 2)
    shape = int(rng.integers(1, 4)), int(rng.integers(4, 70))
    return any([pair.skips_rows(values(rng, (*shape, WIDTH)), mask) for mask in masks(rng, *shape)])  # noqa: C419
