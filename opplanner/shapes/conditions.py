"""Conditions on sizes, decided for a whole domain or evaluated for one run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from opplanner.shapes.bounds import Bounds
from opplanner.shapes.size import Size, evaluate, symbols_of


@dataclass(frozen=True)
class Compare:
    left: Size
    sign: Literal["==", "!=", "<="]
    right: Size

    def decide(self, bounds: Bounds) -> bool | None:
        if self.sign == "<=":
            return bounds.le(self.left, self.right)
        equal = bounds.eq(self.left, self.right)
        return None if equal is None else equal == (self.sign == "==")

    def holds(self, sizes: Mapping[str, int]) -> bool:
        left, right = evaluate(self.left, sizes), evaluate(self.right, sizes)
        return left <= right if self.sign == "<=" else (left == right) == (self.sign == "==")

    def negated(self) -> SizeCondition:
        if self.sign == "<=":
            return Compare(self.right + 1, "<=", self.left)
        return Compare(self.left, "!=" if self.sign == "==" else "==", self.right)

    def symbols(self) -> set[str]:
        return symbols_of(self.left) | symbols_of(self.right)

    def __str__(self) -> str:
        return f"{self.left} {self.sign} {self.right}"


@dataclass(frozen=True)
class AllOf:
    parts: tuple[SizeCondition, ...]

    def decide(self, bounds: Bounds) -> bool | None:
        answers = [part.decide(bounds) for part in self.parts]
        return False if False in answers else None if None in answers else True

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return all(part.holds(sizes) for part in self.parts)

    def negated(self) -> SizeCondition:
        return AnyOf(tuple(part.negated() for part in self.parts))

    def symbols(self) -> set[str]:
        return {name for part in self.parts for name in part.symbols()}

    def __str__(self) -> str:
        return (
            " and ".join(f"({part})" if isinstance(part, AnyOf) else str(part) for part in self.parts)
            or "true"
        )


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[SizeCondition, ...]

    def decide(self, bounds: Bounds) -> bool | None:
        opposite = self.negated().decide(bounds)
        return None if opposite is None else not opposite

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return any(part.holds(sizes) for part in self.parts)

    def negated(self) -> SizeCondition:
        return AllOf(tuple(part.negated() for part in self.parts))

    def symbols(self) -> set[str]:
        return {name for part in self.parts for name in part.symbols()}

    def __str__(self) -> str:
        return " or ".join(map(str, self.parts)) or "false"


SizeCondition: TypeAlias = Compare | AllOf | AnyOf
