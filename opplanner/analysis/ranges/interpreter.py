"""Finds the value of every `Var`, in one pass from the inputs."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import product

from opplanner.analysis.ranges import (
    balls,
    checks,
    constants,
    logic,
    matmul,
    members,
    moves,
    pointwise,
    quotients,
    reductions,
    remainders,
)
from opplanner.analysis.ranges.cases import Subdivision, under
from opplanner.analysis.ranges.knowledge import Knowledge
from opplanner.analysis.ranges.narrowing import Constraints, narrowed
from opplanner.analysis.ranges.order import order_between
from opplanner.analysis.ranges.step import Result, Transfer
from opplanner.analysis.ranges.symbolic import between
from opplanner.analysis.ranges.value import (
    ANYTHING,
    FALSE,
    NAN,
    NAN_TAINT,
    NOTHING,
    SPECIAL,
    TAINTS,
    TRUE,
    ValueSet,
    constrained,
    join,
    meet,
    only,
)
from opplanner.analysis.ranges.value_numbering import Terms
from opplanner.ir import Check, Hazard, Prim, Program, Role, Var, faults_of
from opplanner.ir.primitives import COMPARISONS, POINTWISE
from opplanner.ir.program import needed_for

_CHANNEL_BUDGET = 1 << 23  # channels kept for one program: past it, later values have only their hull
_USES_ORDER = COMPARISONS | {Prim.SUB, Prim.DIV}
_LIMITS = {
    **dict.fromkeys((Prim.MUL, Prim.DIV, Prim.FLOOR_DIV), quotients.limit_of),
    Prim.SUB: remainders.limit_of,
}
_TRUSTED_EVIDENCE = ("axiom", "exhaustive", "derived")


def interpret(program: Program) -> "Interpreter":
    """Assumptions come first, and twice: the second time, what they say is known from the inputs on."""
    assumed = needed_for(
        check.condition
        for check in program.checks
        if check.role is Role.ASSUMPTION and isinstance(check.condition, Var)
    )
    scout = Interpreter(program, {}, (Role.ASSUMPTION,))
    scout.run(assumed)
    interpreter = Interpreter(program, scout.assumed, tuple(_ON_CHECK))
    interpreter.contradicted = scout.contradicted
    interpreter.run(dict.fromkeys((*assumed, *program.vars)))
    for check in program.checks:
        if check.role is Role.CLAIM and isinstance(check.condition, Var):
            interpreter.judge(check, check.condition)
    # Whether a hazard reaches a requirement must not be decided by assuming that requirement.
    interpreter.known.constraints.clear()
    return interpreter


class Interpreter:
    def __init__(self, program: Program, assumed: Mapping[Var, ValueSet], roles: Sequence[Role]) -> None:
        self.program = program
        self.known = Knowledge(program.bounds, Terms(program.bounds))
        self.subdivision = Subdivision(self.known)
        self.assumed = dict(assumed)
        self.proved: set[Check] = set()
        self.contradicted: list[Check] = []  # assumptions that no input can meet
        self._channels = 0
        self._checks: dict[Var, list[Check]] = {}
        self._unjudged: dict[str, set[Check]] = {}  # requirements, by node
        for role, check in product(roles, program.checks):
            if isinstance(check.condition, Var) and check.role is role:
                self._checks.setdefault(check.condition, []).append(check)
                if check.role is Role.REQUIREMENT:
                    self._unjudged.setdefault(check.node, set()).add(check)

    def run(self, variables: Iterable[Var]) -> None:
        for var in variables:
            self._evaluate(var)
            for check in self._checks.get(var, ()):
                _ON_CHECK[check.role](self, check, var)

    def _evaluate(self, var: Var) -> None:
        known = self.known
        operands = [known.value(operand) for operand in var.operands]
        if 0 in var.shape:
            operands = [operand.plain() for operand in operands]  # no position is left to have ends
        step = Transfer(var, known.bounds)
        value, hazards = RULES[var.prim](self, step, operands)
        if 0 in var.shape:
            value, hazards = NOTHING, hazards if faults_of(var) else {}
        if value.flags & NAN_TAINT and constants.leaves_nan_behind(var, operands):
            value = value._replace(flags=value.flags & ~NAN_TAINT)
        if var in self.assumed:
            value = constrained(value, self.assumed[var], var.dtype)
        if value.channels and not (operands and value.channels is operands[0].channels):
            self._channels += value.channels[0].size
            value = value.plain() if self._channels > _CHANNEL_BUDGET else value
        known.values[var] = value
        known.terms.add(var, operands, value)
        known.values[var] = known.value(var)
        if step.was_excused and not var.dtype.is_float:
            known.wrapping.add(var)
        members.note_extreme(known, var)
        if hazards:
            known.hazards[var] = hazards
            if var.prim in POINTWISE:
                self._subdivide(var)

    def _subdivide(self, var: Var) -> None:
        known = self.known
        if found := self.subdivision.run(
            known.terms.own(var), lambda result: set(result.hazards), Constraints()
        ):
            known.values[var] = meet(known.values[var], found[0])
            known.hazards[var] = {
                kind: taint for kind, taint in known.hazards[var].items() if kind in found[1]
            }

    def _pointwise(self, step: Transfer, operands: list[ValueSet]) -> Result:
        known, var = self.known, step.var
        if var.prim in _USES_ORDER:
            step.order = order_between(known, *known.terms.operands(known.terms.own(var)))
        elif var.prim is Prim.MUL:
            step.order = known.stated_order(*(known.terms.keys[operand] for operand in var.operands))
        limit = _LIMITS[var.prim](known, var) if var.prim in _LIMITS else None
        if var.prim is Prim.SELECT:
            operands = self._taken(var, operands)
        result = pointwise.apply(step, operands, limit)
        ball = limit.ball if limit and not any(x.flags & SPECIAL for x in operands) else None
        if ball is None and (operands[-1].ball or operands[-2:][0].ball):
            ball = balls.carried(var, operands)
        if ball is not result.value.ball:
            return Result(result.value._replace(ball=ball), result.hazards)
        return result

    def _taken(self, var: Var, operands: list[ValueSet]) -> list[ValueSet]:
        """A SELECT's operands, with each branch evaluated under its condition."""
        known = self.known
        condition, *branches = known.terms.operands(known.terms.own(var))
        taken = []
        for branch, value, truth in zip(branches, operands[1:], (TRUE, FALSE), strict=True):
            if not meet(operands[0], truth).has_finite:
                value = NOTHING
            elif value.flags & TAINTS or not branch.var.is_constant:
                given = narrowed(known, [(condition, truth)])
                value = NOTHING if given is None else meet(value, under(known, given, branch).value)
            taken.append(value)
        if operands[0].flags:
            # A tainted condition can take either branch, whatever its operands say.
            taken = [
                join(x, only(whole.flags & TAINTS)) for x, whole in zip(taken, operands[1:], strict=True)
            ]
        known.branch_flags[var] = [value.flags for value in taken]
        return [operands[0], *taken]

    def _reduction(self, step: Transfer, operands: list[ValueSet]) -> Result:
        (a,), prim = operands, step.var.prim
        helps = prim in (Prim.REDUCE_MAX, Prim.REDUCE_MIN) or (
            prim is Prim.REDUCE_SUM and not a.lo < 0 < a.hi
        )
        known, var = self.known, step.var
        found = members.members_of(known, var) if helps else ()
        length = var.operands[0].shape[var.axis]
        if prim is not Prim.CUMSUM and not known.is_never_empty(length):
            known.unless_empty[var] = (
                length,
                reductions.apply(Transfer(var, known.bounds), a, found, least=1).value,
            )
        return reductions.apply(step, a, found)

    def _broadcast(self, step: Transfer, operands: list[ValueSet]) -> Result:
        (a,) = operands
        if self.known.unless_empty:
            a = meet(a, members.where_present(self.known, step.var))
        return moves.view(step, a)

    def _slice(self, step: Transfer, operands: list[ValueSet]) -> Result:
        """A slice of a table of indices, or of coordinates that were joined, is narrower than the whole."""
        var, known = step.var, self.known
        (a,), source = operands, var.operands[0]
        if not var.dtype.is_float:
            first, last = moves.extent(var, known.bounds)
            if source.prim is Prim.CONCAT and source.axis == var.axis:
                parts = [known.value(part) for part in moves.parts_within(source, first, last, known.bounds)]
                a = meet(a, moves.joined(parts, known.bounds))
            elif source.prim is Prim.CONSTANT:
                rows = source.array[(slice(None),) * var.axis + (slice(first, last + 1),)]
                a = meet(a, constants.of_array(rows, is_float=False))
        return moves.view(step, a)

    def judge(self, check: Check, condition: Var) -> None:
        def may_fail(result: Result) -> set[Hashable]:
            return {check} if result.value.zero else set()

        known, place = self.known, self.known.terms.own(condition)
        if not known.value(condition).zero or self.subdivision.run(place, may_fail, Constraints()):
            self.proved.add(check)

    def _require(self, check: Check, condition: Var) -> None:
        """Proved or guarded, it holds in every run that returns. Only later steps may lean on that."""
        self.judge(check, condition)
        self._unjudged[check.node].discard(check)
        if check not in self.proved:
            for var, value in checks.consequences(self.known, condition) or ():
                checks.constrain_term(self.known, var, value)

    def _assume(self, check: Check, condition: Var) -> None:
        known = self.known
        if known.values[condition].flags & TAINTS:
            return
        found = checks.consequences(known, condition, is_assumed=True)
        if found is None and check not in self.contradicted:
            self.contradicted.append(check)
        for var, value in found or ():
            checks.constrain_term(known, var, value)
            self.assumed[var] = meet(self.assumed.get(var, value), value)

    def _provide(self, check: Check, condition: Var) -> None:
        known, values, node = self.known, self.program.values, self.program.nodes.get(check.node)
        if not node or check.evidence not in _TRUSTED_EVIDENCE or self._unjudged.get(check.node):
            return
        if not known.values[condition].zero:
            return
        inputs = [values[name] for name in node.inputs if name]
        if any(var.dtype.is_float and known.values.get(var, ANYTHING).flags for var in inputs):
            return
        # A fact is about the first result, before any rounding to a narrower dtype.
        results = [values[name] for name in node.outputs[:1] if name]
        for var in results:
            results += var.operands if var.prim is Prim.CAST and var.index > condition.index else ()
        is_clean = not known.values[condition].flags
        for var, value in checks.consequences(known, condition, stops=results) or ():
            if var in results or (is_clean and results and var.index > results[-1].index):
                if not known.values[var].flags & TAINTS:
                    checks.constrain_term(known, var, value)
                untainted = value._replace(flags=value.flags | TAINTS)
                known.values[var] = constrained(known.values[var], untainted, var.dtype)


def _source(interpreter: Interpreter, step: Transfer, operands: list[ValueSet]) -> Result:
    var = step.var
    if var.prim is Prim.INPUT:
        return Result(constants.of_input(var, interpreter.program.ranges[var.name]), {})
    if var.prim is Prim.SIZES:
        return Result(constants.of_sizes(var, step.bounds), {})
    if var.prim is Prim.IOTA:
        return Result(between(0, var.shape[0] - 1, step.bounds), {})
    value = constants.of_array(var.array, var.dtype.is_float)
    if not var.holds_nan:
        return Result(value, {})
    step.hazard(Hazard.NAN_CONSTANT, only(NAN))
    return step.finish(value._replace(flags=value.flags & ~NAN), 0)


Rule = Callable[[Interpreter, Transfer, list[ValueSet]], Result]


def _local(rule: Callable[..., Result]) -> Rule:
    return lambda interpreter, step, operands: rule(step, *operands)


RULES: dict[Prim, Rule] = {
    **dict.fromkeys((Prim.INPUT, Prim.SIZES, Prim.IOTA, Prim.CONSTANT), _source),
    **dict.fromkeys((*pointwise.FINITE_RULES, *logic.RULES), Interpreter._pointwise),
    **dict.fromkeys(reductions.RULES, Interpreter._reduction),
    **dict.fromkeys((Prim.RESHAPE, Prim.TRANSPOSE, Prim.WINDOW), _local(moves.view)),
    Prim.BROADCAST: Interpreter._broadcast,
    Prim.SLICE: Interpreter._slice,
    Prim.CONCAT: _local(moves.concat),
    Prim.GATHER: _local(moves.gather),
    Prim.MATMUL: _local(matmul.apply),
}
# In this order where checks share a condition. Claims wait for the end, as nothing leans on them.
_ON_CHECK = {
    Role.ASSUMPTION: Interpreter._assume,
    Role.REQUIREMENT: Interpreter._require,
    Role.FACT: Interpreter._provide,
}
