"""How types, numbers and users' names are spelt in C."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from opplanner.ir import DType

_LONGEST_IDENTIFIER = 48
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


def type_of(dtype: DType) -> str:
    """In memory. A half type is held as its bits."""
    if dtype.is_float and not dtype.is_half:
        return "float" if dtype is DType.F32 else "double"
    return f"{'int' if dtype.is_integer and dtype.is_signed else 'uint'}{dtype.bits}_t"


def register_type(dtype: DType) -> str:
    return "int" if dtype is DType.BOOL else type_of(dtype)


def words_of(dtype: DType) -> DType:
    """The unsigned integers of the same width."""
    return DType(f"u{dtype.bits}")


def literal(number: float, dtype: DType) -> str:
    """Of a finite number. C reads hexadecimal floats exactly, but may round a decimal one either way."""
    if dtype.is_float:
        is_short = abs(number) < 1e6 and (number * 256).is_integer()
        text = repr(number) if is_short else re.sub(r"\.?0*p", "p", float(number).hex())
        return text + "f" * (dtype is DType.F32)
    if dtype.is_signed and dtype.bits >= 32 and number == dtype.lowest:
        return f"INT{dtype.bits}_MIN"
    return f"{int(number)}{'u' * (dtype.bits >= 32 and not dtype.is_signed)}"


def bits_of(number: float, dtype: DType) -> int:
    """Of `number`, rounded to `dtype`."""
    with np.errstate(over="ignore"):
        return int(np.asarray(number, dtype.numpy).view(words_of(dtype).numpy))


def identifier(name: str) -> str:
    """The letters and digits of `name`, which may be none."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", name))[:_LONGEST_IDENTIFIER]


def identifiers(prefix: str, names: Iterable[str]) -> dict[str, str]:
    """One for each name. The prefix keeps them clear of keywords, macros and our own names."""
    taken: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    for name in names:
        candidate = stem = f"{prefix}_{identifier(name)}"
        while candidate in taken:
            repeats[stem] += 1
            candidate = f"{stem}_{repeats[stem] + 1}"
        taken[candidate] = name
    return {name: candidate for candidate, name in taken.items()}


def commented(text: object) -> str:
    """ASCII on one line that neither ends a comment, nor starts one, nor holds a trigraph."""
    escaped = str(text).encode("unicode_escape").decode()
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", r"\\", escaped)


def quoted(text: str) -> str:
    """A string literal of its UTF-8 bytes."""
    data = text.encode(errors="backslashreplace")
    plain = "".join(
        "\\" * (chr(byte) in '\\"?') + chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in data
    )
    return f'"{plain}"'


def names_in(code: str) -> list[str]:
    """Each use of an identifier outside comments."""
    return re.findall(r"\b[A-Za-z_]\w*", _COMMENT.sub("", code))


def wrapped(head: str, items: Iterable[str], tail: str, indent: str = "    ", width: int = 110) -> str:
    """A list with commas, over as many lines as it takes."""
    lines = [head]
    for place, item in enumerate(items):
        lines[-1] += "," * (place > 0)
        if len(lines[-1]) + len(item) + len(tail) >= width:
            lines.append(indent + item)
        else:
            lines[-1] += " " * (place > 0) + item
    return "\n".join(lines) + tail
