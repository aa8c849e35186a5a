import numpy as np
import pytest
from testkit.files import bits

import opplanner as op
from opplanner import ops

RNG = np.random.default_rng(0)


def graph_of(build, **inputs):
    graph = op.Graph()
    graph.output(
        "y", build(*(graph.input(name, "f32", shape, range=ends) for name, (shape, ends) in inputs.items()))
    )
    return graph


def ran(graph, backend="reference", **inputs):
    return op.plan(graph, backend=backend).run({name: np.float32(x) for name, x in inputs.items()})


def slopes(build, x):
    graph = op.grad(graph_of(build, x=(["n"], None)), "y", "x")
    return ran(graph, x=x, grad_y=np.ones(len(x)))["grad_x"].tolist()


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_pooling_sends_exactly_zero_to_padding_even_past_nan(backend):
    graph = op.Graph()
    hidden = graph.input("hidden", "f32", ["batch", "seq", 1], finite=False)
    graph.output(
        "pooled", ops.masked_mean_pool(hidden * hidden, graph.input("mask", "i64", ["batch", "seq"]))
    )
    inputs = {
        "hidden": np.float32([[0.5, 0.5, np.nan], [np.inf, 0.5, 7]])[..., None],
        "mask": np.array([[1, 1, 0], [0, 1, 0]]),
        "grad_pooled": np.float32([[6], [-5]]),
    }
    found = op.plan(op.grad(graph, of="pooled", wrt=["hidden"]), backend=backend).run(inputs)["grad_hidden"]
    assert found.tobytes() == np.float32([[3, 3, 0], [0, -5, 0]]).tobytes()


def test_the_root_of_zero_is_a_hazard_of_the_backward_graph_alone():
    forward = graph_of(lambda x: ops.sqrt(x, name="root"), x=([2], (0, 1)))
    backward = op.grad(forward, "y", ["x"])
    assert op.check(forward).verdict == "proved"
    refuted = [o for o in op.check(backward, ranges={"grad_y": (-1, 1)}).obligations if o.status == "refuted"]
    assert [o.id for o in refuted] == ["division-by-zero@grad/root"]
    with pytest.raises(op.GuardError, match="grad/root"):
        op.plan(backward).run(refuted[0].inputs)


@pytest.mark.parametrize(
    "name",
    [
        "softmax",
        "log_softmax",
        "layer_norm",
        "rms_norm",
        "l2_normalize",
        "gelu",
        "sigmoid",
        "tanh",
        "erf",
        "relu",
        "softplus",
        "reduce_variance",
        "reduce_log_sum_exp",
        "reduce_max",
        "mean_all",
    ],
)
def test_backward_graphs_are_proved(name):
    graph = graph_of(getattr(ops, name), x=(["batch", 384], (-50, 50)))
    planned = op.plan(op.grad(graph, "y", ["x"]), ranges={"grad_y": (-100, 100)}, backend="reference")
    assert [o.id for o in planned.obligations if o.status != "proved"] == []


def test_a_branch_that_is_not_taken_sends_no_nan_back():
    assert slopes(lambda x: ops.where(ops.greater(x, 0.0), ops.sqrt(x), 0.0), [-1, 0, 4]) == [0, 0, 0.25]


def test_kinks_ties_and_zeros():
    assert slopes(ops.relu, [-1, 0, 1]) == [0, 0, 1]
    assert slopes(ops.abs, [-1, 0, 1]) == [-1, 0, 1]
    assert slopes(ops.softplus, [0]) == [0.5]
    assert slopes(lambda x: ops.reduce_max(x) + 0 * x, [1, 3, 3, 2]) == [0, 2, 2, 0]
    assert slopes(lambda x: ops.reduce_prod(x) + 0 * x, [2, 0, 5]) == [0, 30, 0]
    assert slopes(ops.sigmoid, [20]) == pytest.approx([np.exp(-20)], rel=1e-6)


def test_constants_and_inner_values_that_the_program_would_merge():
    graph = op.Graph()
    x = graph.input("x", "f32", [2])
    a, b = (graph.constant(name, [2.0, 2.0]) for name in "ab")
    same = ops.identity(x, name="same")
    graph.output("y", a * same + ops.power(x, graph.constant("p", 2.0)) + b)
    found = ran(op.grad(graph, "y", ["a", "b", "p", "same", "x", "y"]), x=[1, 3], grad_y=[1, 1])
    expected = {"a": [1, 3], "b": [1, 1], "p": 9 * np.log(3), "same": [2, 2], "x": [4, 8], "y": [1, 1]}
    for name, value in expected.items():
        assert found[f"grad_{name}" if name != "y" else "grad_y_2"] == pytest.approx(value, rel=1e-6), name


def test_second_derivative():
    first = op.grad(graph_of(lambda x: x * x * x, x=([], None)), "y", "x")
    assert ran(op.grad(first, "grad_x", "x"), x=2, grad_y=1, grad_grad_x=1)["grad_x_2"] == 12


def test_a_result_whose_size_is_a_formula():
    def build(x):
        return ops.slice(
            ops.reshape(x, np.array([-1])), np.array([1]), np.array([2**62]), None, np.array([2])
        )

    backward = op.grad(graph_of(build, x=(["rows", "the columns"], (-1, 1))), "y", "x")
    assert op.check(backward, dims={"rows": (2, 9), "the columns": (1, 9)}).verdict == "proved"
    found = ran(backward, x=np.zeros((3, 3)), grad_y=[1, 2, 3, 4])["grad_x"]
    assert found.ravel().tolist() == [0, 1, 0, 2, 0, 3, 0, 4, 0]
    with pytest.raises(op.Error):
        ran(backward, x=np.zeros((3, 3)), grad_y=[1, 2, 3])


def test_a_result_whose_size_is_clamped():
    backward = op.grad(
        graph_of(lambda x: ops.slice(x, np.array([2]), np.array([5])), x=(["n"], None)), "y", "x"
    )
    assert op.check(backward, dims={"n": (3, 9)}).verdict == "proved"
    assert ran(backward, x=np.zeros(4), grad_y=[1, 2])["grad_x"].tolist() == [0, 0, 1, 2]
    assert ran(backward, x=np.zeros(6), grad_y=[1, 2, 3])["grad_x"].tolist() == [0, 0, 1, 2, 3, 0]


def attention(x, w):
    projected = ops.layer_norm(x @ w)
    return ops.gelu(ops.softmax(projected @ ops.transpose(projected, perm=[0, 2, 1]) * 0.3) @ x)


def true_attention(x, w):
    projected = x @ w
    projected = (projected - projected.mean(-1, keepdims=True)) / np.sqrt(
        projected.var(-1, keepdims=True) + 1e-5
    )
    weights = np.exp(projected @ projected.transpose(0, 2, 1) * 0.3)
    z = weights / weights.sum(-1, keepdims=True) @ x
    return z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))


def test_a_layer_against_finite_differences_on_both_backends_and_from_a_file(tmp_path):
    backward = op.grad(graph_of(attention, x=(["b", "s", 8], (-9, 9)), w=([8, 8], (-9, 9))), "y", ["x", "w"])
    backward.save(tmp_path / "backward.yaml")
    x, w, g = (RNG.standard_normal(shape, np.float32) for shape in ((2, 5, 8), (8, 8), (2, 5, 8)))
    found = ran(backward, x=x, w=w, grad_y=g)
    assert bits(found) == bits(ran(op.load(tmp_path / "backward.yaml"), "native", x=x, w=w, grad_y=g))
    dx, dw, step = RNG.standard_normal(x.shape), RNG.standard_normal(w.shape), 1e-6
    ahead, behind = (true_attention(x + h * dx, w + h * dw) for h in (step, -step))
    along = (found["grad_x"] * dx).sum() + (found["grad_w"] * dw).sum()
    assert along == pytest.approx(((ahead - behind) * g).sum() / (2 * step), rel=1e-4)


@pytest.mark.parametrize(("dtype", "precision"), [("f16", None), ("f32", "f16"), ("f16", "bf16")])
def test_half_types(dtype, precision):
    graph = op.Graph()
    x = graph.input("x", dtype, [1])
    graph.output("y", x * x * graph.constant("w", [3], dtype))
    planned = op.plan(op.grad(graph, "y", ["x", "w"]), precision=precision, backend="reference")
    found = planned.run({"x": np.float16([2]), "grad_y": np.float16([1])})
    assert (found["grad_x"].tolist(), found["grad_w"].tolist()) == ([12], [4])
    assert found["grad_x"].dtype == found["y"].dtype


def test_no_error_bound_is_claimed_for_a_gradient():
    backward = op.grad(graph_of(lambda x: ops.relu(x * 0.1 - 0.01), x=([2], (-1, 1))), "y", "x")
    assert op.check(backward, ranges={"grad_y": (-1, 1)}).outputs["grad_x"].error_bound is None


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(3001):
            x = -x
        return x

    assert slopes(chain, [1]) == [-1]


@pytest.mark.parametrize(
    ("of", "wrt", "code"),
    [("yy", ["x"], "unknown-name"), ("y", ["k"], "type-mismatch"), ("y", [], "bad-usage")],
)
def test_refusals(of, wrt, code):
    graph = graph_of(ops.relu, x=([2], None))
    graph.input("k", "i64", [])
    with pytest.raises(op.Error, match=code):
        op.grad(graph, of, wrt)


def test_a_result_whose_size_would_be_exponential_if_written_out():
    def build(x):
        for _ in range(24):
            x = ops.concat(x[::2], x[::3], axis=0)
        return x

    backward = op.grad(graph_of(build, x=(["n"], (-1, 1))), "y", "x")
    taken = np.arange(40)
    for _ in range(24):
        taken = np.concatenate([taken[::2], taken[::3]])
    found = ran(backward, x=np.zeros(40), grad_y=np.ones(len(taken)))["grad_x"]
    assert found.tolist() == np.bincount(taken, minlength=40).tolist()
    with pytest.raises(op.Error):
        ran(backward, x=np.zeros(40), grad_y=np.ones(len(taken) + 1))
