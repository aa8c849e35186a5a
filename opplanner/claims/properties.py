"""Recognises the claims that no guard can test: `exact(y)`, `error(y) <= 1e-5` and their kin."""

import ast
import math
from dataclasses import dataclass
from typing import Literal

from opplanner.claims.syntax import Expression

KINDS = ("deterministic", "exact", "error", "batch_invariant")


@dataclass(frozen=True)
class PropertyClaim:
    kind: Literal["deterministic", "exact", "error", "batch_invariant"]
    value: str
    bound: float = 0.0
    dim: str = ""


def property_claim(expression: Expression) -> PropertyClaim | None:
    """The claim, or None where the expression is a condition on values."""
    match expression.tree:
        case ast.Call(ast.Name("deterministic"), [ast.Name(value)], []):
            return PropertyClaim("deterministic", value)
        case ast.Call(ast.Name("exact"), [ast.Name(value)], []):
            return PropertyClaim("exact", value)
        case ast.Call(ast.Name("batch_invariant"), [ast.Name(value), ast.Name(dim)], []):
            return PropertyClaim("batch_invariant", value, dim=dim)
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
        forms = "deterministic(y), exact(y), error(y) <= 1e-5 or batch_invariant(y, batch)"
        raise expression.error("the claim has no known form", f"Write one claim at a time: {forms}.")
    return None
