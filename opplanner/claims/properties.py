"""Recognises the claims that no guard can test: `exact(y)`, `error(y) <= 1e-5` and their kin."""

import ast
import math
from dataclasses import dataclass
from typing import get_args

from opplanner.claims.syntax import Expression
from opplanner.ir.program import PropertyKind

KINDS = get_args(PropertyKind)


@dataclass(frozen=True)
class PropertyClaim:
    kind: PropertyKind
    value: str
    bound: float = 0.0
    dim: str = ""
    source: str = ""  # the input of `ignores` and `causal`
    condition: ast.expr | None = None
    axis: int = 0


def property_claim(expression: Expression) -> PropertyClaim | None:
    """The claim, or None where the expression is a condition on values."""
    match expression.tree:
        case ast.Call(ast.Name("deterministic"), [ast.Name(value)], []):
            return PropertyClaim("deterministic", value)
        case ast.Call(ast.Name("exact"), [ast.Name(value)], []):
            return PropertyClaim("exact", value)
        case ast.Call(ast.Name("batch_invariant"), [ast.Name(value), ast.Name(dim)], []):
            return PropertyClaim("batch_invariant", value, dim=dim)
        case ast.Call(ast.Name("ignores"), [ast.Name(value), ast.Name(source), *rest], keywords):
            if condition := _last_argument("condition", rest, keywords):
                return PropertyClaim("ignores", value, source=source, condition=condition)
        case ast.Call(ast.Name("causal"), [ast.Name(value), ast.Name(source), *rest], keywords):
            match _last_argument("axis", rest, keywords):
                case ast.Constant(int() as axis):
                    return PropertyClaim("causal", value, source=source, axis=int(axis))
                case ast.UnaryOp(ast.USub(), ast.Constant(int() as axis)):
                    return PropertyClaim("causal", value, source=source, axis=-axis)
        case ast.Compare(
            ast.Call(ast.Name("error"), [ast.Name(value)], []),
            [ast.LtE() | ast.Lt() as sign],
            [ast.Constant(int() | float() as bound)],
        ) if bound < 1e308:
            return PropertyClaim(
                "error", value, math.nextafter(bound, -math.inf) if isinstance(sign, ast.Lt) else bound
            )
    calls = (node.func for node in ast.walk(expression.tree) if isinstance(node, ast.Call))
    if any(isinstance(function, ast.Name) and function.id in KINDS for function in calls):
        forms = (
            "deterministic(y), exact(y), error(y) <= 1e-5, batch_invariant(y, batch), "
            "ignores(y, x, mask == 0) or causal(y, x, axis=1)"
        )
        raise expression.error("the claim has no known form", f"Write one claim at a time: {forms}.")
    return None


def _last_argument(name: str, rest: list[ast.expr], keywords: list[ast.keyword]) -> ast.expr | None:
    given = [*rest, *(keyword.value for keyword in keywords if keyword.arg == name)]
    return given[0] if len(given) == len(rest) + len(keywords) == 1 else None
