"""Every rule and lemma, with the heading of docs/proofs.md that argues it. A new one is a line here."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from opplanner.analysis.ranges.facts.justification import Justification
from opplanner.analysis.ranges.facts.value_set import ValueSet
from opplanner.analysis.ranges.lemmas import (
    ball_arithmetic,
    branches,
    order,
    quotients,
    remainders,
    row_members,
    selections,
)
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.rules import (
    arithmetic,
    constants,
    data_movement,
    elementary,
    logic,
    matmul,
    ordering,
    pointwise,
    reductions,
)
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import Prim, Role
from opplanner.ir.freedoms import Freedom
from opplanner.ir.primitives import COMPARISONS, CONTROL, POINTWISE, REDUCTIONS, SCATTERS
from opplanner.shapes import evaluate


@dataclass(frozen=True, eq=False)
class Rule(Justification):
    """A transfer function: the result of a primitive, from the values of its operands."""

    apply: Callable[[AbstractState, Transfer], Result]


class Stage(Enum):
    BEFORE = auto()  # the rule: sharpens what the `Transfer` gives to it
    AFTER = auto()  # sharpens `Transfer.result`
    STORED = auto()  # the result is in the state and has its value number: notes something for later


@dataclass(frozen=True, eq=False)
class Lemma(Justification):
    """Knows more than a rule, from how the operands were made. Leaving any of them out is sound."""

    stage: Stage
    prims: Collection[Prim]
    apply: Callable[[AbstractState, Transfer], bool]  # returns whether it added anything


# Those that "On other runtimes" in docs/proofs.md argues for. They are spelt out, so that a new freedom
# turns off all that has not been shown to tolerate it.
ARGUED = frozenset(
    {
        *(Freedom.FUNCTIONS, Freedom.BODIES, Freedom.FLUSH, Freedom.NARROW_SUMS, Freedom.ANY_ORDER),
        *(Freedom.RECIPROCAL, Freedom.EXTRA_PRECISION, Freedom.FOLDING, Freedom.LOST_NAN),
    }
)


def _rule(
    name: str,
    heading: str,
    apply: Callable[..., Result],
    *prims: Prim,
    tolerates: frozenset[Freedom] = frozenset(),
) -> dict[Prim, Rule]:
    rule = Rule(
        name, heading, lambda state, transfer: apply(transfer, *transfer.operands), tolerates=tolerates
    )
    return dict.fromkeys(prims, rule)


_any_runtime = partial(_rule, tolerates=ARGUED)
_lemma = partial(Lemma, tolerates=ARGUED)


def _pointwise(transfer: Transfer, *operands: ValueSet) -> Result:
    return pointwise.apply(transfer, operands)


def _reduction(transfer: Transfer, a: ValueSet) -> Result:
    return reductions.apply(transfer, a, transfer.members)


def _of_region(state: AbstractState, transfer: Transfer) -> Result:
    var = transfer.var
    if var.prim is Prim.RESULT:
        return Result(state.given[var.operands[0]][evaluate(var.start, {}) + 1], {})
    return Result(state.given[var][0], {})


_SOURCE = Rule(
    "source",
    "Sources",
    lambda state, transfer: constants.source(transfer, state.input_ranges),
    tolerates=ARGUED,
)
_VIEWS = Prim.RESHAPE, Prim.TRANSPOSE, Prim.BROADCAST, Prim.SLICE, Prim.WINDOW

RULES: dict[Prim, Rule] = {
    **dict.fromkeys((Prim.INPUT, Prim.SIZES, Prim.IOTA, Prim.CONSTANT), _SOURCE),
    **_any_runtime("interval arithmetic", "Correctly rounded operations", _pointwise, *arithmetic.RULES),
    **_any_runtime("elementary function", "Elementary functions", _pointwise, *elementary.RULES),
    **_any_runtime("comparison, selection or cast", "Comparisons and casts", _pointwise, *logic.RULES),
    **_any_runtime("sum", "Sums", _reduction, Prim.REDUCE_SUM, Prim.CUMSUM),
    **_any_runtime("product", "Products and extremes", _reduction, Prim.REDUCE_PROD),
    **_any_runtime("extreme", "Products and extremes", _reduction, Prim.REDUCE_MAX, Prim.REDUCE_MIN),
    **_any_runtime("variance", "Variance", _reduction, Prim.REDUCE_M2),
    **_any_runtime("matrix product", "Matrix products", matmul.apply, Prim.MATMUL),
    **_any_runtime("sort", "Sorts and scatters", ordering.argsort, Prim.ARGSORT),
    **_any_runtime("scatter", "Sorts and scatters", ordering.scatter, *SCATTERS),
    **_any_runtime("view", "Data movement", data_movement.view, *_VIEWS),
    **_any_runtime("concatenation", "Data movement", data_movement.concat, Prim.CONCAT),
    **_any_runtime("gather", "Data movement", data_movement.gather, Prim.GATHER),
    **dict.fromkeys(CONTROL, Rule("region", "Regions", _of_region, tolerates=ARGUED)),
}

_BEFORE, _AFTER, _STORED = Stage
_ROWS, _DIVISORS = "One element of each row", "Divisors that grow with their dividend"
_PICKS = Prim.SLICE, Prim.SELECT, Prim.GATHER

# Within a stage they run in this order.
LEMMAS = (
    _lemma("order", "Order", _BEFORE, COMPARISONS | {Prim.SUB, Prim.DIV}, order.order_operands),
    _lemma("cancellation", "Order", _BEFORE, {Prim.SUB}, order.limit_cancellation),
    _lemma("square", "Equal elements", _BEFORE, {Prim.MUL}, order.equate_operands),
    _lemma("quotient", _DIVISORS, _BEFORE, {Prim.MUL, Prim.DIV, Prim.FLOOR_DIV}, quotients.limit_quotient),
    _lemma("remainder", _DIVISORS, _BEFORE, {Prim.SUB}, remainders.limit_remainder),
    _lemma("branch condition", "Branches", _BEFORE, {Prim.SELECT}, branches.narrow_branches),
    _lemma("member of each row", _ROWS, _BEFORE, row_members.INFORMATIVE, row_members.find_members),
    _lemma("row that may be empty", _ROWS, _BEFORE, REDUCTIONS, row_members.note_unless_empty),
    _lemma("row that is not empty", _ROWS, _BEFORE, {Prim.BROADCAST}, row_members.narrow_broadcast),
    _lemma("slice of indices", "Indices", _BEFORE, {Prim.SLICE}, selections.narrow_slice),
    _lemma("row of indices", "Indices", _BEFORE, {Prim.GATHER}, selections.narrow_gather),
    _lemma("own product", "Equal elements", _AFTER, {Prim.MATMUL}, order.note_own_product),
    _lemma("ball", "Balls", _AFTER, POINTWISE, ball_arithmetic.carry_ball),
    _lemma("NaN left behind", "Data movement", _AFTER, _PICKS, selections.drop_stored_nan),
    _lemma("extreme of a row", _ROWS, _STORED, row_members.AT_EXTREME, row_members.note_extreme),
)

SUBDIVISION = Justification("subdivision", "Subdivision", tolerates=ARGUED)
DISCARDED = Justification("discarded result", "Branches")
SIZES = Justification("arithmetic on sizes", "Indices")
OF_CHECKS = {
    Role.ASSUMPTION: Justification("assumption", "Assumptions"),
    Role.REQUIREMENT: Justification("requirement", "Contracts"),
    Role.FACT: Justification("contract", "Contracts"),
}
