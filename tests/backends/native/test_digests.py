"""Recorded bits. If one changes on purpose, raise `ARITHMETIC_VERSION` and record new digests under it."""

import ctypes
import hashlib
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from testkit.fusion import Sketch, expected, run
from testkit.matmul import CPUS, heads, softmax

from opplanner.backends.native import compiler, executable
from opplanner.backends.native.codegen.target import cross_target
from opplanner.backends.native.execution import jit, parallel_compiling, pool
from opplanner.backends.native.kernels import KERNEL_NAME
from opplanner.ir import DType, Prim, pointwise, reduce_along, sliced, windowed
from opplanner.ir.primitives import ELEMENTARY
from opplanner.numerics import ARITHMETIC_VERSION
from opplanner.schedule import Guards, schedule_of

DIGESTS = {
    1: {
        "elementary": "143bb1a0170ba829",
        "rounding": "4367e1938bb92848",
        "reductions": "6ffe56a82b955191",
        "matmul": "db1cf98b1afd7546",
        "attention": "bf0e440136dc482d",
        "convolutions": "671ab372e27bde54",
        "quantized": "6782d93e71fbde16",
        "one_row": "ab29af194f25db7d",
    }
}


def scrambled(count, salt):
    """64 bits each, by integer arithmetic that no version of NumPy can change."""
    x = (np.arange(count, dtype=np.uint64) + np.uint64(salt << 32)) * np.uint64(0x9E3779B97F4A7C15)
    return (x ^ x >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)


def moderate(shape, salt):
    bits = scrambled(int(np.prod(shape)), salt)
    fraction, exponent = (
        (bits >> np.uint64(40)).astype(np.int64) - 2**23,
        (bits >> np.uint64(20)) % np.uint64(8),
    )
    return np.ldexp(fraction.astype(np.float32), exponent.astype(np.int32) - 27).reshape(shape)


def everywhere(sketch):
    """Two inputs: moderate values, and any bits at all, subnormals and NaNs among them."""
    x, y = sketch.input("f32", [2, 2001]), sketch.input("f32", [2, 2001])
    wild = [(scrambled(2001, salt) >> np.uint64(32)).astype(np.uint32).view(np.float32) for salt in (1, 2)]
    return x, y, [np.stack([moderate([2001], salt), bits]) for salt, bits in enumerate(wild)]


NEAR_ZERO = (Prim.EXPM1, Prim.LOG1P, Prim.ATAN)


def elementary(sketch):
    x, y, arrays = everywhere(sketch)
    prims = sorted(ELEMENTARY.difference(NEAR_ZERO))
    return [pointwise(prim, x, *[y] * (prim is Prim.POW)) for prim in prims], arrays


def rounding(sketch):
    x, y, arrays = everywhere(sketch)
    binary = [pointwise(prim, x, y) for prim in (Prim.MUL, Prim.DIV, Prim.REM, Prim.MIN, Prim.MAX)]
    unary = [pointwise(prim, x) for prim in (Prim.SQRT, Prim.ROUND, Prim.FLOOR)]
    return [
        *binary,
        *unary,
        *(x.cast(dtype) for dtype in (DType.F16, DType.BF16, DType.I32, DType.U64)),
    ], arrays


def reductions(sketch):
    x = sketch.input("f32", [5, 9001])
    wide = x.cast(DType.F64) / 3  # f64 results show the order of a sum in their last bits
    results = [
        reduce_along(prim, wide, axes)
        for prim in (Prim.REDUCE_SUM, Prim.REDUCE_M2)
        for axes in ([0], [1], None)
    ]
    return [*results, x.max(1), sliced(wide, 1, 0, 99).cumsum(1)], [moderate([5, 9001], 0)]


def matmul(sketch):
    a, b = sketch.input("f32", [29, 801]), sketch.input("f32", [801, 35])
    products = [a @ b, b.transpose((1, 0)) @ a.constant(moderate([801, 70], 2)), (a * 2.0**-135) @ b]
    whole = (a * 1000).cast(DType.I64) @ (b * 1000).cast(DType.I64)
    return [*products, whole], [moderate([29, 801], 0), moderate([801, 35], 1)]


def attention(sketch):
    q, k, v = (heads(sketch.input("f32", [2, 45, 24]), 2) for _ in range(3))
    return [softmax(q @ k.transpose((0, 1, 3, 2)) / 16) @ v], [
        moderate([2, 45, 24], salt) for salt in range(3)
    ]


def convolutions(sketch):
    x = sketch.input("f32", [11, 13, 5])
    windows = windowed(windowed(x, 0, 9, 3), 1, 11, 3).move_axis(2, -1).reshape((9, 11, 45))
    wide = (windows @ x.constant(moderate([45, 21], 1))).maximum(0)
    windows = windowed(windowed(wide, 0, 7, 3), 1, 9, 3).move_axis(2, 0).reshape((21, 63, 9))
    return [windows @ x.constant(moderate([21, 9, 1], 2))], [moderate([11, 13, 5], 0)]


def quantized(sketch):
    a, b = ((scrambled(rows * 803, rows) >> np.uint64(56)).astype(np.uint8) for rows in (29, 35))
    x, w = sketch.input("u8", [29, 803]), b.reshape(803, 35).astype(np.int32)
    lefts = x.cast(DType.I32) - 77, x.cast(DType.I8).cast(DType.I32)
    return [left @ left.constant(w - zero) for left in lefts for zero in (128, 3)], [a.reshape(29, 803)]


def one_row(sketch):
    x, pairs = sketch.input("f32", [1, 896]), (scrambled(77 * 448, 0) >> np.uint64(56)).reshape(77, 28, 16, 1)
    codes = (x.constant(pairs, DType.U8) >> x.constant([0, 4], DType.U8)) & 15
    blocks = (codes.reshape((77, 28, 32)).cast(DType.F32) - 8) * x.constant(moderate([77, 28, 1], 1))
    rights = blocks.reshape((77, 896)).transpose((1, 0)), x.constant(moderate([896, 157], 2))
    return [x @ right for right in rights], [moderate([1, 896], 0)]


FAMILIES = [elementary, rounding, reductions, matmul, attention, convolutions, quantized, one_row]


def built(family):
    sketch = Sketch()
    outputs, arrays = family(sketch)
    return sketch.program(*outputs), arrays


def assert_recorded(family, outputs):
    digest = hashlib.sha256(b"".join(x.tobytes() for x in outputs)).hexdigest()[:16]
    assert digest == DIGESTS[ARITHMETIC_VERSION][family.__name__]


@pytest.mark.parametrize("family", FAMILIES)
def test_reference(family):
    assert_recorded(family, expected(*built(family)))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("family", FAMILIES)
def test_native(family, cpu):
    assert_recorded(family, run(*built(family), threads=2, cpu=cpu)[0])


class Emulated:
    """Stands in for the loader and the pool, and runs each table as an AArch64 program under qemu."""

    target = cross_target("aarch64-unknown-linux-gnu", "generic")
    _FIRST_KERNEL = 1 << 60  # made-up addresses

    def __init__(self, folder):
        self.folder, self.kernels, self.constants = folder, [], []
        (folder / "pool.o").write_bytes(jit.object_code(pool.runtime_source(self.target), self.target))

    def load(self, module, functions, target):
        name = f"kernel{len(self.kernels)}"
        text = str(module).replace(f'@"{KERNEL_NAME}"', f"@{name}")
        (self.folder / f"{name}.o").write_bytes(jit.object_code(text, target))
        self.kernels.append(name)
        return {KERNEL_NAME: self._FIRST_KERNEL + len(self.kernels) - 1}

    def table(self, calls, threads):
        self.calls = calls
        return self

    def run(self, *buffers):
        arrays, steps, words = [*self.constants, *buffers], [], []
        bases = [x.ctypes.data for x in buffers]
        for call in self.calls:
            steps += [call.kernel - self._FIRST_KERNEL, len(words), call.tasks]
            words += [self._relocated(argument, bases, arrays) for argument in call.arguments]
        scratch = (max(call.scratch_bytes for call in self.calls) // 128 + 1) * 128
        header = [len(self.kernels), len(arrays), len(self.calls), len(words), scratch]
        numbers = [*header, *(x.nbytes for x in arrays), *steps, *np.transpose(words).flat]
        job = np.array(numbers, np.int64).tobytes() + b"".join(x.tobytes() for x in arrays)
        done = subprocess.run(["qemu-aarch64", self._linked()], input=job, capture_output=True, check=False)
        assert done.returncode in (0, 1), done.stderr
        memory = done.stdout[sum(x.nbytes for x in self.constants) :]
        for x in buffers:
            ctypes.memmove(x.ctypes.data, memory, x.nbytes)
            memory = memory[x.nbytes :]
        return bool(done.returncode)

    def _relocated(self, argument, bases, arrays):
        """(offset, slot)"""
        word = bases[argument.slot] + argument.offset if isinstance(argument, pool.Address) else argument
        if word >= self._FIRST_KERNEL:
            return 0, 2 + len(arrays) + word - self._FIRST_KERNEL
        inside = (slot for slot, x in enumerate(arrays, 2) if 0 <= word - x.ctypes.data < x.nbytes)
        return (word - arrays[slot - 2].ctypes.data, slot) if (slot := next(inside, 0)) else (word, 0)

    def _linked(self):
        names = ", ".join(self.kernels)
        table = f"extern char {'[], '.join(self.kernels)}[];\nvoid *kernels[] = {{{names}}};\n"
        (self.folder / "kernels.c").write_text(table)
        sources = [Path(__file__).with_name("aarch64_main.c"), "kernels.c", *self.folder.glob("*.o")]
        command = ["aarch64-linux-gnu-gcc", "-static", "-pthread", "-o", "main", *sources]
        subprocess.run(command, cwd=self.folder, check=True)
        return self.folder / "main"


@pytest.mark.tools
@pytest.mark.parametrize(
    ("family", "has_dot"), [*((family, False) for family in FAMILIES), (quantized, True)]
)
def test_aarch64(family, has_dot, tmp_path, monkeypatch):
    machine = Emulated(tmp_path)
    if has_dot:
        machine.target = replace(machine.target, features="+neon,+dotprod", has_byte_dot=True)
    monkeypatch.setattr(jit, "load", machine.load)
    monkeypatch.setattr(parallel_compiling, "FEWEST_ITEMS", 1000)  # `load` counts the kernels
    monkeypatch.setattr(compiler, "library_of", compiler.library_of.__wrapped__)
    monkeypatch.setattr(executable, "Table", machine.table)
    program, arrays = built(family)
    schedule = schedule_of(program, Guards(), special_products=True)
    compiled = compiler.compile_schedule(schedule, list(program.inputs.values()), machine.target, threads=3)
    bound = compiled.bind({})
    machine.constants = [
        *compiled.constants.values(),
        *(x for launch in bound._launches for x in launch.held),
    ]
    assert_recorded(family, bound(arrays)[0])
