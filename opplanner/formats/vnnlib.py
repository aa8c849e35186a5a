"""Reads VNN-LIB: the inputs X_i and outputs Y_j that break a property, in a small part of SMT-LIB."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeAlias

from opplanner.support.compression import unpacked
from opplanner.support.errors import Error
from opplanner.support.file_errors import file_errors

MAX_BYTES, MAX_DEPTH, MAX_CASES = 64 << 20, 100, 10_000

_TOKEN = re.compile(r";.*|[()\n]|[^\s();]+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,11})", re.ASCII)
_SUPPORTED = "Use declare-const and assert, with and, or, not, <=, >=, <, >, =, and linear +, - and *."
_WITHOUT_EFFECT = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")

Variable: TypeAlias = tuple[str, int]  # X or Y, and a place among the flattened inputs or outputs


class Inequality(NamedTuple):
    """Σ coefficient·variable <= limit, or < limit."""

    terms: tuple[tuple[Variable, float], ...]
    limit: float
    is_strict: bool

    @property
    def reads_outputs(self) -> bool:
        return any(side == "Y" for (side, _), _ in self.terms)


Cases: TypeAlias = list[tuple[Inequality, ...]]  # any of these, each of which is all of its inequalities


@dataclass(frozen=True)
class Violation:
    """The property is broken where all of `common` hold, and one of `cases`."""

    path: Path
    counts: dict[str, int]  # of the declared X and Y
    common: tuple[Inequality, ...]
    cases: Cases


class _Form(list["_Form | str"]):
    line = 0


def read_vnnlib(path: str | os.PathLike[str]) -> Violation:
    if not isinstance(path, str | os.PathLike):
        raise Error("bad-usage", f"A {type(path).__name__} is no path.", "Give the path of a VNN-LIB file.")
    path = Path(path)
    with file_errors(path), path.open("rb") as file:
        content = unpacked(file, path, MAX_BYTES)
    if len(content) > MAX_BYTES:
        raise Error(
            "limit-exceeded", f"The text is over {MAX_BYTES >> 20} MiB.", "Split it.", place=str(path)
        )
    return _Reader(path).read(content.decode("utf-8-sig", "replace"))


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._line = path, 1
        self._declared: dict[str, Variable] = {}

    def read(self, text: str) -> Violation:
        common: list[Inequality] = []
        cases: Cases = [()]
        asserted = False
        for command in self._commands(text):
            self._line = command.line
            match command:
                case ["declare-const", str(name), str(sort)] | ["declare-fun", str(name), [], str(sort)]:
                    self._declare(name, sort)
                case ["assert", formula]:
                    found, asserted = self._cases(formula, True), True
                    if len(found) == 1:
                        common += found[0]
                    else:
                        cases = self._product([cases, found])
                case [head, *_] if head in _WITHOUT_EFFECT:
                    pass
                case _:
                    raise self._unsupported(command)
        counts = {side: sum(x == side for x, _ in self._declared.values()) for side in "XY"}
        for name, (side, place) in self._declared.items():
            if place >= counts[side]:
                raise self._error(f"{name} is declared, and an earlier one is not.", "Number them from 0.")
        if not asserted:
            raise self._error("The file asserts nothing.", "Bound the inputs, and say what must not happen.")
        return Violation(self._path, counts, tuple(common), cases)

    def _commands(self, text: str) -> Iterator[_Form]:
        stack: list[_Form] = []
        line = 1
        for match in _TOKEN.finditer(text):
            token = match[0]
            if token == "\n":
                line += 1
            elif token == "(":
                stack.append(_Form())
                self._line = stack[-1].line = line
                if len(stack) > MAX_DEPTH:
                    raise self._error(f"It nests deeper than {MAX_DEPTH}.", "Flatten it.", "limit-exceeded")
            elif token[0] == ";":
                continue
            elif not stack:
                self._line = line
                raise self._error(f"{token[:40]!r} stands outside any command.", "Check the brackets.")
            elif token != ")":
                stack[-1].append(token)
            elif len(stack) > 1:
                stack[-2].append(stack.pop())
            else:
                yield stack.pop()
        if stack:
            self._line = stack[0].line
            raise self._error("This bracket is never closed.", "Close it, or get the whole file again.")

    def _declare(self, name: str, sort: str) -> None:
        if not (match := _VARIABLE.fullmatch(name)) or sort != "Real":
            fix = "Declare the inputs as X_0, X_1, … and the outputs as Y_0, Y_1, …, each of them Real."
            raise self._error(f"{name[:40]} of sort {sort[:40]} is no input or output.", fix)
        self._declared[name] = match[1], int(match[2])

    def _cases(self, formula: _Form | str, truth: bool) -> Cases:
        self._line = getattr(formula, "line", self._line)
        match formula:
            case "true" | "false":
                return [()] * ((formula == "true") == truth)
            case ["not", inner]:
                return self._cases(inner, not truth)
            case ["and" | "or" as head, *parts]:
                return self._joined([self._cases(part, truth) for part in parts], (head == "and") == truth)
            case ["<=" | "<" | ">=" | ">" | "=" as sign, *sides] if len(sides) > 1:
                pairs = list(pairwise(map(self._linear, sides)))
                pairs = pairs * (sign[0] != ">") + [(b, a) for a, b in pairs] * (sign[0] != "<")
                is_strict = (sign in ("<", ">")) == truth
                return self._joined(
                    [self._at_most(*(x if truth else x[::-1]), is_strict) for x in pairs], truth
                )
        raise self._unsupported(formula)

    def _joined(self, parts: list[Cases], every: bool) -> Cases:
        return self._product(parts) if every else self._few([case for part in parts for case in part])

    def _product(self, parts: list[Cases]) -> Cases:
        cases: Cases = [tuple(x for part in parts if len(part) == 1 for x in part[0])]
        for part in parts:
            if len(part) != 1:
                self._few(range(len(cases) * len(part)))
                cases = [a + b for a in cases for b in part]
        return cases

    def _few(self, cases: Cases | range) -> Cases:
        if len(cases) > MAX_CASES:
            message = f"Multiplied out, the assertions have more than {MAX_CASES} cases."
            raise self._error(message, "Split the property into several files.", "limit-exceeded")
        return cases if isinstance(cases, list) else []

    def _at_most(self, a: "_Linear", b: "_Linear", is_strict: bool) -> Cases:
        difference = _sum([a, _scaled(b, -1)])
        if not all(map(math.isfinite, difference.values())):
            raise self._error("A number is beyond the range of f64.", "Leave such a bound out.")
        limit = 0.0 - difference.pop(None, 0.0)
        terms = tuple((variable, factor) for variable, factor in difference.items() if variable and factor)
        if not terms:
            return [()] * (limit > 0 if is_strict else limit >= 0)
        return [(Inequality(terms, limit, is_strict),)]

    def _linear(self, term: _Form | str) -> "_Linear":
        match term:
            case str() if term in self._declared:
                return {self._declared[term]: 1.0}
            case str() if _NUMBER.fullmatch(term):
                return {None: float(term)}
            case str():
                fix = f"Declare it first, as in (declare-const {'Y_0' if term[0] in 'Yy' else 'X_0'} Real)."
                raise self._error(f"{term[:40]!r} is neither a number nor declared.", fix)
            case ["-", only]:
                return _scaled(self._linear(only), -1)
            case ["+" | "-" as sign, first, *rest]:
                others = (_scaled(self._linear(part), 1 if sign == "+" else -1) for part in rest)
                return _sum([self._linear(first), *others])
            case ["*", _, *_]:
                *numbers, last = sorted(map(self._linear, term[1:]), key=lambda x: x.keys() != {None})
                if all(x.keys() == {None} for x in numbers):
                    return _scaled(last, math.prod(x[None] for x in numbers))
                raise self._error("A product of two variables is not linear.", _SUPPORTED)
            case ["/", dividend, divisor] if (by := self._linear(divisor)).keys() == {None} and by[None]:
                return {key: factor / by[None] for key, factor in self._linear(dividend).items()}
        raise self._unsupported(term)

    def _unsupported(self, form: _Form | str) -> Error:
        words = [x if isinstance(x, str) else "(…)" for x in form[:4]]
        shown = form if isinstance(form, str) else f"({' '.join(words)}{' …' * (len(form) > 4)})"
        return self._error(f"{shown[:80]} is not supported here.", _SUPPORTED)

    def _error(self, message: str, fix: str, code: str = "bad-vnnlib") -> Error:
        return Error(code, message, fix, place=f"{self._path}:{self._line}")


_Linear: TypeAlias = dict[Variable | None, float]  # None has the constant


def _scaled(x: _Linear, factor: float) -> _Linear:
    return {key: value * factor for key, value in x.items()}


def _sum(parts: list[_Linear]) -> _Linear:
    total: _Linear = {}
    for part in parts:
        for key, value in part.items():
            total[key] = total.get(key, 0.0) + value
    return total
