"""Compares a run with one in which products give zeros, and no work, for the rows of padded positions.

docs/native.md gives the argument.
"""

from collections.abc import Iterable, Sequence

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
        self.cleared: set[Var] = set()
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
            if var in ending_in and (spot := self._spot_of_rows(ending_in[var])):
                self.rows[ending_in[var][0]] = spot
                self.cleared.add(var)
                self.disturbed.add(var)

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

    def _spot_of_rows(self, chain: Sequence[Var]) -> Spot | None:
        """The product's one spot, if it is made of whole rows and stays the only one along the chain."""
        product, *others = chain
        if any(len(self._of(var).spots) != 1 for var in chain):
            return None
        (spot,) = self._of(product).spots
        if spot.limits or self._mentions(spot, self.positions.of(product.shape)[-1]):
            return None
        for var in others:
            earlier = (x for x in var.operands if _viewed(x) in chain)
            if not any(self._of(x).spots == self._of(var).spots for x in earlier):
                return None
        return spot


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


def _viewed(var: Var) -> Var:
    while var.prim in VIEWS:
        var = var.operands[0]
    return var
