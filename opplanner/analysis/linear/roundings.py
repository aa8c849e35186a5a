"""The error of each kind of step, in the arithmetic that a program is analysed under."""

from opplanner.analysis.leeway import LEAST_NORMAL, STRICT, Leeway, leeways
from opplanner.analysis.linear.layers import EXACT, Accumulation, Rounding
from opplanner.analysis.ranges.facts.rounding import unit
from opplanner.analysis.ranges.rules.step_errors import step_error
from opplanner.ir import Program, Var
from opplanner.ir.freedoms import Freedom

_MODELLED = frozenset(
    {
        *(Freedom.ANY_ORDER, Freedom.NARROW_SUMS, Freedom.EXTRA_PRECISION, Freedom.FLUSH),
        *(Freedom.RECIPROCAL, Freedom.FUNCTIONS, Freedom.LOST_NAN),
    }
)
ACCOUNTED_FOR = _MODELLED | {Freedom.BODIES, Freedom.FOLDING}
"""A step that takes one of the last two is known by its range alone. Any other turns the method off."""


class Roundings:
    def __init__(self, program: Program) -> None:
        self._leeways = leeways(program)
        # Inputs and constants below this may be read as 0.
        self.flush = LEAST_NORMAL * (Freedom.FLUSH in program.arithmetic.freedoms)

    def leeway(self, var: Var) -> Leeway:
        return self._leeways.get(var, STRICT)

    def is_modelled(self, var: Var) -> bool:
        leeway = self.leeway(var)
        return leeway.freedoms <= _MODELLED and not (leeway.body or leeway.unspecified or leeway.unsure)

    def of(self, var: Var, exponent: float = 1.0) -> Rounding:
        return Rounding(*step_error(var, self.leeway(var), exponent)) if var.dtype.is_float else EXACT

    def chain(self, var: Var, in_order: bool) -> Accumulation:
        if not var.dtype.is_float:
            return Accumulation(0.0, in_order)
        leeway = self.leeway(var)
        step = unit(leeway.narrowest(var.dtype))
        return Accumulation(step, in_order and not leeway.varies, leeway.underflow(var.dtype), self.flush)
