"""What the prover knows of the maths, indexing and image operators. Each claim has a near miss."""

import mpmath
import numpy as np
import pytest
from testkit.catalogue import run

import opplanner as op
from opplanner import ops
from opplanner.ops import trigonometry

pytestmark = pytest.mark.usefixtures("no_suggested_domain", "unoptimized")

IMAGE = ["batch", 3, "height", "width"]
ANY = 3e38


def open_kinds(build, inputs, claim=None, **domain):
    """`inputs` has the dtype, shape and range of each."""
    g = op.Graph()
    values = [g.input(f"x{i}", dtype, shape, range=ends) for i, (dtype, shape, ends) in enumerate(inputs)]
    g.output("y", build(*values))
    plan = op.plan(g, require=[claim] if claim else [], backend="reference", **domain)
    return {o.kind for o in plan.obligations if o.status != "proved"}


def floats(lo, hi, shape=("batch", 5)):
    return "f32", shape, (lo, hi)


def integers(lo, hi, shape=("batch", 5)):
    return "i64", shape, (lo, hi)


def resized(**attributes):
    return lambda x: ops.resize(x, None, np.float32([1, 1, 2, 0.7]), **attributes)


def scattering(reduction):
    return lambda *inputs: ops.scatter_elements(*inputs, axis=1, reduction=reduction)


SCATTERED = [floats(0, 1), integers(-5, 4), floats(0, 2)]
FILTERS = np.full((3, 2, 4, 4), 0.5, np.float32)
CLAIMS = {
    "atan": (ops.atan, [floats(-ANY, ANY)], "abs(y) <= 1.571", "abs(y) <= 1.57"),
    "asin": (ops.asin, [floats(-1, 1)], "abs(y) <= 1.571", "abs(y) <= 1.57"),
    "acos": (ops.acos, [floats(-1, 1)], "0 <= y <= 3.142", "y <= 3.141"),
    "atan2": (ops.atan2, [floats(-ANY, ANY)] * 2, "abs(y) <= 3.142", "y >= -3.141"),
    "tan": (ops.tan, [floats(-1, 1)], "abs(y) <= 1.558", "y <= 1.557"),
    "tan at a pole": (ops.tan, [floats(-ANY, ANY)], "abs(y) <= 3e9", "y <= 1e8"),
    "sinh": (ops.sinh, [floats(0, 2)], "0 <= y <= 3.627", "y <= 3.626"),
    "cosh": (ops.cosh, [floats(-89, 89)], "y >= 1", "y > 1"),
    "asinh": (ops.asinh, [floats(-ANY, ANY)], "abs(y) <= 90", "y <= 89"),
    "acosh": (ops.acosh, [floats(1, ANY)], "0 <= y <= 90", "y > 0"),
    "atanh": (ops.atanh, [floats(-0.5, 0.5)], "abs(y) <= 0.55", "y <= 0.549"),
    "log1p": (ops.log1p, [floats(1e-30, 1)], "0 < y <= 0.694", "y <= 0.693"),
    "expm1": (ops.expm1, [floats(-ANY, 0)], "-1 <= y <= 0", "y > -1"),
    "silu": (ops.silu, [floats(-ANY, ANY)], "y >= -0.28", "y >= -0.278"),
    "square": (ops.square, [floats(-3, 2)], "0 <= y <= 9", "y < 9"),
    "mask": (lambda x: ops.bitwise_and(x, 255), [integers(-(2**60), 2**60)], "0 <= y <= 255", "y < 255"),
    "shift": (lambda x: ops.shift_right(x, 4), [integers(0, 255)], "0 <= y <= 15", "y < 15"),
    "cumprod": (lambda x: ops.cumprod(x, 0), [floats(0, 1)], "0 <= y <= 1", "y > 0"),
    "unit rows": (ops.lp_normalize, [floats(-ANY, ANY)], "abs(y) <= 1", "y < 1"),
    "replace": (scattering("none"), SCATTERED, "0 <= y <= 2", "y <= 1"),
    "add": (scattering("add"), SCATTERED, "0 <= y <= 11.001", "y < 11"),
    "multiply": (scattering("mul"), SCATTERED, "0 <= y <= 32.001", "y < 32"),
    "minimum": (scattering("min"), SCATTERED, "0 <= y <= 1", "y < 1"),
    "top values": (lambda x: ops.top_k(x, 2)[0], [floats(1, 2)], "1 <= y <= 2", "y < 2"),
    "few of many": (lambda x: ops.top_k(x, 3)[1], [floats(1, 2, ["batch", 999])], "0 <= y <= 998", "y < 998"),
    "top indices": (lambda x: ops.top_k(x, 2)[1], [floats(1, 2)], "0 <= y <= 4", "y < 4"),
    "einsum": (lambda a, b: ops.einsum(a, b, equation="bi,bi->b"), [floats(0, 1)] * 2, "y <= 5.01", "y < 5"),
    "nearest": (resized(), [floats(1, 2, IMAGE)], "1 <= y <= 2", "y < 2"),
    "linear": (resized(mode="linear"), [floats(1, ANY, IMAGE)], "1 <= y <= 3e38", "y > 1"),
    "antialias": (resized(mode="linear", antialias=True), [floats(1, 2, IMAGE)], "1 <= y <= 2", "y > 1"),
    "cubic": (resized(mode="cubic"), [floats(-1, 1, IMAGE)], "abs(y) <= 3.6", "y <= 1.5"),
    "grid": (
        ops.grid_sample,
        [floats(1, 2, IMAGE), floats(-ANY, ANY, ["batch", 7, 7, 2])],
        "0 <= y <= 2",
        "y >= 1",
    ),
    "boxes": (
        lambda *inputs: ops.roi_align(*inputs, height=7, width=7, samples=2),
        [floats(0, 1, [2, 3, "height", "width"]), floats(0, 999, ["boxes", 4]), integers(0, 1, ["boxes"])],
        "0 <= y <= 1",
        "y < 1",
    ),
    "transposed": (
        lambda x: ops.conv_transpose(x, FILTERS, strides=[2, 2], pads=[1] * 4),
        [floats(0, 1, IMAGE)],
        "0 <= y <= 6.001",
        "y < 6",
    ),
    "spectrum": (
        lambda x: ops.stft(x, 160, None, 400),
        [floats(-1, 1, ["batch", 4000, 1])],
        "y <= 401",
        "y < 400",
    ),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_claim_is_proved_and_its_near_miss_is_not(name):
    build, inputs, claim, near_miss = CLAIMS[name]
    assert open_kinds(build, inputs, claim) == set()
    assert open_kinds(build, inputs, near_miss) == {"value-claim"}


@pytest.mark.parametrize(
    ("build", "inputs", "kind"),
    [
        (ops.asin, [floats(-1, 1.0000001)], "invalid-domain"),
        (ops.atanh, [floats(-1, 0)], "invalid-domain"),
        (ops.acosh, [floats(0.99999994, 2)], "invalid-domain"),
        (ops.sinh, [floats(0, 90)], "float-overflow"),
        (ops.rsqrt, [floats(0, 1)], "division-by-zero"),
        (scattering("none"), [floats(0, 1), integers(0, 5), floats(0, 1)], "index-out-of-range"),
        (scattering("add"), [floats(0, 1), integers(0, 4), floats(0, 1e38)], "float-overflow"),
        (scattering("add"), [integers(0, 0), integers(0, 4), integers(0, 2**61)], "integer-overflow"),
        (lambda x: ops.top_k(x, 2, axis=0)[0], [floats(0, 1)], "shape-mismatch"),
        (resized(mode="cubic"), [floats(-ANY, ANY, IMAGE)], "float-overflow"),
    ],
)
def test_what_can_go_wrong_is_open(build, inputs, kind):
    assert kind in open_kinds(build, inputs)


@pytest.mark.parametrize(
    "name", ["replace", "add", "top values", "few of many", "linear", "grid", "transposed", "spectrum"]
)
def test_rows_of_a_batch_stay_apart(name):
    build, inputs, *_ = CLAIMS[name]
    assert open_kinds(build, inputs, "batch_invariant(y, batch)") == set()


@pytest.mark.parametrize("build", [lambda x: ops.top_k(x, 1, axis=0)[0], lambda x: ops.cumprod(x, 0)])
def test_work_along_the_batch_mixes_its_rows(build):
    with pytest.raises(op.Error, match="batch"):
        open_kinds(build, [floats(0, 1)], "batch_invariant(y, batch)")


@pytest.mark.parametrize("name", ["atan", "log1p", "add", "linear", "transposed"])
def test_round_off_is_bounded(name):
    build, inputs, *_ = CLAIMS[name]
    inputs = [floats(0, 1, IMAGE)] if name == "linear" else inputs
    dims = {"height": (1, 4096), "width": (1, 4096)} if inputs[0][1] is IMAGE else {}
    assert open_kinds(build, inputs, "error(y) <= 1e-5", dims=dims) == set()


def test_no_f32_is_nearer_to_a_pole_of_the_tangent_than_its_floor():
    """No m < 2²⁴ brings m·α nearer to a whole number than the last convergent of α below that does."""
    with mpmath.workprec(400):
        for exponent in range(-23, 105):
            alpha = rest = mpmath.ldexp(2 / mpmath.pi, exponent)
            before, best = 0, 1
            while (following := int(rest := 1 / mpmath.frac(rest)) * best + before) < 2**24:
                before, best = best, following
            distance = abs(best * alpha - mpmath.nint(best * alpha)) * mpmath.pi / 2
            assert distance > 2 * trigonometry._LEAST_COSINE


def test_no_gradient_flows_through_stop_gradient():
    g = op.Graph()
    x = g.input("x", "f32", [2])
    g.output("y", x * ops.stop_gradient(x) + ops.stop_gradient(ops.sqrt(x)))
    plan = op.plan(op.grad(g, of="y", wrt=["x"]), backend="reference")
    outputs = plan.run({"x": [0, 9], "grad_y": [1, 1]})
    assert (outputs["y"].tolist(), outputs["grad_x"].tolist()) == ([0, 84], [0, 9])


@pytest.mark.parametrize("values", [[-np.inf], [-np.inf, 0.0, -0.0], [1.0] * 99 + [np.inf, np.nan]])
def test_few_of_many_are_ranked_as_by_a_whole_sort(values):
    x = np.random.default_rng(0).choice(np.float32(values), (403, 5))
    whole = run(lambda x: ops.top_k(x, 403, axis=0)[1], x)
    assert run(lambda x: ops.top_k(x, 6, axis=0)[1], x).tolist() == whole[:6].tolist()


def test_the_gradient_of_a_scatter_needs_no_table_of_all_pairs():
    g = op.Graph()
    x = g.input("x", "f32", [8, 30_000], range=(0, 1))
    values, places = ops.top_k(x, 2)
    g.output("y", ops.scatter_elements(x, places, 3 * values, axis=1))
    given = np.random.default_rng(0).permutation(240_000).reshape(8, -1).astype(np.float32) / 240_000
    plan = op.plan(op.grad(g, of="y", wrt=["x"]), backend="reference")
    found = plan.run({"x": given, "grad_y": np.ones_like(given)})["grad_x"]
    assert np.array_equal(found, np.where(given >= np.sort(given)[:, -2:-1], 3, 1))
