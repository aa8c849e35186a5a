"""An `Emitter` that adds vars to a program, for tests that are scheduled and compiled like any other work."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from opplanner.ir import DType, Prim, Var
from opplanner.ir.primitives import COMPARISONS
from opplanner.numerics.elementary.lanes import Lanes
from opplanner.schedule.views import count_of
from opplanner.shapes import Shape, Size, Sym


class Tensors:
    """Operands broadcast along axes of the constant size 1. New vars belong to `node`."""

    def __init__(self, after: int) -> None:
        self.node = ""
        self._count = after
        self._shared: dict[Hashable, Var] = {}

    def lanes(self, var: Var) -> Lanes:
        return Lanes(self, var, var.dtype)

    def number(self, value: float, dtype: DType) -> Lanes:
        return self.lanes(self.constant(value, dtype))

    def size(self, size: Size) -> Lanes:
        if isinstance(size, int):
            return self.number(size, DType.I64)
        self._count += 1
        data = np.array(size, object)
        return self.lanes(Var(self._count, Prim.SIZES, (), DType.I64, (), self.node, False, data=data))

    def like(self, var: Var, *operands: Var, prim: Prim | None = None) -> Lanes:
        """The primitive of `var`, or another of its kind, on other operands, of the first one's dtype."""
        self._count += 1
        is_constant = var.is_constant and all(x.is_constant for x in operands)
        changes: dict[str, Any] = {
            "prim": prim or var.prim,
            "dtype": operands[0].dtype,
            "is_constant": is_constant,
        }
        return self.lanes(replace(var, index=self._count, operands=operands, **changes))

    def reduced(self, prim: Prim, x: Lanes, axis: int) -> Lanes:
        shape = (*x.value.shape[:axis], 1, *x.value.shape[axis + 1 :])
        return self.lanes(self._new(prim, (x.value,), x.dtype, shape, axis=axis))

    def largest(self, x: Lanes) -> Lanes:
        """Of all the elements of an unsigned tensor."""
        flat = self._new(Prim.RESHAPE, (x.value,), x.dtype, (count_of(x.value.shape),))
        most = self.reduced(Prim.REDUCE_MAX, self.lanes(flat), 0)
        return self.lanes(self._new(Prim.RESHAPE, (most.value,), x.dtype, ()))

    def any(self, x: Lanes) -> Lanes:
        return self.largest(x.cast(DType.U8)) > 0

    def spread(self, x: Var, shape: Shape) -> Var:
        if len(x.shape) < len(shape):
            x = self._new(Prim.RESHAPE, (x,), x.dtype, (1,) * (len(shape) - len(x.shape)) + x.shape)
        return x if x.shape == shape else self._new(Prim.BROADCAST, (x,), x.dtype, shape)

    def constant(self, value: float, dtype: DType) -> Var:
        data = np.asarray(value, dtype.numpy)
        if (key := (dtype, data.tobytes())) not in self._shared:
            self._count += 1
            self._shared[key] = Var(self._count, Prim.CONSTANT, (), dtype, (), self.node, True, data=data)
        return self._shared[key]

    def apply(self, prim: Prim, *operands: Var) -> Var:
        rank = max(len(x.shape) for x in operands)
        axes = zip(*((1,) * (rank - len(x.shape)) + x.shape for x in operands), strict=True)
        shape = tuple(next((size for size in sizes if size != 1), 1) for sizes in axes)
        dtype = DType.BOOL if prim in COMPARISONS else operands[-1].dtype
        return self._new(prim, tuple(self.spread(x, shape) for x in operands), dtype, shape)

    def cast(self, x: Var, dtype: DType) -> Var:
        return x if x.dtype is dtype else self._new(Prim.CAST, (x,), dtype, x.shape)

    def fma(self, a: Var, b: Var, c: Var) -> Var:
        raise NotImplementedError("No primitive is an fma.")

    def bitcast(self, x: Var, dtype: DType) -> Var:
        raise NotImplementedError("No primitive is a bitcast.")

    def _new(self, prim: Prim, operands: tuple[Var, ...], dtype: DType, shape: Shape, axis: int = 0) -> Var:
        if (key := (prim, operands, dtype, shape, axis)) not in self._shared:
            self._count += 1
            is_constant = all(x.is_constant for x in operands) and not any(isinstance(s, Sym) for s in shape)
            self._shared[key] = Var(
                self._count, prim, operands, dtype, shape, self.node, is_constant, axis=axis
            )
        return self._shared[key]
