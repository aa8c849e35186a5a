"""Reads the shapes that people declare for inputs, so that no placeholder or typo passes for a name."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral

from opplanner.graph.names import Names
from opplanner.graph.nodes import Input
from opplanner.support.errors import Error

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")
_PLACEHOLDER = re.compile(r"[\W\d_]*|none|null", re.IGNORECASE)
# What stands between two sizes where the comma of the list should. Exporters' formulas, such as `n + 1`
# and `Max(1, n)`, are names.
_SEPARATOR = re.compile(r"[\s,;，、×]+|(?<=\d)x(?=\d)")
_WORD = re.compile(r"-?\w+|\?")


def read_size(size: object) -> int | str | None:
    """A whole number, a name or a placeholder; None for what is no size. A number in quotes is a number."""
    if size is None:
        return "?"
    if isinstance(size, str):
        text = "".join(sign for sign in size if unicodedata.category(sign) != "Cf").strip()
        if not _NUMBER.fullmatch(number := text.replace("−", "-")):
            return text or None
        size = float(number)
    elif isinstance(size, Integral) and not isinstance(size, bool):
        size = int(size)
    if isinstance(size, int | float) and not isinstance(size, bool) and 0 <= size < 2**53:
        return int(size) if size == int(size) else None
    return None


def is_placeholder(size: int | str) -> bool:
    """What people and exporters write for a size that has no name."""
    return isinstance(size, str) and bool(_PLACEHOLDER.fullmatch(size))


def name_for_axis(input: str, axis: int, names: Names) -> str:
    stem = re.sub(r"^(?=\d)|\W+", "_", input)
    return names.fresh(f"{stem}_dim{axis}")


def declared_shape(input: str, sizes: Sequence[int | str], names: Names) -> tuple[int | str, ...]:
    """Each placeholder among the `sizes`, which `read_size` gave, becomes a size of its own."""
    for size in sizes:
        if size in ("...", "…"):
            message = f"The shape of {input} holds {size!r}, and the number of axes cannot vary."
            raise Error("bad-graph", message, "Give a number or a name for each axis.")
    return tuple(
        name_for_axis(input, axis, names) if is_placeholder(size) else size for axis, size in enumerate(sizes)
    )


def shape_from_python(input: str, shape: object, others: Mapping[str, Input]) -> tuple[int | str, ...]:
    """As `declared_shape`, for an input that joins the `others` in the builder."""
    read = (
        list(map(read_size, shape)) if isinstance(shape, Iterable) and not isinstance(shape, str) else [None]
    )
    sizes = [size for size in read if size is not None]
    if len(sizes) < len(read):
        message = f"The shape of {input} cannot be {shape!r}."
        raise Error("bad-graph", message, "Give a list of sizes from 0 and names, as in ['batch', 384].")
    taken = (str(name) for x in others.values() for name in (x.name, *x.shape))
    names = Names([*taken, *map(str, sizes)] if any(map(is_placeholder, sizes)) else ())
    return declared_shape(str(input), sizes, names)


def lacks_a_comma(size: int | str, listed: Collection[int | str]) -> bool:
    """For YAML, where `[batch seq]` is a list of one. `listed` has the sizes that stand beside a comma."""
    words = _words(size)
    if words and re.search(r"[^\w\s]", str(size)) and size not in words:
        return True
    return len(words) > 1 and (
        size not in listed or any(map(is_placeholder, words)) or all(word in listed for word in words)
    )


def _words(size: int | str) -> list[str]:
    """Empty unless the size could be a list of sizes."""
    words = list(filter(None, _SEPARATOR.split(size))) if isinstance(size, str) else []
    return words if all(map(_WORD.fullmatch, words)) else []


def missing_comma(input: str, size: int | str) -> Error:
    words = _words(size)
    fix = f"Make each size an item of the list, as in [{', '.join(w for w in words if w != 'x')}]."
    message = f"The shape of {input} has one size called {size!r}, which looks like a list of sizes."
    return Error("bad-graph", message, f"{fix} If it is one name, write it as {'_'.join(words)}.")
