"""Calls from one kernel to another, which is compiled once for all its callers."""

from opplanner.backends.native.codegen.function import I64, POINTER, Function, Index, Pointer, word
from opplanner.ir import DType


class Helper:
    """The next argument of `function`, as the address of a kernel that it can call. Its flag is passed on."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._address = function.next_pointer(DType.U8).value
        # llvmlite takes a callee's signature from its type.
        self._address.type = function.function.type

    def __call__(self, *arguments: Pointer | Index | int) -> None:
        function, builder = self._function, self._function.builder
        frame = function.entry.alloca(I64, len(arguments))
        frame.type = POINTER
        for place, argument in enumerate(arguments):
            value = argument.value if isinstance(argument, Pointer) else word(argument)
            builder.store(value, builder.gep(frame, [word(place)], source_etype=I64))
        flag = builder.call(self._address, [frame, word(0), function.scratch.value])
        function.fault_if(builder.icmp_unsigned("!=", flag, flag.type(0)))


def read(words: Pointer) -> Index:
    return Index(words.builder, words.builder.load(words.value, typ=I64))


def write(words: Pointer, value: Index | int) -> None:
    words.builder.store(word(value), words.value)
