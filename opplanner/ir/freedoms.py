"""How another runtime's arithmetic may differ from ours. See docs/runtimes.md."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from opplanner.ir.primitives import Prim


class Freedom(StrEnum):
    FUNCTIONS = "approximate-functions"  # each within its `Tolerance`
    BODIES = "function-bodies"  # a fused operator may follow a formula of its own
    FLUSH = "flush-subnormals"
    NARROW_SUMS = "f32-accumulators"  # what an f32 operator holds in f64 here may be held in f32
    ANY_ORDER = "any-order"  # of the terms of a sum and the factors of a product
    RECIPROCAL = "reciprocal-division"  # a / b may be a · (1 / b)
    EXTRA_PRECISION = "extra-precision"  # a rounding may be left out, as in an fma or a dropped cast to f16
    FOLDING = "folded-constants"  # (x + a) + b may be x + (a + b), and likewise with products
    LOST_NAN = "lost-nan"  # a maximum, a minimum or an exponential of NaN may be a number


@dataclass(frozen=True)
class Tolerance:
    """|result − true value| ≤ relative·|true value| + absolute, and lo ≤ result ≤ hi."""

    relative: float = 0.0
    absolute: float = 0.0
    lo: float = -math.inf
    hi: float = math.inf
    overflow: float = math.inf  # a true value of a greater magnitude may come out infinite
    range_only: bool = False  # of an operator: any element may lie anywhere from 0 to the ends of them all
    without: tuple[str, ...] = ()  # of an operator: this says nothing of a node that sets these attributes


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """What a program is analysed under. Each freedom may be taken or not, so ours is always allowed."""

    name: str
    freedoms: frozenset[Freedom] = frozenset()
    # Under `Freedom.FUNCTIONS`, an approximate primitive that has none may give anything.
    tolerances: Mapping[Prim, Tolerance] = field(default_factory=dict)
    # Under `Freedom.BODIES`: how far each fused operator may be from its definition here.
    operators: Mapping[str, Tolerance] = field(default_factory=dict)


OWN = Arithmetic("own")
