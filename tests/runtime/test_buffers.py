"""`run(inputs, out=...)`, against the same run without buffers on the reference backend."""

import numpy as np
import pytest

import opplanner as op
from opplanner import ops

rng = np.random.default_rng(0)
UNTOUCHED = np.float32(777)


def reals(*shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


def decoder():
    """Two groups of three heads attend to a cache, whose keys are repeated and then scaled as torch does."""
    g = op.Graph("decoder")
    x = g.input("x", "f32", [2, "seq", 8], range=(-1, 1))
    pasts = [g.input(name, "f32", [2, "past", 8], range=(-9, 9)) for name in ("past_keys", "past_values")]
    keys, values = (ops.concat(past, x @ reals(8, 8), axis=1) for past in pasts)
    queries = (x[:, None] * reals(3, 1, 8)).reshape(6, "seq", 8)
    wide_keys, wide_values = (ops.expand(y[:, None], [1, 3, 1, 1]).reshape(6, -1, 8) for y in (keys, values))
    g.output("y", ops.softmax(queries @ (ops.transpose(wide_keys, [0, 2, 1]) * 0.35)) @ wide_values)
    g.output("keys", keys)
    g.output("values", values)
    return g


@pytest.fixture(scope="module")
def plans():
    g, dims = decoder(), {"seq": (1, 20), "past": (0, 50)}
    return op.plan(g, dims=dims, threads=2), op.plan(g, dims=dims, backend="reference")


def buffer(*shape):
    return np.full(shape, UNTOUCHED)


def inputs_of(seq, keys, values):
    return {"x": reals(2, seq, 8), "past_keys": keys, "past_values": values}


def checked_run(plans, inputs, out):
    want = plans[1].run(inputs)
    got = plans[0].run(inputs, out=out)
    assert {name: (y.shape, y.tobytes()) for name, y in got.items()} == {
        name: (y.shape, y.tobytes()) for name, y in want.items()
    }
    assert all(got[name].base is array for name, array in out.items())
    return got


@pytest.mark.parametrize(
    "shapes",
    [
        {"keys": (2, 40, 8), "values": (2, 40, 8)},
        {"keys": (2, 40, 8), "values": (2, 41, 8), "y": (6, 12, 8)},
        {"keys": (3, 40, 9), "values": (2, 40, 8)},
    ],
)
def test_a_cache_grows_in_its_buffers(plans, shapes):
    out = {name: buffer(*shape) for name, shape in shapes.items()}
    got = {"keys": reals(2, 0, 8), "values": reals(2, 0, 8)}
    for seq in (12, 1, 1, 1, 1, 10, 1):
        got = checked_run(plans, inputs_of(seq, got["keys"], got["values"]), out)
        for name in ("keys", "values"):
            assert np.count_nonzero(out[name] != UNTOUCHED) == got[name].size


def test_the_old_part_is_not_written():
    g = op.Graph("append")
    g.output("present", ops.concat(g.input("past", "f32", [2, "n"], finite=False), reals(2, 1), axis=1))
    plan, present = op.plan(g), buffer(2, 9)
    present.view(np.uint32)[:, :4] = odd_nan = 0x7FC00123  # which a copy turns into the one NaN of outputs
    assert (plan.run({"past": present[:, :4]})["present"].view(np.uint32) != odd_nan).all()
    got = plan.run({"past": present[:, :4]}, out={"present": present})["present"]
    assert (got.view(np.uint32) == odd_nan).tolist() == [[True] * 4 + [False]] * 2


def test_the_old_part_is_still_tested_and_survives_the_error(plans):
    out = {"keys": buffer(2, 40, 8), "values": buffer(2, 40, 8)}
    got = checked_run(plans, inputs_of(5, reals(2, 0, 8), reals(2, 0, 8)), out)
    got["values"][1, 4, 7] = 10
    before = got["keys"].copy()
    with pytest.raises(op.GuardError, match=r"past_values holds 10.0 at position \[1, 4, 7\]"):
        plans[0].run(inputs_of(1, got["keys"], got["values"]), out=out)
    np.testing.assert_array_equal(got["keys"], before)


def test_inputs_may_lie_anywhere_in_the_buffers(plans):
    out = {"y": reals(6, 2, 8), "keys": reals(2, 7, 8), "values": reals(2, 7, 8)}
    crossed = inputs_of(2, out["values"].reshape(-1)[32:].reshape(2, 5, 8), out["keys"][:, :5])
    checked_run(plans, crossed | {"x": out["y"][1:3]}, out)
    checked_run(plans, inputs_of(2, out["keys"][:, :5], out["keys"][:, :5]), out)
    checked_run(plans, inputs_of(2, out["keys"][:, 1:6], out["values"][:, :5]), out)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_size_from_data_and_a_scalar(backend):
    g = op.Graph("positives")
    x = g.input("x", "f32", [5], range=(-9, 9))
    g.output("kept", ops.compress(x, x > 0))
    g.output("top", x.max())
    out = {"kept": buffer(5), "top": buffer()}
    got = op.plan(g, backend=backend).run({"x": [1, -2, 3, -4, -5]}, out=out)
    assert (got["kept"].tolist(), out["kept"].tolist(), out["top"]) == ([1, 3], [1, 3, 777, 777, 777], 3)


SHARED = buffer(2, 9, 8)


@pytest.mark.parametrize(
    ("out", "code"),
    [
        ([SHARED], "bad-usage"),
        ({"key": SHARED}, "unknown-name"),
        ({"keys": SHARED.tolist()}, "bad-usage"),
        ({"keys": SHARED[:, :8]}, "bad-usage"),
        ({"keys": np.frombuffer(SHARED.tobytes(), np.float32).reshape(2, 9, 8)}, "bad-usage"),
        ({"keys": SHARED, "values": SHARED[1:]}, "bad-usage"),
        ({"keys": SHARED.astype(np.float64)}, "type-mismatch"),
        ({"keys": SHARED.astype(">f4")}, "type-mismatch"),
        ({"keys": buffer(2, 4, 8)}, "shape-mismatch"),
        ({"keys": buffer(1000)}, "shape-mismatch"),
    ],
)
def test_a_buffer_that_does_not_suit_is_refused(plans, out, code):
    for plan in plans:
        with pytest.raises(op.Error) as caught:
            plan.run(inputs_of(1, reals(2, 4, 8), reals(2, 4, 8)), out=out)
        assert caught.value.code == code
