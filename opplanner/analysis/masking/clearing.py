"""Compares a run with one in which products give zeros, and no work, for the rows of padded positions.

docs/native.md gives the argument.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations

from opplanner.analysis.masking.influence import UNTOUCHED, Comparison, Leak, Reach
from opplanner.analysis.masking.positions import Index
from opplanner.analysis.masking.scenario import Background, Scenario, anything, as_computed
from opplanner.analysis.masking.spots import Masked, Spot
from opplanner.analysis.ranges.facts.value_set import ValueSet, join, meet, point
from opplanner.analysis.ranges.rules import matmul
from opplanner.ir import Prim, Var
from opplanner.ir.primitives import REDUCTIONS, VIEWS
from opplanner.ir.program import needed_for
from opplanner.shapes import Size

_SEEDS = (Prim.INPUT, Prim.GATHER, Prim.MATMUL)


class Clearing(Comparison):
    """`chains` are products, each with pointwise work after it, whose last value can be cleared by rows.

    `rows` has those that are: in the second run, that value is 0 in each row of the product that lies in the
    spot. The two runs have the same inputs, so only the `disturbed` values can differ at all. The spots of
    the others merely say which position a row belongs to. The work ends at the first `leak`.

    All this holds of runs in which no gather of `picks` reads an element in a spot of its data.
    """

    def __init__(
        self, background: Background, part: Masked, order: Iterable[Var], chains: Iterable[Sequence[Var]]
    ) -> None:
        self.mask, self.padded = part.condition, part.changed
        self.disturbed: set[Var] = set()
        self.cleared: set[Var] = set()  # where the 0 stands for another value
        self.rows: dict[Var, Spot] = {}
        self.picks: list[Var] = []
        self.leak: Leak | None = None
        super().__init__(background, part)
        ending_in = {chain[-1]: chain for chain in chains}
        for var in order:
            if not self.disturbed.isdisjoint(var.operands):
                self.disturbed.add(var)
            found = self._step(var)
            if var not in self.disturbed:
                found = Reach(found.spots) if isinstance(found, Reach) and found.spots else self._seed(var)
            elif isinstance(found, Leak) and self._can_be_watched(var):
                self.picks.append(var)
                found = Reach((), self._of(var.operands[0]).signs)
            elif isinstance(found, Leak):
                self.leak = found
                break
            self.reach[var] = found
            if var in ending_in:
                self._clear(ending_in[var])

    def scenario(self) -> Scenario:
        return _EitherRun(self._background, self)

    def _can_be_watched(self, var: Var) -> bool:
        """Whether it is a gather whose indices, such as those of the last tokens, are cheap to tell early."""
        indices = needed_for(var.operands[1:])
        return var.prim is Prim.GATHER and not any(
            x in self.disturbed or x.prim is Prim.MATMUL for x in indices
        )

    def _seed(self, var: Var) -> Reach:
        """A guess, by its shape, that a value has a vector for each position. A wrong one ends in a leak."""
        if var.prim not in _SEEDS or not var.dtype.is_float:
            return UNTOUCHED
        axes = [(i, n) for i, n in zip(self.positions.of(var.shape), var.shape, strict=True) if n != 1]
        index: list[Size] = []
        for size in self.mask.shape:
            if size != 1 and (len(axes) < 2 or axes[0][1] != size):
                return UNTOUCHED
            index.append(0 if size == 1 else axes.pop(0)[0])
        return Reach((Spot(tuple(index)),))

    def _clear(self, chain: Sequence[Var]) -> None:
        """If the product has one spot, of whole rows, and the last value has that alone or is 0 there."""
        product, last = chain[0], chain[-1]
        spots = self._of(product).spots
        if (
            len(spots) != 1
            or spots[0].limits
            or self._mentions(spots[0], self.positions.of(product.shape)[-1])
        ):
            return
        carried = {product: spots[0]}
        for var in chain[1:]:
            if not (found := [spot for x in var.operands if (spot := self._carried(x, carried))]):
                return
            carried[var] = found[0]
        reach, index = self._of(last), self.positions.of(last.shape)
        if reach.spots == (carried[last],):
            self.cleared.add(last)
        elif not reach.spots and self._holds(lambda x: x.value(last, index).is_only(0), carried[last]):
            self.reach[last] = Reach((), reach.signs or not self._selects_positive_zero(last, carried[last]))
        else:
            return
        self.rows[product] = spots[0]
        self.disturbed.add(last)

    def _carried(self, var: Var, carried: Mapping[Var, Spot]) -> Spot | None:
        """Where the rows of the product's spot lie in `var`, whether or not they still matter there."""
        if var.prim not in VIEWS or var in carried:
            return carried.get(var)
        spot, source = (
            self._carried(var.operands[0], carried),
            self.positions.source(var, self.positions.of(var.shape)),
        )
        return None if spot is None or source is None else spot.mapped(lambda x: self.positions.at(x, source))

    def _selects_positive_zero(self, var: Var, spot: Spot) -> bool:
        """In a spot that it does not have: the branch that has it is then not taken."""
        pairs = permutations(var.operands[1:]) if var.prim is Prim.SELECT else ()
        return any(spot in self._of(a).spots and not self._may_be_negative_zero(b) for a, b in pairs)


class _EitherRun(Scenario):
    """The ranges were proved of the plain run, so they hold of the other only outside a value's spots."""

    def __init__(self, background: Background, clearing: Clearing) -> None:
        super().__init__(background)
        self._clearing = clearing

    def _may_differ(self, var: Var, index: Index | None) -> bool:
        clearing = self._clearing
        if var not in clearing.disturbed:
            return False
        if index is None or var not in clearing.reach:
            return True
        elements = (self.value(clearing.mask, spot.index) for spot in clearing.spots(var, index))
        return any(meet(element, clearing.padded).is_possible for element in elements)

    def _range(self, var: Var, index: Index | None = None) -> ValueSet:
        if not self._may_differ(var, index):
            return self.background.value(var)
        if var in self._clearing.cleared:
            return join(self.background.value(var), point(0.0 if var.dtype.is_float else 0))
        return anything(var.dtype)

    def _computed(self, var: Var, index: Index, depth: int) -> ValueSet | None:
        if var in self._clearing.cleared:
            return None
        if var.prim in REDUCTIONS and self._may_differ(var, index):
            return self._reduced(var, index, depth)
        if var.prim is Prim.MATMUL and self._may_differ(var, index):
            a, b = var.operands
            k = self.positions.fresh(a.shape[-1])
            left = self._factor(a, (*index[:-1], k), depth)
            right = self._factor(b, (*index[: len(b.shape) - 2], k, index[-1]), depth)
            return as_computed(matmul.apply(self._transfer(var), left, right).value, var.dtype)
        return super()._computed(var, index, depth)

    def _factor(self, var: Var, index: Index, depth: int) -> ValueSet:
        """Loosely, so that all scenarios share the work."""
        if self._may_differ(var, index):
            return self._clearing.always.value(var, self.positions.of(var.shape), depth)
        return self.background.value(var)

    def _formula(self, var: Var, index: Index, depth: int) -> Size | None:
        return None if var in self._clearing.cleared else super()._formula(var, index, depth)
