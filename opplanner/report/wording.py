"""How names, numbers and flags are spelt, in every format."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any


def visible(text: object) -> str:
    """`text` on one line, with control, bidirectional and invisible characters spelt as escapes."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shell_word(text: str) -> str:
    """A word that a shell reads back as `text`, and that is itself visible."""
    if text.isprintable():
        return shlex.quote(text)
    spelt = (
        c
        if c.isprintable() and c not in "'\\"
        else "".join(f"\\x{b:02x}" for b in c.encode(errors="replace"))
        for c in text
    )
    return f"$'{''.join(spelt)}'"


def domain_flags(domain: Mapping[str, Any]) -> list[str]:
    """One flag, with its value, for each of the `dims`, `ranges` and `assume`."""
    intervals = [
        f"{flag} {shell_word(f'{name}={_end(lo)}..{_end(hi)}')}"
        for flag, key in (("--dim", "dims"), ("--range", "ranges"))
        for name, (lo, hi) in domain.get(key, {}).items()
    ]
    return intervals + repeated("--assume", domain.get("assume", ()))


def with_patterns(domain: Mapping[str, Any], inputs: Sequence[str]) -> Mapping[str, Any]:
    """With one range, as in `past.*`, for three or more inputs that start alike and all have it."""
    ranges, short = domain.get("ranges", {}), {}
    for name, ends in ranges.items():
        stem = re.split(r"(?<=[._])", name)[0]
        family = [x for x in inputs if x.startswith(stem)]
        is_common = len(family) > 2 and all(ranges.get(x) == ends and "*" not in x for x in family)
        short[f"{stem}*" if is_common else name] = ends
    return {**domain, "ranges": short}


def _end(end: Any) -> str:
    return f"[{','.join(map(_end, end))}]" if isinstance(end, list | tuple) else str(end)


def repeated(flag: str, values: Iterable[str]) -> list[str]:
    return [f"{flag} {shell_word(value)}" for value in values]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def capped(items: Sequence[str], limit: int, separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return separator.join(items[:limit]) + more


def rounded(number: float, up: bool, digits: int = 5) -> str:
    """A proved bound in few digits, rounded away from what it bounds. Integers are kept whole."""
    if isinstance(number, int) or not math.isfinite(number):
        return str(number)
    short = Context(digits, ROUND_CEILING if up else ROUND_FLOOR).create_decimal(repr(float(number)))
    return f"{float(short) + 0.0:.{digits}g}" if math.isfinite(float(short)) else repr(float(number))


def interval(ends: Sequence[float] | None) -> str:
    return f"{rounded(ends[0], up=False)}..{rounded(ends[1], up=True)}" if ends else "none proved"


def brief_interval(ends: Sequence[float] | None) -> str:
    """As `interval`, but long integers are rounded too."""
    return interval([float(end) if abs(end) >= 1e9 else end for end in ends or ()])


def in_real_units(stored: Sequence[float] | None, scale: int) -> str:
    return f"real {interval([end / scale for end in stored])}" if stored and scale != 1 else ""


def tensor_type(dtype: str | None, shape: Iterable[object] | None, scale: int = 1) -> str:
    if dtype is None or shape is None:
        return "known at run time"
    return f"{dtype}[{', '.join(map(str, shape))}]" + (f" scale {scale}" if scale != 1 else "")
