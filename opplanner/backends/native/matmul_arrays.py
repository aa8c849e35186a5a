"""The MATMUL primitive on NumPy arrays, for interpreters that would be slow at it."""

import math
from functools import cache

import numpy as np

from opplanner.backends.native.compiler import compile_program
from opplanner.backends.native.executable import Executable
from opplanner.ir import Array, DType, Prim, Program, Var
from opplanner.schedule import Guards
from opplanner.shapes import Bounds, symbol


def matmul_arrays(a: Array, b: Array) -> Array:
    """f32 [*batch, m, k] by [*batch, k, n] or by [k, n]."""
    shape = (*a.shape[:-1], b.shape[-1])
    if not a.size or not b.size:
        return np.zeros(shape, np.float32)
    k, n = b.shape[-2:]
    batch = math.prod(b.shape[:-2])
    run = _product().bind({"batch": batch, "m": a.size // (batch * k), "k": k, "n": n})
    (result,), _ = run([np.require(x, np.float32, ["C", "A"]) for x in (a, b)])
    return result.reshape(shape)


@cache
def _product() -> Executable:
    batch, m, k, n = map(symbol, ("batch", "m", "k", "n"))
    a = Var(1, Prim.INPUT, (), DType.F32, (batch, m, k), "a", False, name="a")
    b = Var(2, Prim.INPUT, (), DType.F32, (batch, k, n), "b", False, name="b")
    c = Var(3, Prim.MATMUL, (a, b), DType.F32, (batch, m, n), "c", False)
    return compile_program(Program((a, b, c), {"a": a, "b": b}, {"c": c}, {}, Bounds()), Guards())
