"""Value numbering: which elements of different tensors are sure to be equal.

Views that keep the axes apart, exact casts and steps that change nothing get no number of their own. So a
fused operator and its spelled-out form, or an assumption and its use, meet in the same terms.
"""

from collections.abc import Container, Hashable, Sequence
from itertools import count
from typing import NamedTuple, TypeAlias

from opplanner.analysis.ranges.axes import reshape_groups, shared_axes
from opplanner.analysis.ranges.constants import fields_of
from opplanner.analysis.ranges.reductions import is_exact_sum
from opplanner.analysis.ranges.value import INFINITE, NAN, TAINTS, ValueSet
from opplanner.ir import DType, Prim, Var
from opplanner.ir.primitives import POINTWISE, REDUCTIONS, VIEWS
from opplanner.shapes import Bounds, Shape, Size

Labels: TypeAlias = tuple[int | None, ...]
Key: TypeAlias = tuple[int, Labels]
"""A term's number, and the label of each axis that it varies along."""

_COMMUTATIVE = frozenset({Prim.ADD, Prim.MUL, Prim.MIN, Prim.MAX, Prim.AND, Prim.OR, Prim.XOR, Prim.EQ})
_NEUTRAL = {Prim.ADD: 0, Prim.SUB: 0, Prim.MUL: 1, Prim.DIV: 1}
# These make no new magnitudes, so their results fit whatever float dtype their operands fit.
_PICKING = VIEWS | {
    *(Prim.NEG, Prim.ABS, Prim.MIN, Prim.MAX, Prim.REDUCE_MAX, Prim.REDUCE_MIN),
    *(Prim.SELECT, Prim.CONCAT, Prim.GATHER),
}


class Place(NamedTuple):
    """One element of `var`. Axes with the same label have the same index; one of size 1 has no label."""

    var: Var
    labels: Labels


class Row(NamedTuple):
    """The elements that a reduction takes in: `member`, for all indices of the labels in `sizes`."""

    member: Place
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
            return False


class Terms:
    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self.keys: dict[Var, Key] = {}  # in the labels of `own`
        self._numbers: dict[Hashable, int] = {}
        self._aliases: dict[Var, Place] = {}
        self._views: dict[Var, Labels] = {}
        self._narrowest: dict[Var, DType] = {}
        self._magnitudes: dict[int, Var] = {}  # by the number of their operand
        self._labels: dict[Shape, Labels] = {}
        self._fresh = count(-1, -1)

    def own(self, var: Var) -> Place:
        """An element whose labels are its axes."""
        labels = self._labels.get(var.shape)
        if labels is None:
            labels = tuple(None if size == 1 else axis for axis, size in enumerate(var.shape))
            self._labels[var.shape] = labels
        return Place(var, labels)

    def key(self, place: Place) -> Key:
        number, axes = self.keys[place.var]
        return number, _through(axes, place.labels)

    def resolved(self, place: Place) -> Place:
        """The same element, where it was computed."""
        alias = self._aliases.get(place.var)
        return place if alias is None else Place(alias.var, _through(alias.labels, place.labels))

    def operands(self, place: Place) -> list[Place]:
        """The elements that this one is computed from, where there is one of each operand. Otherwise none."""
        var = place.var
        if var.prim in POINTWISE:
            return [Place(operand, place.labels) for operand in var.operands]
        if var in self._views:
            return [Place(var.operands[0], _through(self._views[var], place.labels))]
        return []

    def magnitude(self, place: Place) -> Place | None:
        """The absolute value of a float element, where the program has it and it is never tainted."""
        number, labels = self.key(place)
        if (var := self._magnitudes.get(number)) is None:
            return None
        given = dict(zip(self.keys[var.operands[0]][1], labels, strict=True))
        return Place(var, tuple(given.get(axis) for axis in range(len(var.shape))))

    def is_whole_term(self, var: Var) -> bool:
        """Whether `var` has each element of its term. A broadcast along an empty axis has none."""
        return len(self.keys[var][1]) == sum(size != 1 for size in var.shape)

    def fresh_label(self) -> int:
        return next(self._fresh)

    def row(self, place: Place) -> Row:
        """Of a reduction. Several axes that were merged for it are taken apart again."""
        var = place.var
        source, merged = var.operands[0], [var.axis]
        labels = list(place.labels)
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
                    labels[old] = place.labels[new]
        sizes = {}
        for axis in merged:
            if source.shape[axis] != 1:
                labels[axis] = label = self.fresh_label()
                sizes[label] = source.shape[axis]
        return Row(Place(source, tuple(labels)), sizes)

    def narrowest(self, var: Var) -> DType:
        """A dtype that holds all the elements."""
        base = self._aliases[var].var if var in self._aliases else var
        return self._narrowest.get(base, base.dtype)

    def add(self, var: Var, operands: Sequence[ValueSet], value: ValueSet) -> None:
        place = self.own(var)
        if same := self._same_as(place, operands):
            self._aliases[var] = self.resolved(same)
            self.keys[var] = self.key(same)
            return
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
        signature, axes = self._signature(place, operands, value)
        self.keys[var] = self._numbers.setdefault(signature, len(self._numbers)), axes

    def _signature(
        self, place: Place, operands: Sequence[ValueSet], value: ValueSet
    ) -> tuple[Hashable, Labels]:
        var, prim = place.var, place.var.prim
        if value.is_only(value.lo):
            return value.lo, ()
        unique = _tells_equals_apart(var, operands)
        if prim in POINTWISE and not unique:
            keys = [self.keys[operand] for operand in var.operands]
            if prim in _COMMUTATIVE and keys[0][0] > keys[1][0]:
                keys.reverse()
            renamed, axes = relabelled(keys)
            return (prim, var.dtype, renamed), axes
        if prim in REDUCTIONS:
            member, sizes = self.row(place)
            number, labels = self.key(member)
            reduced = tuple(labels.index(x) if x in labels else (size,) for x, size in sizes.items())
            length = self.bounds.interval(var.operands[0].shape[var.axis])[1]
            x = operands[0]
            exact = prim is Prim.REDUCE_SUM and not x.flags and is_exact_sum(x, length)
            exact = (
                exact
                and var.dtype.lowest <= min(x.lo, 0) * length
                and x.largest * length <= var.dtype.highest
            )
            return (prim, exact or var.dtype, number, reduced), tuple(x for x in labels if x not in sizes)
        axes = tuple(axis for axis in place.labels if axis is not None)
        if var.holds_nan:  # each node that reads it has a var of its own
            return (prim, id(var.array)), axes
        if unique or (not var.operands and prim is not Prim.IOTA):
            return var, axes
        return (fields_of(var), *((self.keys[operand], operand.shape) for operand in var.operands)), axes

    def _same_as(self, place: Place, operands: Sequence[ValueSet]) -> Place | None:
        var, prim = place.var, place.var.prim
        if prim in VIEWS:
            if (labels := self._view_labels(var)) is None:
                return None
            self._views[var] = labels
            return Place(var.operands[0], labels)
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
        return None if position is None else Place(var.operands[position], place.labels)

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
        dtype = var.dtype
        if dtype.holds(self.narrowest(var.operands[0])):
            return True
        if a.flags or not a.whole:
            return False
        return bool(dtype.lowest <= a.lo and a.hi <= dtype.highest and a.largest <= 2**dtype.precision)
