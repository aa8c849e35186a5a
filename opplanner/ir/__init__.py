"""Dtypes, primitives and the immutable `Program` that every analysis and backend interprets."""

from opplanner.ir.builder import Builder, NeedsValue, Resolver
from opplanner.ir.dtypes import Array, DType
from opplanner.ir.hazards import Hazard, faults_of, hazards_of
from opplanner.ir.primitives import Prim, Var
from opplanner.ir.program import Check, NodeTrace, Program, Property, Range, Role
from opplanner.ir.tensor import Tensor, concat, where

__all__ = [
    "Array",
    "Builder",
    "Check",
    "DType",
    "Hazard",
    "NeedsValue",
    "NodeTrace",
    "Prim",
    "Program",
    "Property",
    "Range",
    "Resolver",
    "Role",
    "Tensor",
    "Var",
    "concat",
    "faults_of",
    "hazards_of",
    "where",
]
