"""Every pointwise primitive, on every dtype that it takes, at the edges of that dtype."""

import itertools

import numpy as np
import pytest
from testkit.fusion import UNARY, Sketch, assert_same_bits, compiled, edge_values, expected, targets

from opplanner.backends import reference
from opplanner.backends.native import compile_program
from opplanner.backends.native.codegen.target import cross_target
from opplanner.backends.native.execution import jit
from opplanner.backends.native.kernels import module_of
from opplanner.ir import DType, Prim, faults_of, hazards_of, pointwise, var_of, where
from opplanner.ir.primitives import OPERAND_DTYPES, POINTWISE
from opplanner.schedule import Guards


def everything_of(dtype):
    """A sketch of two inputs, and each primitive and cast applied to them."""
    sketch = Sketch()
    x, y = sketch.input(dtype, ["n"]), sketch.input(dtype, ["n"])
    prims = [prim for prim in sorted(POINTWISE) if dtype in OPERAND_DTYPES.get(prim, ())]
    results = [pointwise(prim, x) if prim in UNARY else pointwise(prim, x, y) for prim in prims]
    results += [x.cast(other) for other in DType if other is not dtype]
    return sketch, [*results, where(x.cast(DType.BOOL), x, y)]


def all_pairs(dtype):
    return [np.array(side) for side in zip(*itertools.product(edge_values(dtype), repeat=2), strict=True)]


@pytest.mark.parametrize(
    ("dtype", "target"),
    list(zip(DType, itertools.cycle(targets()), strict=False)),
    ids=lambda x: getattr(x, "cpu", x),
)
def test_same_bits_as_the_reference(dtype, target):
    sketch, results = everything_of(dtype)
    program, (x, y) = sketch.program(*results), all_pairs(dtype)
    arrays = [x[y != 0], y[y != 0]] if dtype.is_integer else [x, y]
    sizes = {"n": len(arrays[0])}
    got, flagged = compiled(program, Guards(), target).bind(sizes)(arrays)
    assert not flagged
    assert_same_bits(got, expected(program, arrays, sizes))


@pytest.mark.parametrize("dtype", [DType.I8, DType.I64, DType.U32, DType.F32])
def test_a_guard_flags_exactly_its_hazards(dtype):
    sketch, results = everything_of(dtype)
    for result in (x for x in results if hazards_of(var_of(x)) or faults_of(var_of(x))):
        if var_of(result).prim is Prim.CAST and result.dtype.bits == 16 and result.dtype.is_integer:
            continue
        program = sketch.program(result)
        bound = compile_program(program, Guards(frozenset([var_of(result)]))).bind({"n": 1})
        x, y = all_pairs(dtype)
        for pair in zip(x[:, None], y[:, None], strict=True):
            if len(var_of(result).operands) == 1 and pair[1].tobytes() != y[:1].tobytes():
                continue
            inputs = dict(zip(program.inputs, pair, strict=True))
            outcome = reference.trace([var_of(result)], inputs, {"n": 1}, watch=[var_of(result)])
            is_wrong = bool(outcome.fault or outcome.tainted(var_of(result)).any())
            assert bound(pair)[1] == is_wrong, (var_of(result), pair)


@pytest.mark.parametrize(
    ("triple", "cpu"),
    [("x86_64-linux-gnu", "x86-64"), ("x86_64-linux-gnu", "x86-64-v4"), ("aarch64-linux-gnu", "generic")],
)
def test_code_for_other_cpus_calls_no_library(triple, cpu):
    target = cross_target(triple, cpu)
    sketch, results = everything_of(DType.F32)
    wide, whole = results[0].cast(DType.F64), results[0].cast(DType.U64)
    results += [
        pointwise(Prim.FLOOR, wide),
        wide.log(),
        whole.cast(DType.F32),
        whole // whole,
        wide.sum(),
        wide.max(),
    ]
    program = sketch.program(*results)
    guards = Guards(frozenset(program.vars))
    for kernel in compile_program(program, guards).libraries:
        code = jit.object_code(str(module_of(kernel, target)), target)  # refuses outside symbols
        assert code.startswith(b"\x7fELF")
