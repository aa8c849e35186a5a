"""The gradient of one element inside a program with respect to its float inputs."""

from collections.abc import Mapping

import numpy as np

from opplanner.backends import reference
from opplanner.ir import Array, Builder, Prim, Program, Tensor, Var, var_of
from opplanner.ir.program import needed_for
from opplanner.ops.differentiation import gradient
from opplanner.runtime.interpreting import quick_matmul
from opplanner.schedule.parts import has_parts

_COTANGENT = ""  # no input of a graph has this name


class InputGradient:
    def __init__(self, program: Program, var: Var) -> None:
        builder = Builder(program.bounds.narrowed({}), after=program.vars[-1].index)
        inputs = [x for x in needed_for([var]) if x.prim is Prim.INPUT and x.dtype.is_float]
        self._var = var
        self._gradients: dict[str, Var] = {}
        if inputs and var.dtype.is_float and not has_parts(program):
            cotangent = builder.emit(Prim.INPUT, (), var.dtype, var.shape, name=_COTANGENT)
            tensors = gradient(*(Tensor(builder, x) for x in (var, cotangent, *inputs)), count=len(inputs))
            self._gradients = {x.name: var_of(tensor) for x, tensor in zip(inputs, tensors, strict=True)}

    def __bool__(self) -> bool:
        return bool(self._gradients)

    def of(self, element: Array, inputs: Mapping[str, Array], sizes: Mapping[str, int]) -> dict[str, Array]:
        """By input, in f64, for the element that the mask `element` picks."""
        seeded = {**inputs, _COTANGENT: element.astype(self._var.dtype.numpy)}
        values = reference.trace(
            self._gradients.values(), seeded, sizes, watch=(), matmul=quick_matmul
        ).values
        return {
            name: np.nan_to_num(values[var].astype(np.float64))
            for name, var in self._gradients.items()
            if var in values
        }
