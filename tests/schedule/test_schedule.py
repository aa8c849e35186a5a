"""What shares a kernel, what is folded, and how much memory a run takes."""

import numpy as np
import pytest
from testkit.fusion import Sketch, all_guards

from opplanner.backends.native import compile_program
from opplanner.ir import DType, Prim, gathered, sliced, var_of
from opplanner.schedule import Guards, schedule_of
from opplanner.schedule.memory import _Heap


def layer_norm(x):
    distance = x - x.mean(-1).squeeze(-1).unsqueeze([-1])
    return distance / ((distance * distance).mean(-1) + 1e-5).sqrt()


def softmax(x):
    weights = (x - x.max(-1)).exp()
    return weights / weights.sum(-1)


@pytest.mark.parametrize(
    ("build", "kinds"),
    [
        (lambda x: (x * x + 1).tanh(), ["pointwise"]),
        (lambda x: softmax(layer_norm(x)), ["rows"]),
        (lambda x: x.cumsum(-1) / x.sum(-1), ["rows"]),
        (lambda x: (x * x).sum(), ["tiles", "pointwise"]),
        (lambda x: (x * x).sum(1), ["columns", "pointwise"]),
        (lambda x: layer_norm(x.reshape((x.shape[0], x.count([1, 2])))), ["pointwise", "rows"]),
        (lambda x: x.cumsum(0), ["scan"]),
        (lambda x: layer_norm(gathered(x, x.iota((3,)))), ["rows", "pointwise"]),  # the second tests all of x
    ],
)
def test_guards_and_their_work_share_kernels(build, kinds):
    sketch = Sketch(a=(1, 99), b=(1, 9999))
    program = sketch.program(build(sketch.input("f32", ["a", "b", 384])))
    assert [step.kind for step in schedule_of(program, all_guards(program)).steps] == kinds


def test_views_need_no_memory():
    sketch = Sketch()
    x = sketch.input("f32", ["a", "b", 12])
    a, b, _ = x.shape
    heads = sliced(x.reshape((a, b, 3, 4)).transpose([0, 2, 1, 3]), 3, 3, 2, -2)
    assert schedule_of(sketch.program(heads + 1), Guards()).peak_bytes({"a": 5, "b": 7}) == 5 * 3 * 7 * 2 * 4


def test_a_whole_variance_stores_nothing_large():
    sketch = Sketch()
    x = sketch.input("f32", ["a", 1024])
    distance = x - x.mean()
    assert schedule_of(sketch.program((distance * distance).mean()), Guards()).peak_bytes({"a": 1024}) < 8192


def test_buffers_are_reused_and_equal_layers_share_code():
    sketch = Sketch()
    x = sketch.input("f32", [64, 64])
    for _ in range(30):
        x = softmax(x).transpose([1, 0]) + x
    program = sketch.program(x)
    assert schedule_of(program, Guards()).peak_bytes({}) <= 5 * 64 * 64 * 4
    assert len(compile_program(program, Guards()).libraries) <= 6


def test_constants_are_computed_once_but_broadcasts_are_not_stored():
    sketch = Sketch()
    x = sketch.input("f32", [4096, 4096])
    line = x.constant(np.arange(4096)).sqrt()
    schedule = schedule_of(sketch.program(x + line.unsqueeze([0]) * line.unsqueeze([1])), Guards())
    assert schedule.setup.results == (var_of(line),)
    assert [var.prim for step in schedule.steps for var in step.vars] == [Prim.MUL, Prim.ADD]


def test_a_long_chain_is_cut_into_kernels_that_repeat():
    sketch = Sketch()
    x = sketch.input("i32", [3])
    for _ in range(5000):
        x = x + 1
    executable = compile_program(sketch.program(x.cast(DType.I64)), Guards())
    assert len(executable.libraries) <= 3 < len(executable.schedule.steps)
    assert executable.bind({})([np.array([0, 1, 2], np.int32)])[0][0].tolist() == [5000, 5001, 5002]


def test_live_blocks_never_overlap():
    rng, heap, live = np.random.default_rng(0), _Heap(), []
    for _ in range(2000):
        if len(live) > rng.integers(20):
            heap.give(*live.pop(rng.integers(len(live))))
        else:
            length = int(rng.integers(1, 50))
            start = heap.take(length)
            assert all(start + length <= other or other + size <= start for other, size in live)
            live.append((start, length))
    assert heap.top < 20 * 50
