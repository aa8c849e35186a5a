"""How another runtime's arithmetic may differ from ours. See docs/runtimes.md."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from opplanner.ir.primitives import Prim


class Freedom(StrEnum):
    ANY_ORDER = "any-order"  # of the terms of a sum and the factors of a product
    NARROW_SUMS = "f32-accumulators"  # what an f32 operator holds in f64 here may be held in f32
    EXTRA_PRECISION = "extra-precision"  # a rounding may be left out, as in an fma or a dropped cast to f16
    FLUSH = "flush-subnormals"
    RECIPROCAL = "reciprocal-division"  # a / b may be a · (1 / b)
    FUNCTIONS = "approximate-functions"  # each within its `Tolerance`
    BODIES = "function-bodies"  # a fused operator may follow the formula that ONNX gives for it


@dataclass(frozen=True)
class Tolerance:
    """|result − true value| ≤ relative·|true value| + absolute, and lo ≤ result ≤ hi."""

    relative: float = 0.0
    absolute: float = 0.0
    lo: float = -math.inf
    hi: float = math.inf
    operand_error: float = 0.0  # the true value may be that of an operand which is off by this share


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """What a program is analysed under. Each freedom may be taken or not, anew for each element."""

    name: str
    freedoms: frozenset[Freedom] = frozenset()
    # Under `Freedom.FUNCTIONS`, an approximate primitive that has none may give anything.
    tolerances: Mapping[Prim, Tolerance] = field(default_factory=dict)


OWN = Arithmetic("own")
