"""A long run returns to Python often enough for Ctrl-C, and that changes no result."""

import signal

import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.backends.native import launch
from opplanner.backends.native.execution import pool
from opplanner.backends.native.products import attention

# All do work in proportion to n², in one kernel.
KERNELS = {
    "rows": lambda x: ops.reduce_sum(ops.tanh(x[:, :1] * x[None, :, 0]), axes=[1]),
    "columns": lambda x: ops.reduce_sum(ops.tanh(x[:, :1] * x[None, :, 0]), axes=[0]),
    "product": lambda x: x @ ops.transpose(x),
    "attention": lambda x: ops.softmax(x @ ops.transpose(x)) @ x,
}
INPUTS = {"x": np.random.default_rng(0).random((2500, 16), np.float32)}


def plan_of(kind, threads):
    g = op.Graph("g")
    g.output("y", KERNELS[kind](g.input("x", "f32", ["n", 16], range=(0, 1))))
    return op.plan(g, threads=threads)


def watch_native_calls(monkeypatch, after_each):
    runtime = pool._runtime()
    run = runtime.run
    monkeypatch.setattr(runtime, "run", lambda arrays: (run(arrays), after_each())[0])


def shorten_stretches(monkeypatch):
    monkeypatch.setattr(pool, "_STRETCH_INSTRUCTIONS", 1 << 20)
    monkeypatch.setattr(launch, "_LONGEST_TASK", 1 << 18)
    monkeypatch.setattr(attention, "_LONGEST_TASK", 1 << 20)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("kind", KERNELS)
def test_ctrl_c_stops_a_kernel_and_the_plan_runs_again(kind, threads, monkeypatch):
    expected, calls = plan_of(kind, threads).run(INPUTS)["y"], []

    def press_once():
        calls.append(None)
        if len(calls) == 2:
            signal.default_int_handler(signal.SIGINT, None)

    plan = plan_of(kind, threads)
    shorten_stretches(monkeypatch)
    watch_native_calls(monkeypatch, press_once)
    with pytest.raises(KeyboardInterrupt):
        plan.run(INPUTS)
    assert plan.run(INPUTS)["y"].tobytes() == expected.tobytes()
    assert len(calls) > 4  # the second run went on past where the first one stopped


def test_a_flag_of_an_early_stretch_is_kept(monkeypatch):
    shorten_stretches(monkeypatch)
    x = INPUTS["x"].copy()
    x[0, 0] = 2
    with pytest.raises(op.GuardError):
        plan_of("product", 1).run({"x": x})


def test_a_short_run_is_one_call(monkeypatch):
    plan, calls = plan_of("attention", 2), []
    watch_native_calls(monkeypatch, lambda: calls.append(None))
    plan.run({"x": INPUTS["x"][:100]})
    assert len(calls) == 1
