import contextlib
import ctypes
import gc
import platform
import weakref

import pytest

from opplanner.backends.native.codegen import target
from opplanner.backends.native.codegen.target import cross_target, host_target
from opplanner.backends.native.execution import jit, pool
from opplanner.backends.native.kernels import module_of
from opplanner.backends.native.products.operands import helpers
from opplanner.ir import DType
from opplanner.support.errors import Error

X86 = "x86_64-unknown-linux-gnu"
OTHER_MACHINES = [
    cross_target(X86, "x86-64"),
    cross_target(X86, "x86-64-v4"),
    cross_target("x86_64-apple-darwin", "haswell"),
    cross_target("arm64-apple-darwin", "generic"),
]


def constant(value):
    return f"define i32 @answer() {{ ret i32 {value} }}"


def answer(value):
    library = jit.load(constant(value), ["answer"], host_target())
    return ctypes.CFUNCTYPE(ctypes.c_int32)(library["answer"])()


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The modules that had to be compiled, with a cache in `tmp_path`."""
    texts, compile_text = [], jit.object_code
    monkeypatch.setattr(jit.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(jit, "object_code", lambda text, cpu: texts.append(text) or compile_text(text, cpu))
    return texts


def test_code_is_compiled_once(compiled):
    assert [answer(1), answer(2), answer(1)] == [1, 2, 1]
    assert compiled == [constant(1), constant(2)]


@pytest.mark.parametrize("damage", ["empty", "cut short", "one bit", "another entry"])
def test_a_damaged_entry_is_compiled_again(damage, compiled, tmp_path):
    answer(1)
    (path,) = (tmp_path / "code").iterdir()
    answer(2)
    (other,) = set(path.parent.iterdir()) - {path}
    good = path.read_bytes()
    flipped = good[:100] + bytes([good[100] ^ 1]) + good[101:]
    versions = {"empty": b"", "cut short": good[:-9], "one bit": flipped, "another entry": other.read_bytes()}
    path.write_bytes(versions[damage])
    assert (answer(1), len(compiled), path.read_bytes()) == (1, 3, good)


def test_a_cache_that_cannot_be_written_only_costs_time(compiled, tmp_path):
    (tmp_path / "code").write_text("a file where the folder should be")
    assert (answer(1), answer(1), len(compiled)) == (1, 1, 2)


def test_the_cache_is_trimmed(compiled, tmp_path, monkeypatch):
    for value in range(5):
        answer(value)
    monkeypatch.setattr(jit, "_CACHE_LIMIT", 2 * max(path.stat().st_size for path in tmp_path.glob("code/*")))
    jit._trim(tmp_path / "code")
    assert len(list(tmp_path.glob("code/*"))) == 2


def test_code_is_shared_while_held_and_then_freed():
    library = jit.load(constant(3), ["answer"], host_target())
    assert jit.load(constant(3), ["answer"], host_target()) is library
    watch = weakref.ref(library)
    del library
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize("machine", [host_target(), *OTHER_MACHINES], ids=lambda machine: machine.cpu)
def test_code_that_needs_libm_is_refused(machine):
    text = "define float @f(float %x) { %y = call float @llvm.sin.f32(float %x)\n ret float %y }"
    with pytest.raises(RuntimeError, match="needs sinf"):
        jit.object_code(text, machine)


@pytest.mark.parametrize("machine", OTHER_MACHINES, ids=lambda machine: machine.cpu)
def test_the_pool_and_the_tiles_compile_for_other_machines(machine, capfd):
    modules = [pool.runtime_source(machine), *(module_of(kernel, machine) for kernel in helpers(DType.F32))]
    assert all(jit.object_code(str(module), machine) for module in modules)
    assert capfd.readouterr() == ("", "")


def test_llvm_knows_every_cpu_name(capfd):
    machines = [cross_target(X86, name) for _, names in target._X86_LEVELS for name in names.split()]
    machines += [cross_target("aarch64-unknown-linux-gnu", name) for name in target._ARMV8_CPUS]
    assert all(jit.object_code(constant(0), machine) for machine in machines)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["x86-64-v9", "", "help", "pentium4", "x86-64-v3,+avx512f"])
def test_an_unknown_cpu_is_refused(name):
    with pytest.raises(Error, match="unsupported-cpu"):
        host_target(name)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")
def test_a_cpu_beyond_this_machine_is_refused(monkeypatch):
    features = target.llvm.get_host_cpu_features()
    features["avx512vl"] = False
    monkeypatch.setattr(target.llvm, "get_host_cpu_features", lambda: features)
    with pytest.raises(Error, match=r"lacks .*avx512vl"):
        host_target.__wrapped__("X86-64-V4")


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_no_file(failure, compiled, tmp_path, monkeypatch):
    def fail(*_):
        raise failure

    monkeypatch.setattr(jit.os, "replace", fail)
    with contextlib.suppress(KeyboardInterrupt):
        assert answer(1) == 1
    assert compiled == [constant(1)]
    assert not list((tmp_path / "code").iterdir())
