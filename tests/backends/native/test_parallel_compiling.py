"""Many kernels are compiled by other processes, or else by this one."""

import ctypes
import subprocess
import sys

import pytest

from opplanner.backends.native.codegen.target import host_target
from opplanner.backends.native.execution import jit, parallel_compiling


def answer(value):
    library = jit.load(f"define i32 @answer() {{ ret i32 {value} }}", ["answer"], host_target())
    return ctypes.CFUNCTYPE(ctypes.c_int32)(library["answer"])()


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """What this process compiles, and the processes that it starts."""
    own, started, generate, popen = [], [], jit.generate, subprocess.Popen
    monkeypatch.setattr(jit.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(jit, "generate", lambda *job: own.append(job) or generate(*job))
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(x := popen(*a, **k)) or x)
    monkeypatch.setattr(parallel_compiling, "OWN_SHARE", 0)
    return own, started


def test_other_processes_do_the_work_and_end(watched):
    assert parallel_compiling.map_compiling(answer, range(20), 2) == list(range(20))
    own, started = watched
    assert not own
    assert 1 <= len(started) <= 2
    assert all(process.returncode is not None for process in started)


def test_one_thread_starts_no_process(watched):
    assert parallel_compiling.map_compiling(answer, range(20), 1) == list(range(20))
    assert list(map(len, watched)) == [20, 0]


@pytest.mark.parametrize("script", [None, "exit 1", "echo Welcome"])
def test_a_python_that_does_not_work_only_costs_time(script, watched, tmp_path, monkeypatch):
    python = tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    assert parallel_compiling.map_compiling(answer, range(20), 2) == list(range(20))
    assert len(watched[0]) == 20


def test_an_error_of_llvm_is_raised_here(watched):
    with pytest.raises(RuntimeError, match="parsing error"):
        parallel_compiling.map_compiling(answer, [*range(19), "nonsense"], 2)
    assert all(process.returncode is not None for process in watched[1])
