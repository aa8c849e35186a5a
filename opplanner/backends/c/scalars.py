"""The pointwise primitives as C statements."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from opplanner.backends.c.syntax import bits_of, literal, names_in, register_type, words_of
from opplanner.backends.c.templates import Library
from opplanner.ir import DType, Prim
from opplanner.numerics.elementary import definitions

_FLOAT_SIGNS = {Prim.ADD: "+", Prim.SUB: "-", Prim.MUL: "*", Prim.DIV: "/"}
_BIT_SIGNS = {Prim.AND: "&", Prim.OR: "|", Prim.XOR: "^"}
_COMPARISONS = {Prim.EQ: "==", Prim.LT: "<", Prim.LE: "<="}
_LIBM = {Prim.SQRT: "sqrt", Prim.FLOOR: "floor", Prim.CEIL: "ceil", Prim.ROUND: "rint"}
_HELPERS = {
    *(Prim.ADD, Prim.SUB, Prim.MUL, Prim.DIV, Prim.REM, Prim.FLOOR_DIV, Prim.FLOOR_MOD),
    *(Prim.NEG, Prim.ABS, Prim.MIN, Prim.MAX, Prim.SHIFT_LEFT, Prim.SHIFT_RIGHT, Prim.ISQRT),
}
EMITTED = frozenset(
    {*_HELPERS, *_BIT_SIGNS, *_COMPARISONS, *_LIBM, Prim.NOT, Prim.SELECT, Prim.IS_NAN, Prim.CAST}
    | {prim for prim, dtype in definitions.DEFINITIONS if dtype.is_float}
)

_DEFINITION = re.compile(r" *const \w+ (\w+) = ")


class Scalar(NamedTuple):
    text: str  # a variable, a literal or a call
    dtype: DType
    number: float | None = None  # of a literal


class Statements:
    """An `Emitter` that writes the body of a C function, with one rounding in each statement."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._lines: list[str] = []
        self._depth = 0
        self._registers = 0

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def let(self, dtype: DType, expression: str, is_const: bool = True) -> Scalar:
        self.library.has_floats |= dtype in (DType.F32, DType.F64)
        name, self._registers = f"r{self._registers}", self._registers + 1
        self.line(f"{'const ' * is_const}{register_type(dtype)} {name} = {expression};")
        return Scalar(name, dtype)

    def lines(self) -> list[str]:
        """Without the constants that nothing uses, of which compilers warn."""
        uses, kept = Counter(names_in("\n".join(self._lines))), []
        for line in reversed(self._lines):
            if (defined := _DEFINITION.match(line)) and uses[defined[1]] == 1:
                uses.subtract(names_in(line))
            else:
                kept.append(line)
        return kept[::-1]

    def constant(self, value: float, dtype: DType) -> Scalar:
        return self.from_bits(bits_of(value, dtype), dtype)

    def from_bits(self, bits: int, dtype: DType) -> Scalar:
        if dtype.is_half:
            return Scalar(hex(bits), dtype)
        self.library.has_floats |= dtype.is_float
        number = np.array(bits, words_of(dtype).numpy).view(dtype.numpy).item()
        if not math.isfinite(number):
            return Scalar(f"{self.library.use('bitcast', words_of(dtype), dtype)}({bits:#x}u)", dtype)
        text = literal(number, dtype)
        return Scalar(f"({text})" if text.startswith("-") else text, dtype, number)

    def apply(self, prim: Prim, *operands: Scalar) -> Scalar:
        dtype, texts = operands[-1].dtype, [x.text for x in operands]
        if dtype.is_float and (definition := definitions.DEFINITIONS.get((prim, dtype))):
            return self.call(f"{prim}_{dtype}", definition, *operands)
        if prim is Prim.SELECT:
            if (number := operands[0].number) is not None:
                return operands[1 if number else 2]
            return self.let(dtype, "{} ? {} : {}".format(*texts))
        if prim is Prim.IS_NAN:
            return self.let(DType.BOOL, f"{texts[0]} != {texts[0]}")
        if prim in _COMPARISONS:
            return self.let(DType.BOOL, self._comparison(prim, *operands))
        if prim is Prim.NOT:
            return self.let(
                dtype, f"!{texts[0]}" if dtype is DType.BOOL else f"~({register_type(dtype)}){texts[0]}"
            )
        if sign := _BIT_SIGNS.get(prim) or (dtype.is_float and _FLOAT_SIGNS.get(prim)):
            first = self.let(dtype, texts[0]).text if operands[0].number is not None else texts[0]
            return self.let(dtype, f"{first} {sign} {texts[1]}")
        if prim is Prim.NEG and dtype.is_float:
            return self.let(dtype, f"-{texts[0]}")
        name = _LIBM[prim] + "f" * (dtype is DType.F32) if prim in _LIBM else self.library.use(prim, dtype)
        return self.let(dtype, f"{name}({', '.join(texts)})")

    def fma(self, a: Scalar, b: Scalar, c: Scalar) -> Scalar:
        return self.let(DType.F32, f"{use_fma(self.library)}({a.text}, {b.text}, {c.text})")

    def cast(self, x: Scalar, dtype: DType) -> Scalar:
        source = x.dtype
        if source is dtype:
            return x
        if source.is_half:
            bits = Scalar(x.text, DType.U16)
            wide = self.call(f"widen_{source}", lambda e, x: definitions.widen_half(e, x, source), bits)
            return self.cast(wide, dtype)
        if dtype.is_half:
            bits = self.call(f"narrow_{dtype}", lambda e, x: definitions.narrow_half(e, x, dtype), x)
            return Scalar(bits.text, dtype)
        if dtype is DType.BOOL:
            return self.let(dtype, f"{x.text} != 0")
        if source.is_float and not dtype.is_float:
            return self.let(dtype, f"{self.library.use('saturate', source, dtype)}({x.text})")
        return self.let(dtype, f"({register_type(dtype)}){x.text}")

    def bitcast(self, x: Scalar, dtype: DType) -> Scalar:
        return self.let(dtype, f"{self.library.use('bitcast', x.dtype, dtype)}({x.text})")

    def call(self, name: str, definition: Callable[..., Scalar], *operands: Scalar) -> Scalar:
        """A definition of `numerics.elementary`, which becomes a function of its own."""
        dtype = _define(self.library, name, definition, [x.dtype for x in operands])
        return self.let(dtype, f"{name}({', '.join(x.text for x in operands)})")

    def _comparison(self, prim: Prim, a: Scalar, b: Scalar) -> str:
        """Compilers warn of one whose answer they can see, unless it is inside a function."""
        ends = (a.dtype.lowest, a.dtype.highest)
        if not a.dtype.is_float and (a.text == b.text or a.number in ends or b.number in ends):
            return f"{self.library.use(prim, a.dtype)}({a.text}, {b.text})"
        return f"{a.text} {_COMPARISONS[prim]} {b.text}"


def use_fma(library: Library) -> str:
    """Without the instruction it is our own, since some C libraries round twice and others have none."""
    name = "fma_f32"
    if name not in library.definitions:
        alone = Library()  # so that a build with the instruction has no function that it does not use
        _define(alone, name, definitions.emulated_fma, [DType.F32] * 3)
        own = "\n\n".join(alone.definitions.values())
        for helper in alone.definitions.keys() - {name}:
            own = re.sub(rf"\b{helper}\b", f"fma_{helper}", own)
        library.has_floats = True
        library.definitions[name] = "\n".join(
            [
                "#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)",
                f"float fmaf(float, float, float);\n#define {name} fmaf",
                f"#else\n{own}\n#endif",
            ]
        )
    return name


def _define(library: Library, name: str, definition: Callable[..., Scalar], dtypes: list[DType]) -> DType:
    if name not in library.results:
        body, parameters = Statements(library), [Scalar(*pair) for pair in zip("xyz", dtypes, strict=False)]
        result = definition(body, *parameters)
        body.line(f"return {result.text};")
        declared = ", ".join(f"{register_type(x.dtype)} {x.text}" for x in parameters)
        head = f"static inline {register_type(result.dtype)} {name}({declared}) {{"
        library.definitions[name] = "\n    ".join([head, *body.lines()]) + "\n}"
        library.results[name] = result.dtype
    return library.results[name]
