"""What is known of a tensor before the run: constants, and the sizes that decide a shape."""

from collections.abc import Iterable

import numpy as np

from opplanner.ir.builder import NeedsValue
from opplanner.ir.dtypes import Array
from opplanner.ir.emission import builder_of, var_of
from opplanner.ir.primitives import VIEWS, Prim
from opplanner.ir.tensor import Tensor
from opplanner.shapes import Size, Sym
from opplanner.support.errors import Error


def size_tensor(beside: Tensor, sizes: Iterable[Size]) -> Tensor:
    """A 1-D i64 tensor of sizes."""
    builder = builder_of(beside)
    return Tensor(builder, builder.sizes(np.array([*sizes], object)))


def known_value(x: Tensor) -> Array | None:
    """The value, where it is the same in every run."""
    return builder_of(x).known(var_of(x))


def is_stored(x: Tensor) -> bool:
    """Whether `x` is a constant that nothing has rounded. To fold any other would lose its error."""
    var, dtypes = var_of(x), []
    while var.prim in VIEWS or var.prim is Prim.CAST:
        dtypes.append(var.dtype)
        var = var.operands[0]
    if var.prim is not Prim.CONSTANT:
        return False
    with np.errstate(all="ignore"):
        copies = [var.array.astype(dtype.numpy) for dtype in set(dtypes) if not dtype.holds(var.dtype)]
    return all(copy.tolist() == var.array.tolist() for copy in copies)


def needed_value(x: Tensor, purpose: str) -> Array:
    """A value on which a shape depends. Where only a run can tell, the node waits for it."""
    return builder_of(x).needed(var_of(x), purpose)


def as_sizes(x: Tensor, purpose: str) -> list[Size]:
    if not x.dtype.is_integer:
        raise Error("type-mismatch", f"Integers are needed for {purpose}, not {x.dtype}.", "Cast to i64.")
    return list(needed_value(x, purpose).flat)


def as_ints(x: Tensor, purpose: str) -> list[int]:
    """Like `as_sizes`, for what cannot be symbolic, such as axes."""
    sizes = as_sizes(x, purpose)
    if any(isinstance(size, Sym) for size in sizes):
        raise NeedsValue(purpose)
    return [size for size in sizes if isinstance(size, int)]
