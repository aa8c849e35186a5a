"""Which of a runtime's freedoms bear on each step of a program. See docs/runtimes.md."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from opplanner.ir import DType, NodeTrace, Prim, PrimKind, Program, Var
from opplanner.ir.freedoms import Freedom, Tolerance
from opplanner.ir.primitives import VIEWS, ResultKind, only_widens, unviewed
from opplanner.ir.program import Call, consumers_in, needed_for

LEAST_NORMAL = 2.0**-126  # of f32 and bf16
LARGEST_DIVISOR = 2.0**126  # whose reciprocal is a normal f32
LONGEST_CHAIN = 8
_ADDING = (Prim.ADD, Prim.SUB)
_AFFINE = (*_ADDING, Prim.MUL, Prim.DIV, Prim.NEG)
_EXTREMES = (Prim.MIN, Prim.MAX, Prim.REDUCE_MIN, Prim.REDUCE_MAX, Prim.SCATTER_MAX)
_EXTRA_ROUNDINGS = 4  # of a term, where a scale is moved across a sum or folded into weights


@dataclass(frozen=True)
class Leeway:
    freedoms: frozenset[Freedom] = frozenset()
    off_grid: bool = False  # an operand may hold a number that is no value of its dtype
    function: Tolerance | None = None  # of an approximate primitive, in place of our accuracy
    body: Tolerance | None = None  # of a fused operator's result, on top of what its steps give
    unspecified: str = ""  # the function or operator that the runtime says nothing of

    unsure: frozenset[Var] = frozenset()  # computed weights of a product that need not be the ones we compute

    @property
    def varies(self) -> bool:
        """Whether the step may be other than one monotone function of its operands."""
        return bool(self.freedoms) and not self.freedoms <= {Freedom.FLUSH, Freedom.LOST_NAN}

    def narrowest(self, dtype: DType) -> DType:
        """The least precision in which a result of this dtype may be held."""
        return DType.F32 if Freedom.NARROW_SUMS in self.freedoms else dtype

    def underflow(self, dtype: DType) -> float:
        """Bounds what one rounding loses near 0."""
        dtype = self.narrowest(dtype)
        if Freedom.FLUSH not in self.freedoms:
            return dtype.smallest_subnormal
        return 2.0**-1022 if dtype is DType.F64 else LEAST_NORMAL

    def sum_error(self, dtype: DType, length: int) -> float:
        """A sum in any order, with or without fma, is off by at most this share of Σ|terms|."""
        share = (length + _EXTRA_ROUNDINGS) * 2.0 ** -self.narrowest(dtype).precision * (1 + 2.0**-20)
        return share / (1 - share) if share < 0.5 else 2 * share


STRICT = Leeway()

_FOUND: WeakKeyDictionary[Program, Mapping[Var, Leeway]] = WeakKeyDictionary()


def leeways(program: Program) -> Mapping[Var, Leeway]:
    """The steps that only test a claim or an assumption are ours, and have no freedoms."""
    if not program.arithmetic.freedoms:
        return {}
    if program not in _FOUND:
        _FOUND[program] = _Steps(program).leeways()
    return _FOUND[program]


class _Steps:
    def __init__(self, program: Program) -> None:
        self.program, self.arithmetic = program, program.arithmetic
        self.steps = needed_for([*program.values.values(), *program.outputs.values()])
        self.consumers = consumers_in(self.steps)
        self.internal = self._internal_doubles()

    def leeways(self) -> dict[Var, Leeway]:
        found = {var: self._of(var) for var in self.steps if var.dtype.is_float}
        ours = Leeway(off_grid=Freedom.EXTRA_PRECISION in self.arithmetic.freedoms)
        found = dict.fromkeys(self.program.vars, ours) | found
        if Freedom.BODIES in self.arithmetic.freedoms:
            for var, name, terms in self._bodies():
                leeway = found.get(var, STRICT)
                leeway = replace(leeway, freedoms=leeway.freedoms | {Freedom.BODIES})
                found[var] = replace(leeway, body=terms) if terms else replace(leeway, unspecified=name)
        for var in (x for x in self.steps if x.prim is Prim.MATMUL):
            cone = needed_for(x for x in var.operands if x.is_constant)
            if any(found.get(x, STRICT).varies for x in cone):
                found[var] = replace(found.get(var, STRICT), unsure=frozenset(cone))
        return found

    def _of(self, var: Var) -> Leeway:
        freedoms = self.arithmetic.freedoms.intersection(self._possible(var))
        leeway = Leeway(freedoms, Freedom.EXTRA_PRECISION in self.arithmetic.freedoms)
        if var.prim.result is not ResultKind.APPROXIMATE or Freedom.FUNCTIONS not in freedoms:
            return leeway
        tolerance = self.arithmetic.tolerances.get(var.prim)
        return replace(leeway, function=tolerance) if tolerance else replace(leeway, unspecified=var.prim)

    def _possible(self, var: Var) -> Iterator[Freedom]:
        prim, rounds = var.prim, _rounds(var)
        if (rounds or prim is Prim.REM or not var.operands) and var.dtype is not DType.F16:
            yield Freedom.FLUSH
        if var in self.internal and (not var.operands or rounds or not var.operands[0].dtype.is_float):
            yield Freedom.NARROW_SUMS
        if rounds and prim.kind is not PrimKind.POINTWISE:
            yield Freedom.ANY_ORDER
        if prim.result is ResultKind.APPROXIMATE:
            yield Freedom.FUNCTIONS
        if prim is Prim.DIV:
            yield Freedom.RECIPROCAL
        if (rounds and var.dtype.is_half and not _is_stored(var.operands[0])) or self._is_fused(var):
            yield Freedom.EXTRA_PRECISION
        if self._folds(var):
            yield Freedom.FOLDING
        node = self.program.nodes.get(var.node)
        if prim in _EXTREMES or (prim is Prim.EXP and node and node.operator.name == prim):
            yield Freedom.LOST_NAN

    def _is_fused(self, var: Var) -> bool:
        """Whether it is a product that only a sum reads."""
        if var.prim not in (Prim.MUL, Prim.DIV):
            return False
        while len(readers := self.consumers[var]) == 1:
            (var,) = readers
            if var.prim not in VIEWS and not (var.prim is Prim.CAST and var.dtype.is_float):
                return var.prim in _ADDING
        return False

    def _folds(self, var: Var) -> bool:
        """x·a + b has nothing left to fold."""
        steps = chain_to(var)
        is_folded = len(steps) == 2 and steps[0].prim not in _ADDING and var.prim in _ADDING
        return len(steps) > 1 and not is_folded

    def _internal_doubles(self) -> set[Var]:
        """The f64 steps of nodes that neither take nor give f64."""
        named = set(self.program.values.values())
        wide = {name for name, node in self.program.nodes.items() if DType.F64 in self._dtypes(node)}
        doubles = (var for var in self.steps if var.dtype is DType.F64 and var.prim is not Prim.INPUT)
        return {
            var
            for var in doubles
            if (var.operands and var not in named and var.node not in wide)
            or (not (var.operands and var in named) and any(x.node not in wide for x in self.consumers[var]))
        }

    def _dtypes(self, node: NodeTrace) -> set[DType]:
        values = self.program.values
        return {values[name].dtype for name in (*node.inputs, *node.outputs) if name in values}

    def _spells_softplus(self, var: Var) -> bool:
        """Optimisers put the fused operator in the place of log(exp(x) + 1)."""
        if var.prim is not Prim.LOG or (total := _uncast(var.operands[0])).prim is not Prim.ADD:
            return False
        term = variable_operand(total)
        return term is not None and _uncast(term).prim is Prim.EXP and total.node != var.node

    def _bodies(self) -> Iterator[tuple[Var, str, Tolerance | None]]:
        """Results of fused operators that may leave their definition: by a tolerance, or in any way."""
        inexact = Counter((x.node, x.prim) for x in self.steps if _rounds(x) and x.prim is not Prim.CAST)
        by_node: dict[str, list[Prim]] = {}
        for (node, prim), count in inexact.items():
            by_node.setdefault(node, []).extend([prim] * count)
        if softplus := self.arithmetic.operators.get("softplus"):
            yield from ((var, "softplus", softplus) for var in self.steps if self._spells_softplus(var))
        for name, trace in self.program.nodes.items():
            for call in trace.calls:
                terms = self.arithmetic.operators.get(operator := call.operator.name)
                if terms and any(_sets(call, key) for key in terms.without):
                    terms = None
                if not call.operator.is_shipped or (terms and terms == Tolerance(without=terms.without)):
                    continue
                if terms or (call is trace.calls[-1] and _is_fused_operator(operator, by_node.get(name, []))):
                    for var in {unviewed(x)[0] for x in call.results} - {
                        x and unviewed(x)[0] for x in call.inputs
                    }:
                        if var.dtype.is_float or not terms:
                            yield var, operator, terms


def _sets(call: Call, attribute: str) -> bool:
    """Whether the call gives it another value than its default."""
    declared = call.operator.attributes.model_fields.get(attribute)
    return call.attributes.get(attribute) not in (None, declared and declared.default)


def _rounds(var: Var) -> bool:
    return var.dtype.is_float and var.prim.result is not ResultKind.EXACT and not only_widens(var)


def _is_fused_operator(name: str, inexact: Sequence[Prim]) -> bool:
    """With one rounding, or as one elementary function, an operator is no more than its primitive."""
    return len(inexact) > 1 or any(x.result is ResultKind.APPROXIMATE and x != name for x in inexact)


def _uncast(var: Var) -> Var:
    while var.prim is Prim.CAST and var.operands[0].dtype.is_float:
        var = var.operands[0]
    return var


def _is_stored(var: Var) -> bool:
    while var.prim in VIEWS:
        var = var.operands[0]
    return var.prim is Prim.CONSTANT


def variable_operand(var: Var) -> Var | None:
    """Of x + c, x − c, c − x, x·c, x / c or −x, where c is a constant."""
    if var.prim not in _AFFINE or var.is_constant or not var.dtype.is_float:
        return None
    variable = [x for x in var.operands if not x.is_constant]
    is_affine = len(variable) == 1 and not (var.prim is Prim.DIV and variable[0] is var.operands[1])
    return variable[0] if is_affine else None


def chain_to(var: Var) -> list[Var]:
    """The run of such steps that ends with `var`. It is cut one step past `LONGEST_CHAIN`."""
    steps: list[Var] = []
    while len(steps) <= LONGEST_CHAIN and (before := variable_operand(var)):
        steps.insert(0, var)
        var = _uncast(before)
    return steps
