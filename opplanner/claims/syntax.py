"""Parses the expression language: a small part of Python's syntax, read as a tree and never executed."""

import ast
import keyword
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache

from opplanner.support.errors import Error

MAX_LENGTH = 4096
MAX_DEPTH = 100

_ALLOWED = (
    *(ast.Name, ast.Constant, ast.List, ast.Tuple, ast.Call, ast.keyword, ast.Load, ast.IfExp),
    *(ast.Subscript, ast.Slice),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.UAdd),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
_SIGNS = str.maketrans(
    {"≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "×": "*", "\n": " ", "\r": " ", "\xa0": " "}
)
_FIX = "Write it like `sum(mask, axis=1) >= 1`, with backticks around a name that is no identifier."


@dataclass(frozen=True)
class Expression:
    text: str
    tree: ast.expr
    names: frozenset[str]  # of values and sizes, not of functions

    def error(self, message: str, fix: str = _FIX) -> Error:
        return _error(self.text, message, fix)


def quoted(name: str) -> str:
    """`name` as an expression writes it."""
    return name if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        message = f"An expression has {len(text)} characters."
        raise Error("limit-exceeded", message, f"Split it into expressions of at most {MAX_LENGTH}.")
    pieces = re.split(r"`([^`]*)`", text)
    prefix = "_" * (max(map(len, re.findall("_+", text)), default=0) + 1)
    backticked = {f"{prefix}{place}": pieces[place] for place in range(1, len(pieces), 2)}
    source = "".join(f" {prefix}{i} " if i % 2 else piece.translate(_SIGNS) for i, piece in enumerate(pieces))
    if "#" in source:  # Python would take the rest for a comment
        raise _error(text, "# has no meaning")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _error(text, "it cannot be read") from None
    names, functions = set(), set()
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise Error("limit-exceeded", f"An expression nests deeper than {MAX_DEPTH}.", "Split it.")
        if not isinstance(node, _ALLOWED) or (
            isinstance(node, ast.Call) and not isinstance(node.func, ast.Name)
        ):
            raise _error(
                text,
                "only numbers, names, + - * / // % **, comparisons, and, or, not, x[i] and calls are known",
            )
        if isinstance(node, ast.Call):
            functions.add(node.func)
        elif isinstance(node, ast.Name) and node not in functions:
            node.id = backticked.get(node.id, node.id)
            names.add(node.id)
        pending.extend((child, depth + 1) for child in ast.iter_child_nodes(node))
    return Expression(text, tree, frozenset(names))


def _error(text: str, message: str, fix: str = _FIX) -> Error:
    return Error("bad-expression", f"In {text!r}, {message}.", fix)
