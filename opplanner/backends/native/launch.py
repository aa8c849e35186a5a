"""What a step becomes: kernels, and how to call them at given sizes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from opplanner.backends.native.codegen.function import Function
from opplanner.backends.native.codegen.target import Target
from opplanner.ir import Array
from opplanner.schedule.views import View
from opplanner.shapes import Size, Sym, evaluate, evaluate_shape

_TASK_INSTRUCTIONS = 1 << 16  # counted for each element; fewer take less time than a hand-off
_TASKS_PER_THREAD = 8
_LONGEST_TASK = 1 << 26  # instructions: a task cannot be interrupted
_MOST_TASKS = 1 << 24


class Kernel(Hashable, Protocol):
    """A description of code, such as a frozen dataclass. Equal ones are compiled once."""

    def emit(self, function: Function) -> None:
        """Write the body. The caller finishes the function."""


class Work(NamedTuple):
    """A view stands for the address of its first element, and an array or a helper for its own."""

    arguments: Sequence[View | Array | Size | Kernel]
    tasks: int
    scratch_bytes: int = 0
    cost: int = 0  # of all tasks, roughly


@dataclass(frozen=True, eq=False)
class Launch(ABC):
    """One call of a kernel. A subclass holds its arguments, with symbolic sizes, and cuts it into tasks."""

    kernel: Kernel
    # Constants that no launch names here are dropped: packed weights need not keep their originals.
    views: Sequence[View]
    helpers: Sequence[Kernel] = field(default=(), kw_only=True)  # compiled too, for `kernel` to call

    @abstractmethod
    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        """At these values of the named sizes."""


@dataclass(frozen=True)
class Machine:
    target: Target
    threads: int
    constant: Callable[[View], Array | None]  # the elements, strided, where they are the same in every run


def viewed(array: Array | None, view: View) -> Array | None:
    if array is None or any(isinstance(size, Sym) for size in (*view.shape, *view.strides, view.offset)):
        return None
    strides = [stride * array.itemsize for stride in evaluate_shape(view.strides, {})]
    start = array.reshape(-1)[evaluate(view.offset, {}) :]
    return np.lib.stride_tricks.as_strided(start, evaluate_shape(view.shape, {}), strides, writeable=False)


def divide_up(count: int, parts: int) -> int:
    return -(-count // parts)


def task_count(cost: int, threads: int) -> int:
    """Enough for a thread that is held up to be relieved, and as many for each."""
    tasks = min(cost // _TASK_INSTRUCTIONS, threads * _TASKS_PER_THREAD) if threads > 1 else 1
    tasks = max(tasks, min(cost // _LONGEST_TASK, _MOST_TASKS))
    return max(tasks - tasks % threads if tasks > threads else tasks, 1)
