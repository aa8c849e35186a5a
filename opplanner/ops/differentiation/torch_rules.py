"""Where torch's autograd departs from the exact rules, beyond multiplying by the 0 of a branch not taken."""

from opplanner.ir import Prim, Tensor, var_of, where
from opplanner.ir.kinks import Kink
from opplanner.ops.differentiation.rules import RULES, Cotangent, Rule


def _extreme(place: int, g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor | Cotangent:
    """A clamp passes the gradient at its ends, and a tie halves it."""
    var = var_of(y)
    wins = a > b if var.prim is Prim.MAX else a < b
    if var.name == Kink.CLAMP:
        return Cotangent(g, ~(wins | (a == b)) if place else wins | (a == b))
    if var.name == Kink.TIE:
        return Cotangent(where(a == b, g / 2, g), ~wins if place else wins | (a == b))
    return RULES[var.prim](place, g, y, a, b)


def _root(place: int, g: Tensor, y: Tensor, x: Tensor) -> Tensor | Cotangent:
    """A norm has the gradient 0 at 0."""
    return Cotangent(g * 0.5 / y, y != 0) if var_of(y).name == Kink.NORM else g * 0.5 / y


TORCH_RULES: dict[Prim, Rule] = RULES | {
    Prim.ABS: lambda _, g, y, x: g * ((x > 0).cast(g.dtype) - (x < 0).cast(g.dtype)),
    Prim.MIN: _extreme,
    Prim.MAX: _extreme,
    Prim.SQRT: _root,
}
