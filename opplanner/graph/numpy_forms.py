"""What NumPy users write for an operand, and the builder's operators do not take as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def has_named_size(operand: Any) -> bool:
    parts = operand if isinstance(operand, list | tuple) else [operand]
    return any(isinstance(part, str) for part in parts)


def other_readings(operands: Sequence[Any], beside_integers: bool) -> list[Any] | None:
    """For operands whose dtypes did not fit as they were given. None if there is no other way to read them.

    A NumPy scalar is then a plain number, and a fraction beside integers, as in `0.9 ** steps`, is an f32.
    """

    def read(x: Any) -> Any:
        if isinstance(x, np.number) and not isinstance(x, float):
            return x.item()
        return np.float32(x) if beside_integers and isinstance(x, float) and x % 1 else x

    again = [read(x) for x in operands]
    return again if any(a is not b for a, b in zip(again, operands, strict=True)) else None
