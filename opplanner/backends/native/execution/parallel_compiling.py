"""Compiles on several cores. llvmlite lets one thread into LLVM at a time, so each thread gets a process."""

from __future__ import annotations

import contextlib
import contextvars
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import llvmlite.binding as llvm

from opplanner.backends.native.execution import code_generator
from opplanner.backends.native.execution.code_generator import Cpu

Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_ITEMS = 16
OWN_SHARE = 1 << 17  # characters of IR, which take about as long to compile as a process takes to start
_MOST_PROCESSES = 4


class _Processes:
    """Started when they are first needed. Whatever goes wrong with one, the caller compiles by itself."""

    def __init__(self) -> None:
        self._own = threading.local()
        self._started: list[subprocess.Popen[bytes]] = []
        self._characters = 0
        # An application that embeds Python may name itself here.
        self._is_usable = Path(sys.executable or "").name.startswith("python")

    def generate(self, text: str, cpu: Cpu) -> bytes | None:
        self._characters += len(text)
        if self._characters <= OWN_SHARE or not self._is_usable:
            return None
        try:
            if is_new := not hasattr(self._own, "process"):
                self._own.process = self._start()
            process = self._own.process
            if is_new and pickle.load(process.stdout) != llvm.llvm_version_info:
                raise OSError("It has another LLVM.")
            pickle.dump((text, cpu), process.stdin)
            process.stdin.flush()
            return bytes(pickle.load(process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._is_usable = False
            return None

    def close(self) -> None:
        for process in self._started:
            with contextlib.suppress(OSError), process:
                process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-S", "-P", code_generator.__file__]
        environment = os.environ | {"PYTHONPATH": str(Path(llvm.__file__).parents[2])}
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
        )
        self._started.append(process)
        return process


_processes: contextvars.ContextVar[_Processes | None] = contextvars.ContextVar("processes", default=None)


def map_compiling(function: Callable[[Item], Result], items: Sequence[Item], cores: int) -> list[Result]:
    """`function` of each, on threads whose `generated_elsewhere` has a process to ask."""
    if cores < 2 or len(items) < FEWEST_ITEMS:
        return list(map(function, items))
    processes, context = _Processes(), contextvars.copy_context()
    context.run(_processes.set, processes)
    with contextlib.closing(processes), ThreadPoolExecutor(min(cores, _MOST_PROCESSES)) as threads:
        return list(threads.map(lambda item: context.copy().run(function, item), items))


def generated_elsewhere(text: str, cpu: Cpu) -> bytes | None:
    return processes.generate(text, cpu) if (processes := _processes.get()) else None
