"""Puts layers together from tensors. Moving data makes no layer: it only rearranges a reference."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opplanner.analysis.linear.layers import EXACT, SOURCE, Edge, Layer, Rounding, Source, Sum
from opplanner.analysis.linear.relaxations import Bilinear, Relu
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval

CONSTANT = -1


class Ref(NamedTuple):
    """A tensor whose elements lie at the places `array` of a layer. A `CONSTANT` has its numbers there."""

    layer: int
    array: Array

    @property
    def is_constant(self) -> bool:
        return self.layer == CONSTANT

    def rearranged(self, array: Array) -> "Ref":
        return Ref(self.layer, array)


class Assembly:
    def __init__(self) -> None:
        self._layers: dict[int, Layer] = {}
        self._leaves: list[Interval] = []
        self._source_size = 0
        self._relus: dict[int, int] = {}

    def __getitem__(self, number: int) -> Layer:
        return self._layers[number]

    def __len__(self) -> int:
        return len(self._layers)

    @property
    def has_source(self) -> bool:
        return self._source_size > 0

    def layers(self) -> dict[int, Layer]:
        lo, hi = (np.concatenate([np.zeros(0), *ends]) for ends in zip(*self._leaves, strict=True))
        return {SOURCE: Source(Interval(lo, hi)), **self._layers}

    def leaf(self, box: Interval) -> Ref:
        """New elements of the source, of which only these ends are known."""
        self._leaves.append(Interval(box.lo.ravel(), box.hi.ravel()))
        self._source_size += box.lo.size
        return Ref(
            SOURCE, np.arange(self._source_size - box.lo.size, self._source_size).reshape(box.lo.shape)
        )

    def add(self, layer: Layer, shape: Sequence[int]) -> Ref:
        number = len(self._layers) + 1
        self._layers[number] = layer
        return Ref(number, np.arange(layer.size).reshape(shape))

    def variable(self, x: Ref) -> Ref:
        return self.leaf(Interval.point(x.array)) if x.is_constant else x

    def sum(self, terms: Sequence[tuple[Ref, Any]], offset: float = 0.0, rounding: Rounding = EXACT) -> Ref:
        """Σ scale·tensor + offset, for tensors of one shape. At most one of them may be constant."""
        shape = terms[0][0].array.shape
        bias, edges = np.full(math.prod(shape), offset), list[tuple[Edge, Any]]()
        for place, (x, scale) in enumerate(terms):
            flat = np.broadcast_to(scale, shape).ravel() if np.ndim(scale) else scale
            if x.is_constant and not bias.any() and (edges or place < len(terms) - 1):
                bias = x.array.ravel() * flat
            else:
                edges.append((Edge(*self.variable(x)), flat))
        return self.add(Sum(edges, bias, rounding), shape)

    def unscaled(self, x: Ref) -> tuple[Ref, Any, Rounding]:
        """What `x` is a rounded multiple of, the factor, and the rounding."""
        layer = self._layers.get(x.layer)
        if not isinstance(layer, Sum) or len(layer.edges) > 1 or layer.bias.any():
            return x, 1.0, EXACT
        (edge,), (scale,) = layer.edges, layer.scales
        return (
            Ref(edge.layer, edge.index[x.array]),
            np.broadcast_to(scale, layer.size)[x.array],
            layer.rounding,
        )

    def gathered(self, parts: Sequence[Ref], which: Array, array: Array) -> Ref:
        """Each element is from the part that `which` names, and `array` has its place there or its number."""
        layers = np.array([part.layer for part in parts])[which]
        if len(distinct := np.unique(layers).tolist()) == 1:
            return Ref(distinct[0], array if distinct[0] == CONSTANT else array.astype(int))
        terms = [
            (Edge(layer, np.where(layers == layer, array, 0).astype(int)), (layers == layer).ravel() * 1.0)
            for layer in distinct
            if layer != CONSTANT
        ]
        bias = np.where(layers == CONSTANT, array, 0.0).ravel()
        return self.add(Sum(terms, bias, selects=True), array.shape)

    def joined(self, parts: Sequence[Ref], axis: int) -> Ref:
        which = np.concatenate([np.full(part.array.shape, i) for i, part in enumerate(parts)], axis)
        return self.gathered(parts, which, np.concatenate([part.array for part in parts], axis))

    def operand(self, *parts: Ref) -> int:
        """A layer that holds exactly these tensors, one after another."""
        x = self.variable(self.joined([part.rearranged(part.array.ravel()) for part in parts], 0))
        if x.layer != SOURCE and np.array_equal(x.array, np.arange(self._layers[x.layer].size)):
            return x.layer
        return self.add(Sum([(Edge(*x), 1.0)], np.zeros(x.array.size), selects=True), [-1]).layer

    def relu(self, x: Ref) -> Ref:
        if x.is_constant:
            return x.rearranged(np.maximum(x.array, 0))
        if x.layer == SOURCE or x.array.size < self._layers[x.layer].size:
            x = Ref(self.operand(x), np.arange(x.array.size).reshape(x.array.shape))
        # One ReLU a layer: it has no margin of its own for adding up the coefficients of several.
        if x.layer not in self._relus:
            number = self.add(Relu(x.layer, self._layers[x.layer].size), [-1]).layer
            self._relus[x.layer] = self._relus[number] = number
        return Ref(self._relus[x.layer], x.array)

    def product(self, a: Ref, b: Ref, rounding: Rounding = EXACT) -> Ref:
        if a.is_constant or b.is_constant:
            x, scale = (b, a) if a.is_constant else (a, b)
            return self.sum([(x, scale.array)], rounding=rounding)
        return self.add(Bilinear(self.operand(a, b), a.array.size, rounding), a.array.shape)
