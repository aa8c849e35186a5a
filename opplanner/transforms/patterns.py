"""Patterns, such as `log(reduce_sum(exp(x), axes=axes, keepdims=keep))`, and how they are matched.

A pattern is a Python expression of operators, `+ - * / **` on floats, numbers and names.
- A name stands for any value or, after `attribute=`, for any setting. Used twice, it means equal ones.
- `(name := ...)` names a value that must also fit the inner pattern.
- A number fits only a constant of exactly that value, so 0.1 does not fit the f32 that is nearest to it.
- An attribute that is left out must have its default. A reduction names its `axes`.
- A name fits only what the graph computes: `a + b` does not fit a subtraction, nor `a / b` a `1 / b`.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, TypeAlias

from opplanner.graph.operator import find_operator
from opplanner.transforms.canonical import COMMUTATIVE, Term, Terms, for_floats

Bindings: TypeAlias = Mapping[str, Any]  # a `Term` for a value, or the setting of an attribute

_SIGNS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}


@dataclass(frozen=True)
class _AnySetting:
    name: str


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text
        self.names: set[str] = set()
        self._terms = Terms()
        self._root = self._read(ast.parse(text, mode="eval").body)
        if self._root.value or not self._root.operator:
            raise ValueError(f"The pattern {text!r} must end in an operator, whose result has no name.")

    def matches(self, term: Term) -> Iterator[Bindings]:
        """Each way in which `term` fits. The time depends on the pattern's size, not on the graph's."""
        return _fits(self._root, term, {})

    def _read(self, tree: ast.expr) -> Term:
        match tree:
            case ast.Name(name):
                self.names.add(name)
                return self._terms.leaf(name)
            case ast.NamedExpr(ast.Name(name), inner):
                self.names.add(name)
                return replace(self._read(inner), value=name)
            case ast.Constant(int() | float() as number):
                return self._terms.number(Fraction(number))
            case ast.UnaryOp(ast.USub(), x):
                return self._call("negate", [x], [])
            case ast.BinOp(a, sign, b) if type(sign) in _SIGNS:
                return self._call(_SIGNS[type(sign)], [a, b], [])
            case ast.Call(ast.Name(name), operands, keywords):
                return self._call(name, operands, keywords)
        raise ValueError(f"The pattern {self.text!r} cannot hold {ast.unparse(tree)}.")

    def _call(self, name: str, operands: Sequence[ast.expr], keywords: Sequence[ast.keyword]) -> Term:
        operator = find_operator(name)
        inputs = [None if ast.unparse(x) == "None" else self._read(x) for x in operands]
        operator.by_name(inputs)  # refuses too few and too many
        fields = dict(operator.attributes.model_fields)
        given = {str(keyword.arg): self._setting(keyword.value) for keyword in keywords}
        needed = {key for key, declared in fields.items() if declared.is_required()}
        if fields.pop("noop_with_empty_axes", None):
            needed.add("axes")
        if not needed <= given.keys() <= fields.keys():
            raise ValueError(f"In {self.text!r}, {name} takes {sorted(fields)} and needs {sorted(needed)}.")
        defaults = for_floats({key: declared.default for key, declared in fields.items()})
        return self._terms.on_floats(name, inputs, defaults | given)

    def _setting(self, tree: ast.expr) -> Any:
        if not isinstance(tree, ast.Name):
            return ast.literal_eval(tree)
        self.names.add(tree.id)
        return _AnySetting(tree.id)


def _fits(pattern: Term | None, term: Term | None, bound: Bindings) -> Iterator[Bindings]:
    if pattern is None or term is None:
        if pattern is term:
            yield bound
        return
    if pattern.value and pattern.value in bound:
        if bound[pattern.value].key != term.key:
            return
    elif pattern.value:
        if not term.value:
            return
        bound = {**bound, pattern.value: term}
    if pattern.number is not None:
        if pattern.number == term.number:
            yield bound
    elif not pattern.operator:
        yield bound
    elif pattern.operator == term.operator and len(pattern.operands) == len(term.operands):
        settings = dict(bound)
        for key, wanted in pattern.attributes.items():
            found = term.attributes.get(key)
            if found != (
                settings.setdefault(wanted.name, found) if isinstance(wanted, _AnySetting) else wanted
            ):
                return
        yield from _all_fit(pattern.operands, term.operands, settings)
        if term.operator in COMMUTATIVE:
            yield from _all_fit(pattern.operands, term.operands[::-1], settings)


def _all_fit(
    patterns: Sequence[Term | None], terms: Sequence[Term | None], bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for more in _fits(patterns[0], terms[0], bound):
        yield from _all_fit(patterns[1:], terms[1:], more)
