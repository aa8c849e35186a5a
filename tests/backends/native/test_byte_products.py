"""Quantized products with each way to multiply bytes, against NumPy's wrapping arithmetic."""

import re
from dataclasses import replace
from functools import cache

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir
from testkit.fusion import Sketch, expected
from testkit.matmul import CPUS

from opplanner.backends.native import compile_program, compiler
from opplanner.backends.native.codegen.target import cross_target, host_target
from opplanner.backends.native.codegen.vectors import Vector
from opplanner.backends.native.execution.code_generator import optimized
from opplanner.backends.native.kernels import module_of
from opplanner.backends.native.products import byte_dots
from opplanner.backends.native.products.byte_dots import Dot, MultiplyBytes
from opplanner.backends.native.products.short_quads import Grade
from opplanner.ir import DType, Prim, sliced
from opplanner.schedule import Guards, schedule_of
from opplanner.schedule.steps import ByteStep

I32, X86 = DType.I32, "x86_64-unknown-linux-gnu"
on_x86 = pytest.mark.skipif(not host_target().is_x86, reason="needs an x86-64 machine")
# The least and the greatest weight. Each pair is the widest that one way takes, or one more than that.
SPANS = [
    (-64, 64),
    (-65, 65),
    (-128, 127),
    (-255, 0),
    (-1, 255),
    (5, 65540),
    (-(2**31), 2**31 - 1),
]


def between(lowest, highest, *shape):
    """Most of them at the ends, where a sum of pairs would saturate."""
    rng = np.random.default_rng(shape)
    inside = rng.integers(lowest, highest, shape, endpoint=True)
    return np.where(rng.random(shape) < 0.7, rng.choice([lowest, highest], shape), inside)


def assert_exact(target, dtype, b):
    """Gives the packed weights."""
    sketch, b, k = Sketch(), b.astype(np.int32), len(b)
    x = sketch.input(dtype, ["m", k]).cast(I32) - sketch.input(I32, [])
    program = sketch.program(x @ x.constant(b))
    schedule = schedule_of(program, Guards(), special_products=True)
    executable = compiler.compile_schedule(schedule, list(program.inputs.values()), target, 2)
    (launch,) = executable.launches
    for m, zero in zip((0, 1, 2, 3, 4, 5, 6, 7, 101), [0, 255, -128, 2**31 - 1] * 3, strict=False):
        a, zero = between(dtype.lowest, dtype.highest, m, k).astype(dtype.numpy), np.array(zero, np.int32)
        a[6:7] = dtype.highest
        (got,), _ = executable.bind({"m": m})([a, zero])
        np.testing.assert_array_equal(got, (a.astype(np.int32) - zero) @ b)
    return launch.weights


def assert_exact_at_all_sizes(target, dtype, span):
    for k, n in [(1, 2), (2, 17), (63, 64), (130, 45), (3101, 19), (33, 403)]:
        dot = assert_exact(target, dtype, between(*span, k, n)).dot
    return dot


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("dtype", [DType.U8, DType.I8])
@pytest.mark.parametrize("span", [(-64, 64), (-255, 0)])
def test_every_size(cpu, dtype, span):
    assert_exact_at_all_sizes(host_target(cpu), dtype, span)


@pytest.mark.parametrize("span", SPANS)
def test_weights_take_the_quickest_way_that_is_exact(span):
    spread, target = span[1] - span[0], host_target()
    widest = {Dot.QUADS: 255, Dot.SHORT_QUADS: 128, Dot.PAIRS: 65535, Dot.SINGLES: 2**32}
    wanted = next(dot for dot in Dot.choices(target) if spread <= widest[dot])
    assert assert_exact(target, DType.U8, between(*span, 70, 21)).dot is wanted


@on_x86
@pytest.mark.parametrize(
    ("column", "grade"),
    [
        ([32, 32, 0, 0, 32, 32, 0, 0], Grade.FOURS),
        ([127, 1, 1, 127, -128, 0, -1, -127], Grade.FOURS),
        ([0, 0, 32, 32, 0, 0, 32, 33], Grade.PAIRS),
        ([-128, 0, 0, 0, 0, -1, 0, 0], Grade.PAIRS),
        ([64, 64, -64, -64, 64, 64, -64, -64], Grade.PAIRS),
        ([0, 0, 0, 0, 0, 0, 127, 2], Grade.SINGLES),
        ([127, 0, -128, -128, 127, 0, 127, 127], Grade.SINGLES),
    ],
)
def test_sums_in_16_bits_end_where_they_could_saturate(column, grade):
    target, b = host_target("x86-64-v3"), between(-9, 9, 3200, 40)
    b[3104:3112, 35] = column  # in the second block of k and the third panel
    grades = assert_exact(target, DType.U8, b).grades
    assert (grades[2, 388], grades.sum()) == (grade, grade)


def vpdpbusd(e, a, b, total):
    """As Intel's manual states it: zero-extended bytes of `a` by signed ones of `b`, without saturation."""
    module, kind = e.function.module, total.value.type
    if "vpdpbusd" not in module.globals:  # inlined hundreds of times, it would take long to compile
        function = ir.Function(module, ir.FunctionType(kind, [kind] * 3), "vpdpbusd")
        function.attributes.add("noinline")
        function.linkage, builder = "internal", ir.IRBuilder(function.append_basic_block())
        left, right, sums = function.args
        for byte in range(4):
            up, down = kind([24 - 8 * byte] * e.lanes), kind([24] * e.lanes)
            unsigned, signed = (
                builder.lshr(builder.shl(left, up), down),
                builder.ashr(builder.shl(right, up), down),
            )
            sums = builder.add(sums, builder.mul(unsigned, signed))
        builder.ret(sums)
    return Vector(e.function.call("vpdpbusd", kind, a.value, b.value, total.value), I32)


_libraries = cache(compiler.library_of.__wrapped__)  # apart from those with the real instruction


@on_x86
@pytest.mark.parametrize(("bits", "dtype", "span"), [(256, DType.U8, (-128, 127)), (512, DType.I8, (0, 255))])
def test_vnni_with_its_instruction_spelled_out(bits, dtype, span, monkeypatch):
    monkeypatch.setattr(byte_dots, "multiply_add_quads", vpdpbusd)
    monkeypatch.setattr(compiler, "library_of", _libraries)
    target = replace(host_target(), vector_bits=bits, registers=bits // 16, has_byte_dot=True)
    assert assert_exact_at_all_sizes(target, dtype, span) is Dot.QUADS


@pytest.mark.parametrize(
    ("cpu", "feature", "span", "dot"),
    [
        ("cascadelake", "avx512vnni", (0, 255), Dot.QUADS),
        ("alderlake", "avxvnni", (0, 255), Dot.QUADS),
        ("x86-64-v4", "avx512bw", (-64, 64), Dot.SHORT_QUADS),
    ],
)
def test_instructions_that_only_some_cpus_have(cpu, feature, span, dot):
    if not llvm.get_host_cpu_features().get(feature):
        pytest.skip(f"needs {feature}")
    assert assert_exact_at_all_sizes(host_target(cpu), DType.U8, span) is dot


@pytest.mark.parametrize("cpu", ["znver4", "alderlake"])
def test_the_loop_of_a_whole_vnni_tile_keeps_its_sums_in_registers(cpu):
    target = cross_target(X86, cpu)
    with optimized(str(module_of(MultiplyBytes(Dot.QUADS, I32), target)), (X86, cpu, "")) as (
        machine,
        module,
    ):
        blocks = re.split(r"^\.LBB\w+:", machine.emit_assembly(module), flags=re.MULTILINE)
    loop, tile = max(blocks, key=lambda block: block.count("vpdpbusd")), Dot.QUADS.tile(target)
    loop = re.split(r"\tj\w+\t", loop)[0]
    assert loop.count("vpdpbusd") == tile.rows * tile.vectors * tile.unroll
    assert not re.search(r"vmov\w+\t%[yz]mm|\(%rsp\)", loop)


def test_only_cpus_with_vnni_get_it():
    has_dot = [cross_target(X86, cpu).has_byte_dot for cpu in ("znver3", "skx", "x86-64-v4", "cascadelake")]
    assert has_dot == [False, False, False, True]


A, B = between(0, 255, 12, 12).astype(np.uint8), between(-128, 127, 12, 12).astype(np.int8)


def wide(x):
    return x.cast(I32)


def centred(x):
    return wide(x) - 7


@pytest.mark.parametrize(
    ("results", "byte_steps", "steps"),
    [
        (lambda x, w: [wide(x) @ w], 1, 1),
        (lambda x, w: [centred(x) @ w.transpose((1, 0)), centred(x) @ (w - sliced(w, 0, 0, 1))], 2, 2),
        (lambda x, w: [sliced(centred(x), 1, 2, 9) @ sliced(w, 0, 11, 9, -1)], 1, 1),
        (lambda x, w: [centred(x).reshape((2, 6, 12)).transpose((1, 0, 2)) @ w], 1, 1),
        (lambda x, w: [centred((centred(x) @ w).cast(DType.U8)) @ w], 2, 2),
        (lambda x, w: [(y := centred(x)) @ w, y], 1, 2),
        (lambda x, w: [centred(x) @ w, wide(x) + w], 1, 2),
        (lambda x, w: [(wide(x) - wide(x).max(1)) @ w], 0, 2),
        (lambda x, w: [(7 - wide(x)) @ w], 0, 2),
        (lambda x, w: [centred(x).transpose((1, 0)) @ w], 0, 2),
        (lambda x, w: [centred(x.transpose((1, 0))) @ w], 0, 2),
        (lambda x, w: [centred(x) @ wide(x)], 0, 2),
    ],
)
def test_bytes_are_read_where_they_lie_if_their_rows_are_plain(results, byte_steps, steps):
    sketch = Sketch()
    x = sketch.input("u8", A.shape)
    program = sketch.program(*results(x, wide(x.constant(B, DType.I8))))
    executable = compile_program(program, Guards())
    kinds = [type(step) for step in executable.schedule.steps]
    assert (kinds.count(ByteStep), len(kinds)) == (byte_steps, steps)
    for got, want in zip(executable.bind({})([A])[0], expected(program, [A]), strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_product_that_may_overflow_keeps_its_guard():
    sketch = Sketch()
    x = sketch.input("u8", A.shape)
    program = sketch.program(wide(x) @ x.constant(np.full((12, 12), 2**23, np.int32), I32))
    guards = Guards(frozenset(var for var in program.vars if var.prim is Prim.MATMUL))
    run = compile_program(program, guards).bind({})
    assert [run([a])[1] for a in (A, A // 255)] == [True, False]
