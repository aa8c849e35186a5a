"""Sorts and scatters as C, one row at a time."""

from opplanner.backends.c.hazards import went_wrong
from opplanner.backends.c.instructions import COMBINERS
from opplanner.backends.c.kernel import Kernel
from opplanner.backends.c.scalars import Scalar
from opplanner.ir import DType, Prim
from opplanner.ir.primitives import SCATTERS
from opplanner.numerics.elementary.lanes import Lanes
from opplanner.schedule.dataflow import identity_of
from opplanner.schedule.steps import OrderingStep
from opplanner.schedule.views import View


def write_ordering(kernel: Kernel, step: OrderingStep) -> None:
    outer, _, inner = step.writes[0].shape
    with kernel.loops(["i", "k"], (outer, inner)):
        (_sort if step.prim is Prim.ARGSORT else _scatter)(kernel, step)


def _element(kernel: Kernel, view: View, along: str = "j") -> str:
    index = kernel.index(view.offset, *zip(("i", along, "k"), view.strides, strict=True))
    return f"{kernel.pointer(view.base)}[{index}]"


def _sort(kernel: Kernel, step: OrderingStep) -> None:
    (source,), (result,) = step.reads, step.writes
    length = source.shape[1]
    keys = kernel.scratch("keys", source.dtype, length)
    order, spare = (kernel.scratch(role, DType.I64, length) for role in ("order", "spare"))
    with kernel.loop("j", length):
        kernel.line(f"{keys}[j] = {_element(kernel, source)};")
    sort = kernel.library.use("argsort", source.dtype)
    kernel.line(f"const int64_t *sorted = {sort}({keys}, {kernel.sizes.text(length)}, {order}, {spare});")
    with kernel.loop("j", length):
        kernel.line(f"{_element(kernel, result)} = sorted[j];")


def _scatter(kernel: Kernel, step: OrderingStep) -> None:
    (updates, positions), (result,) = step.reads, step.writes
    reduction, dtype, size = SCATTERS[step.prim], result.dtype, result.shape[1]
    with kernel.loop("j", size):
        kernel.line(
            f"{_element(kernel, result)} = {kernel.constant(identity_of(reduction, dtype), dtype).text};"
        )
    with kernel.loop("j", updates.shape[1]):
        position = kernel.let(DType.I64, _element(kernel, positions)).text
        with kernel.block(f"if ({position} >= 0 && {position} < {kernel.sizes.text(size)})"):
            target = _element(kernel, result, position)
            operands: list[Scalar] = [kernel.let(dtype, text) for text in (target, _element(kernel, updates))]
            total = kernel.apply(COMBINERS[reduction], *operands)
            if step.guards_overflow and dtype.is_integer:
                *terms, outcome = (Lanes(kernel, x, dtype) for x in (*operands, total))
                kernel.flag(went_wrong(COMBINERS[reduction], terms, outcome))
            kernel.line(f"{target} = {total.text};")
