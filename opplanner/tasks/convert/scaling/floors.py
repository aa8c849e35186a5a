"""What the domain assumes of the input of a norm. Near 0, a norm magnifies every error."""

import ast

from opplanner.claims.syntax import parse, quoted
from opplanner.tasks.convert.scaling.arithmetic import most
from opplanner.tasks.convert.scaling.draft import Draft
from opplanner.tasks.convert.scaling.values import F64_ERROR, Operand


def assumed_floor(draft: Draft, x: Operand, axis: int, centred: bool = False) -> float:
    """Under the mean square or the variance of each row of `x`, the first input of the node in hand."""
    if axis % len(x.shape) != len(x.shape) - 1:
        return 0.0
    name, count = quoted(draft.original.nodes[draft.owner].inputs[0]), max(most(draft, x.shape[-1]), 1)
    # A mean square is no less than the variance.
    terms = [f"({name} - mean({name}, -1, True))", *[name] * (not centred)]
    shares = {
        ast.dump(parse(f"{reduction}({term}**2, -1)").tree): share
        for term in terms
        for reduction, share in (("mean", 1), ("sum", 1 / count))
    }
    floors = {}
    for text in draft.original.spec.assume:
        match parse(text).tree:
            case ast.Compare(left, [ast.GtE() | ast.Gt()], [ast.Constant(int(least) | float(least))]):
                if share := shares.get(ast.dump(left)):
                    floors[text] = least * share * (1 - F64_ERROR)
    draft.relied_on.update(floors)
    return max(floors.values(), default=0.0)
