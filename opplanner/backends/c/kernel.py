"""The C function of one step, as it is being written, and the memory that it names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from opplanner.backends.c.constants import Constant, Constants
from opplanner.backends.c.scalars import Statements
from opplanner.backends.c.sizes import Sizes
from opplanner.backends.c.templates import Library
from opplanner.ir import DType, Var
from opplanner.numerics.elementary.lanes import Lanes
from opplanner.schedule.matmul_layout import Runs
from opplanner.schedule.steps import Step
from opplanner.shapes import Shape, Size, element_count

FLAG = "flagged"


@dataclass(frozen=True, eq=False)
class Scratch:
    """Working memory of one step."""

    dtype: DType
    elements: Size


class Kernel(Statements):
    """Its pointers are named by their order, so that equal steps give equal text."""

    def __init__(
        self, step: Step, library: Library, sizes: Sizes, constants: Constants, outputs: Sequence[Var]
    ) -> None:
        super().__init__(library)
        self.sizes, self.constants, self.outputs = sizes, constants, outputs
        self.pointers: dict[Var | Constant | Scratch, str] = {}
        self._written = {view.base for view in step.writes}

    def pointer(self, memory: Var | Constant | Scratch, role: str = "") -> str:
        self.library.has_floats |= memory.dtype in (DType.F32, DType.F64)
        role = role or ("dst" if self.writes(memory) else "src")
        return self.pointers.setdefault(memory, f"{role}{len(self.pointers)}")

    def writes(self, memory: Var | Constant | Scratch) -> bool:
        return isinstance(memory, Scratch) or memory in self._written

    def scratch(self, role: str, dtype: DType, elements: Size) -> str:
        return self.pointer(Scratch(dtype, elements), role)

    def flag(self, wrong: Lanes) -> None:
        self.line(f"{FLAG} |= {wrong.value.text};")

    @contextmanager
    def loop(self, counter: str, count: Size | str, step: int = 1) -> Iterator[None]:
        end = count if isinstance(count, str) else self.sizes.text(count)
        advance = f"{counter}++" if step == 1 else f"{counter} += {step}"
        with self.block(f"for (int64_t {counter} = 0; {counter} < {end}; {advance})"):
            yield

    @contextmanager
    def loops(self, counters: Sequence[str], shape: Shape) -> Iterator[None]:
        with ExitStack() as stack:
            for counter, size in zip(counters, shape, strict=True):
                stack.enter_context(self.loop(counter, size))
            yield

    def index(self, offset: Size, *terms: tuple[str, Size]) -> str:
        """The offset, plus each coordinate times its stride."""
        parts = [
            x if stride == 1 else f"{x} * {self.sizes.factor(stride)}" for x, stride in terms if stride != 0
        ]
        return " + ".join(parts + [self.sizes.factor(offset)] * (offset != 0 or not parts))

    def walk(self, position: str, runs: Runs) -> list[tuple[str, Size]]:
        """The coordinates and strides of a row-major position in several axes."""
        terms = []
        for axis, (size, stride) in enumerate(runs):
            below = element_count(size for size, _ in runs[axis + 1 :])
            quotient = position if below == 1 else f"{position} / {self.sizes.factor(below)}"
            terms.append((f"{quotient} % {self.sizes.factor(size)}" if axis else quotient, stride))
        return terms
