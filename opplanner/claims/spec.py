"""The domain, claims and waivers that a graph is checked under."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from opplanner.claims.input_ranges import Interval, SizeInterval
from opplanner.claims.runtimes import Runtime, checked_runtime, with_file_read
from opplanner.support.validation import Model


def _reason(text: str) -> str:
    if not text.strip():
        raise ValueError("A waiver needs a reason, as in ID=REASON")
    return text.strip()


Texts = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, list[str] | str),
]
Precision = Annotated[
    Literal["f16", "bf16"], BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
]


class Spec(Model):
    dims: dict[str, SizeInterval] = {}
    ranges: dict[str, Interval] = {}
    assume: Texts = ()
    require: Texts = ()
    waive: dict[str, Annotated[str, AfterValidator(_reason)]] = {}
    precision: Precision | None = None
    keep_f32: Texts = ()
    runtime: Annotated[Runtime | None, BeforeValidator(checked_runtime)] = None

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> Spec:
        """A spec from keyword arguments, of which those that are None are left out."""
        keys = {**keys, "runtime": with_file_read(keys.get("runtime"), Path())}
        return cls.parse({key: value for key, value in keys.items() if value is not None}, "bad-spec")

    def overridden_by(self, other: Spec) -> Spec:
        """`other` wins name by name; lists add up."""
        return self.model_copy(
            update={
                "dims": self.dims | other.dims,
                "ranges": self.ranges | other.ranges,
                "assume": tuple(dict.fromkeys(self.assume + other.assume)),
                "require": tuple(dict.fromkeys(self.require + other.require)),
                "waive": self.waive | other.waive,
                "precision": other.precision or self.precision,
                "keep_f32": tuple(dict.fromkeys(self.keep_f32 + other.keep_f32)),
                "runtime": other.runtime or self.runtime,
            }
        )

    def for_inputs(self, inputs: Collection[str]) -> Spec:
        """With each `*` in the name of a range spelt out. An input's own name wins over a pattern."""
        matched: dict[str, Any] = {}
        for name, ends in self.ranges.items():
            if "*" in name and name not in inputs:
                pattern = re.sub(r"[?[]", r"[\g<0>]", name)
                matched |= dict.fromkeys([x for x in inputs if fnmatchcase(x, pattern)] or [name], ends)
        named = {name: ends for name, ends in self.ranges.items() if "*" not in name or name in inputs}
        return self.model_copy(update={"ranges": matched | named})
