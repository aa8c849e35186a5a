"""Says, in the user's names, why something is not proved and what a proof needs.

It guesses no cause and proposes no rewrite: `search/advice.py` adds those that it has tried.
"""

import shlex
from collections.abc import Iterator
from functools import cached_property

from opplanner.analysis.ranges.facts.flags import INFINITE, NAN, NEG_INF, POS_INF
from opplanner.analysis.ranges.facts.size_ends import size_names
from opplanner.analysis.ranges.facts.value_set import full
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.rules.constants import of_array
from opplanner.analysis.ranges.rules.data_movement import index_fits
from opplanner.analysis.ranges.rules.elementary import LAST_FINITE_EXP
from opplanner.ir import Check, DType, Hazard, Prim, Program, Var
from opplanner.ir.primitives import VIEWS
from opplanner.shapes import symbols_of

_MAX_ORIGINS = 3
_NEARBY = 32
_WORDS = {
    Prim.ADD: "sum",
    Prim.SUB: "difference",
    Prim.MUL: "product",
    Prim.DIV: "quotient",
    Prim.FLOOR_DIV: "quotient",
    Prim.REM: "remainder",
    Prim.NEG: "negation",
    Prim.ABS: "magnitude",
    Prim.POW: "power",
    Prim.EXP: "exponential",
    Prim.LOG: "logarithm",
    Prim.REDUCE_MAX: "maximum",
    Prim.REDUCE_MIN: "minimum",
    Prim.MATMUL: "matrix product",
    Prim.REDUCE_SUM: "sum",
    Prim.REDUCE_PROD: "product",
    Prim.REDUCE_M2: "variance",
    Prim.CUMSUM: "running sum",
    Prim.SCATTER_SUM: "sum",
    Prim.SCATTER_PROD: "product",
    Prim.SHIFT_LEFT: "shift",
    Prim.SQRT: "square root",
    Prim.ISQRT: "square root",
}
_DOMAINS = {Prim.LOG: "above 0", Prim.LOG1P: "above -1", Prim.SIN: "finite", Prim.COS: "finite"}


def shown(number: float, dtype: DType) -> str:
    """With the fewest digits that tell it from its neighbours."""
    if not dtype.is_float:
        return str(number)
    return str((dtype.numpy.type if dtype is DType.F64 else DType.F32.numpy.type)(number)).removesuffix(".0")


def _in_expression(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


class Explainer:
    def __init__(self, program: Program, state: AbstractState) -> None:
        self.program, self.state = program, state

    @cached_property
    def _names(self) -> dict[Var, str]:
        return {var: name for name, var in reversed(list(self.program.values.items()))}

    @cached_property
    def _origins(self) -> dict[Var, tuple[str, ...]]:
        """A few of the inputs that each value comes from."""
        origins: dict[Var, tuple[str, ...]] = {}
        for var in self.program.vars:
            names = (name for operand in var.operands for name in origins[operand])
            origins[var] = (
                (var.name,) if var.prim is Prim.INPUT else tuple(dict.fromkeys(names))[:_MAX_ORIGINS]
            )
        return origins

    def hazard(self, var: Var, kind: Hazard) -> tuple[str, str]:
        """A message and a fix."""
        word, culprits = _WORDS.get(var.prim, str(var.prim)), list(dict.fromkeys(var.operands))
        match kind:
            case Hazard.DIVISION_BY_ZERO:
                culprits = [var.operands[var.prim is not Prim.POW]]
                what = (
                    "The base of a negative power may be 0"
                    if var.prim is Prim.POW
                    else "The divisor may be 0"
                )
                fix = self._away_from_zero(culprits[0])
            case Hazard.INVALID_DOMAIN:
                culprits = culprits[:1]
                domain = _DOMAINS.get(var.prim, "at least 0")
                what = f"The operand of {'the ' * (var.prim in _WORDS)}{word} must be {domain}"
                fix = self._needs(culprits[0], domain, self._lost_constant(culprits[0]))
            case Hazard.INVALID_OPERATION:
                what, fix = f"The {word} may make NaN from infinite operands", self._without_infinity(var)
            case Hazard.NAN_CONSTANT:
                what = f"The constant from {var.name} holds NaN, which may get through"
                fix = "Repair the constant, or select its NaN away with where."
            case Hazard.INDEX_OUT_OF_RANGE:
                return self._index(var)
            case Hazard.CAST_OUT_OF_RANGE:
                ends = f"[{var.dtype.lowest}, {var.dtype.highest}]"
                what = f"The value may not fit {var.dtype}, which holds {ends}"
                fix = self._needs(var.operands[0], f"within {ends}")
            case _:
                dtype = self.state.leeway(var).narrowest(var.dtype)
                what = f"The {'result' if var.prim is Prim.CAST else word} may overflow {dtype}"
                what += f", which ends at {shown(dtype.highest, dtype)}"
                fix = self._smaller(var)
        return self._message(what, culprits, var.node), fix

    def check(self, check: Check) -> str:
        if not isinstance(check.condition, Var):
            sizes = self._sizes(check.condition.symbols())
            return (
                f"{check.message}, and {check.condition} is not proved for {sizes}."
                if sizes
                else f"{check.message}."
            )
        return self._message(
            f"{check.message}, which is not proved", [check.subject] if check.subject else [], check.node
        )

    def _message(self, what: str, culprits: list[Var], node: str) -> str:
        if not culprits:
            return f"{what}."
        text = f"{what}: {' and '.join(f'{self._name(var, node)} {self._range(var)}' for var in culprits)}"
        named = {self._input(var) for var in culprits}
        inputs = dict.fromkeys(name for var in culprits for name in self._origins[var] if name not in named)
        sources = [f"{name} {self._declared(name)}" for name in list(inputs)[:_MAX_ORIGINS]]
        return f"{text}, from {' and '.join(sources)}." if sources else f"{text}."

    def _plain(self, var: Var) -> Var:
        """Without the views and casts that were put around it."""
        for _ in range(_NEARBY):
            if var.prim in VIEWS or var.prim is Prim.CAST:
                var = var.operands[0]
        return var

    def _name(self, var: Var, consumer: str = "") -> str:
        for _ in range(_NEARBY):
            if var not in self._names and (var.prim in VIEWS or var.prim is Prim.CAST):
                var = var.operands[0]
        if var in self._names:
            return self._names[var]
        if not var.is_constant:
            return f"the {_WORDS.get(var.prim, 'value')} inside {var.node}"
        # Small constants are folded and shared, which loses their names.
        node = self.program.nodes.get(consumer)
        inputs = {name: self.program.values[name] for name in (node.inputs if node else ()) if name}
        own = self.state.values[var].hull
        same = (
            name
            for name, x in inputs.items()
            if x.data is not None and of_array(x.data, x.dtype.is_float).hull == own
        )
        return next(same, "a constant")

    def _input(self, var: Var) -> str:
        return self._plain(var).name

    def _range(self, var: Var) -> str:
        value = self.state.values[var]
        extras = [
            text for flag, text in ((NEG_INF, "-inf"), (POS_INF, "inf"), (NAN, "NaN")) if value.flags & flag
        ]
        if not value.has_finite:
            return f"is {' or '.join(extras) or 'never finite'}"
        lo, hi = (shown(end, var.dtype) for end in value.hull)
        return " or ".join(
            [f"is {lo}" if lo == hi else f"lies in [{lo}, {hi}]", *(f"is {x}" for x in extras)]
        )

    def _is_undeclared(self, name: str) -> bool:
        declared, dtype = self.program.ranges[name], self.program.inputs[name].dtype
        return dtype is not DType.BOOL and (declared.lo, declared.hi) == full(dtype).hull

    def _declared(self, name: str) -> str:
        if self._is_undeclared(name):
            return "(no range declared)"
        declared, dtype = self.program.ranges[name], self.program.inputs[name].dtype
        return f"in [{shown(declared.lo, dtype)}, {shown(declared.hi, dtype)}]"

    def _sizes(self, names: set[str]) -> str:
        bounds = self.program.bounds
        return " and ".join(
            "{} in [{}, {}]".format(name, *bounds.range_of(name)) if name in bounds.ranges else f"any {name}"
            for name in sorted(names)
        )

    def _nearby(self, var: Var) -> Iterator[Var]:
        found = [var]
        for near in found:
            yield near
            if len(found) < _NEARBY:
                found += [operand for operand in near.operands if operand not in found]

    def _needs(self, var: Var, condition: str, *remarks: str) -> str:
        """With the inputs behind `var` that have no range yet."""
        bare = [name for name in self._origins[var] if self._is_undeclared(name)]
        flag = (
            f"{bare[0]} has no range: declare it with --range {shlex.quote(f'{bare[0]}=LO..HI')}."
            if bare
            else ""
        )
        return " ".join(
            filter(None, [f"A proof needs {self._name(var)} to stay {condition}.", *remarks, flag])
        )

    def _lost_constant(self, var: Var) -> str:
        """Of a small constant shortly before `var` that rounding undoes."""
        values = self.state.values
        for near in self._nearby(var):
            if not near.is_constant or not near.dtype.is_float or not near.operands:
                continue
            before, after = values[near.operands[-1]], values[near]
            lost = f"{self._name(near.operands[-1], near.node)} is {shown(before.hi, DType.F32)}"
            if near.prim is Prim.CAST and after.is_only(0) and before.largest:
                return f"Note that {lost}, which {near.dtype} rounds to 0."
            if near.prim is Prim.SUB and before.largest and after.is_only(values[near.operands[0]].hi):
                minuend = shown(after.hi, near.dtype)
                return f"Note that {lost}, which is lost when it is taken from {minuend} in {near.dtype}."
        return ""

    def _away_from_zero(self, var: Var) -> str:
        plain, assumption = self._plain(var), ""
        if plain.prim is Prim.REDUCE_SUM and self.state.values[summed := plain.operands[0]].whole:
            source = self._plain(summed)
            if source.prim is Prim.INPUT and source.shape[: plain.axis + 1] == summed.shape[: plain.axis + 1]:
                stated = shlex.quote(f"sum({_in_expression(source.name)}, axis={plain.axis}) >= 1")
                assumption = f"If the data ensures that, say so with --assume {stated}."
        return self._needs(var, "away from 0", assumption, self._lost_constant(var))

    def _without_infinity(self, var: Var) -> str:
        values = self.state.values
        operand = next((x for x in var.operands if values[x].flags & INFINITE), var.operands[0])
        inputs = (x for x in self._nearby(var) if x.prim is Prim.INPUT and values[x].flags & INFINITE)
        return self._needs(operand, "finite", next((f"{x.name} is not declared finite." for x in inputs), ""))

    def _smaller(self, var: Var) -> str:
        operand = var.operands[0]
        if var.prim is Prim.EXP:
            top = shown(LAST_FINITE_EXP, var.dtype) if var.dtype is DType.F32 else "709.78"
            return self._needs(operand, f"at most {top}")
        if var.prim is Prim.DIV and var.dtype.is_float and self.state.values[var.operands[1]].smallest < 1:
            return self._away_from_zero(var.operands[1])
        growth = ""
        if var.prim in (Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.CUMSUM, Prim.MATMUL):
            for name in sorted(symbols_of(operand.shape[-1 if var.prim is Prim.MATMUL else var.axis]))[:1]:
                growth = f"Its number of terms grows with {name}, which --dim bounds."
        return self._needs(var, f"within the range of {var.dtype}", growth)

    def _index(self, var: Var) -> tuple[str, str]:
        bounds, values = self.program.bounds, self.state.values
        pairs = zip(var.operands[1:], var.operands[0].shape, strict=False)
        index, size = min(pairs, key=lambda pair: index_fits(values[pair[0]], pair[1], bounds))
        what = f"The index may be outside an axis of {self._name(var.operands[0])} that has size {size}"
        growth = ""
        if (name := self._input(index)) and isinstance(size, int) and size:
            return self._message(
                what, [index], var.node
            ), f"Declare --range {shlex.quote(f'{name}=0..{size - 1}')}."
        if names := sorted(size_names(values[index]) | symbols_of(size)):
            what += f", for {self._sizes(set(names))}"
            growth = f"That depends on {' and '.join(names)}, which --dim bounds."
        fix = self._needs(index, f"within [{-size}, {size - 1}]", growth)
        return self._message(what, [index], var.node), fix
