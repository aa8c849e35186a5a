"""Value numbering: which elements of different tensors are sure to be equal.

Views that keep the axes apart, exact casts and steps that change nothing get no number of their own. So a
fused operator and its spelled-out form, or an assumption and its use, meet in the same terms.
"""

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, TypeAlias

from opplanner.analysis.leeway import STRICT, Leeway
from opplanner.analysis.ranges.facts.axes import reshape_groups, shared_axes
from opplanner.analysis.ranges.facts.flags import INFINITE, NAN, TAINTS
from opplanner.analysis.ranges.facts.value_set import ValueSet
from opplanner.analysis.ranges.rules.constants import fields_of
from opplanner.analysis.ranges.rules.reductions import is_exact_sum
from opplanner.ir import DType, Prim, Var
from opplanner.ir.freedoms import Freedom
from opplanner.ir.primitives import CONTROL, POINTWISE, REDUCTIONS, VIEWS
from opplanner.shapes import Bounds, Shape, Size

Labels: TypeAlias = tuple[int | None, ...]
Key: TypeAlias = tuple[int, Labels]
"""A term's number, and the label of each axis that it varies along."""

_COMMUTATIVE = frozenset({Prim.ADD, Prim.MUL, Prim.MIN, Prim.MAX, Prim.AND, Prim.OR, Prim.XOR, Prim.EQ})
_NEUTRAL = {Prim.ADD: 0, Prim.SUB: 0, Prim.MUL: 1, Prim.DIV: 1}
# Pointwise, and equal for equal operands, whatever the sign of a zero.
_CONGRUENT = _COMMUTATIVE | {
    *(
        Prim.SUB,
        Prim.REM,
        Prim.FLOOR_DIV,
        Prim.FLOOR_MOD,
        Prim.NEG,
        Prim.ABS,
        Prim.SQRT,
        Prim.ISQRT,
        Prim.FLOOR,
    ),
    *(Prim.CEIL, Prim.ROUND, Prim.EXP, Prim.LOG, Prim.TANH, Prim.ERF, Prim.SIGMOID, Prim.SIN, Prim.COS),
    *(Prim.EXPM1, Prim.LOG1P, Prim.ATAN),
    *(Prim.NOT, Prim.SHIFT_LEFT, Prim.SHIFT_RIGHT, Prim.LT, Prim.LE, Prim.IS_NAN, Prim.SELECT),
}
# These make no new magnitudes, so their results fit whatever float dtype their operands fit.
_PICKING = VIEWS | {
    *(Prim.NEG, Prim.ABS, Prim.MIN, Prim.MAX, Prim.REDUCE_MAX, Prim.REDUCE_MIN),
    *(Prim.SELECT, Prim.CONCAT, Prim.GATHER),
}


class Element(NamedTuple):
    """One element of `var`. Axes with the same label have the same index; one of size 1 has no label."""

    var: Var
    labels: Labels


class Row(NamedTuple):
    """The elements that a reduction takes in: `member`, for all indices of the labels in `sizes`."""

    member: Element
    sizes: dict[int, Size]


def relabelled(keys: Sequence[Key]) -> tuple[tuple[Key, ...], Labels]:
    """The keys with their labels numbered in order of appearance, and the old labels in that order."""
    seen: dict[int | None, int] = {}
    renamed = [(number, tuple([seen.setdefault(x, len(seen)) for x in labels])) for number, labels in keys]
    return tuple(renamed), tuple(seen)


def matching(pattern: Key, key: Key, wildcards: Container[int | None]) -> dict[int, int | None] | None:
    """The labels of `key` that the `wildcards` in `pattern` must stand for, to make the two equal."""
    if pattern[0] != key[0]:
        return None
    pairs = list(zip(pattern[1], key[1], strict=True))
    if any(mine != other and mine not in wildcards for mine, other in pairs):
        return None
    return {mine: other for mine, other in pairs if mine is not None and mine in wildcards}


def _through(inner: Labels, outer: Labels) -> Labels:
    return tuple([None if axis is None else outer[axis] for axis in inner])


def _tells_equals_apart(var: Var, operands: Sequence[ValueSet]) -> bool:
    """Whether equal terms, which may differ in dtype and in the sign of a zero, can give unequal results."""
    match var.prim:
        case Prim.DIV:  # infinity over zero is no hazard
            return operands[1].zero and bool(var.excused or operands[0].flags & INFINITE)
        case Prim.POW:
            return operands[0].zero and bool(var.excused)
        case Prim.CAST:  # a float saturates where an integer wraps
            return bool(var.excused) and var.dtype.is_integer and var.operands[0].dtype.is_float
        case _:
            return var.prim in CONTROL or (var.prim in POINTWISE and var.prim not in _CONGRUENT)


class ValueNumbering:
    def __init__(self, bounds: Bounds, leeways: Mapping[Var, Leeway]) -> None:
        self.bounds, self.leeways = bounds, leeways
        self._opaque: set[Var] = set()
        self.keys: dict[Var, Key] = {}  # in the labels of `own`
        self._numbers: dict[Hashable, int] = {}
        self._aliases: dict[Var, Element] = {}
        self._views: dict[Var, Labels] = {}
        self._narrowest: dict[Var, DType] = {}
        self._magnitudes: dict[int, Var] = {}  # by the number of their operand
        self._labels: dict[Shape, Labels] = {}
        self._fresh = count(-1, -1)

    def own(self, var: Var) -> Element:
        """An element whose labels are its axes."""
        labels = self._labels.get(var.shape)
        if labels is None:
            labels = tuple(None if size == 1 else axis for axis, size in enumerate(var.shape))
            self._labels[var.shape] = labels
        return Element(var, labels)

    def key(self, element: Element) -> Key:
        number, axes = self.keys[element.var]
        return number, _through(axes, element.labels)

    def resolved(self, element: Element) -> Element:
        """The same element, where it was computed."""
        alias = self._aliases.get(element.var)
        return element if alias is None else Element(alias.var, _through(alias.labels, element.labels))

    def operands(self, element: Element) -> list[Element]:
        """The elements that this one is computed from, where there is one of each operand. Otherwise none."""
        var = element.var
        if var in self._opaque:
            return []
        if var.prim in POINTWISE:
            return [Element(operand, element.labels) for operand in var.operands]
        if var in self._views:
            return [Element(var.operands[0], _through(self._views[var], element.labels))]
        return []

    def magnitude(self, element: Element) -> Element | None:
        """The absolute value of a float element, where the program has it and it is never tainted."""
        number, labels = self.key(element)
        if (var := self._magnitudes.get(number)) is None:
            return None
        given = dict(zip(self.keys[var.operands[0]][1], labels, strict=True))
        return Element(var, tuple(given.get(axis) for axis in range(len(var.shape))))

    def is_whole_term(self, var: Var) -> bool:
        """Whether `var` has each element of its term. A broadcast along an empty axis has none."""
        return len(self.keys[var][1]) == sum(size != 1 for size in var.shape)

    def fresh_label(self) -> int:
        return next(self._fresh)

    def row(self, element: Element) -> Row:
        """Of a reduction. Several axes that were merged for it are taken apart again."""
        var = element.var
        source, merged = var.operands[0], [var.axis]
        labels = list(element.labels)
        if source.prim is Prim.RESHAPE and source not in self._views:
            kept = shared_axes(source)
            groups = [
                g
                for g in reshape_groups(source.operands[0].shape, source.shape)
                if kept.keys().isdisjoint(g[1])
            ]
            if len(groups) == 1 and groups[0][1] == (var.axis,):
                source, merged = source.operands[0], list(groups[0][0])
                labels = [None] * len(source.shape)
                for new, old in kept.items():
                    labels[old] = element.labels[new]
        sizes = {}
        for axis in merged:
            if source.shape[axis] != 1:
                labels[axis] = label = self.fresh_label()
                sizes[label] = source.shape[axis]
        return Row(Element(source, tuple(labels)), sizes)

    def narrowest(self, var: Var) -> DType:
        """A dtype that holds all the elements."""
        base = self._aliases[var].var if var in self._aliases else var
        return self._narrowest.get(base, base.dtype)

    def add_opaque(self, var: Var) -> Var:
        """Of a step that says nothing of its operands. Gives the source that it resolves to."""
        source = replace(var, prim=Prim.INPUT, operands=())
        element = self.own(source)
        axes = tuple(axis for axis in element.labels if axis is not None)
        self.keys[var] = self.keys[source] = self._numbers.setdefault(var, len(self._numbers)), axes
        self._aliases[var] = element
        self._opaque.add(var)
        return source

    def add(self, var: Var, operands: Sequence[ValueSet], value: ValueSet) -> None:
        element = self.own(var)
        if same := self._same_as(element, operands):
            self._aliases[var] = self.resolved(same)
            self.keys[var] = self.key(same)
            return
        if var.dtype.is_half and Freedom.EXTRA_PRECISION in self.leeways.get(var, STRICT).freedoms:
            self._narrowest[var] = DType.F32
        if var.prim in _PICKING and var.dtype.is_float:
            dtypes = {self.narrowest(operand) for operand in var.operands if operand.dtype is var.dtype}
            if len(dtypes) == 1 and (dtype := dtypes.pop()).is_float:
                self._narrowest[var] = dtype
        if (
            var.prim is Prim.ABS
            and var.dtype.is_float
            and not value.flags & TAINTS
            and self.is_whole_term(var.operands[0])
        ):
            self._magnitudes[self.keys[var.operands[0]][0]] = var
        signature, axes = self._signature(element, operands, value)
        self.keys[var] = self._numbers.setdefault(signature, len(self._numbers)), axes

    def _signature(
        self, element: Element, operands: Sequence[ValueSet], value: ValueSet
    ) -> tuple[Hashable, Labels]:
        var, prim = element.var, element.var.prim
        if value.is_only(value.lo):
            return value.lo, ()
        leeway = self.leeways.get(var, STRICT)
        unique = leeway.varies or _tells_equals_apart(var, operands)
        if prim in POINTWISE and not unique:
            keys = [self.keys[operand] for operand in var.operands]
            if prim in _COMMUTATIVE and keys[0][0] > keys[1][0]:
                keys.reverse()
            renamed, axes = relabelled(keys)
            return (prim, var.dtype, renamed), axes
        if prim in REDUCTIONS:
            member, sizes = self.row(element)
            number, labels = self.key(member)
            reduced = tuple(labels.index(x) if x in labels else (size,) for x, size in sizes.items())
            length = self.bounds.interval(var.operands[0].shape[var.axis])[1]
            x = operands[0]
            exact = prim is Prim.REDUCE_SUM and not x.flags and is_exact_sum(x, length, leeway)
            exact = (
                exact
                and var.dtype.lowest <= min(x.lo, 0) * length
                and x.largest * length <= var.dtype.highest
            )
            if exact or not unique:
                return (prim, exact or var.dtype, number, reduced), tuple(x for x in labels if x not in sizes)
        axes = tuple(axis for axis in element.labels if axis is not None)
        if var.holds_nan:  # each node that uses it has a var of its own
            return (prim, id(var.array)), axes
        if unique or (not var.operands and prim is not Prim.IOTA):
            return var, axes
        return (fields_of(var), *((self.keys[operand], operand.shape) for operand in var.operands)), axes

    def _same_as(self, element: Element, operands: Sequence[ValueSet]) -> Element | None:
        var, prim = element.var, element.var.prim
        if prim in VIEWS:
            if (labels := self._view_labels(var)) is None:
                return None
            self._views[var] = labels
            return Element(var.operands[0], labels)
        position = None
        if prim is Prim.CAST:
            position = 0 if self._is_exact(var, operands[0]) else None
        elif prim is Prim.SELECT:
            position = 1 if operands[0].is_only(1) else 2 if operands[0].is_only(0) else None
        elif prim in _NEUTRAL:
            if operands[1].is_only(_NEUTRAL[prim]):
                position = 0
            elif prim in _COMMUTATIVE and operands[0].is_only(_NEUTRAL[prim]):
                position = 1
        elif prim in (Prim.MIN, Prim.MAX) and not (operands[0].flags | operands[1].flags) & (NAN | TAINTS):
            a, b = operands if prim is Prim.MAX else operands[::-1]
            position = 0 if a.low >= b.high else 1 if b.low >= a.high else None
        return None if position is None else Element(var.operands[position], element.labels)

    def _view_labels(self, var: Var) -> Labels | None:
        old = self.own(var.operands[0]).labels
        if var.prim is Prim.SLICE:
            lengths = var.shape[var.axis], var.operands[0].shape[var.axis]
            whole = (var.start, var.step) == (0, 1) and 1 not in lengths and self.bounds.eq(*lengths)
            return old if whole else None
        if var.prim is Prim.WINDOW:
            return None
        new = {old_axis: axis for axis, old_axis in shared_axes(var).items()}
        if var.prim is Prim.RESHAPE and len(new) != sum(size != 1 for size in var.shape):
            return None
        if any(axis is not None and axis not in new for axis in old):
            return None
        return tuple(None if axis is None else new[axis] for axis in old)

    def _is_exact(self, var: Var, a: ValueSet) -> bool:
        dtype = self.leeways.get(var, STRICT).narrowest(var.dtype)
        if dtype.holds(self.narrowest(var.operands[0])):
            return True
        if a.flags or not a.whole:
            return False
        return bool(dtype.lowest <= a.lo and a.hi <= dtype.highest and a.largest <= 2**dtype.precision)
