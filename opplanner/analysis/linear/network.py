"""A part of a program as layers of numbers, and the question that is asked of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opplanner.analysis.linear.layers import MAX_ELEMENTS, SOURCE, Affine, Layer, Product, Sum
from opplanner.analysis.linear.relaxations import Relaxed
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval

_PER_LAYER = 25_000  # steps that NumPy's calls take, however small the arrays are


class Network:
    """The layers that `roots` need, by number. A layer's operands have lower numbers."""

    def __init__(self, layers: Mapping[int, Layer], roots: Iterable[int]) -> None:
        needed = {SOURCE, *roots}
        for number in sorted(layers, reverse=True):
            needed.update(layers[number].operands if number in needed else ())
        self.layers = {number: layers[number] for number in sorted(needed)}
        self.relaxed = {n: layer for n, layer in self.layers.items() if isinstance(layer, Relaxed)}
        self.last, self.size = max(needed), sum(layer.size for layer in self.layers.values())
        self._costs = dict(zip(self.layers, np.cumsum([x.cost for x in self.layers.values()]), strict=True))
        self._depths = {number: depth for depth, number in enumerate(self.layers, 1)}

    def cost(self, rows: int, start: int | None = None) -> float:
        """Steps for a pass of that many rows between the source and `start`."""
        start = self.last if start is None else start
        return float(rows * self._costs[start] + _PER_LAYER * self._depths[start])

    @property
    def is_modest(self) -> bool:
        """Whether `OWN_ERROR` covers the sums that bounding it takes."""
        edges = (edge for layer in self.layers.values() if isinstance(layer, Affine) for edge in layer.edges)
        return self.size <= MAX_ELEMENTS and all(edge.index.size <= MAX_ELEMENTS for edge in edges)

    @cached_property
    def shallow(self) -> frozenset[int]:
        """Layers whose intervals are already the best bounds: one product from the source."""
        copies, found = {SOURCE}, {SOURCE}
        for number, layer in self.layers.items():
            if isinstance(layer, Sum) and len(layer.operands) == 1:  # scales and moves elements
                for kind in (copies, found):
                    kind.update([number] * (layer.operands[0] in kind))
            elif isinstance(layer, Affine) and layer.operands[0] in copies and len(layer.operands) == 1:
                found.add(number)
        return frozenset(found)

    @cached_property
    def tiltable(self) -> dict[int, int]:
        """Layers with chords over one of the first products, each with the layer that this product reads."""
        inputs: dict[int, int] = {}
        for number in sorted(self.shallow - {SOURCE}):
            layer = self.layers[number]
            if isinstance(layer, Product) or layer.operands[0] in inputs:
                inputs[number] = inputs.get(layer.operands[0], layer.operands[0])
        chorded = {n: x.operands[0] for n, x in self.relaxed.items() if x.has_chords}
        return {number: inputs[operand] for number, operand in chorded.items() if operand in inputs}

    def values(self, points: Array) -> dict[int, Array]:
        """In f64, without the program's roundings. They guide the search, and prove nothing."""
        values = {SOURCE: points}
        for number, layer in self.layers.items():
            if isinstance(layer, Affine):
                values[number] = layer.value(values)
            elif isinstance(layer, Relaxed):
                values[number] = layer.value(values[layer.operands[0]])
        return values

    def gradient(self, weights: Array, slopes: Callable[[Relaxed], Array]) -> Array:
        """Of weights·(the last layer) by the source."""
        pending = {self.last: weights}
        for number, layer in reversed(self.layers.items()):
            if isinstance(layer, Affine):
                self.pull(layer, pending.pop(number), pending)
            elif isinstance(layer, Relaxed):
                add(pending, layer.operands[0], np.tile(pending.pop(number), layer.arity) * slopes(layer))
        return pending[SOURCE]

    def pull(self, layer: Affine, coefficients: Array, pending: dict[int, Array]) -> None:
        for edge, part in zip(layer.edges, layer.pull(coefficients), strict=True):
            add(pending, edge.layer, edge.put(part, self.layers[edge.layer].size))


def add(pending: dict[int, Array], number: int, coefficients: Array) -> None:
    pending[number] = pending[number] + coefficients if number in pending else coefficients


@dataclass(frozen=True)
class Problem:
    """Cases in which something goes wrong. A case is a box, and margins that are all at most 0 in it."""

    network: Network  # its last layer holds the margins
    margins: Array  # [cases, k] places in that layer. A case with fewer repeats its first.
    boxes: Interval  # [boxes, source]
    box_of: Array  # [cases]

    def box(self, cases: Array) -> Interval:
        return Interval(self.boxes.lo[self.box_of[cases]], self.boxes.hi[self.box_of[cases]])

    def margins_at(self, values: Mapping[int, Array], cases: Array) -> Array:
        return np.take_along_axis(values[self.network.last], self.margins[cases], -1)

    def weighted(self, cases: Array, weights: Array) -> Array:
        """Weights [branches, k] on each case's margins, as coefficients on the last layer."""
        coefficients = np.zeros((len(cases), self.network.layers[self.network.last].size))
        np.add.at(coefficients, (np.arange(len(cases))[:, None], self.margins[cases]), weights)
        return coefficients

    def each(self, cases: Array, most: int | None = None) -> Array:
        """A row of coefficients on the last layer for each margin of each case."""
        size = self.network.layers[self.network.last].size
        return np.asarray(self.margins[cases, :most, None] == np.arange(size), float)
