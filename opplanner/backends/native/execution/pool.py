"""Persistent workers that run a table of kernels with one call from Python. The hand-off is in `pool.ll`.

A kernel is `i32 kernel(ptr arguments, i64 task, ptr scratch)`. Its arguments are i64, its scratch memory is
aligned to 64 bytes and its own for the length of the task, and a result of 1 raises the run's flag.
A step of one task may jump: a result of 2·n skips n steps, or goes back where n is negative.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from opplanner.backends.native.codegen.target import Target, host_target
from opplanner.backends.native.execution import jit
from opplanner.ir import Array

MAX_THREADS = 256
_ALIGNMENT = 128  # a cache line on Apple's CPUs, and the pair that x86 fetches together
_PAGE = 4096
_STRETCH_INSTRUCTIONS = 1 << 30  # for each thread, before Python gets to handle a signal such as Ctrl-C
_STEP_INSTRUCTIONS = 64  # to start a step, however small

_X86_SUPPORT = """
define i64 @enter_float_mode() {
  %word = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %word)
  %old = load i32, ptr %word
  call void @leave_float_mode(i64 u0x1F80)
  %mode = zext i32 %old to i64
  ret i64 %mode
}
define void @leave_float_mode(i64 %mode) {
  %word = alloca i64
  store i64 %mode, ptr %word
  call void @llvm.x86.sse.ldmxcsr(ptr %word)
  ret void
}
define internal void @relax() {
  call void @llvm.x86.sse2.pause()
  ret void
}
"""
_AARCH64_SUPPORT = """
define i64 @enter_float_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  call void @leave_float_mode(i64 0)
  ret i64 %mode
}
define void @leave_float_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
define internal void @relax() {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}
"""
# What comes before an array's data pointer and a tuple's items: see PyArray_DATA and PyTuple_GET_ITEM.
_PYTHON_LAYOUT = f"""
@object_header = internal constant i64 {object.__basicsize__}
@tuple_header = internal constant i64 {tuple.__basicsize__}
"""
_libc = ctypes.CDLL(None)
_LIBC_CALLS = (
    "sched_yield",
    "pthread_mutex_lock",
    "pthread_mutex_unlock",
    "pthread_cond_wait",
    "pthread_cond_signal",
)


class Address(NamedTuple):
    """An argument that is known only at run time: `offset` bytes into the buffer of that slot."""

    slot: int
    offset: int = 0


class Call(NamedTuple):
    """A step: `kernel` runs once for each task, on any thread, and all are done before the next step."""

    kernel: int
    arguments: Sequence[int | Address]
    tasks: int  # under 2³²
    scratch_bytes: int = 0
    cost: int = 0  # of all tasks, roughly


class Revision(NamedTuple):
    """These steps of a table change as `old` does to `new`."""

    steps: Array
    old: Call
    new: Call
    is_own: Sequence[
        bool
    ]  # of each argument: whether each step has its own, which moves as far as that of `old`


def _offsets_of(call: Call) -> list[int]:
    return [x.offset if isinstance(x, Address) else x for x in call.arguments]


class Table:
    """Steps, ready to run from any number of threads at once. The caller keeps the kernels' code alive."""

    def __init__(self, calls: Sequence[Call], threads: int, *, has_jumps: bool = False) -> None:
        steps: list[int] = []
        offsets: list[int] = []
        slots: list[int] = []
        for call in calls:
            steps += (call.kernel, len(offsets), call.tasks)
            offsets += _offsets_of(call)
            slots += [a.slot + 2 if isinstance(a, Address) else 0 for a in call.arguments]
        self._most_threads, self._has_jumps, self._run = min(threads, MAX_THREADS), has_jumps, _runtime().run
        self._scratch_bytes = _aligned(max((call.scratch_bytes for call in calls), default=0))
        self._argument_bytes = _aligned(8 * len(offsets))
        self._adopt(
            [np.array(words, np.int64) for words in (steps, offsets, slots)], [call.cost for call in calls]
        )

    def revised(self, revisions: Sequence[Revision]) -> Table:
        """For a table without jumps."""
        table, (steps, offsets, slots), costs = copy(self), self._arrays, np.array(self._costs, object)
        steps, offsets = steps.reshape(-1, 3).copy(), offsets.copy()
        for numbers, old, new, is_own in revisions:
            steps[numbers, 2], costs[numbers] = new.tasks, new.cost
            table._scratch_bytes = max(table._scratch_bytes, _aligned(new.scratch_bytes))
            if new.tasks:
                places = steps[numbers, 1, None] + np.arange(len(is_own))
                offsets[places] = np.where(is_own, offsets[places] - _offsets_of(old), 0) + _offsets_of(new)
        has_work = steps[:, 2] > 0
        table._adopt([steps[has_work].ravel(), offsets, slots], costs[has_work].tolist())
        return table

    def _adopt(self, arrays: Sequence[Array], costs: Sequence[int]) -> None:
        """`arrays` are the steps, the offsets and the slots."""
        self._arrays, self._costs, total = arrays, costs, sum(costs)
        most_tasks = int(arrays[0][2::3].max(initial=0))
        assert most_tasks < 1 << 32
        self._threads = max(min(self._most_threads, most_tasks), 1)
        self._is_long = self._has_jumps or total > _STRETCH_INSTRUCTIONS * self._threads
        laps = 1 + _STRETCH_INSTRUCTIONS // (total + _STEP_INSTRUCTIONS * len(costs) + 1)
        at = [array.ctypes.data for array in arrays]
        header = [at[0], len(costs), at[1], at[2], len(arrays[1]), self._threads, 0, laps]
        self._header = np.array(header, np.int64)

    def run(self, *buffers: Array) -> bool:
        """Run every step, with the GIL released, and return the flag."""
        try:
            team = _idle.pop()
        except IndexError:
            team = _Team()
        try:
            if (
                team.threads < self._threads
                or team.scratch_bytes < self._scratch_bytes
                or team.argument_bytes < self._argument_bytes
            ):
                team.grow(self._threads, self._scratch_bytes, self._argument_bytes)
            if self._is_long:
                return (self._run_with_pauses if self._has_jumps else self._run_in_stretches)(team, buffers)
            flag: int = self._run((team.fields, self._header) + buffers)  # noqa: RUF005 (quicker than *)
            return flag != 0
        finally:
            # The team that has workers is the next to be taken.
            _idle.insert(len(_idle) if team.threads > 1 else 0, team)

    def _run_with_pauses(self, team: _Team, buffers: Sequence[Array]) -> bool:
        """A loop comes back to Python now and then, so that Ctrl-C can end it."""
        header = self._header.copy()
        while (state := self._run((team.fields, header, *buffers))) > 1:
            header[6] = (state >> 1) - 1
        return bool(state)

    def _run_in_stretches(self, team: _Team, buffers: Sequence[Array]) -> bool:
        """Between two stretches no thread holds a task, so an exception there leaves the team ready."""
        flag, header = 0, self._header.copy()
        for stretch in self._stretches():
            steps = np.array(stretch, np.uint64)
            header[:2] = steps.ctypes.data, len(steps)
            flag |= self._run((team.fields, header, *buffers))
        return flag != 0

    def _stretches(self) -> Iterator[list[tuple[int, int, int]]]:
        """The steps in groups of bounded work. A long step is cut into ranges of its tasks."""
        budget = _STRETCH_INSTRUCTIONS * self._threads
        stretch: list[tuple[int, int, int]] = []
        spent = 0
        steps = self._arrays[0].reshape(-1, 3).tolist()
        for (kernel, arguments, tasks), total in zip(steps, self._costs, strict=True):
            at_once = max(budget * tasks // max(total, 1) // self._threads, 1) * self._threads
            for first in range(0, tasks, at_once):
                count = min(at_once, tasks - first)
                cost = total * count // tasks
                if stretch and spent + cost > budget:
                    yield stretch
                    stretch, spent = [], 0
                stretch.append((kernel, arguments, first << 32 | count))
                spent += cost
        yield stretch


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest and keep subnormals on this thread, whatever another library has set."""
    runtime = _runtime()
    mode = runtime.enter_float_mode()
    try:
        yield
    finally:
        runtime.leave_float_mode(mode)


def runtime_source(target: Target) -> str:
    support = _X86_SUPPORT if target.is_x86 else _AARCH64_SUPPORT
    return files(__package__).joinpath("pool.ll").read_text("utf-8") + support + _PYTHON_LAYOUT


def aligned_bytes(count: int) -> Array:
    """Fresh zero bytes that start a page.

    NumPy's large arrays start 16 bytes into one. A store that runs just ahead of a load within its page is
    taken for the same address, which can halve a kernel's speed.
    """
    block = np.zeros(count + _PAGE, np.uint8)
    return block[-block.ctypes.data % _PAGE :][:count]


def _aligned(count: int) -> int:
    return -(-count // _ALIGNMENT) * _ALIGNMENT


def _keep_for_ever(thing: object) -> None:
    """Workers never end, so what they use must outlive even the interpreter's own teardown."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


class _Runtime:
    def __init__(self) -> None:
        target, word = host_target(), ctypes.c_int64
        names = ("run", "work", "enter_float_mode", "leave_float_mode")
        library = jit.load(runtime_source(target), names, target)
        _keep_for_ever(library)
        self.work = library["work"]
        self.run = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.py_object)(library["run"])
        self.enter_float_mode = ctypes.PYFUNCTYPE(word)(library["enter_float_mode"])
        self.leave_float_mode = ctypes.PYFUNCTYPE(None, word)(library["leave_float_mode"])


@cache
def _runtime() -> _Runtime:
    return _Runtime()


class _Team:
    """What one run at a time uses: workers, their scratch memory, and room for the patched arguments."""

    _WORDS, _LANE_WORDS = 32, 48  # of %Team and %Lane

    def __init__(self) -> None:
        words = aligned_bytes(8 * (self._WORDS + MAX_THREADS * self._LANE_WORDS)).view(np.int64)
        self.fields, self._lanes = words[: self._WORDS], words[self._WORDS :].reshape(MAX_THREADS, -1)
        calls = [ctypes.cast(_libc[name], ctypes.c_void_p).value or 0 for name in _LIBC_CALLS]
        self.fields[:6] = [*calls, self._lanes.ctypes.data]
        self.threads = self.fields[9] = 1
        self.scratch_bytes = self.argument_bytes = 0

    def grow(self, threads: int, scratch_bytes: int, argument_bytes: int) -> None:
        with _hiring:
            # Runs at the same time share the cores: only one team may have more threads than there are.
            elsewhere = sum(team.threads for team in _staffed if team is not self and team not in _idle)
            allowed = min(threads, (os.cpu_count() or 1) - elsewhere) if elsewhere else threads
            scratch_bytes = max(scratch_bytes, self.scratch_bytes)
            argument_bytes = max(argument_bytes, self.argument_bytes)
            if allowed > self.threads or (scratch_bytes, argument_bytes) != (
                self.scratch_bytes,
                self.argument_bytes,
            ):
                memory = aligned_bytes(argument_bytes + max(allowed, self.threads) * scratch_bytes)
                start = memory.ctypes.data
                self._memory, self.fields[6:9] = memory, (start + argument_bytes, scratch_bytes, start)
                self.scratch_bytes, self.argument_bytes = scratch_bytes, argument_bytes
            while self.threads < allowed and self._start_worker():
                self.threads = self.fields[9] = self.threads + 1

    def _start_worker(self) -> bool:
        """False if the system has no thread to give, and the run makes do with fewer."""
        if self not in _staffed:
            _staffed.append(self)
            _keep_for_ever(self)
        pointer, lane = ctypes.c_void_p, self._lanes[self.threads]
        lane[2:4] = self.fields.ctypes.data, self.threads
        _libc.pthread_mutex_init(pointer(lane[16:].ctypes.data), None)
        _libc.pthread_cond_init(pointer(lane[32:].ctypes.data), None)
        work = pointer(_runtime().work)
        return not _libc.pthread_create(ctypes.byref(pointer()), None, work, pointer(lane.ctypes.data))


_idle: list[_Team] = []
_staffed: list[_Team] = []
_hiring = threading.Lock()


def _forget_workers() -> None:
    """A child of fork has none of its parent's threads."""
    _idle.clear()
    _staffed.clear()
    _hiring.release()


os.register_at_fork(before=_hiring.acquire, after_in_parent=_hiring.release, after_in_child=_forget_workers)
