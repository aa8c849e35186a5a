"""Declares an operator: one function over `Tensor`s, bound to its contract, oracle and samples."""

from __future__ import annotations

import importlib
import inspect
import os
import traceback
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
import pydantic

from opplanner.claims.contracts import Contract, contracts_in, shipped_contracts
from opplanner.ir import Array, DType, NeedsValue, Tensor, builder_of
from opplanner.ir.conversion import dtype_for
from opplanner.support.documents import read_document
from opplanner.support.errors import Error, did_you_mean
from opplanner.support.validation import Locate, Model

Definition: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
ContractSource: TypeAlias = Mapping[str, Any] | os.PathLike[str]
Floats: TypeAlias = Literal["widened", "mixed", "stored"]

_OPERATORS: dict[str, Operator] = {}
FLOATS_ONLY = object()
"""In `Annotated`, marks an attribute that an operator's integer form takes to be 0."""


@dataclass(frozen=True)
class Sample:
    """Inputs in the signature's order, None for an absent one. A bad sample names its `error` code."""

    inputs: Sequence[Array | None]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    scales: Sequence[int] = ()  # of the first inputs
    error: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """Call it on graph values to add a node (`name=` names the node), or on tensors inside a definition."""

    define: Definition
    oracle: Callable[..., Any]
    samples: Callable[[np.random.Generator], Iterable[Sample]]
    name: str
    source: ContractSource | None
    scaled: tuple[str, ...] | Literal["own"]
    floats: Floats
    results: Callable[[Mapping[str, Any]], int]

    @property
    def is_shipped(self) -> bool:
        return self.source is None

    @property
    def family(self) -> str:
        return self.define.__module__.rpartition(".")[2]

    @cached_property
    def contract(self) -> Contract:
        if isinstance(self.source, Mapping):
            contracts = {self.name: Contract.parse(self.source, "bad-contract")}
        elif self.source is None:
            contracts = shipped_contracts(self.family)
        else:
            contracts = contracts_in(read_document(self.source, "bad-contract"))
        if self.name not in contracts:
            raise Error("bad-contract", f"{self.name} has no contract.", did_you_mean(self.name, contracts))
        contract = contracts[self.name]
        if self.is_shipped:
            return contract
        self._require_inputs([contract.typed_by] if contract.typed_by else [], "typed_by", "bad-contract")
        self._require_inputs(() if self.scaled == "own" else self.scaled, "scaled", "bad-operator")
        return contract.assumed()

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.define, eval_str=True)

    @cached_property
    def inputs(self) -> tuple[inspect.Parameter, ...]:
        """The parameters annotated `Tensor`. With a default one is optional, and with a star variadic."""
        parameters = self.signature.parameters.values()
        return tuple(p for p in parameters if Tensor in (p.annotation, *typing.get_args(p.annotation)))

    @cached_property
    def attributes(self) -> type[Model]:
        """The other parameters."""
        fields: dict[str, Any] = {
            p.name: (
                Any if p.annotation is p.empty else p.annotation,
                ... if p.default is p.empty else p.default,
            )
            for p in self.signature.parameters.values()
            if p not in self.inputs
        }
        return pydantic.create_model(self.name, __base__=Model, **fields)

    def check_attributes(self, given: Mapping[str, Any], locate: Locate | None = None) -> dict[str, Any]:
        """All attributes, validated and with their defaults."""
        if not given and len(self.inputs) == len(self.signature.parameters):
            return {}
        return dict(self.attributes.parse(given, "bad-attribute", locate))

    def attributes_for(self, dtype: DType, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
        """As they take effect. The oracle needs that, since it gets scaled integers as floats."""
        if dtype.is_float or not attributes:
            return attributes
        fields = self.attributes.model_fields
        return {name: 0.0 if FLOATS_ONLY in fields[name].metadata else x for name, x in attributes.items()}

    def by_name(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """`inputs` by parameter: None where absent, and a list for a variadic one."""
        named: dict[str, Any] = {}
        rest = list(inputs)
        for parameter in self.inputs:
            if parameter.kind is parameter.VAR_POSITIONAL:
                named[parameter.name], rest = [x for x in rest if x is not None], []
                present = bool(named[parameter.name]) or len(named) > 1
            else:
                named[parameter.name] = rest.pop(0) if rest else None
                present = named[parameter.name] is not None or parameter.default is not parameter.empty
            if not present:
                raise self._misuse(f"needs the input {parameter.name}")
        if any(x is not None for x in rest):
            raise self._misuse(f"takes at most {len(self.inputs)} inputs, not {len(inputs)}")
        return named

    def data_among(self, inputs: Sequence[Any]) -> list[bool]:
        """Which of `inputs` are data, whose dtype a plain number among them takes, not sizes or indices."""
        names = [self.inputs[min(place, len(self.inputs) - 1)].name for place in range(len(inputs))]
        return [self.scaled in ((), "own") or name in self.scaled for name in names]

    def invoke(
        self, function: Callable[..., Any], inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> Any:
        """Call the definition or the oracle, which share the signature, with every argument."""
        bound = self.signature.bind_partial()
        bound.arguments.update(self.by_name(inputs), **attributes)
        return function(*bound.args, **bound.kwargs)

    def applied(self, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
        """What the definition gives. A user's own mistakes in it are errors like any other."""
        try:
            given = self.invoke(self.define, inputs, attributes)
        except Exception as failure:
            if self.is_shipped or isinstance(failure, Error | NeedsValue):
                raise
            frame = traceback.extract_tb(failure.__traceback__)[:3][-1]  # this method, invoke, the definition
            message = f"The definition of {self.name} raised {type(failure).__name__}: {failure}."
            fix = "Compute with the methods of Tensor and with opplanner.ops. NumPy takes no tensor."
            raise Error("bad-operator", message, fix, place=f"{frame.filename}:{frame.lineno}") from failure
        results = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(x, Tensor) for x in results):
            message = f"The definition of {self.name} gives {repr(given)[:80]}."
            raise Error("bad-operator", message, "Return a tensor, or several in a tuple.")
        return results

    def __call__(self, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        if unknown := kwargs.keys() - self.signature.parameters.keys():
            word = min(unknown)
            raise Error(
                "bad-attribute", f"{self.name} has no {word}.", did_you_mean(word, self.signature.parameters)
            )
        try:
            arguments = dict(self.signature.bind(*args, **kwargs).arguments)
        except TypeError as mismatch:
            raise self._misuse(f"is called wrongly: {mismatch}") from None
        inputs: list[Any] = []
        for p in self.inputs:
            inputs += (
                arguments.pop(p.name, ()) if p.kind is p.VAR_POSITIONAL else [arguments.pop(p.name, None)]
            )
        if isinstance(axes := arguments.get("axes"), Integral) and self.is_shipped:
            arguments["axes"] = [axes]
        attributes = self.check_attributes(arguments)
        if tensors := [x for x in inputs if isinstance(x, Tensor)]:
            if inline := builder_of(tensors[0]).inliner:
                return inline(self, self._as_tensors(inputs), attributes)
            return self.invoke(self.define, self._as_tensors(inputs), attributes)
        graph = next((x.graph for x in inputs if hasattr(x, "graph")), None)
        if graph is None:
            raise self._misuse("needs a value of a graph, such as the result of Graph.input")
        return graph._apply(self, inputs, attributes, name)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_shipped:
            return find_operator, (self.name,)
        return _imported, (self.define.__module__, self.name)

    def __repr__(self) -> str:
        return f"<operator {self._usage()}>"

    def _as_tensors(self, inputs: Sequence[Any]) -> list[Tensor | None]:
        roles = list(zip(inputs, self.data_among(inputs), strict=True))
        tensor = next(x for x in inputs if isinstance(x, Tensor))
        like = next((x for x, is_data in roles if is_data and isinstance(x, Tensor)), None)

        def converted(x: Any, is_data: bool) -> Tensor | None:
            if x is None or isinstance(x, Tensor):
                return x
            if is_data and like is not None and isinstance(x, int | float):
                return like.constant(x)
            return tensor.constant(x, dtype_for(x))

        return [converted(*role) for role in roles]

    def _require_inputs(self, names: Iterable[str], key: str, code: str) -> None:
        inputs = [parameter.name for parameter in self.inputs]
        for name in names:
            if name not in inputs:
                message = f"{key} names {name!r}, which is no input of {self.name}."
                raise Error(code, message, did_you_mean(name, inputs))

    def _misuse(self, problem: str) -> Error:
        return Error("bad-inputs", f"{self.name} {problem}.", f"Call it as {self._usage()}.")

    def _usage(self) -> str:
        parameters = self.signature.parameters.values()
        return f"{self.name}({', '.join('*' * (p.kind is p.VAR_POSITIONAL) + p.name for p in parameters)})"


def operator(
    *,
    oracle: Callable[..., Any],
    samples: Callable[[np.random.Generator], Iterable[Sample]],
    contract: ContractSource | None = None,
    name: str | None = None,
    scaled: tuple[str, ...] | Literal["own"] = (),
    floats: Floats = "widened",
    results: int | Callable[[Mapping[str, Any]], int] = 1,
) -> Callable[[Definition], Operator]:
    """Make an operator of a function whose `Tensor` parameters are inputs and whose others are attributes.

    Shape inference follows from the definition.

    oracle: the same function in NumPy, written independently. It gets floats as f64, and scaled integers as
        their real values in f64; it gives the real result.
    samples: draws good and bad `Sample`s from a seeded generator.
    contract: the entry itself, or the `Path` of a contract file. Shipped operators find theirs by name.
    name: by default the function's.
    scaled: the inputs that may carry a scale. They must share it, and i64 results get it. With
        "own", the definition reads `.scale` and sets `.with_scale()` itself.
    floats: "widened" takes one float dtype, computes f16 and bf16 in f32 and rounds the result once; "mixed"
        also takes several float dtypes; "stored" hands floats over as they are.
    results: how many tensors the definition gives, or a function of the attributes that says so.
    """

    def declare(define: Definition) -> Operator:
        called = name or define.__name__
        if contract is None and not define.__module__.startswith("opplanner.ops."):
            raise Error("bad-operator", f"{called} has no contract.", "Pass contract= to the decorator.")
        if called in registry() and registry()[called].is_shipped:
            raise Error(
                "bad-operator", f"{called} is the name of a shipped operator.", "Choose another name."
            )
        if floats not in (modes := typing.get_args(Floats)):
            raise Error("bad-operator", f"floats cannot be {floats!r}.", did_you_mean(str(floats), modes))
        count = results if callable(results) else lambda _: results
        declared = Operator(define, oracle, samples, called, contract, scaled, floats, count)
        if not declared.is_shipped and not declared.inputs:
            raise Error("bad-operator", f"{called} has no input.", "Annotate each input as opplanner.Tensor.")
        _OPERATORS[called] = declared
        return declared

    return declare


def registry() -> dict[str, Operator]:
    """Every operator by name. The shipped ones declare themselves when their families are imported."""
    importlib.import_module("opplanner.ops")
    return _OPERATORS


def find_operator(name: str) -> Operator:
    if name not in registry():
        raise Error("unsupported-operator", f"There is no operator {name!r}.", did_you_mean(name, registry()))
    return registry()[name]


def _imported(module: str, name: str) -> Operator:
    __import__(module)
    return find_operator(name)
