"""A schedule as one C function, which calls a kernel for each step and says whether any raised the flag."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent, wrap

from opplanner.backends.c.constants import Constant, Constants, WeightFile
from opplanner.backends.c.instructions import COMBINERS
from opplanner.backends.c.kernel import FLAG, Kernel, Scratch
from opplanner.backends.c.loops import write_loop
from opplanner.backends.c.ordering import write_ordering
from opplanner.backends.c.products import write_attention, write_matmul
from opplanner.backends.c.scalars import EMITTED
from opplanner.backends.c.sizes import Sizes
from opplanner.backends.c.syntax import commented, names_in, type_of, wrapped
from opplanner.backends.c.templates import Library
from opplanner.ir import DType, Prim, Var
from opplanner.ir.primitives import CONTROL, SCATTERS
from opplanner.schedule import Schedule
from opplanner.schedule.steps import AttentionStep, Loop, MatmulStep, OrderingStep, Step
from opplanner.schedule.views import STRIDED, count_of
from opplanner.shapes import Bounds, Size
from opplanner.support.errors import Error

ALIGNMENT = 64
SUPPORTED = frozenset(
    {*EMITTED, *COMBINERS, *STRIDED, *SCATTERS, *CONTROL, Prim.ARGSORT, Prim.MATMUL, Prim.CONCAT, Prim.GATHER}
    | {Prim.INPUT, Prim.CONSTANT, Prim.SIZES, Prim.IOTA}
)


def unsupported(var: Var) -> Error:
    message = f"This node needs the primitive {var.prim}, which has no rule in C."
    return Error("unsupported-operator", message, "Export the graph without this node.", var.node)


@dataclass
class Unit:
    """What the routines of one file share."""

    library: Library
    sizes: Sizes
    constants: Constants
    bounds: Bounds
    kernels: dict[tuple[str, ...], str] = field(default_factory=dict)  # names, by parameters and body
    definitions: list[str] = field(default_factory=list)

    def function(self, head: str, parameters: Mapping[str, str], lines: list[str]) -> tuple[str, list[str]]:
        """Its text, and the names of the parameters that it uses, which are all that it takes."""
        code = "\n".join(lines)
        code = "\n".join([*self.sizes.declarations(code), code])
        used = set(names_in(code))
        offered = {name: f"int64_t {name}" for name in self.sizes.parameters.values()} | dict(parameters)
        names = [name for name in offered if name in used]
        signature = wrapped(f"{head}(", [offered[name] for name in names] or ["void"], ") {")
        return f"{signature}\n{indent(code, '    ')}\n}}", names

    def carved(self, blocks: Sequence[Block]) -> list[str]:
        """Statements that place `blocks` in the workspace, and leave `next` after them."""
        lines = [f"char *next = {self.library.use('aligned', ALIGNMENT)}(workspace);"] if blocks else []
        for block in blocks:
            kind = type_of(block.dtype)
            lines.append(f"{kind} *{block.name} = ({kind} *)next; next += {self.sizes.text(block.bytes)};")
        return lines


@dataclass(eq=False)
class Block:
    """Workspace that buffers of one dtype take in turn."""

    name: str
    dtype: DType
    elements: Size

    @property
    def bytes(self) -> Size:
        return (self.elements * (self.dtype.bits // 8) + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT


class Routine:
    def __init__(
        self,
        unit: Unit,
        name: str,
        schedule: Schedule,
        inputs: Mapping[Var, str],
        outputs: Sequence[str],
        *,
        watched: Collection[Var] = (),
        is_cold: bool = False,
    ) -> None:
        """`inputs` and `outputs` name its parameters. `watched` are the hazards that the schedule guards."""
        self.name, self.constants = name, dict[Constant, None]()
        self._unit, self._schedule, self._is_cold = unit, schedule, is_cold
        made = dict(zip(schedule.outputs, outputs, strict=True))
        self._parameters = parameters_of(inputs, made)
        self._names: dict[Var | Constant | Scratch, str] = dict([*inputs.items(), *made.items()])
        self._starts_flagged = unit.constants.go_wrong(watched)
        self._blocks: list[Block] = []
        self._free: list[Block] = []
        self._released: defaultdict[int, list[Block]] = defaultdict(list)  # after each step
        self._last = {buffer.var: buffer.last for buffer in schedule.buffers}
        self._lines: list[str] = []
        unit.constants.fold(schedule)
        for number, step in enumerate(schedule.steps):
            self._call(number, step)
            self._free += self._released.pop(number, ())

    def workspace(self) -> Size:
        """In bytes, from an aligned start."""
        return sum(block.bytes for block in self._blocks)

    def definition(self, weights: WeightFile) -> tuple[str, list[str]]:
        """The function, and the names that a call passes."""
        unit, lines = self._unit, []
        for constant in filter(weights.offsets.__contains__, self.constants):
            kind, at = type_of(constant.dtype), weights.offsets[constant]
            pointer = f"(const {kind} *)((const char *)weights + {at})"
            lines.append(f"const {kind} *{constant.name} = {pointer}; /* {commented(constant.origin)} */")
        lines += unit.carved(self._blocks)
        lines.append(
            f"int {FLAG} = " + ("1; /* a constant has met a hazard */" if self._starts_flagged else "0;")
        )
        lines += [*self._lines, f"return {FLAG};"]
        return unit.function(f"{'COLD ' * self._is_cold}static int {self.name}", self._parameters, lines)

    def _call(self, number: int, step: Step) -> None:
        unit = self._unit
        kernel = Kernel(step, unit.library, unit.sizes, unit.constants, self._schedule.outputs)
        if isinstance(step, MatmulStep):
            write_matmul(kernel, step)
        elif isinstance(step, AttentionStep):
            write_attention(kernel, step)
        elif isinstance(step, OrderingStep):
            write_ordering(kernel, step)
        elif isinstance(step, Loop):
            write_loop(kernel, step)
        else:
            raise unsupported(step.vars[-1])
        lines = kernel.lines()
        flags = FLAG in names_in("\n".join(lines))
        parameters = {
            name: f"{'const ' * (not kernel.writes(memory))}{type_of(memory.dtype)} *restrict {name}"
            for memory, name in kernel.pointers.items()
        }
        key = (*parameters.values(), *lines)
        is_new = key not in unit.kernels
        name = unit.kernels.setdefault(key, f"{step.kind}{len(unit.kernels)}")
        head = f"{'COLD' if self._is_cold else 'KERNEL'} static {'int' if flags else 'void'} {name}"
        body = [f"int {FLAG} = 0;", *lines, f"return {FLAG};"] if flags else lines
        text, used = unit.function(head, parameters, body)
        nodes = _comment(step)
        if is_new:
            unit.definitions.append(f"{nodes}\n{text}")
        memories = {name: memory for memory, name in kernel.pointers.items()}
        passed = [self._name(memories[x], number) if x in memories else x for x in used]
        self._lines += [nodes, wrapped(f"{f'{FLAG} |= ' * flags}{name}(", passed, ");")]

    def _name(self, memory: Var | Constant | Scratch, step: int) -> str:
        if memory not in self._names:
            self._names[memory] = self._placed(memory, step)
        return self._names[memory]

    def _placed(self, memory: Var | Constant | Scratch, step: int) -> str:
        unit = self._unit
        if isinstance(memory, Constant):
            self.constants[memory] = None
            return memory.name
        if isinstance(memory, Scratch):
            return self._take(memory.dtype, memory.elements, step)
        if memory in self._last:
            return self._take(memory.dtype, count_of(memory.shape), self._last[memory])
        if memory.prim is Prim.SIZES:
            name, kind = f"sizes{len(self._names)}", type_of(memory.dtype)
            values = [f"({kind}){unit.sizes.factor(size)}" for size in memory.array.flat]
            self._lines.append(wrapped(f"const {kind} {name}[] = {{", values, "};"))
            return name
        elements = unit.constants.elements(memory)
        assert elements is not None, memory
        return self._name(unit.constants.add(elements, memory.node), step)

    def _take(self, dtype: DType, elements: Size, last: int) -> str:
        """A free block of just that size, else one that is larger or smaller at all sizes, else a new one."""
        at_most = self._unit.bounds.le
        free = [block for block in self._free if block.dtype is dtype]
        block = (
            next((block for block in free if block.elements == elements), None)
            or next((block for block in free if at_most(elements, block.elements)), None)
            or next((block for block in free if at_most(block.elements, elements)), None)
        )
        if block:
            self._free.remove(block)
            block.elements = block.elements if at_most(elements, block.elements) else elements
        else:
            self._blocks.append(block := Block(f"t{len(self._blocks)}", dtype, elements))
        self._released[last].append(block)
        return block.name


def declared(var: Var, name: str) -> str:
    return f"{type_of(var.dtype)} *{name}"


def parameters_of(inputs: Mapping[Var, str], outputs: Mapping[Var, str]) -> dict[str, str]:
    """All that a routine may take, each declared under its name."""
    return {
        **{name: f"const {declared(var, name)}" for var, name in inputs.items()},
        **{name: declared(var, name) for var, name in outputs.items()},
        "workspace": "void *workspace",
        "weights": "const void *weights",
    }


def _comment(step: Step) -> str:
    nodes = (
        ", ".join(dict.fromkeys(commented(var.node) for var in step.vars if var.node)) or "the first error"
    )
    lines = wrap(nodes, 100, break_long_words=False, break_on_hyphens=False)
    return "/* " + "\n   ".join(lines) + " */"
