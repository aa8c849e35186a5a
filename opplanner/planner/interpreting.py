"""What NumPy work needs from the native backend, which is loaded only where it is worth its start-up."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from opplanner.ir import Array
from opplanner.reference.values import fma_chains

_SMALL_PRODUCT = 1 << 18


def quick_matmul(a: Array, b: Array) -> Array:
    """The f32 MATMUL primitive, by whichever backend gives its bits sooner."""
    if a.size * b.shape[-1] <= _SMALL_PRODUCT and a.shape[-1] <= 256:
        return fma_chains(a, b)
    from opplanner.native import matmul_arrays

    return matmul_arrays(a, b)


def ieee_mode() -> AbstractContextManager[None]:
    """Undoes, for a while, a flush-to-zero or a rounding direction that another library has set."""
    tiny = np.array([1], np.uint32).view(np.float32)
    step = np.float32(2**-30)
    with np.errstate(all="ignore"):
        if (tiny + tiny).view(np.uint32) == 2 and np.float32(1) + step == 1 == np.float32(1) - step:
            return nullcontext()
    from opplanner.native.pool import default_float_mode

    return default_float_mode()
