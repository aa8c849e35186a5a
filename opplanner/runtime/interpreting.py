"""What NumPy work needs from the native backend, which is loaded only where it is worth its start-up."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import count

import numpy as np

from opplanner.backends.reference.values import fma_chains
from opplanner.ir import Array, Program, Var
from opplanner.ir.primitives import VIEWS
from opplanner.shapes import evaluate_shape

_SMALL_PRODUCT = 1 << 18
# NumPy takes a chain one link at a time, so many long ones cost more than the native backend's start-up.
_SHORT_CHAIN, _LONGER_CHAINS, _MANY = 16, count(), 100
_SMALL_MEMORY = 1 << 27


def quick_matmul(a: Array, b: Array) -> Array:
    """The f32 MATMUL primitive, by whichever backend gives its bits sooner."""
    is_small = a.size * b.shape[-1] <= _SMALL_PRODUCT and a.shape[-1] <= 256
    if is_small and (a.shape[-1] <= _SHORT_CHAIN or next(_LONGER_CHAINS) < _MANY):
        return fma_chains(a, b)
    from opplanner.backends.native import matmul_arrays

    return matmul_arrays(a, b)


def require_room(program: Program, sizes: Mapping[str, int]) -> None:
    """Refuses to interpret a program whose outputs, or one primitive with its operands, cannot fit."""

    def bytes_of(var: Var) -> int:
        return math.prod(evaluate_shape(var.shape, sizes)) * var.dtype.numpy.itemsize

    stored = {var: bytes_of(var) for var in program.vars if var.prim not in VIEWS}
    steps = (sum(stored.get(x, 0) for x in {var, *var.operands}) for var in stored)
    needed = max([sum(map(bytes_of, program.outputs.values())), *steps])
    if needed > _SMALL_MEMORY:
        from opplanner.backends.native import require_memory

        require_memory(needed)


def ieee_mode() -> AbstractContextManager[None]:
    """Undoes, for a while, a flush-to-zero or a rounding direction that another library has set."""
    tiny = np.array([1], np.uint32).view(np.float32)
    step = np.float32(2**-30)
    with np.errstate(all="ignore"):
        if (tiny + tiny).view(np.uint32) == 2 and np.float32(1) + step == 1 == np.float32(1) - step:
            return nullcontext()
    from opplanner.backends.native import default_float_mode

    return default_float_mode()
