"""A failing input as a reviewer reads it, and the commands that replay it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opplanner.ir import Array, DType
from opplanner.ir.program import CLAIM_CODES
from opplanner.report.model import Report
from opplanner.report.wording import shell_word, tensor_type

_WHOLE_UP_TO = 48
_FIRST = 8
_UNGUARDED = {code for kind, code in CLAIM_CODES.items() if kind != "value"}


class Shown(NamedTuple):
    name: str
    type: str
    lines: list[str]


def described(inputs: Mapping[str, Array], most: int) -> Iterator[Shown]:
    for name, array in list(inputs.items())[:most]:
        yield Shown(name, tensor_type(DType.of(array), array.shape), _lines(array))


def replay_commands(report: Report, arguments: Sequence[str]) -> dict[str, list[str]]:
    """By obligation id. A run refuses a graph with an open claim that no guard can test, so that has none."""
    if not arguments or any(o.kind in _UNGUARDED and o.status != "proved" for o in report.obligations):
        return {}
    source = " ".join(map(shell_word, arguments))
    commands = {}
    for number, o in enumerate((o for o in report.obligations if o.inputs is not None), 1):
        saving = [] if o.witness else [f"opplanner check {source} --witness-dir witnesses"]
        file = shell_word(o.witness or f"witnesses/{number}.npz")
        commands[o.id] = [*saving, f"opplanner run {source} --inputs {file}"]
    return commands


def _lines(array: Array) -> list[str]:
    if array.size <= _WHOLE_UP_TO:
        if not array.size:
            return ["empty"]
        return np.array2string(array, 10**6, separator=", ", formatter={"all": _number}).split("\n")
    finite = array[np.isfinite(array)]
    if finite.size == array.size and finite.min() == finite.max():
        return [f"{array.size:,} values, all {_number(finite[0])}"]
    parts = [f"from {_number(finite.min())} to {_number(finite.max())}"] if finite.size else []
    for word, count in (("0", (array == 0).sum()), ("NaN or infinite", array.size - finite.size)):
        parts += [f"{count:,} of them {word}"] if count else []
    first = ", ".join(map(_number, array.flat[:_FIRST]))
    return [f"{array.size:,} values, {', '.join(parts)}", f"The first: {first}, …"]


def _number(value: object) -> str:
    """NumPy prints a scalar with the fewest digits that give it back."""
    return str(value).removesuffix(".0")
