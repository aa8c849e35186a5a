"""Collects primitives and checks. `Tensor` is the convenient way to drive it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from opplanner.ir.dtypes import Array, DType
from opplanner.ir.folding import MAX_FOLDED, fold, is_small, sizes_in
from opplanner.ir.hazards import holds_nan, possible_faults, possible_hazards
from opplanner.ir.primitives import CONTROL, Block, Hazard, Prim, Var
from opplanner.ir.program import Check, Role
from opplanner.shapes import (
    MAX_ELEMENTS,
    AllOf,
    Bounds,
    Compare,
    Shape,
    Size,
    SizeCondition,
    Sym,
    element_count,
    show_shape,
    symbol,
)
from opplanner.support.errors import Error

MAX_RANK = 32
_VARYING = CONTROL | {Prim.INPUT, Prim.SIZES}

Resolver: TypeAlias = Callable[[Var], Array | None]
"""Computes a value that decides a shape, or gives None where only a run can."""


class NeedsValue(Exception):
    """A node's shape depends on something that only a run can tell. The argument says on what."""


class Builder:
    def __init__(
        self, bounds: Bounds | None = None, resolver: Resolver | None = None, after: int = 0
    ) -> None:
        """To build on the vars of another builder, pass the last one's index as `after`."""
        self.bounds = bounds or Bounds()
        self.checks: list[Check] = []
        self.shape_operands: list[tuple[str, Var]] = []
        self.node = ""
        self.inliner: Callable[..., Any] | None = None  # takes the operators that a user's definition calls
        self.expander: Callable[..., Any] | None = None  # takes the nodes of a body that a definition runs
        self.blocks: list[Block] = []  # those being built, outermost first
        self.undo: list[Callable[[], None]] = []  # how others take back what `tentatively` drops
        self.data_sizes: dict[str, Var] = {}
        self._members: list[Var] = []  # of the innermost block
        self._resolver = resolver
        self._excused: frozenset[str] = frozenset()
        self._folds = True
        self._count = after
        self._shared: dict[Hashable, Var] = {}
        self._shapes: set[Shape] = set()
        self._essential: set[SizeCondition] = set()

    @contextmanager
    def at(self, node: str) -> Iterator[None]:
        """Attribute primitives, checks and errors to `node`."""
        outer, self.node = self.node, node
        try:
            yield
        except Error as error:
            error.node = error.node or node
            raise
        finally:
            self.node = outer

    @contextmanager
    def excusing(self, *hazards: Hazard) -> Iterator[None]:
        """Mark steps whose hazards are harmless by the operator's contract. They give plain IEEE results."""
        outer, self._excused = self._excused, self._excused | set(hazards)
        try:
            yield
        finally:
            self._excused = outer

    @contextmanager
    def folding(self, folds: bool) -> Iterator[None]:
        """Without folding, arithmetic on small constants stays in the program, where analyses can see it."""
        outer, self._folds = self._folds, folds
        try:
            yield
        finally:
            self._folds = outer

    @contextmanager
    def inlining(self, inliner: Callable[..., Any] | None) -> Iterator[None]:
        outer, self.inliner = self.inliner, inliner
        try:
            yield
        finally:
            self.inliner = outer

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Vars belong to `block`. None is shared across its border: what holds inside need not outside."""
        outer, self._shared, self._members = (self._shared, self._members), {}, []
        self.blocks.append(block)
        try:
            yield
            block.vars = tuple(self._members)
        finally:
            self.blocks.pop()
            self._shared, self._members = outer

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """After an exception, nothing is left of what was built and required."""
        kept = self.bounds.narrowed({}), dict(self._shared), set(self._shapes), set(self._essential)
        data_sizes = dict(self.data_sizes)
        lists: list[list[Any]] = [self.checks, self.shape_operands, self._members, self.undo]
        lengths = list(map(len, lists))
        try:
            yield
        except (Error, NeedsValue):
            for take_back in reversed(self.undo[lengths[-1] :]):
                take_back()
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self.bounds, self._shared, self._shapes, self._essential = kept
            self.data_sizes = data_sizes
            raise

    @property
    def last_index(self) -> int:
        return self._count

    def unshare(self, var: Var) -> bool:
        """Make a later repeat of `var` a var of its own. False if that is so already."""
        key = next((key for key in reversed(self._shared) if self._shared[key] is var), None)
        return self._shared.pop(key, None) is not None

    def copy(self, var: Var) -> Var:
        """The same bits in a var that nothing shares, and that no consumer can fold or merge away."""
        always = self.constant(np.ones((1,) * len(var.shape), bool))
        if var.shape != always.shape:
            always = self.emit(Prim.BROADCAST, (always,), DType.BOOL, var.shape)
        return self._new(Prim.SELECT, (always, var, var), var.dtype, var.shape)

    def repeated(self, var: Var, operands: tuple[Var, ...]) -> Var:
        """The same step on other operands, in a var of its own."""
        fields = {
            key: getattr(var, key) for key in ("excused", "axis", "perm", "start", "step", "dilation", "name")
        }
        return self._new(var.prim, operands, var.dtype, var.shape, varies=not var.is_constant, **fields)

    def varying(self, var: Var) -> Var:
        """`var` as a value that nothing computes before the run, even if it could."""
        return self._new(Prim.MAX, (var, var), var.dtype, var.shape, varies=True)

    def emit(self, prim: Prim, operands: tuple[Var, ...], dtype: DType, shape: Shape, **fields: Any) -> Var:
        """One primitive, folded where it is shape arithmetic and shared where it is a repeat."""
        source = operands[0].dtype if operands else dtype
        if source not in prim.dtypes:
            allowed = ", ".join(sorted(prim.dtypes))
            raise Error(
                "type-mismatch", f"{prim} does not take {source}.", f"Cast to one of {allowed} first."
            )
        # What can go wrong is never shared between nodes, so that each answers for its own.
        operands = tuple(self._nan_constant(x.array, x.name) if x.holds_nan else x for x in operands)
        fallible = possible_hazards(prim, source, dtype) or possible_faults(prim, dtype)
        excused = self._excused if fallible else frozenset()
        owner = self.node if fallible or not self._folds else None
        key = (prim, operands, dtype, shape, *fields.items(), excused, owner)
        if key not in self._shared:
            var = self._new(prim, operands, dtype, shape, excused=excused, **fields)
            self._shared[key] = (self._folded(var) if self._folds else None) or var
        return self._shared[key]

    def constant(self, array: Array) -> Var:
        dtype = DType.of(array)
        if holds_nan(array):
            return self._nan_constant(array, self.node)
        if array.size > MAX_FOLDED:
            return self._new(Prim.CONSTANT, (), dtype, array.shape, data=array)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._shared:
            self._shared[key] = self._new(Prim.CONSTANT, (), dtype, array.shape, data=np.array(array))
        return self._shared[key]

    def sizes(self, values: Array, dtype: DType = DType.I64) -> Var:
        """An integer or bool tensor from an object array of sizes."""
        symbolic = [value for value in values.flat if isinstance(value, Sym)]
        if not symbolic:
            return self.constant(values.astype(dtype.numpy))
        for value in symbolic if dtype.is_integer else ():
            fits = AllOf((Compare(int(dtype.lowest), "<=", value), Compare(value, "<=", int(dtype.highest))))
            if not fits.decide(self.bounds):
                message = f"The size {value} must fit {dtype}"
                self.require(fits, Hazard.INTEGER_OVERFLOW, message, "Narrow the sizes with --dim.")
        key = (dtype, values.shape, tuple(values.flat))
        if key not in self._shared:
            self._shared[key] = self._new(Prim.SIZES, (), dtype, values.shape, data=values)
        return self._shared[key]

    def known(self, var: Var) -> Array | None:
        """The value of `var`, where it is the same in every run."""
        if var.prim is Prim.CONSTANT:
            return var.array
        return self._resolver(var) if self._resolver and var.is_constant else None

    def note_shape_operand(self, var: Var) -> None:
        """The current node's shape is that of real arithmetic only if `var` is exact."""
        if var.data is None:
            self.shape_operands.append((self.node, var))

    def needed(self, var: Var, purpose: str) -> Array:
        """The value of `var`, on which a shape depends. Integers come as an object array of sizes."""
        if not var.dtype.is_float:
            self.note_shape_operand(var)
        if (values := sizes_in(self._as_source(var))) is not None:
            return values
        # What a block computes has a value only while that block runs.
        resolver = self._resolver if var.is_constant or not var.within else None
        array = var.data if var.data is not None else resolver(var) if resolver else None
        if array is None:
            raise NeedsValue(purpose)
        return array if var.dtype.is_float else array.astype(object)

    def data_size(self, var: Var, most: int) -> Sym:
        """A named size for an i64 scalar from 0 to `most`, which each run computes before it goes on."""
        name = next((name for name, known in self.data_sizes.items() if known is var), None)
        if name is None:
            name = f"count({self.node})"
            while name in self.data_sizes:
                name += "'"
            self.data_sizes[name] = var
            self.bounds.ranges.setdefault(name, (0, min(most, MAX_ELEMENTS)))
        return symbol(name)

    def require(
        self, condition: SizeCondition, code: str, message: str, fix: str, *, essential: bool = True
    ) -> None:
        """What the current node needs of the sizes. Constants that fail an essential one are ill-typed."""
        settled = condition.decide(self.bounds)
        if not condition.symbols():
            if settled:
                return
            if essential:
                raise Error(code, f"{message}.", fix)
        if condition in self._essential:
            return
        self.checks.append(
            Check(Role.REQUIREMENT, code, self.node, condition, message, fix, None, essential, bool(settled))
        )
        if essential:
            self._essential.add(condition)
            if settled is None and isinstance(condition, Compare) and condition.sign == "==":
                self.bounds.note_equal(condition.left, condition.right)

    def require_equal(self, a: Size, b: Size, message: str, fix: str, code: str = "shape-mismatch") -> None:
        if a != b:
            self.require(Compare(a, "==", b), code, message, fix)

    def _nan_constant(self, array: Array, origin: str) -> Var:
        key = (Prim.CONSTANT, id(array), self.node)
        if key not in self._shared:
            fields = {"data": array, "name": origin, "holds_nan": True}
            self._shared[key] = self._new(Prim.CONSTANT, (), DType.of(array), array.shape, **fields)
        return self._shared[key]

    def _new(self, prim: Prim, operands: tuple[Var, ...], dtype: DType, shape: Shape, **fields: Any) -> Var:
        if shape not in self._shapes:
            self._admit(shape)
        if prim is not Prim.REGION and any(x.within and x.within not in self.blocks for x in operands):
            message = "A value is used outside the branch or the loop that computes it."
            raise Error("dangling-value", message, "Make it a result of that node.")
        varies = (
            fields.pop("varies", False)
            or prim in _VARYING
            or any(isinstance(s, Sym) for s in (*shape, fields.get("start")))
        )
        is_constant = not varies and all(operand.is_constant for operand in operands)
        self._count += 1
        within = self.blocks[-1] if self.blocks else None
        var = Var(self._count, prim, operands, dtype, shape, self.node, is_constant, within=within, **fields)
        self._members += [var] if within else []
        return var

    def _admit(self, shape: Shape) -> None:
        if len(shape) > MAX_RANK:
            raise Error("limit-exceeded", f"A tensor has {len(shape)} axes.", f"Use at most {MAX_RANK} axes.")
        for size in shape:
            if not self.bounds.le(0, size):
                message = f"No size in {show_shape(shape)} may be negative"
                self.require(Compare(0, "<=", size), "shape-mismatch", message, "Use larger inputs.")
        count = element_count(shape)
        if isinstance(count, int) and count > MAX_ELEMENTS:
            message = f"A tensor of shape {show_shape(shape)} has 2**48 elements or more."
            raise Error("shape-overflow", message, "Use smaller sizes.")
        self.bounds.note_tensor(count)
        self._shapes.add(shape)

    def _as_source(self, var: Var) -> Var:
        """`var` folded after all, where it mixes sizes with constants that had to be computed."""
        sources: dict[Var, Var] = {}
        pending = [var]
        while pending:
            if (x := pending.pop()).data is not None or x in sources:
                continue
            if x.dtype.is_float or not is_small(x):
                return var
            if waiting := [
                a for a in x.operands if not x.is_constant and a.data is None and a not in sources
            ]:
                pending += [x, *waiting]
            elif (array := self.known(x)) is not None:
                sources[x] = self.constant(array)
            elif folded := self._folded(replace(x, operands=tuple(sources.get(a, a) for a in x.operands))):
                sources[x] = folded
            else:
                return var
        return sources.get(var, var)

    def _folded(self, var: Var) -> Var | None:
        values = fold(var, self.bounds)
        if values is None:
            return None
        if var.dtype.is_float:
            return self.constant(values)
        lowest, highest = int(var.dtype.lowest), int(var.dtype.highest)
        if any(isinstance(value, int) and not lowest <= value <= highest for value in values.flat):
            return None
        return self.sizes(values, var.dtype)
