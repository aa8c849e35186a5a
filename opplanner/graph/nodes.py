"""The parts that a graph is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opplanner.claims.input_ranges import End
from opplanner.graph.operator import Operator
from opplanner.ir import Array, DType


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    shape: tuple[int | str, ...]  # a string names a size
    range: tuple[End, End] | None = None  # in stored units
    scale: int = 1
    finite: bool = True
    place: str | None = None  # file and line


@dataclass(frozen=True, eq=False)
class Constant:
    name: str
    array: Array
    scale: int = 1


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    operator: Operator
    inputs: tuple[str, ...]  # '' for an absent one
    outputs: tuple[str, ...]  # '' for one that nobody reads; trailing ones may be left out
    attributes: Mapping[str, Any] = field(default_factory=dict)  # from `Operator.check_attributes`
    place: str | None = None
    precision: DType | None = None  # a half type to which its float inputs and results are rounded


def result_names(node: str, count: int) -> tuple[str, ...]:
    """Of a node that does not name its results."""
    return (node,) if count == 1 else tuple(f"{node}:{place}" for place in range(count))
