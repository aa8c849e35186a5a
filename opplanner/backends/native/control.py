"""The kernels that branch and loop. One that jumps returns twice the number of steps to skip."""

from enum import Enum, auto
from typing import Any

from llvmlite import ir

from opplanner.backends.native.codegen.function import I8, I32, I64, Function, Index
from opplanner.ir import DType

_CHUNK = 32  # bytes that are copied at once


class Control(Enum):
    JUMP_UNLESS = auto()  # (condition, steps)
    NEXT = auto()  # (going, counter, count, steps): counts up, and jumps once the loop is over
    COPY = auto()  # (target, source, bytes, row): to that row of the target

    def emit(self, function: Function) -> None:
        builder = function.builder
        if self is Control.COPY:
            _copy(function)
            return
        stays = builder.icmp_unsigned(
            "!=", builder.load(function.next_pointer(DType.BOOL).value, typ=I8), I8(0)
        )
        if self is Control.NEXT:
            counter = function.next_pointer(DType.I64).value
            index = _loaded(function, counter) + 1
            builder.store(index.value, counter)
            stays = builder.and_(stays, index < _loaded(function, function.next_pointer(DType.I64).value))
        steps = function.next_index()
        with function.when(builder.not_(stays)):
            builder.ret(builder.trunc((steps * 2).value, I32))


def _loaded(function: Function, address: Any) -> Index:
    return Index(function.builder, function.builder.load(address, typ=I64))


def _copy(function: Function) -> None:
    builder = function.builder
    target, source = function.next_pointer(DType.U8), function.next_pointer(DType.U8)
    count = function.next_index()
    target += count * _loaded(function, function.next_pointer(DType.I64).value)
    whole = count - count % _CHUNK
    for start, stop, width in ((0, whole, _CHUNK), (whole, count, 1)):
        with function.loop(function.index(start), stop, width) as at:
            chunk = builder.load((source + at).value, typ=ir.VectorType(I8, width), align=1)
            builder.store(chunk, (target + at).value, align=1)
