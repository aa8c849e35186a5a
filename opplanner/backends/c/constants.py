"""Weights: arrays in the source or, where they are many, one file that the caller maps."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from opplanner.backends import reference
from opplanner.backends.c.syntax import commented, literal, type_of, words_of, wrapped
from opplanner.backends.reference.values import Matmul
from opplanner.ir import Array, DType, Prim, Var
from opplanner.schedule import Schedule

MOST_IN_SOURCE = 1 << 20
"""Numbers in all. Beyond it, compilers take long and the large arrays go to a file."""

_SMALL_ARRAY = 256
_ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class Constant:
    name: str
    dtype: DType
    array: Array  # flat
    origin: str

    def definition(self) -> str:
        """C has no literal for NaN or infinity, so an array that holds one is given by its bits."""
        dtype, array, count = self.dtype, self.array, max(self.array.size, 1)
        head, tail = f"static const {type_of(dtype)} {self.name}[{count}] = {{", "};"
        if dtype.is_float and (dtype.is_half or not np.isfinite(array).all()):
            dtype = words_of(dtype)
            array = array.view(dtype.numpy)
            if not self.dtype.is_half:
                members = f"{type_of(dtype)} bits[{count}]; {type_of(self.dtype)} values[{count}];"
                head = f"static const union {{ {members} }} {self.name}_union = {{{{"
                tail = f"}}}};\n#define {self.name} {self.name}_union.values"
        numbers = [literal(number, dtype) for number in array.tolist()] or ["0"]
        return f"/* {commented(self.origin)} */\n{wrapped(head, numbers, tail)}"


class Constants:
    """Holds equal arrays once."""

    def __init__(self, matmul: Matmul | None) -> None:
        self._matmul = matmul
        self._folded: dict[Var, Array] = {}
        self._by_digest: dict[tuple[DType, bytes], Constant] = {}

    def fold(self, schedule: Schedule) -> None:
        """Computes its setup. A fault there would stop every run, and is raised now."""
        results = [var for var in schedule.setup.results if var not in self._folded] if schedule.setup else []
        self._folded.update(zip(results, reference.evaluate(results, {}, {}, self._matmul), strict=True))

    def go_wrong(self, watched: Collection[Var]) -> bool:
        """Whether constants alone meet a hazard, which no kernel then sees."""
        constant = [var for var in watched if var.is_constant]
        return bool(reference.trace(constant, {}, {}, watch=watched, matmul=self._matmul).taints)

    def elements(self, var: Var) -> Array | None:
        array = var.array if var.prim is Prim.CONSTANT else self._folded.get(var)
        return None if array is None else np.require(array, var.dtype.numpy, ["C", "A"]).reshape(-1)

    def add(self, array: Array, origin: str) -> Constant:
        dtype, flat = DType.of(array), np.ascontiguousarray(array).reshape(-1)
        key = dtype, hashlib.sha256(flat.view(np.uint8).data).digest()
        return self._by_digest.setdefault(key, Constant(f"w{len(self._by_digest)}", dtype, flat, origin))


class WeightFile:
    """Little-endian arrays at multiples of 64 bytes, after a key that ties the file to its source."""

    def __init__(self, constants: Iterable[Constant]) -> None:
        constants = list(constants)
        self.offsets: dict[Constant, int] = {}
        self.size = _ALIGNMENT
        digest = hashlib.sha256()
        if sum(constant.array.size for constant in constants) > MOST_IN_SOURCE:
            for constant in constants:
                if constant.array.size > _SMALL_ARRAY:
                    self.offsets[constant] = self.size
                    self.size += constant.array.nbytes + -constant.array.nbytes % _ALIGNMENT
                    digest.update(constant.array.view(np.uint8).data)
        self.key = int.from_bytes(digest.digest()[:8], "little")

    def chunks(self) -> Iterator[bytes]:
        yield self.key.to_bytes(8, "little").ljust(_ALIGNMENT, b"\0")
        for constant in self.offsets:
            words = constant.array.view(words_of(constant.dtype).numpy)
            yield words.astype(words.dtype.newbyteorder("<"), copy=False).tobytes()
            yield bytes(-words.nbytes % _ALIGNMENT)
