"""The part of an input that a claim lets change, and the elements of later values that this can reach."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from opplanner.analysis.masking.positions import Index
from opplanner.analysis.masking.premises import suppose
from opplanner.analysis.masking.scenario import Scenario
from opplanner.analysis.ranges.facts.value_set import FALSE, TRUE, ValueSet
from opplanner.ir import Var
from opplanner.shapes import Size


@dataclass(frozen=True)
class Spot:
    """The elements of a value whose `index`, a formula in their own position, lies in the changed part."""

    index: Index
    limits: tuple[Size, ...] = ()  # and at which none of these is negative

    @property
    def formulas(self) -> Index:
        return (*self.index, *self.limits)

    def mapped(self, change: Callable[[Size], Size]) -> "Spot":
        return Spot(tuple(map(change, self.index)), tuple(map(change, self.limits)))


@dataclass(frozen=True)
class Masked:
    """Where the elements of `condition` are `changed`. It is the same in both runs, and a spot indexes it."""

    condition: Var
    changed: ValueSet = TRUE
    unchanged: ValueSet = FALSE  # holds all its other elements

    def spot(self, index: Index) -> Spot:
        shape = self.condition.shape
        aligned = index[len(index) - len(shape) :]
        return Spot(tuple(0 if size == 1 else i for i, size in zip(aligned, shape, strict=True)))

    def suppose(self, scenario: Scenario, spot: Spot, is_changed: bool) -> None:
        for limit in spot.limits if is_changed else ():
            scenario.note_nonnegative(limit)
        if is_changed or all(map(scenario.is_nonnegative, spot.limits)):
            suppose(scenario, self.condition, spot.index, self.changed if is_changed else self.unchanged)

    def limited(self, spot: Spot, limits: tuple[Size, ...]) -> Spot:
        return Spot(spot.index, spot.limits + limits)

    def covering(self, scenario: Scenario, spot: Spot, variable: Size) -> Spot | None:
        """A spot that holds this one for every value of `variable`."""
        return None

    def pruned(self, scenario: Scenario, spots: Collection[Spot]) -> list[Spot]:
        return [x for x in spots if not x.limits or Spot(x.index) not in spots]


@dataclass(frozen=True)
class Future:
    """Of `causal`: the positions after `now`, which may be any. A spot's index is one such position."""

    axis: int
    now: Size

    def spot(self, index: Index) -> Spot:
        return Spot((index[self.axis],))

    def suppose(self, scenario: Scenario, spot: Spot, is_changed: bool) -> None:
        (position,) = spot.index
        scenario.note_nonnegative(position - self.now - 1 if is_changed else self.now - position)

    def limited(self, spot: Spot, limits: tuple[Size, ...]) -> Spot:
        return spot  # a position outside the input is still before or after now

    def covering(self, scenario: Scenario, spot: Spot, variable: Size) -> Spot | None:
        ends = scenario.positions.ends(spot.index[0], variable)
        return ends and Spot((ends[1],))

    def pruned(self, scenario: Scenario, spots: Collection[Spot]) -> list[Spot]:
        latest: list[Spot] = []
        for spot in spots:
            if not any(scenario.is_nonnegative(x.index[0] - spot.index[0]) for x in latest):
                latest = [x for x in latest if not scenario.is_nonnegative(spot.index[0] - x.index[0])]
                latest.append(spot)
        return latest
