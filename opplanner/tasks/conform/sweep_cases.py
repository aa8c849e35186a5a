"""The unary f32 functions that are swept, and a digest of the steps that each one takes."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opplanner.claims.contracts import Provision
from opplanner.graph.builder import GraphBuilder
from opplanner.graph.operator import find_operator
from opplanner.ir import Array, DType, Prim, Program, Var
from opplanner.ir.primitives import VIEWS
from opplanner.ir.program import needed_for
from opplanner.numerics.elementary.definitions import DEFINITIONS
from opplanner.planner import program_of

BLOCK = 1 << 16
REGIONS = ("x <= 0", "0 <= x < 1", "x >= 1")


@dataclass(frozen=True)
class SweepCase:
    operator: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    prim: Prim | None = None  # where the operator is one primitive, whose `ACCURACY` is then at stake
    parity: int = 0  # the true f(−x) is parity·f(x), which halves the oracle's work
    within: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # what proofs assume, by region
    quick_oracle: Callable[[Array], Array] | None = None  # where the operator's own would take too long

    @property
    def provision(self) -> Provision:
        provision = find_operator(self.operator).contract.provision(DType.F32)
        assert provision is not None
        return provision

    def program(self) -> Program:
        graph = GraphBuilder(self.operator)
        x = graph.input("x", "f32", [BLOCK], finite=False)
        graph.output("y", find_operator(self.operator)(x, **self.attributes))
        return program_of(graph)

    def oracle(self) -> Callable[[Array], Array]:
        operator = find_operator(self.operator)
        attributes = operator.check_attributes(self.attributes)
        return self.quick_oracle or (lambda x: operator.invoke(operator.oracle, [x], attributes))

    def digest(self) -> str:
        """Changes with any step or constant, from the operator down to the polynomials."""
        output = self.program().outputs["y"]
        digests: dict[Var, str] = {}
        for var in needed_for([output]):
            digests[var] = _digest_of(var, [digests[operand] for operand in var.operands])
        return digests[output]


class _Hasher:
    """An emitter whose values are digests of how they were made."""

    def constant(self, value: float, dtype: DType) -> str:
        return _hashed(dtype, np.asarray(value, dtype.numpy).item())

    def apply(self, prim: Prim, *operands: str) -> str:
        return _hashed(prim, *operands)

    def fma(self, a: str, b: str, c: str) -> str:
        return _hashed("fma", a, b, c)

    def cast(self, x: str, dtype: DType) -> str:
        return _hashed("cast", x, dtype)

    def bitcast(self, x: str, dtype: DType) -> str:
        return _hashed("bitcast", x, dtype)


def _hashed(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()


def _digest_of(var: Var, operands: list[str]) -> str:
    if var.prim in VIEWS:
        return operands[0]
    if var.prim is Prim.CONSTANT:
        return _Hasher().constant(var.array.item(), var.dtype)
    if definition := DEFINITIONS.get((var.prim, var.dtype)):
        return str(definition(_Hasher(), *operands))
    return _hashed(var.prim, var.dtype, *operands)


def _erf(x: Array) -> Array:
    """NumPy has no erf. Nearly all floats are so small that four terms do, or so large that it is ±1."""
    size, square = abs(x), x * x
    series = x * (2 / math.sqrt(math.pi)) * (1 - square * (1 / 3 - square * (1 / 10 - square / 42)))
    result = np.where(size < 2**-6, series, np.sign(x))
    between = (size >= 2**-6) & (size < 6)
    result[between] = np.fromiter(map(math.erf, x[between].tolist()), float)
    return result


def _erf_gelu(x: Array) -> Array:
    result: Array = np.maximum(x, -1e4) * (1 + _erf(x / math.sqrt(2))) / 2
    return result


_KEEPS_SIGN = dict(zip(REGIONS, [(-1.0, 0.0), (0.0, 1.0), (0.0, 1.0)], strict=True))

SWEPT: dict[str, SweepCase] = {
    "exp": SweepCase(
        "exp", prim=Prim.EXP, within=dict(zip(REGIONS, [(0, 1), (1, 3), (1, math.inf)], strict=True))
    ),
    "log": SweepCase(
        "log", prim=Prim.LOG, within={"0 <= x < 1": (-math.inf, -(2**-25)), "x >= 1": (0, math.inf)}
    ),
    "tanh": SweepCase("tanh", prim=Prim.TANH, parity=-1, within=_KEEPS_SIGN),
    "erf": SweepCase("erf", prim=Prim.ERF, parity=-1, within=_KEEPS_SIGN, quick_oracle=_erf),
    "sigmoid": SweepCase("sigmoid", prim=Prim.SIGMOID),
    "sin": SweepCase("sin", prim=Prim.SIN, parity=-1),
    "cos": SweepCase("cos", prim=Prim.COS, parity=1),
    "gelu": SweepCase("gelu"),
    "gelu-erf": SweepCase("gelu", {"approximate": "none"}, quick_oracle=_erf_gelu),
    "softplus": SweepCase("softplus"),
}
