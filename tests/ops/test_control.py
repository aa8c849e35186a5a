"""Branches and loops, from ONNX text: what is proved, what is refuted, and what both backends compute."""

import pickle
import signal

import numpy as np
import pytest
from testkit.onnx_models import function, graph_from, model_of, outputs, refusal
from testkit.refusals import refused

import opplanner as op
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_of

f32 = np.float32


def branch(condition="Greater", then="Log"):
    return graph_from(f"""(float[n] x) => (float[n] y) <float zero = {{0}}> {{
        low = ReduceMin<keepdims=0>(x)  c = {condition}(low, zero)
        y = If(c) <then_branch = t () => (float[n] a) {{ a = {then}(x) }},
                   else_branch = e () => (float[n] b) {{ b = Abs(x) }}> }}""")


def counted(step, dtype="float"):
    """h = step(h, x), `steps` times."""
    return graph_from(f"""({dtype}[n] x, int64 steps) => ({dtype}[n] y) <float half = {{0.5}}> {{
        y = Loop(steps, "", x) <body = b (int64 i, bool on, {dtype}[n] h) => (bool on, {dtype}[n] next) {{
            {step} }}> }}""")


DOUBLING = """(float x, float top) => (float y, float[k] seen) { go = Less(x, top)
    y, seen = Loop("", go, x) <body = b (int64 i, bool on, float h) => (bool more, float next, float h) {
        next = Add(h, h)  more = Less(next, top) }> }"""


def unproved(graph, **domain):
    return {o.id: o.status for o in op.check(graph, **domain).obligations if o.status != "proved"}


def on_both(graph, inputs, **domain):
    slow, quick = (op.plan(graph, backend=name, **domain).run(inputs) for name in ("reference", "native"))
    assert {k: (x.shape, x.tobytes()) for k, x in slow.items()} == {
        k: (x.shape, x.tobytes()) for k, x in quick.items()
    }
    return quick


def test_a_branch_is_analysed_under_its_condition():
    assert not unproved(branch())
    assert unproved(branch("GreaterOrEqual")) == {"invalid-domain@y/a": "refuted"}


def test_what_a_condition_shows_stays_in_its_branch():
    graph = graph_from("""(float x) => (float y, float z) <float zero = {0}> { c = Greater(x, zero)
        y = If(c) <then_branch = t () => (float a) { m = Abs(x)  a = Log(m) },
                   else_branch = e () => (float x) {}>
        size = Abs(x)  z = Log(size) }""")
    assert unproved(graph) == {"invalid-domain@z": "refuted"}


def test_only_the_taken_branch_runs():
    assert on_both(branch(), {"x": f32([-1, 2])})["y"].tolist() == [1, 2]
    assert on_both(branch(), {"x": f32([1, 1])})["y"].tolist() == [0, 0]
    for backend in ("reference", "native"):
        error = refused(op.plan(branch("GreaterOrEqual"), backend=backend).run, {"x": f32([1, 0])})
        assert (error.code, error.node) == ("invalid-domain", "y/a")


def test_a_branch_that_is_never_taken_has_no_hazards():
    assert not unproved(branch("Less"), ranges={"x": (0, 1)})
    assert unproved(branch("Less"), ranges={"x": (-1e-30, 1)}) == {"invalid-domain@y/a": "refuted"}


SQUEEZING = """(float[n, m] x) => (float[] y) <int64[1] one = {1}> {
    s = Shape<start=1>(x)  c = Equal(s, one)
    y = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x, one) },
               else_branch = e () => (float[] b) { b = Neg(x) }> }"""


def test_a_known_condition_folds_and_other_shapes_wait_for_the_run():
    assert op.check(graph_from(SQUEEZING), dims={"m": (2, 9)}).outputs["y"].shape == ["n", "m"]
    assert unproved(graph_from(SQUEEZING)) == {"run-time-shape@y": "unknown"}
    assert outputs(SQUEEZING, x=f32([[3], [4]]))["y"].tolist() == [3, 4]
    assert outputs(SQUEEZING, x=f32([[3, 4]]))["y"].tolist() == [[-3, -4]]


def test_a_contraction_has_an_invariant_for_any_count():
    report = op.check(counted("p = Mul(h, half)  next = Add(p, x)"), ranges={"x": (-1, 1)})
    assert report.verdict == "proved"
    assert 2 <= report.outputs["y"].range[1] < 4


@pytest.mark.parametrize(("most", "status"), [(27, None), (28, "refuted"), (10**6, "refuted")])
def test_growth_is_proved_just_as_far_as_it_holds(most, status):
    domain = {"ranges": {"x": (1, 2.0**100), "steps": (0, most)}}
    assert unproved(counted("next = Add(h, h)"), **domain).get("float-overflow@y/next") == status


def test_a_sum_is_bounded_by_its_count():
    graph = counted("next = Add(h, x)", "int32")
    assert not unproved(graph, ranges={"x": (-1000, 1000), "steps": (0, 2_147_482)})
    assert unproved(graph, ranges={"x": (-1000, 1000), "steps": (0, 2_147_483)})
    ends = (
        op.check(counted("next = Sub(h, x)"), ranges={"x": (0, 0.1), "steps": (1000, 1000)})
        .outputs["y"]
        .range
    )
    lowest = on_both(counted("next = Sub(h, x)"), {"x": f32([0.1]), "steps": 1000})["y"][0]
    assert -101 < ends[0] <= lowest


def test_a_body_is_analysed_under_the_loops_condition():
    assert not unproved(graph_from(DOUBLING), ranges={"x": (1, 2), "top": (0, 1e38)})
    assert "refuted" in unproved(graph_from(DOUBLING), ranges={"x": (1, 2), "top": (0, 3e38)}).values()


@pytest.mark.parametrize(("top", "seen"), [(20, [3, 6, 12]), (1, [])])
def test_a_loop_ends_where_its_condition_says(top, seen):
    got = on_both(graph_from(DOUBLING), {"x": f32(3), "top": f32(top)})
    assert (got["seen"].tolist(), got["y"]) == (seen, 3 * 2 ** len(seen))


def test_a_flagged_loop_ends_at_once():
    error = refused(op.plan(counted("next = Add(h, h)")).run, {"x": f32([1]), "steps": 2**60})
    assert (error.code, error.node) == ("float-overflow", "y/next")


def test_a_native_loop_can_be_interrupted():
    plan = op.plan(counted("next = Neg(h)"))
    assert plan.run({"x": f32([1]), "steps": 10_000_001})["y"] == -1  # with pauses on the way
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        plan.run({"x": f32([1]), "steps": 2**60})
    signal.signal(signal.SIGALRM, before)


NESTED = """(float[t, 2] x, float[2] w) => (float[2] a, float[2] b, float[2, t] rows)
    <int64 two = {2}, float zero = {0}> {
    a, b, rows = Scan(w, w, x) <num_scan_inputs=1, scan_output_axes=[1], body = s
        (float[2] p, float[2] q, float[2] row) => (float[2] q, float[2] r, float[2] r) {
        r = Loop(two, "", p) <body = l (int64 i, bool on, float[2] h) => (bool on, float[2] next) {
            v = Gather(row, i)  c = Greater(v, zero)
            next = If(c) <then_branch = t () => (float[2] u) { m = Mul(h, w)  u = Tanh(m) },
                          else_branch = e () => (float[2] d) { d = Sub(h, row) }> }> }> }"""


def nested(x, w):
    p, q, rows = w, w, []
    for row in x:
        for v in row:
            p = np.tanh(p * w) if v > 0 else p - row
        p, q = q, p
        rows.append(q)
    return p, q, np.transpose(rows)


X, W = f32([[1, -2], [-0.5, 3], [2, 1], [-1, -1]]), f32([0.5, -1.5])


def test_regions_nest_and_states_may_swap():
    got = on_both(graph_from(NESTED), {"x": X, "w": W})
    for a, b in zip(got.values(), nested(X.astype(float), W.astype(float)), strict=True):
        assert np.allclose(a, b, 1e-5)
    assert not unproved(graph_from(NESTED), ranges={"x": (-9, 9), "w": (-2, 2)}, dims={"t": (1, 10**6)})


def test_gradients_pass_through_regions():
    weights = np.arange(8.0).reshape(2, 4)
    backward = op.grad(graph_from(NESTED), "rows", ["x", "w"])
    got = op.plan(backward, backend="reference").run({"x": X, "w": W, "grad_rows": f32(weights)})
    at = {"x": X.astype(float), "w": W.astype(float)}
    for name, value in at.items():
        for place in np.ndindex(value.shape):
            step = np.zeros(value.shape)
            step[place] = 1e-6
            up, down = (nested(**at | {name: value + sign * step})[2] for sign in (1, -1))
            assert got[f"grad_{name}"][place] == pytest.approx(
                ((up - down) * weights).sum() / 2e-6, 1e-4, 1e-5
            )


def test_a_loop_whose_shapes_change_is_planned_in_the_run():
    growing = """(float[1] x, int64 steps) => (float[k] y) { y = Loop(steps, "", x) <body = b
        (int64 i, bool on, float[k] h) => (bool on, float[k] next) { next = Concat<axis=0>(h, h) }> }"""
    assert outputs(growing, x=f32([7]), steps=3)["y"].tolist() == [7] * 8
    assert unproved(graph_from(growing), ranges={"steps": (0, 3)}) == {"run-time-shape@y": "unknown"}


def test_a_requirement_counts_only_where_its_node_runs():
    graph = graph_from("""(float[3] x, int64 k) => (float y) <int64 three = {3}> { c = Less(k, three)
        y = If(c) <then_branch = t () => (float a) { a = Gather(x, k) },
                   else_branch = e () => (float b) { b = ReduceMax<keepdims=0>(x) }> }""")
    assert not unproved(graph, ranges={"k": (-3, 99)})
    assert unproved(graph, ranges={"k": (-4, 99)}) == {"index-out-of-range@y/a": "refuted"}
    assert on_both(graph, {"x": f32([1, 5, 2]), "k": 50})["y"] == 5


def test_a_subgraph_in_a_function_reads_its_inputs_and_attributes():
    leaky = function("""F <slope> (c, v) => (r) { r = If(c) <
        then_branch = t () => (float[2] a) { a = LeakyRelu<alpha: float = @slope>(v) },
        else_branch = e () => (float[2] b) { b = Neg(v) }> }""")
    model = model_of("(bool p, float[2] x) => (float[2] y) { y = local.F<slope=0.5>(p, x) }", functions=leaky)
    assert outputs(model, p=True, x=f32([-2, 2]))["y"].tolist() == [-1, 2]


@pytest.mark.parametrize("name", ["g.yaml", "g.json", "g.opplan"])
def test_files_hold_regions(tmp_path, name):
    plan = op.plan(graph := graph_from(NESTED), backend="reference")
    (plan if name.endswith("plan") else graph).save(tmp_path / name)
    again = pickle.loads(pickle.dumps(op.plan(op.load(tmp_path / name), backend="reference")))
    assert [o.id for o in again.obligations] == [o.id for o in plan.obligations]
    assert again.run({"x": X, "w": W})["rows"].tobytes() == plan.run({"x": X, "w": W})["rows"].tobytes()


def test_what_is_not_analysed_in_a_region_is_not_claimed():
    graph = counted("next = Neg(h)")
    assert op.check(graph).outputs["y"].error_bound is None
    assert set(unproved(graph, require=["exact(y)"]).values()) == {"unknown"}
    assert refused(op.check, graph, require=["`y/next` > 0"]).code == "dangling-value"


def test_ill_formed_regions_are_refused():
    text = """(bool c, float x) => (float y) {{ y = If(c) <then_branch = t () => (float a) {{ a = {} }},
        else_branch = e () => (float x) {{}}> }}"""
    inputs = {"c": True, "x": f32(1)}
    assert refusal(text.format("Cast<to=7>(x)"), **inputs).code == "type-mismatch"
    assert refusal(text.format("Neg(nobody)"), **inputs).code == "dangling-value"
    assert "StringSplit" in refusal(text.format("StringSplit(x)"), **inputs).message


@pytest.mark.parametrize(("name", "gates"), [("rnn", 1), ("gru", 3), ("lstm", 4)])
def test_a_recurrent_layer_is_proved_for_any_length_and_follows_its_oracle(name, gates):
    rng, graph, operator = np.random.default_rng(0), op.Graph(), getattr(op.ops, name)
    weights = [
        f32(rng.normal(size=shape)) for shape in ((2, gates * 5, 3), (2, gates * 5, 5), (2, gates * 10))
    ]
    x = graph.input("x", "f32", ["steps", "batch", 3], range=(-10, 10))
    lengths = graph.input("lengths", "i64", ["batch"], range=(0, 6))
    graph.output("y", operator(x, *weights, lengths, direction="bidirectional")[0])
    report = op.check(graph, dims={"steps": (6, 10**9)})
    assert report.verdict == "proved"
    assert max(map(abs, report.outputs["y"].range)) <= 1
    inputs = {"x": f32(rng.normal(size=(6, 3, 3))), "lengths": np.array([6, 2, 0])}
    wide = [array.astype(float) for array in (inputs["x"], *weights)]
    settings = operator.check_attributes({"direction": "bidirectional"})
    want = operator.invoke(operator.oracle, [*wide, inputs["lengths"]], settings)[0]
    assert np.abs(on_both(graph, inputs)["y"] - want).max() < 1e-5


def test_a_relu_network_that_can_blow_up_is_refuted():
    graph = op.Graph()
    x = graph.input("x", "f32", ["steps", 1, 1], range=(0, 1))
    graph.output("y", op.ops.rnn(x, f32([[[1]]]), f32([[[1e4]]]), activations=["relu"], name="rnn")[0])
    assert not unproved(graph, dims={"steps": (1, 10)})
    assert unproved(graph, dims={"steps": (1, 11)}) == {"float-overflow@rnn": "refuted"}


def test_lengths_are_suggested_to_stay_within_the_steps():
    graph, weights = op.Graph(), np.ones((1, 2, 2), f32)
    x = graph.input("x", "f32", ["steps", "batch", 2], range=(-9, 9))
    graph.output("y", op.ops.rnn(x, weights, weights, None, graph.input("n", "i64", ["batch"]))[0])
    domain = op.check(graph).suggested_domain
    assert (domain["assume"], domain["ranges"]["n"][0]) == (["n <= steps"], 0)
    assert "steps" not in domain["dims"]


def test_an_lstm_is_portable_while_a_gate_that_passes_1_cannot_overflow_its_memory():
    graph, weights = op.Graph(), np.ones((1, 8, 2), f32)
    x = graph.input("x", "f32", ["steps", 1, 2], range=(-50, 50))
    graph.output("memory", op.ops.lstm(x, weights, weights)[2])
    report = op.check(graph, dims={"steps": (1, 100_000)}, runtime="portable")
    assert report.verdict == "proved"
    assert 100_000 < report.outputs["memory"].range[1] < 150_000
    longer = Assessment(program_of(graph, dims={"steps": (1, 10**9)}, runtime="portable"), {})
    assert {o.kind for o in longer.obligations if o.status == "unknown"} == {"float-overflow"}


@pytest.mark.parametrize(("most", "status"), [(800, "proved"), (1000, "unknown")])
def test_a_state_that_grows_by_a_factor_is_bounded_by_the_count(most, status):
    text = """(float x, int64 n) => (float y) <float k = {1.1}> {
        y = Loop(n, "", x) <body = b (int64 i, bool on, float h) => (bool on, float next) {
        grown = Mul(h, k)  next = Add(grown, x) }> }"""
    plan = op.plan(graph_from(text), ranges={"x": (0, 1), "n": (0, most)}, backend="reference", checked=False)
    assert np.isfinite(plan.run({"x": 1, "n": most})["y"]) == (status == "proved")
    plan = op.plan(graph_from(text), ranges={"x": (0, 1), "n": (0, most)}, backend="reference")
    assert max(o.status for o in plan.obligations) == status
