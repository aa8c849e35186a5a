"""One kernel under construction: its arguments, index arithmetic, variables and control flow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from llvmlite import ir

from opplanner.backends.native.codegen.target import Target
from opplanner.ir import DType

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()


def element_type(dtype: DType) -> Any:
    """As it is in memory: a bool is a byte, and a half type is its bits."""
    return {DType.F32: ir.FloatType(), DType.F64: ir.DoubleType()}.get(dtype) or ir.IntType(dtype.bits)


@dataclass(frozen=True, eq=False)
class Index:
    """An i64. Comparisons give an LLVM i1; `//` and `%` are for values that are not negative."""

    builder: Any
    value: Any

    def _with(self, instruction: str, other: Index | int) -> Index:
        return Index(self.builder, getattr(self.builder, instruction)(self.value, word(other)))

    def __add__(self, other: Index | int) -> Index:
        return self if other == 0 else self._with("add", other)

    def __sub__(self, other: Index | int) -> Index:
        return self._with("sub", other)

    def __rsub__(self, other: int) -> Index:
        return Index(self.builder, word(other)) - self

    def __mul__(self, other: Index | int) -> Index:
        return self if other == 1 else self._with("mul", other)

    def __floordiv__(self, other: Index | int) -> Index:
        return self._with("udiv", other)

    def __mod__(self, other: Index | int) -> Index:
        return self._with("urem", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __lt__(self, other: Index | int) -> Any:
        return self.builder.icmp_signed("<", self.value, word(other))

    def __gt__(self, other: Index | int) -> Any:
        return self.builder.icmp_signed(">", self.value, word(other))

    def minimum(self, other: Index | int) -> Index:
        return Index(self.builder, self.builder.select(self < other, self.value, word(other)))

    def maximum(self, other: Index | int) -> Index:
        return Index(self.builder, self.builder.select(self > other, self.value, word(other)))


def word(index: Index | int) -> Any:
    return index.value if isinstance(index, Index) else ir.Constant(I64, index)


@dataclass(frozen=True, eq=False)
class Pointer:
    """`pointer + n` is n elements on."""

    builder: Any
    value: Any
    dtype: DType

    def __add__(self, elements: Index | int) -> Pointer:
        if elements == 0:
            return self
        moved = self.builder.gep(self.value, [word(elements)], source_etype=element_type(self.dtype))
        return Pointer(self.builder, moved, self.dtype)

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.builder, self.value, dtype)


Chosen = TypeVar("Chosen", Index, Pointer)


def equal(index: Index, other: Index | int) -> Any:
    return index.builder.icmp_signed("==", index.value, word(other))


def choose(condition: Any, a: Chosen, b: Chosen) -> Chosen:
    return replace(a, value=a.builder.select(condition, a.value, b.value))


class Local:
    """A variable that holds an LLVM value. LLVM turns it into a register."""

    def __init__(self, function: Function, initial: Any, *, on_entry: bool = False) -> None:
        self._builder, self._type = function.builder, initial.type
        self._slot = function.entry.alloca(initial.type)
        (function.entry if on_entry else function.builder).store(initial, self._slot)

    def get(self) -> Any:
        return self._builder.load(self._slot, typ=self._type)

    def set(self, value: Any) -> None:
        self._builder.store(value, self._slot)


class Function:
    """`i32 name(ptr arguments, i64 task, ptr scratch)`. Write its body with `builder`, then call `finish`."""

    def __init__(self, module: Any, name: str, target: Target) -> None:
        self.module, self.target = module, target
        self.function = ir.Function(module, ir.FunctionType(I32, [POINTER, I64, POINTER]), name)
        self.entry = ir.IRBuilder(self.function.append_basic_block())
        self._body = self.function.append_basic_block()
        self.builder = ir.IRBuilder(self._body)
        self._arguments, task, scratch = self.function.args
        self.task = Index(self.builder, task)
        self.scratch = Pointer(self.builder, scratch, DType.U8)
        self._taken = 0
        self._flags: dict[str, Local] = {}
        self._nan_flags: dict[str, Local] = {}

    def index(self, value: Index | int) -> Index:
        return Index(self.builder, word(value))

    def next_index(self) -> Index:
        """The next argument, as a number."""
        return Index(self.builder, self._next_argument(I64))

    def next_pointer(self, dtype: DType) -> Pointer:
        """The next argument, as an address."""
        return Pointer(self.builder, self._next_argument(POINTER), dtype)

    def _next_argument(self, kind: Any) -> Any:
        self._taken += 1
        at = self.entry.gep(self._arguments, [word(self._taken - 1)], source_etype=I64)
        return self.entry.load(at, typ=kind)

    def opaque_zero(self) -> Index:
        """A zero of which LLVM knows nothing: the top bit of the task's number."""
        return Index(self.builder, self.entry.lshr(self.task.value, word(63)))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call an intrinsic, or a function of this module, by its full name."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        callee = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.builder.call(callee, arguments)

    def prefetch(self, pointer: Pointer, *, write: bool = False, level: int = 1) -> None:
        """Ask for a line in the cache of that level. Any address is safe."""
        hints = (ir.Constant(I32, hint) for hint in (int(write), 4 - level, 1))
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer.value, *hints)

    @contextmanager
    def loop(self, start: Index | int, stop: Index | int, step: Index | int = 1) -> Iterator[Index]:
        """`for index in range(start, stop, step)`, with a positive step."""
        position = Local(self, word(start))
        with self.repeat() as go_on_if:
            index = Index(self.builder, position.get())
            go_on_if(index < stop)
            yield index
            position.set((index + step).value)

    @contextmanager
    def repeat(self) -> Iterator[Any]:
        """An endless loop. Yields a function that leaves it unless its argument, an i1, is true."""
        builder = self.builder
        head, end = builder.append_basic_block(), builder.append_basic_block()

        def go_on_if(condition: Any) -> None:
            rest = builder.append_basic_block()
            builder.cbranch(condition, rest, end)
            builder.position_at_end(rest)

        builder.branch(head)
        builder.position_at_end(head)
        yield go_on_if
        builder.branch(head)
        builder.position_at_end(end)

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        builder = self.builder
        body, end = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(condition, body, end)
        builder.position_at_end(body)
        yield
        if not builder.block.is_terminated:
            builder.branch(end)
        builder.position_at_end(end)

    def fault_if(self, condition: Any) -> None:
        """Raise the flag and leave the kernel at once."""
        with self.when(condition):
            self.builder.ret(ir.Constant(I32, 1))

    def flag_bits(self, bits: Any) -> None:
        """Raise the flag if any lane of this integer vector has its sign bit set."""
        self._accumulate(self._flags, bits)

    def flag_nan_bits(self, bits: Any) -> None:
        """Raise the flag on NaN. Each lane holds, as an integer, the bits of a zero or of a NaN."""
        self._accumulate(self._nan_flags, bits)

    def drop_flags(self) -> None:
        """Those of the code that has been written so far. Faults cannot be dropped."""
        for cell in (*self._flags.values(), *self._nan_flags.values()):
            cell.set(ir.Constant(cell.get().type, None))

    def _accumulate(self, flags: dict[str, Local], bits: Any) -> None:
        if (key := str(bits.type)) not in flags:
            flags[key] = Local(self, ir.Constant(bits.type, None), on_entry=True)
        flags[key].set(self.builder.or_(flags[key].get(), bits))

    def finish(self) -> None:
        bits = self.target.vector_bits
        widths = {f'"min-legal-vector-width"="{bits}"', f'"prefer-vector-width"="{bits}"'}
        # llvmlite's own `add` knows no quoted attributes.
        set.update(self.function.attributes, {"nounwind", '"no-builtins"', *widths})
        builder, raised = self.builder, ir.Constant(I1, 0)
        seen = [cell.get() for cell in self._flags.values()]
        # Doubling drops the sign, and brings up the top bit of the exponent.
        seen += [builder.add(cell.get(), cell.get()) for cell in self._nan_flags.values()]
        for flag in seen:
            signs = builder.icmp_signed("<", flag, ir.Constant(flag.type, None))
            raised = builder.or_(raised, self.call(f"llvm.vector.reduce.or.v{flag.type.count}i1", I1, signs))
        builder.ret(builder.zext(raised, I32))
        self.entry.branch(self._body)
