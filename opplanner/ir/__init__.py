"""Dtypes, primitives and the immutable `Program` that every analysis and backend interprets."""

from opplanner.ir.builder import Builder, NeedsValue, Resolver
from opplanner.ir.dtypes import Array, DType
from opplanner.ir.emission import bounds_of, builder_of, declared_scale, var_of
from opplanner.ir.hazards import faults_of, hazards_of
from opplanner.ir.known import as_ints, as_sizes, known_value, needed_value, size_tensor
from opplanner.ir.layout import concat, flipped, gathered, sliced, windowed
from opplanner.ir.primitives import Hazard, Prim, PrimKind, Var
from opplanner.ir.program import Check, NodeTrace, Program, Property, Range, Role
from opplanner.ir.reductions import accumulator, as_real, reduce_along
from opplanner.ir.tensor import Tensor, pointwise, where

__all__ = [
    "Array",
    "Builder",
    "Check",
    "DType",
    "Hazard",
    "NeedsValue",
    "NodeTrace",
    "Prim",
    "PrimKind",
    "Program",
    "Property",
    "Range",
    "Resolver",
    "Role",
    "Tensor",
    "Var",
    "accumulator",
    "as_ints",
    "as_real",
    "as_sizes",
    "bounds_of",
    "builder_of",
    "concat",
    "declared_scale",
    "faults_of",
    "flipped",
    "gathered",
    "hazards_of",
    "known_value",
    "needed_value",
    "pointwise",
    "reduce_along",
    "size_tensor",
    "sliced",
    "var_of",
    "where",
    "windowed",
]
