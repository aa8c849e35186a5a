"""The affine layers of a network. A layer is a flat vector, and arrays hold it on their last axis."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opplanner.ir import Array
from opplanner.numerics.intervals import Interval
from opplanner.numerics.rounding import DUST

SOURCE = 0  # the layer that holds the inputs, and every value that is known by its range alone
MAX_ELEMENTS = 1 << 22  # of a network, and so of the terms in any one sum of the method
OWN_ERROR = 2.0**-30  # of the terms' magnitudes: covers f64 sums of that many terms, in any order
_EXTRA = 5  # roundings of a term in any order: its product, the bias, and a scale folded into it


class Rounding(NamedTuple):
    """A computed result r is within relative·|r| + absolute of the real one."""

    relative: float = 0.0
    absolute: float = 0.0

    def of(self, size: Array) -> Array:
        return self.relative * size + self.absolute


EXACT = Rounding()


class Edge:
    """Picks elements of an earlier layer."""

    def __init__(self, layer: int, index: Array) -> None:
        self.layer, self.index = layer, index.ravel()
        self._in_order = bool((self.index == np.arange(self.index.size)).all())

    def take(self, values: Array) -> Array:
        return values[..., : self.index.size] if self._in_order else values.take(self.index, -1)

    def put(self, coefficients: Array, size: int) -> Array:
        """The transpose of `take`, for a layer of `size` elements."""
        if size == self.index.size and self._inverse is not None:
            return coefficients if self._in_order else coefficients.take(self._inverse, -1)
        rows = math.prod(coefficients.shape[:-1])
        places = self.index + size * np.arange(rows)[:, None]
        sums = np.bincount(places.ravel(), coefficients.ravel(), rows * size)
        return sums.reshape(*coefficients.shape[:-1], size).astype(float, copy=False)

    @cached_property
    def _inverse(self) -> Array | None:
        """If it only reorders the first elements."""
        order = np.argsort(self.index, kind="stable")
        return order if np.array_equal(self.index[order], np.arange(order.size)) else None


class Layer:
    size: int
    operands: tuple[int, ...] = ()
    limits = Interval(np.array(-math.inf), np.array(math.inf))  # what the range analysis knows

    @property
    def cost(self) -> float:
        """Steps to take one row of coefficients through it."""
        return 6.0 * self.size


class Source(Layer):
    def __init__(self, limits: Interval) -> None:
        self.size, self.limits = limits.lo.size, limits


class Affine(Layer):
    """Is a linear map of earlier layers, plus `bias`, plus an error that `enclose` bounds."""

    bias: Array
    edges: Sequence[Edge]

    def value(self, values: Mapping[int, Array]) -> Array:
        """In real arithmetic, as far as f64 gives it."""
        raise NotImplementedError

    def pull(self, coefficients: Array) -> list[Array]:
        """The transpose of the linear map: coefficients on what each edge picks."""
        raise NotImplementedError

    def enclose(self, boxes: Mapping[int, Interval], known: Interval) -> tuple[Interval, Array]:
        """Ends of the computed values, and a bound on the error. The values are known to lie in `known`.

        The error also covers the rounding of `pull`, and of sums over `bias` and the error itself.
        """
        raise NotImplementedError


class Sum(Affine):
    """Σ scale·operand + bias, element by element. One that only `selects` has one term in each element."""

    def __init__(
        self,
        terms: Sequence[tuple[Edge, Any]],
        bias: Array,
        rounding: Rounding = EXACT,
        selects: bool = False,
    ) -> None:
        self.edges, self.scales = [edge for edge, _ in terms], [scale for _, scale in terms]
        self.bias, self.size, self.rounding, self.selects = bias, bias.size, rounding, selects
        self.operands = tuple(edge.layer for edge in self.edges)

    @property
    def cost(self) -> float:
        return (3.0 + 5 * len(self.edges)) * self.size

    def value(self, values: Mapping[int, Array]) -> Array:
        total = self.bias
        for edge, scale in zip(self.edges, self.scales, strict=True):
            total = total + edge.take(values[edge.layer]) * scale
        return total

    def pull(self, coefficients: Array) -> list[Array]:
        return [coefficients * x if np.ndim(x) or x != 1 else coefficients for x in self.scales]

    def enclose(self, boxes: Mapping[int, Interval], known: Interval) -> tuple[Interval, Array]:
        lo, hi, size = self.bias, self.bias, np.abs(self.bias)
        for edge, scale in zip(self.edges, self.scales, strict=True):
            a, b = (edge.take(end) * scale for end in boxes[edge.layer])
            least, most = np.minimum(a, b), np.maximum(a, b)
            lo, hi, size = lo + least, hi + most, size + np.maximum(-least, most)
        own = OWN_ERROR * size + DUST
        if self.selects:
            return Interval(lo, hi), own
        error = own + _last_rounding(self.rounding, np.maximum(-lo, hi) + own, known)
        return Interval(lo - error, hi + error), error


class Accumulation(NamedTuple):
    """How a sum of products is rounded."""

    unit: float  # the relative error of each step
    in_order: bool  # one chain from the first term to the last; otherwise any tree, with the bias in it
    underflow: float = 0.0  # the absolute error of each step
    flush: float = 0.0  # a factor below this may count as 0


class Product(Affine):
    """Rows [groups, m, k] of an earlier layer by constant weights [groups, k, n], then plus a bias."""

    def __init__(
        self,
        edge: Edge,
        weights: Array,
        accumulation: Accumulation,
        bias: Array | None = None,
        rounding: Rounding = EXACT,  # of adding the bias
    ) -> None:
        self.edges, self.operands, self.weights = [edge], (edge.layer,), weights
        self.accumulation, self.rounding, self.has_bias = accumulation, rounding, bias is not None
        self.size = edge.index.size // weights.shape[1] * weights.shape[2]
        self.bias = np.zeros(self.size) if bias is None else bias

    @property
    def cost(self) -> float:
        picked = self.edges[0].index.size
        return float(3 * self.size + picked * (2 + 0.06 * self.weights.shape[2]))

    @cached_property
    def _magnitudes(self) -> Array:
        return np.abs(self.weights)

    @cached_property
    def transposed(self) -> Array:
        return np.ascontiguousarray(self.weights.swapaxes(1, 2))

    def value(self, values: Mapping[int, Array]) -> Array:
        return times(self.edges[0].take(values[self.operands[0]]), self.weights) + self.bias

    def pull(self, coefficients: Array) -> list[Array]:
        return [times(coefficients, self.transposed)]

    def enclose(self, boxes: Mapping[int, Interval], known: Interval) -> tuple[Interval, Array]:
        lo, hi = map(self.edges[0].take, boxes[self.operands[0]])
        length, (unit, in_order, underflow, flush) = self.weights.shape[1], self.accumulation
        size = np.maximum(-lo, hi).reshape(len(lo), -1, length)
        # Adding a term that is surely 0 is exact, so a term is rounded once for each other from it on.
        later = np.cumsum(size[..., ::-1] > 0, -1)[..., ::-1]
        step = unit / (1 - (length + _EXTRA) * unit)
        share = (later if in_order else later[..., :1] + _EXTRA) * step + OWN_ERROR
        error = times((size * share + 2 * flush).reshape(lo.shape), self._magnitudes)
        error += np.abs(self.bias) * (OWN_ERROR + (0 if in_order else (length + _EXTRA) * step))
        error += 4 * (length + 1) * underflow + DUST
        if flush:
            error += 2 * flush * size.sum(-1).max(-1, keepdims=True)
        middle = times((lo + hi) / 2, self.weights) + self.bias
        radius = times((hi - lo) / 2, self._magnitudes)
        if self.has_bias:
            error += _last_rounding(self.rounding, np.abs(middle) + radius + error, known)
        radius += error
        return Interval(middle - radius, middle + radius), error


def _last_rounding(rounding: Rounding, before: Array, known: Interval) -> Array:
    """The error of rounding values of at most `before`, whose results lie in `known`."""
    return rounding.of(np.minimum(before, known.size)) * (1 + 4 * rounding.relative + OWN_ERROR)


def times(rows: Array, weights: Array) -> Array:
    groups, length, _ = weights.shape
    if groups == 1:
        left, right = rows.reshape(-1, length), weights[0]
        # Dead ReLUs leave most columns 0.
        if len(left) >= 16 and min(right.shape) >= 64 and (live := left.any(0)).mean() < 0.7:
            left, right = left.compress(live, 1), right[live]
        product = left @ right
    else:
        product = rows.reshape(math.prod(rows.shape[:-1]), groups, -1, length) @ weights
    return np.asarray(product).reshape(*rows.shape[:-1], -1)
