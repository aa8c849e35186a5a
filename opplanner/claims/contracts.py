"""What an operator requires and provides, as written in `contracts/*.yaml`."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum, auto
from functools import cache
from importlib import resources
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from opplanner.ir import DType
from opplanner.support.documents import Document, parse_yaml
from opplanner.support.validation import Model


class Evidence(StrEnum):
    """What a claim rests on, strongest first."""

    AXIOM = auto()
    EXHAUSTIVE = auto()
    DERIVED = auto()
    TESTED = auto()
    ASSUMED = auto()

    @property
    def proves(self) -> bool:
        return self not in (Evidence.TESTED, Evidence.ASSUMED)

    @classmethod
    def weakest(cls, *kinds: str) -> Evidence:
        return max(map(cls, kinds), key=list(cls).index)


_GROUPS = {
    "any": list(DType),
    "float": [dtype for dtype in DType if dtype.is_float],
    "integer": [dtype for dtype in DType if dtype.is_integer],
}


def _dtypes(names: Any) -> Any:
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple):
        return names
    return [dtype for name in names for dtype in _GROUPS.get(str(name).lower(), [str(name).lower()])]


def dtype_names(dtypes: Iterable[DType]) -> str:
    """As a contract writes them, with a group's name for its members."""
    names = list(dict.fromkeys(map(str, dtypes)))
    for group, members in _GROUPS.items():
        if set(members) <= set(names):
            names = [*(name for name in names if name not in members), group]
    return ", ".join(names)


DTypes = Annotated[tuple[DType, ...], BeforeValidator(_dtypes, list[str] | str)]


class Requirement(Model):
    """`that` is an expression over the operator's inputs and attributes, or a claim such as `exact(x)`.

    In `message` and `fix`, `$x` stands for the shape of input x, or for the value of attribute x.
    """

    that: str
    code: str = "requirement"
    message: str = ""
    fix: str = "Change the inputs so that this holds."
    dtypes: DTypes = tuple(DType)
    essential: bool = False  # a condition on sizes without which the definition means nothing
    always: bool = False  # tested even where it names an optional input that is absent


class Fact(Model):
    """`that` may also name the result, `y`. It holds where the requirements do and the inputs are finite."""

    that: str
    evidence: Evidence = Evidence.ASSUMED


class Approximate(Model):
    """|y − exact| <= `ulp` ULP + `absolute`, which is in stored units and is written like a fact."""

    ulp: float = 0
    absolute: float | str = 0.0
    # Given where the primitives only approximate the equation, even in real arithmetic: the most that the
    # equation's result moves for a unit change of its first input, in real units and the maximum norm.
    # An expression is written like `absolute`. It must hold from the computed input to any other.
    slope: float | str | None = None
    evidence: Evidence = Evidence.ASSUMED

    @model_validator(mode="after")
    def _has_a_number(self) -> Self:
        if not self.ulp and not self.absolute:
            raise ValueError("Give ulp, absolute or both")
        return self


class Provision(Model):
    """What holds for some dtypes. One for f32 also serves f16 and bf16, which round its result once more."""

    dtypes: DTypes
    deterministic: Evidence | None = None
    exact: Evidence | None = None
    approximate: Approximate | None = None
    facts: tuple[Fact, ...] = ()

    @model_validator(mode="after")
    def _is_exact_or_approximate(self) -> Self:
        if (self.exact is None) == (self.approximate is None):
            raise ValueError("Give either exact or approximate")
        return self

    def assumed(self) -> Provision:
        weak = {"evidence": Evidence.ASSUMED}
        return self.model_copy(
            update={
                "deterministic": self.deterministic and Evidence.ASSUMED,
                "exact": self.exact and Evidence.ASSUMED,
                "approximate": self.approximate and self.approximate.model_copy(update=weak),
                "facts": tuple(fact.model_copy(update=weak) for fact in self.facts),
            }
        )


class GlobalAxes(Model):
    """Axes of the first input along which a result depends on other positions. The rest are pointwise."""

    along: str = Field(alias="global")  # `all`, or an expression that gives an axis, a list, or None for all


class Contract(Model):
    equation: str
    axes: Literal["pointwise"] | GlobalAxes
    typed_by: str | None = None  # the input whose dtype picks the provision; by default the first
    requires: tuple[Requirement, ...] = ()
    provides: tuple[Provision, ...] = Field(min_length=1)

    def provision(self, dtype: DType) -> Provision | None:
        found = next((provision for provision in self.provides if dtype in provision.dtypes), None)
        return self.provision(DType.F32) if found is None and dtype.is_half else found

    def assumed(self) -> Contract:
        """A claim from outside the shipped contracts is assumed, whatever it says."""
        return self.model_copy(update={"provides": tuple(provision.assumed() for provision in self.provides)})


class ContractFile(Model):
    format: Literal[1]
    operators: dict[str, Contract]


def shipped_families() -> list[str]:
    files = resources.files("opplanner.contracts").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


@cache
def shipped_contracts(family: str) -> dict[str, Contract]:
    file = resources.files("opplanner.contracts") / f"{family}.yaml"
    return contracts_in(parse_yaml(file.read_bytes(), f"contracts/{family}.yaml", "bad-contract"))


def contracts_in(document: Document) -> dict[str, Contract]:
    document.check_format(1)
    return ContractFile.parse(document.data, document.code, document.locate).operators
