"""Tilts the chords of a first layer, with what is known of each term of its sums.

A chord lies highest above a ReLU where the operand z is in the middle of its range. But z is a sum over a
box, and at a corner of the box a plane can touch. Take any u from -1 to 1 for each input x, whose box is
m ± r. Give the term w·x the share (1 + u·sign w)/2 in a part A of z, and the rest in a part B. About their
middles, A lies within h·(1 + d)/2 and B within h·(1 - d)/2, where h is half of z's range and d = Σ w·r·u / h.
The plane with the slopes a + k·(1 - d) on A and a - k·(1 + d) on B agrees with the chord, of slope a, at both
ends of z. If both slopes are from 0 to 1, it lies above the ReLU. It is the chord plus

    k·(Σ |w|·u·(x - m) - d·(z - its middle)).
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opplanner.analysis.linear.envelopes import dot
from opplanner.analysis.linear.layers import OWN_ERROR, Edge, Product, Sum, times
from opplanner.analysis.linear.network import Network
from opplanner.analysis.linear.relaxations import Relaxed
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval
from opplanner.numerics.rounding import DUST

_MAX_SLACK = 1e-3  # of half the range


class Lean(NamedTuple):
    """Each is [branches, rows or 1, tilted elements]."""

    a: Array
    k: Array
    d: Array


class Tilt:
    """Of the chords over some elements of a layer that scales and moves the results of one product."""

    def __init__(
        self, network: Network, boxes: Mapping[int, Interval], relaxed: Relaxed, loose: Array
    ) -> None:
        (operand,) = relaxed.operands
        self._elements = Edge(operand, np.flatnonzero(loose.any(0)))
        self._readers = Edge(operand, self._elements.index % relaxed.size)  # places in the relaxed layer
        number, index, scale, sums = operand, self._elements.index, np.ones(1), list[int]()
        while isinstance(layer := network.layers[number], Sum):
            scale = scale * np.broadcast_to(layer.scales[0], layer.size)[index]
            sums.append(number)
            number, index = layer.operands[0], layer.edges[0].index[index]
        assert isinstance(layer, Product)
        rows, columns = np.divmod(index, layer.weights.shape[2])
        used, columns = np.unique(columns, return_inverse=True)
        self._weights = layer.weights.take(used, 2)
        self._magnitudes, self._scale = np.abs(self._weights), scale
        self._picks, self._results = layer.edges[0], Edge(number, rows * used.size + columns)
        self._result_size = layer.size // layer.weights.shape[2] * used.size
        (self.inputs,) = layer.operands
        self._size, self._operand_size, x = relaxed.size, loose.shape[1], boxes[self.inputs]
        self._middle, self._radius = (x.lo + x.hi) / 2, (x.hi - x.lo) / 2

        # The parts fill the range that intervals give. Where narrower ends are known, a chord is too low.
        wide = {self.inputs: x}
        for step in (number, *reversed(sums)):
            wide[step] = network.layers[step].enclose(wide, boxes[step])[0]  # type: ignore[attr-defined]
        z, known = (Interval(*map(self._elements.take, box[operand])) for box in (wide, boxes))
        half = (z.hi - z.lo) / 2
        slack = np.maximum(known.lo - z.lo, 0) + np.maximum(z.hi - known.hi, 0)
        self._centre = (z.lo + z.hi) / 2
        self._is_tilted = (self._elements.take(loose) & (slack < _MAX_SLACK * half))[:, None]
        self._width = np.maximum(2 * half, DUST)[:, None]
        self._per_half = 2 * scale / self._width
        own = 16 * OWN_ERROR * (np.abs(scale) * self._sums(x.size, self._magnitudes) + z.size)
        self._margin = np.where(self._is_tilted[:, 0], slack + own + 4 * DUST, 0.0)
        self.cost = self._picks.index.size * (6 + 0.12 * used.size) + 30.0 * index.size

    def lean(self, chords: Array, u: Array) -> Lean:
        """The steepest tilt that keeps both slopes from 0 to 1."""
        a = self._elements.take(chords)
        d = np.clip(self._sums(u * self._radius[:, None], self._weights) * self._per_half, -1, 1)
        return Lean(a, np.where(self._is_tilted, np.fmin((1 - a) / (1 - d), a / (1 + d)), 0.0), d)

    def substitute(self, coefficients: Array, lean: Lean, u: Array) -> tuple[Array, Array, Array]:
        """What it adds to the bound on coefficients·layer.

        That is coefficients on the operand, coefficients on the inputs for each unit of u, and a constant.
        """
        q = self._readers.take(np.minimum(coefficients, 0))
        weights = q * lean.k
        on_operand = weights * lean.d
        on_results = self._results.put(weights * np.abs(self._scale), self._result_size)
        leverage = self._picks.put(times(on_results, self._magnitudes.swapaxes(1, 2)), u.shape[-1])
        constant = dot(on_operand, self._centre) - dot(leverage * u, self._middle) + dot(q, self._margin)
        return self._elements.put(-on_operand, self._operand_size), leverage, constant

    def follow(self, lean: Lean, u: Array, values: Mapping[int, Array]) -> tuple[Array, Array | None]:
        """What it adds to each plane above the layer, and its derivative by the level of a maximum."""
        a, k, d = lean
        moved = self._sums(u * (values[self.inputs] - self._middle[:, None]), self._magnitudes)
        z = self._elements.take(values[self._elements.layer]) - self._centre[:, None]
        rise = moved * np.abs(self._scale) - d * z
        added = self._readers.put(k * rise, self._size)
        if self._size == self._operand_size:
            return added, None  # a ReLU has no level
        by_chord = (k > 0) / np.where((1 - a) * (1 + d) < a * (1 - d), d - 1.001, d + 1.001)
        return added, self._readers.put(-by_chord * rise / self._width, self._size)

    def _sums(self, x: Array, weights: Array) -> Array:
        return self._results.take(times(self._picks.take(x), weights))
