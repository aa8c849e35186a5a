"""The few correctly rounded steps in which functions are defined once for both backends."""

from typing import Protocol, TypeVar

from opplanner.ir import DType, Prim

T = TypeVar("T")


class Emitter(Protocol[T]):
    """Computes on, or writes code for, values of type `T`: arrays or vectors that know their own dtype."""

    def constant(self, value: float, dtype: DType) -> T:
        """`value`, rounded to `dtype`, in every lane."""

    def apply(self, prim: Prim, *operands: T) -> T:
        """A pointwise primitive, SELECT included, other than CAST and those that have a definition."""

    def fma(self, a: T, b: T, c: T) -> T:
        """a·b + c in f32, rounded once."""

    def cast(self, x: T, dtype: DType) -> T:
        """The CAST primitive, without the half types."""

    def bitcast(self, x: T, dtype: DType) -> T:
        """The same bits as a dtype of the same width."""
