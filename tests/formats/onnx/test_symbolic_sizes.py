"""One plan serves every size, with the result that NumPy gives for it."""

import itertools

import numpy as np
import pytest
from testkit.onnx_models import graph_from, outputs

import opplanner as op
from opplanner import ops

ENDS = [-(2**63), -5, -1, 0, 2, 2**63 - 1]


def line(n):
    return np.arange(1, n + 1, dtype=np.float32)


def planned(graph, backend="reference", least=0):
    plan = op.plan(graph, backend=backend, dims={"n": (least, 99)})
    assert not plan._runner.program.deferred
    return plan


@pytest.mark.parametrize("step", [1, 2, -1, -3, 2**63 - 1, -(2**63)])
def test_slice_clamps(step):
    graph = op.Graph()
    x = graph.input("x", "f32", ["n"])
    for start, end in itertools.product(ENDS, ENDS):
        graph.output(f"{start} {end}", ops.slice(x, [start], [end], [0], [step]))
    plan = planned(graph)
    for n in range(8):
        for name, y in plan.run({"x": line(n)}).items():
            start, end = map(int, name.split())
            assert y.tolist() == line(n)[max(start, -n) : end : step].tolist(), (n, name)


TEXTS = {
    "k = Sub(s, three)  y = Slice(x, k, s)": lambda x: x[len(x) - 3 :],
    "k = Neg(s)  y = Slice(x, k, three)": lambda x: x[:3],
    "k = Concat<axis=0>(s, rest)  t = Expand(x, three1)  y = Reshape(t, k)": lambda x: np.tile(x, 3).reshape(
        -1, 3
    ),
    "k = Div(s, three)  y = Slice(x, k, s)": lambda x: x[len(x) // 3 :],
    "f = Add(one, one)  i = Cast<to=7>(f)  k = Mul(s, i)  y = Tile(x, k)": lambda x: np.tile(x, 2 * len(x)),
    "y = Tile(x, s)": lambda x: np.tile(x, len(x)),
    "t, y = Split<num_outputs=2>(x)": lambda x: x[(len(x) + 1) // 2 :],
    "k = Concat<axis=0>(three, s)  y = Pad(x, k)": lambda x: np.pad(x, (3, len(x))),
    'k = Concat<axis=0>(three, s)  y = Pad<mode="reflect">(x, k)': lambda x: np.pad(
        x, (3, len(x)), "reflect"
    ),
    'k = Concat<axis=0>(three, s)  y = Pad<mode="wrap">(x, k)': lambda x: np.pad(x, (3, len(x)), "wrap"),
    "y = Range(s, three, rest)": lambda x: np.arange(len(x), 3, -1),
    "y = Range(rest, s, three)": lambda x: np.arange(-1, len(x), 3),
    "f = Cast<to=1>(s)  y = Range(one, f, one)": lambda x: np.arange(1, len(x)),
    "y = CumSum<exclusive=1, reverse=1>(x, rest)": lambda x: x.sum() - x.cumsum(),
    "k = Concat<axis=0>(s, s)  t = ConstantOfShape<value=float[1] {2}>(k)  y = Trilu(t)": lambda x: np.triu(
        np.full((len(x), len(x)), 2)
    ),
}


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("nodes", TEXTS)
def test_shape_values_stay_symbolic_and_are_proved(nodes, backend):
    constants = "int64[1] three = {3}, int64[1] rest = {-1}, int64[2] three1 = {3, 1}, float one = {1}"
    graph = graph_from(f"(float[n] x) => (float y) <{constants}> {{ s = Shape(x)  {nodes} }}")
    plan = op.plan(graph, backend=backend, dims={"n": (1, 99)}, ranges={"x": (0, 99)})
    assert [o.id for o in plan.obligations if o.status != "proved"] == []
    for n in (1, 2, 3, 4, 21):
        assert plan.run({"x": line(n)})["y"].tolist() == TEXTS[nodes](line(n)).tolist()


def test_a_size_of_zero_in_a_reshape_copies_the_old_one():
    graph = graph_from("(float[6] x, float[n] z) => (float y) { s = Shape(z)  y = Reshape(x, s) }")
    plan = planned(graph)
    assert [plan.run({"x": line(6), "z": line(n)})["y"].shape for n in (0, 6)] == [(6,), (6,)]
    with pytest.raises(op.Error, match="shape-mismatch"):
        plan.run({"x": line(6), "z": line(5)})


@pytest.mark.parametrize("seed", range(12))
def test_windows_over_a_symbolic_size(seed):
    rng = np.random.default_rng(seed)
    width, stride, dilation = rng.integers(1, [5, 4, 3]).tolist()
    settings = {"strides": [stride], "dilations": [dilation]}
    if seed % 3:
        settings["pads"] = rng.integers(0, width, 2).tolist()
    else:
        settings["auto_pad"] = ["same_upper", "same_lower"][seed % 2]
    pooling = {"kernel": [width], "ceil_mode": seed % 3 == 1, **settings}
    weight = rng.integers(-3, 4, (4, 1, width)).astype(np.float32)
    calls = {
        ops.conv: ([weight], {"groups": 2, **settings}),
        ops.max_pool: ([], pooling),
        ops.average_pool: ([], pooling),
    }
    graph = op.Graph()
    x = graph.input("x", "f32", [1, 2, "n"])
    for operator, (more, attributes) in calls.items():
        graph.output(operator.name, operator(x, *more, **attributes))
    plan = planned(graph, "native" if seed < 4 else "reference", least=1)
    for n in range(7, 12):
        array = rng.integers(-9, 9, (1, 2, n)).astype(np.float32)
        found = plan.run({"x": array})
        for operator, (more, attributes) in calls.items():
            wanted = operator.invoke(operator.oracle, [array, *more], operator.check_attributes(attributes))
            np.testing.assert_array_equal(found[operator.name], wanted.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MaxPool<kernel_shape=[3]>(x)",
        "y = Conv(x, w)",
        "y, z = Split<axis=2>(x, parts)",
        "y = Pad(x, cuts)",
        "y = GatherElements<axis=0>(x, at)",
    ],
)
def test_an_input_too_short_is_refused_even_unchecked(nodes):
    constants = """float[1,1,3] w = {1,2,3}, int64[2] parts = {1,2}, int64[6] cuts = {0,0,-2,0,0,-1},
        int64[1,1,3] at = {0,0,0}"""
    plan = op.plan(graph_from(f"(float[1,1,n] x) => (float y) <{constants}> {{ {nodes} }}"), checked=False)
    assert plan.run({"x": np.ones((1, 1, 3), np.float32)})["y"].shape[:2] == (1, 1)
    with pytest.raises(op.Error, match="shape-mismatch"):
        plan.run({"x": np.ones((1, 1, 2), np.float32)})


def test_sizes_and_axes_may_arrive_with_the_run():
    text = """(float[n] x, int64[2] s, int64[1] a) => (float y) {
        t = Reshape(x, s)  y = ReduceSum<keepdims=0>(t, a) }"""
    assert outputs(text, x=line(6), s=[2, -1], a=[0])["y"].tolist() == [5, 7, 9]
    assert outputs(text, x=line(6), s=[3, 2], a=[-1])["y"].tolist() == [3, 7, 11]
    with pytest.raises(op.GuardError, match="shape-mismatch"):
        outputs(text, x=line(6), s=[4, -1], a=[0])
