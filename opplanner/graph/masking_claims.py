"""Lowers the operands of `ignores(y, x, condition)` and `causal(y, x, axis)`."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opplanner.claims.properties import PropertyClaim
from opplanner.claims.stated import stated_condition
from opplanner.claims.syntax import Expression
from opplanner.ir import Builder, Property, Range, Tensor, Var, var_of
from opplanner.ir.program import needed_for
from opplanner.shapes import show_shape


def masking_property(
    claim: PropertyClaim,
    expression: Expression,
    scope: Mapping[str, Any],
    builder: Builder,
    ranges: Mapping[str, Range],
) -> Property:
    x, y = var_of(scope[claim.source]), var_of(scope[claim.value])
    lowered = Property(claim.kind, expression.text, builder.node, claim.value, y, source=x, axis=claim.axis)
    if claim.condition is None:
        for name, var in ((claim.source, x), (claim.value, y)):
            if not -len(var.shape) <= claim.axis < len(var.shape):
                message = f"{name} has the shape {show_shape(var.shape)}, and so no axis {claim.axis}"
                raise expression.error(message, "Name the axis that counts positions in both.")
        return lowered

    condition = _condition(replace(expression, tree=claim.condition), scope, builder, ranges)
    if x in needed_for([condition]):
        message = f"the condition depends on {claim.source}, so it would change with the elements it picks"
        raise expression.error(message, "State the condition on another input, such as a mask.")
    pairs = zip(condition.shape[::-1], x.shape[::-1], strict=False)
    if len(condition.shape) > len(x.shape) or not all(a == 1 or builder.bounds.eq(a, b) for a, b in pairs):
        shapes = f"{show_shape(condition.shape)} does not broadcast to {show_shape(x.shape)}"
        fix = f"Give it an axis of size 1 for each that only {claim.source} has, as in mask[:, :, None] == 0."
        raise expression.error(f"the condition's shape {shapes}", fix)
    return replace(lowered, condition=condition)


def _condition(
    expression: Expression, scope: Mapping[str, Any], builder: Builder, ranges: Mapping[str, Range]
) -> Var:
    # A stated condition is false where its integers are too large to judge. This one must be true there.
    opposite = replace(expression, tree=ast.UnaryOp(ast.Not(), expression.tree))
    fails = stated_condition(opposite, scope, builder, ranges, is_assumed=True)[0]
    if not isinstance(fails, Var):
        fix = "Compare a tensor, as in mask == 0."
        raise expression.error("the condition is about no tensor, so it picks no elements", fix)
    return var_of(~Tensor(builder, fails))
