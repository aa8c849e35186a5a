import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import opplanner as op
from opplanner.backends.native import default_float_mode
from opplanner.backends.native.codegen.target import host_target
from opplanner.backends.native.execution import jit, pool

# target[task] = source[count - 1 - task] + 1, by way of scratch memory. A negative number raises the flag.
MIRROR = """
define i32 @mirror(ptr %arguments, i64 %task, ptr %scratch) {
  %all = load { ptr, ptr, i64 }, ptr %arguments
  %source = extractvalue { ptr, ptr, i64 } %all, 0
  %target = extractvalue { ptr, ptr, i64 } %all, 1
  %last = extractvalue { ptr, ptr, i64 } %all, 2
  %opposite = sub i64 %last, %task
  %from = getelementptr i64, ptr %source, i64 %opposite
  %to = getelementptr i64, ptr %target, i64 %task
  %value = load i64, ptr %from
  store volatile i64 %value, ptr %scratch
  fence seq_cst
  %kept = load volatile i64, ptr %scratch
  %next = add i64 %kept, 1
  store i64 %next, ptr %to
  %negative = icmp slt i64 %value, 0
  %flag = zext i1 %negative to i32
  ret i32 %flag
}"""


class Mirrors:
    """Each step reads what other threads wrote in the step before."""

    def __init__(self, threads, tasks=500, pairs=10):
        self.library, self.tasks, self.pairs = jit.load(MIRROR, ["mirror"], host_target()), tasks, pairs
        halves = [pool.Address(0), pool.Address(0, 8 * tasks)]
        calls = [pool.Call(self.library["mirror"], [*halves[::way], tasks - 1], tasks, 8) for way in (1, -1)]
        self.table = pool.Table(calls * pairs, threads)

    def check(self, first=0):
        numbers = np.arange(first, first + 2 * self.tasks)
        assert self.table.run(numbers) == (first < 0)
        np.testing.assert_array_equal(numbers[: self.tasks], np.arange(self.tasks) + first + 2 * self.pairs)


def run_script(body):
    script = f"import os, runpy\nMirrors = runpy.run_path({__file__!r})['Mirrors']\n{body}"
    done = subprocess.run(
        [sys.executable, "-Wignore", "-c", script], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("threads", [1, 2, 3, 4 * os.cpu_count()])
@pytest.mark.parametrize("tasks", [1, 2, 7, 500])
def test_every_task_runs_once_and_steps_wait_for_each_other(threads, tasks):
    mirrors = Mirrors(threads, tasks)
    for first in [0, -1, 5] * 20:
        mirrors.check(first)


def test_one_table_from_several_threads():
    mirrors = Mirrors(threads=2)
    with ThreadPoolExecutor(6) as executor:
        list(executor.map(mirrors.check, range(-100, 200)))


def test_idle_workers_sleep_and_wake():
    spent = run_script("""
import time
mirrors = Mirrors(threads=3)
for _ in range(2):
    mirrors.check()
    before = time.process_time()
    time.sleep(0.4)
print(time.process_time() - before)
""")
    assert float(spent) < 0.1


def test_fork_while_another_thread_runs_then_exit_in_mid_run():
    assert (
        run_script("""
import itertools, threading
mirrors = Mirrors(threads=3)
threading.Thread(target=lambda: any(map(mirrors.check, itertools.repeat(0))), daemon=True).start()
for _ in range(5):
    mirrors.check()
    if not (child := os.fork()):
        mirrors.check(), Mirrors(threads=2, tasks=9).check()
        os._exit(7)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end="")
""")
        == "77777"
    )


@contextmanager
def foreign_float_mode():
    """Flush to zero and round up, as another library might leave it."""
    runtime = pool._runtime()
    mode = runtime.enter_float_mode()
    runtime.leave_float_mode(0x1F80 | 0x8040 | 0x4000 if host_target().is_x86 else 1 << 24 | 1 << 22)
    try:
        yield
    finally:
        runtime.leave_float_mode(mode)


def keeps_subnormals():
    return bool((np.array([1], np.uint32).view(np.float32) * np.float32(2)).view(np.uint32)[0])


def test_default_float_mode_is_set_and_put_back():
    with foreign_float_mode():
        with default_float_mode():
            assert keeps_subnormals()
        assert not keeps_subnormals()


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3}, {"backend": "reference"}], ids=str)
def test_plans_ignore_the_mode_of_another_library(options):
    graph = op.Graph("tiny")
    scale = graph.constant("a", np.float32(1e-30)) * graph.constant("b", np.float32(1e-10))
    graph.output("y", graph.input("x", "f32", ["n"]) * scale)
    x = np.random.default_rng(0).standard_normal(1 << 20, np.float32)
    want = x * (np.float32(1e-30) * np.float32(1e-10))
    with foreign_float_mode():
        got = op.plan(graph, **options).run({"x": x})["y"]
        assert not keeps_subnormals()
    assert got.tobytes() == want.tobytes()
