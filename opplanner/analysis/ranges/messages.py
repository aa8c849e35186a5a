"""Says, in the user's names, why something is not proved and how to mend it."""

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
                fix = self._into_domain(var, culprits[0])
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
                fix = f"Clip it before the cast, or cast to a wider dtype{self._or_narrow(var)}."
            case _:
                what = f"The {'result' if var.prim is Prim.CAST else word} may overflow {var.dtype}"
                what += f", which ends at {shown(var.dtype.highest, var.dtype)}"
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

    def _operator(self, var: Var) -> str:
        node = self.program.nodes.get(self._plain(var).node)
        return str(node.operator.name) if node else ""

    def _or_narrow(self, var: Var) -> str:
        """The end of a fix: the flag that narrows an input, preferably one that has no range yet."""
        names = sorted(self._origins[var], key=lambda name: not self._is_undeclared(name))
        if not names:
            return ""
        verb = "declare" if self._is_undeclared(names[0]) else "narrow"
        return f", or {verb} the range of {names[0]} with --range {shlex.quote(f'{names[0]}=LO..HI')}"

    def _lost_floor(self, var: Var) -> str:
        """The fix where a small constant was meant to keep `var` from 0, and rounding has undone that."""
        values = self.state.values
        for near in self._nearby(var):
            if not near.is_constant or not near.dtype.is_float or not near.operands:
                continue
            before, after = values[near.operands[-1]], values[near]
            lost = f"{self._name(near.operands[-1], near.node)} is {shown(before.hi, DType.F32)}"
            if near.prim is Prim.CAST and after.is_only(0) and before.largest:
                return (
                    f"{lost}, which {near.dtype} rounds to 0. Use a floor of at least "
                    f"{_least_normal(near.dtype):.1e}, or keep the nodes that add and use it in f32, "
                    f"starting with --keep-f32 {shlex.quote(near.node)}."
                )
            if near.prim is Prim.SUB and before.largest and after.is_only(values[near.operands[0]].hi):
                step = after.largest * 2.0 ** (1 - near.dtype.precision)
                return (
                    f"{lost}, which is lost when it is taken from {shown(after.hi, near.dtype)} "
                    f"in {near.dtype}. Use a margin of at least {step:.1e}."
                )
        return ""

    def _floor(self, var: Var) -> str:
        """Survives the narrowest dtype that `var` passes through."""
        dtypes = [near.dtype for near in self._nearby(var) if near.dtype.is_float]
        return "1" if not var.dtype.is_float else "1e-4" if DType.F16 in dtypes else "1e-12"

    def _away_from_zero(self, var: Var) -> str:
        if fix := self._lost_floor(var):
            return fix
        value, plain, name = self.state.values[var], self._plain(var), self._name(var)
        if plain.prim is Prim.REDUCE_SUM:
            summed = plain.operands[0]
            source = self._plain(summed)
            if source.prim is Prim.INPUT and source.shape[: plain.axis + 1] == summed.shape[: plain.axis + 1]:
                least = "1" if self.state.values[summed].whole else self._floor(var)
                assumption = shlex.quote(f"sum({_in_expression(source.name)}, axis={plain.axis}) >= {least}")
                return f"Add --assume {assumption}, or divide by max({name}, {least})."
            if source.prim is Prim.EXP:
                return (
                    "Subtract the row's maximum before exp, as softmax does, so that the sum is at least 1."
                )
        floor, narrow = self._floor(var), self._or_narrow(var)
        if plain.prim is Prim.INPUT:
            operand = _in_expression(plain.name) if value.lo >= 0 else f"abs({_in_expression(plain.name)})"
            return f"Add --assume {shlex.quote(f'{operand} >= {floor}')}{narrow}."
        if value.lo >= 0:
            return f"Give {name} a floor, as in max({name}, {floor}){narrow}."
        return f"Select the case away with where(abs({name}) >= {floor}, ..., 0){narrow}."

    def _into_domain(self, var: Var, operand: Var) -> str:
        name, maker = self._name(operand), self._operator(operand)
        if var.prim in (Prim.SIN, Prim.COS):
            return self._without_infinity(var)
        if var.prim is Prim.LOG1P:
            return f"Keep {name} above -1, as in max({name}, -0.999){self._or_narrow(var)}."
        if var.prim is not Prim.LOG:
            plain = self._plain(operand)
            if plain.prim is Prim.SUB and any(self._plain(x).prim is Prim.MUL for x in plain.operands):
                return (
                    "Rounding can make a difference such as mean(x²) − mean(x)² negative. Take a variance "
                    f"from the distances to the mean (reduce_variance), or use max({name}, 0)."
                )
            return f"Use max({name}, 0){self._or_narrow(var)}."
        if maker == "softmax":
            return "A softmax underflows to 0: use log_softmax in place of log of softmax."
        if maker == "sigmoid":
            return "A sigmoid underflows to 0: use -softplus(-x) in place of log(sigmoid(x))."
        floor = f"Give {name} a floor, as in max({name}, {self._floor(operand)}){self._or_narrow(var)}."
        return self._lost_floor(operand) or floor

    def _without_infinity(self, var: Var) -> str:
        for near in self._nearby(var):
            if near.prim is Prim.INPUT and self.state.values[near].flags & INFINITE:
                return f"Declare {near.name} finite, or select its infinite elements away with where."
        fix = (
            "Use a large finite number in place of the infinity, or drop the NaN with where(is_nan(y), 0, y)"
        )
        for name in self._origins[var]:
            mask = self.program.inputs[name]
            if mask.shape and self.state.values[mask].hull == (0, 1):
                assumption = shlex.quote(f"sum({_in_expression(name)}, axis=-1) >= 1")
                return f"{fix}. If no row is masked out whole, add --assume {assumption}."
        return f"{fix}."

    def _smaller(self, var: Var) -> str:
        operand, narrow = var.operands[0], self._or_narrow(var)
        if var.prim is Prim.CAST and var.dtype.is_half:
            return f"Keep this node in f32 with --keep-f32 {shlex.quote(var.node)}, or scale it down{narrow}."
        if var.prim is Prim.EXP:
            top = shown(LAST_FINITE_EXP, var.dtype) if var.dtype is DType.F32 else "709.78"
            return (
                f"Keep {self._name(operand)} at most {top}: subtract its maximum first, or use softmax, "
                f"softplus or reduce_log_sum_exp{narrow}."
            )
        if var.prim is Prim.DIV and var.dtype.is_float and self.state.values[var.operands[1]].smallest < 1:
            return self._away_from_zero(var.operands[1])
        if var.prim in (Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.CUMSUM, Prim.MATMUL):
            length = operand.shape[-1 if var.prim is Prim.MATMUL else var.axis]
            for name in sorted(symbols_of(length)):
                return f"Take fewer terms with --dim {shlex.quote(f'{name}=1..N')}{narrow}."
        return f"Clip or scale down {self._name(operand)}{narrow}."

    def _index(self, var: Var) -> tuple[str, str]:
        bounds, values = self.program.bounds, self.state.values
        pairs = zip(var.operands[1:], var.operands[0].shape, strict=False)
        index, size = min(pairs, key=lambda pair: index_fits(values[pair[0]], pair[1], bounds))
        what = f"The index may be outside an axis of {self._name(var.operands[0])} that has size {size}"
        clipped = f"the index to [0, {size - 1}]{self._or_narrow(index)}"
        if (name := self._input(index)) and isinstance(size, int):
            fix = f"Declare --range {shlex.quote(f'{name}=0..{size - 1}')}."
        elif names := sorted(size_names(values[index]) | symbols_of(size)):
            what += f", for {self._sizes(set(names))}"
            fix = f"Narrow {' or '.join(names)} with --dim, or clip {clipped}."
        else:
            fix = f"Clip {clipped}."
        return self._message(what, [index], var.node), fix


def _least_normal(dtype: DType) -> float:
    return float(dtype.smallest_subnormal * 2 ** (dtype.precision - 1))
