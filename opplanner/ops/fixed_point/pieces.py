"""Functions to twelve digits, as quintic pieces. docs/arithmetic.md proves their bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from functools import cached_property
from itertools import count

import numpy as np

from opplanner.ir import Array, Tensor, gathered

POSITION_BITS = 44  # fraction bits of an argument
VALUE_BITS = 46
PI = Decimal("3.141592653589793238462643383279502884197")

_STEP_BITS = 5  # a table has 2^_STEP_BITS pieces to the unit
_DEGREE = 5
_BETWEEN_BITS = POSITION_BITS - _STEP_BITS
_LOW_BITS = 20  # a coefficient after the first has at most 42 bits, so this many of a factor fit beside it
_DIGITS = Context(prec=30)


@dataclass(frozen=True)
class Pieces:
    """A function from 0 to `span`, whose slope is below 1.5 in size."""

    function: Callable[[Decimal], Decimal]
    span: int

    def at(self, position: Tensor) -> Tensor:
        """By Horner's rule. Beyond the span, it has its last value."""
        position = position.maximum(0).minimum(self.span << POSITION_BITS)
        piece = position >> _BETWEEN_BITS
        high = (position & ((1 << _BETWEEN_BITS) - 1)) >> _LOW_BITS
        low = position & ((1 << _LOW_BITS) - 1)
        value, *others = (gathered(position.constant(row), piece) for row in self.coefficients[::-1])
        for coefficient in others:
            value = coefficient + (
                (value * high + ((value * low) >> _LOW_BITS)) >> (_BETWEEN_BITS - _LOW_BITS)
            )
        return value

    @cached_property
    def coefficients(self) -> Array:
        """[power, piece], of the polynomial through six even points. Decimals leave no bit to a libm."""
        nodes, points = range(_DEGREE + 1), (self.span * _DEGREE << _STEP_BITS) + 1
        with localcontext(_DIGITS):
            values = [self.function(Decimal(i) / (_DEGREE << _STEP_BITS)) for i in range(points)]
            windows = np.lib.stride_tricks.sliding_window_view(
                np.array(values + values[-1:] * _DEGREE), _DEGREE + 1
            )
            exact = windows[::_DEGREE] @ np.array([_lagrange(node, nodes) for node in nodes])
            table = np.array([[round(x * 2**VALUE_BITS) for x in row] for row in exact.T], np.int64)
        table.flags.writeable = False
        return table


def _lagrange(node: int, nodes: range) -> list[Decimal]:
    """The coefficients of what is 1 at t = node / _DEGREE, and 0 at the other nodes."""
    terms = [Decimal(1)]
    for other in nodes:
        if other != node:
            pairs = zip([Decimal(0), *terms], [*terms, Decimal(0)], strict=True)
            terms = [(lower * _DEGREE - same * other) / (node - other) for lower, same in pairs]
    return terms


def _series(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    total = term = first
    for number in count(1):
        term *= ratio(number)
        if total + term == total:
            break
        total += term
    return total


def _erf(z: Decimal) -> Decimal:
    return _series(z, lambda n: 2 * z * z / (2 * n + 1)) * (-z * z).exp() * 2 / PI.sqrt()


def _logistic_gap(z: Decimal) -> Decimal:
    return z / (1 + ((8 / PI).sqrt() * (z + Decimal("0.044715") * z**3)).exp())


TANH = Pieces(lambda z: 1 - 2 / (1 + (2 * z).exp()), 16)
ERF = Pieces(_erf, 6)
DECAY = Pieces(lambda z: (-z).exp(), 32)
SINE = Pieces(lambda z: _series(z, lambda n: -z * z / (2 * n * (2 * n + 1))), 7)
# z − gelu(z), by the attribute `approximate`
GELU_GAPS = {
    "tanh": Pieces(_logistic_gap, 8),
    "none": Pieces(lambda z: z * (1 - _erf(z / Decimal(2).sqrt())) / 2, 8),
}
