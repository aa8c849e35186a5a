"""A runtime's contract file: the freedoms that it takes. See docs/runtimes.md."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, model_validator

from opplanner.ir import Prim
from opplanner.ir.freedoms import OWN, Arithmetic, Freedom, Tolerance
from opplanner.ir.primitives import ELEMENTARY
from opplanner.support.documents import Document, parse_yaml, read_document
from opplanner.support.errors import Error, did_you_mean
from opplanner.support.validation import Model

NAMES = ("own", "portable")
Runtime: TypeAlias = str | dict[str, Any]
"""One of `NAMES`, or what a contract file holds: a spec carries that with it, and not the file's path."""


class Terms(Model):
    """|result − true value| <= relative·|true value| + absolute, and min <= result <= max."""

    relative: Annotated[float, Field(ge=0, le=0.125)] = 0.0
    absolute: Annotated[float, Field(ge=0, le=1)] = 0.0
    min: Annotated[float, Field(le=0)] = -math.inf
    max: Annotated[float, Field(ge=1)] = math.inf
    overflow: float = Field(math.inf, gt=0, description="A larger true value may come out infinite.")

    def tolerance(self) -> Tolerance:
        return Tolerance(self.relative, self.absolute, self.min, self.max, self.overflow)


class OperatorTerms(Terms):
    range_only: bool = Field(False, description="Only the range of the whole result holds, with 0 in it.")
    without: tuple[str, ...] = Field(
        (), description="The terms hold only where these attributes are not set."
    )

    def tolerance(self) -> Tolerance:
        return replace(super().tolerance(), range_only=self.range_only, without=self.without)


def _function_name(name: str) -> str:
    if name.lower() not in ELEMENTARY:
        raise ValueError(did_you_mean(name, sorted(map(str, ELEMENTARY))))
    return name.lower()


class RuntimeFile(Model):
    """How a runtime's arithmetic may differ from opplanner's own."""

    format: Literal[1] = 1
    runtime: str = Field(min_length=1, description="The name that reports give it.")
    extends: Literal["portable"] | None = Field(None, description="Start from this shipped contract.")
    freedoms: tuple[Freedom, ...] | None = None
    functions: dict[Annotated[str, AfterValidator(_function_name)], Terms] = Field(default_factory=dict)
    operators: dict[Annotated[str, AfterValidator(str.lower)], OperatorTerms] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.freedoms is None and not self.extends:
            raise ValueError("Give freedoms, or extends: portable")
        for key, freedom in (("functions", Freedom.FUNCTIONS), ("operators", Freedom.BODIES)):
            if getattr(self, key) and self.freedoms is not None and freedom not in self.freedoms:
                raise ValueError(f"Add {freedom} to freedoms, or leave out {key}")
        return self

    def arithmetic(self) -> Arithmetic:
        base = arithmetic_of(self.extends)
        tolerances = {Prim(name): terms.tolerance() for name, terms in self.functions.items()}
        freedoms = base.freedoms if self.freedoms is None else frozenset(self.freedoms)
        operators = {name: terms.tolerance() for name, terms in self.operators.items()}
        return Arithmetic(
            self.runtime, freedoms, {**base.tolerances, **tolerances}, {**base.operators, **operators}
        )


def arithmetic_of(runtime: Runtime | None) -> Arithmetic:
    if isinstance(runtime, dict):
        return RuntimeFile.parse(runtime, "bad-contract").arithmetic()
    return _shipped(runtime) if runtime and runtime != OWN.name else OWN


def checked_runtime(value: Any) -> Runtime | None:
    """The `runtime` key of a spec."""
    if isinstance(value, Mapping):
        return _as_data(RuntimeFile.parse(dict(value), "bad-contract"))
    if value is not None and not _is_name(value):
        raise ValueError("Make it own, portable, or the keys of a runtime's contract file")
    return None if value is None else str(value).lower()


def with_file_read(value: Any, folder: Path) -> Any:
    """What a user gave as a runtime, with a file's contents in place of its path."""
    if _is_name(value) or not isinstance(value, str | os.PathLike):
        return value
    path = folder / Path(value).expanduser()
    if not path.suffix and not path.exists():
        fix = f"{did_you_mean(str(value), NAMES)} Any other runtime needs a contract file."
        raise Error("bad-spec", f"No runtime is called {str(value)!r}.", fix)
    return _as_data(_contract_in(read_document(path, "bad-contract")))


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in NAMES


def _as_data(contract: RuntimeFile) -> dict[str, Any]:
    return contract.model_dump(mode="json", exclude_defaults=True)


def _contract_in(document: Document) -> RuntimeFile:
    document.check_format(1)
    return RuntimeFile.parse(document.data, document.code, document.locate)


@cache
def _shipped(name: str) -> Arithmetic:
    file = resources.files("opplanner.contracts") / "runtimes" / f"{name}.yaml"
    document = parse_yaml(file.read_bytes(), f"contracts/runtimes/{name}.yaml", "bad-contract")
    return _contract_in(document).arithmetic()
