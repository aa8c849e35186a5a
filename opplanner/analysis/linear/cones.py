"""The part of a network that some elements depend on. After a convolution that is a small patch."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import NamedTuple

import numpy as np

from opplanner.analysis.linear.layers import SOURCE, Edge, Layer, Product, Source, Sum
from opplanner.analysis.linear.network import Network
from opplanner.analysis.linear.relaxations import Relaxed
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval

_PATCH = 24  # elements that share a cone, at least


class Cone(NamedTuple):
    network: Network  # its last layer holds the elements
    origins: dict[int, tuple[int, Array]]  # for each of its layers: the layer that it is cut from, and where

    def ends(self, boxes: Mapping[int, Interval]) -> dict[int, Interval]:
        return {n: Interval(*(end[:, at] for end in boxes[x])) for n, (x, at) in self.origins.items()}


def patches(network: Network, number: int, elements: Array) -> Iterator[Array]:
    """`elements` in groups of neighbouring rows of the product that they come from, in the order given."""
    index = elements
    while isinstance(layer := network.layers[number], Sum | Relaxed):
        number, index = layer.operands[0], layer.edges[0].index[index] if isinstance(layer, Sum) else index
    rows = index // layer.weights.shape[2] if isinstance(layer, Product) else np.zeros_like(index)
    _, places, counts = np.unique(rows, return_inverse=True, return_counts=True)
    groups = ((np.cumsum(counts) - counts) // _PATCH)[places]
    return (elements[groups == group] for group in dict.fromkeys(groups.tolist()))


def cone(network: Network, top: int, elements: Array) -> Cone:
    """Layer n becomes layer 2n. Layer 2n - 1 picks its operand, where that must be laid out for it."""
    wanted, kept = {top: [elements]}, dict[int, Array]()
    for number, layer in reversed(network.layers.items()):
        if number in wanted:
            kept[number] = _whole_rows(layer, np.unique(np.concatenate(wanted[number])))
            for operand, index in _reads(layer, kept[number]):
                wanted.setdefault(operand, []).append(index)
    layers: dict[int, Layer] = {}
    origins = {2 * number: (number, at) for number, at in kept.items()}

    def edge(operand: int, index: Array) -> Edge:
        return Edge(2 * operand, np.searchsorted(kept[operand], index))

    def pick(number: int, operand: int, index: Array) -> None:
        layers[number] = Sum([(edge(operand, index), 1.0)], np.zeros(index.size), selects=True)
        origins[number] = operand, index

    for number, at in kept.items():
        layer = network.layers[number]
        edges = [edge(*read) for read in _reads(layer, at)]
        if isinstance(layer, Sum):
            scales = (scale[at] if np.ndim(scale) else scale for scale in layer.scales)
            terms = list(zip(edges, scales, strict=True))
            layers[2 * number] = Sum(terms, layer.bias[at], layer.rounding, layer.selects)
        elif isinstance(layer, Product):
            bias = layer.bias[at] if layer.has_bias else None
            layers[2 * number] = Product(edges[0], layer.weights, layer.accumulation, bias, layer.rounding)
        elif isinstance(layer, Relaxed):
            pick(2 * number - 1, *_reads(layer, at)[0])
            layers[2 * number] = part = copy(layer)
            part.operands, part.size, part.limits = (2 * number - 1,), at.size, Layer.limits
        else:
            layers[SOURCE] = Source(Interval(layer.limits.lo[at], layer.limits.hi[at]))
    pick(2 * top + 1, top, elements)
    return Cone(Network(layers, [2 * top + 1]), origins)


def _whole_rows(layer: Layer, at: Array) -> Array:
    """A product keeps its weights, and so the same rows in each group, with all of their columns."""
    if not isinstance(layer, Product):
        return at
    groups, _, columns = layer.weights.shape
    rows = np.unique(at % (layer.size // groups) // columns)
    return np.arange(layer.size).reshape(groups, -1, columns)[:, rows].ravel()


def _reads(layer: Layer, at: Array) -> list[tuple[int, Array]]:
    """The elements of each operand that the elements `at` read."""
    if isinstance(layer, Sum):
        return [(edge.layer, edge.index[at]) for edge in layer.edges]
    if isinstance(layer, Product):
        (edge,), (_, length, columns) = layer.edges, layer.weights.shape
        return [(edge.layer, edge.index.reshape(-1, length)[at[::columns] // columns].ravel())]
    if isinstance(layer, Relaxed):
        return [(layer.operands[0], (np.arange(layer.arity)[:, None] * layer.size + at).ravel())]
    return []
