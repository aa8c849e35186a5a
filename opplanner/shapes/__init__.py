"""Symbolic sizes: a polynomial normal form whose comparisons answer yes, no or unknown."""

from opplanner.shapes.bounds import MAX_ELEMENTS, Bounds
from opplanner.shapes.conditions import AllOf, AnyOf, Compare, SizeCondition
from opplanner.shapes.size import (
    Shape,
    Size,
    Sym,
    element_count,
    evaluate,
    evaluate_shape,
    exact_quotient,
    show_shape,
    symbol,
    symbols_of,
)

__all__ = [
    "MAX_ELEMENTS",
    "AllOf",
    "AnyOf",
    "Bounds",
    "Compare",
    "Shape",
    "Size",
    "SizeCondition",
    "Sym",
    "element_count",
    "evaluate",
    "evaluate_shape",
    "exact_quotient",
    "show_shape",
    "symbol",
    "symbols_of",
]
