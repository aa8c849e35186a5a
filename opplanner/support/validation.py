"""The base of every pydantic model here, and its errors as `Error`s."""

from collections.abc import Callable, Sequence
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from opplanner.support.errors import Error, did_you_mean

Locate = Callable[[Sequence[str | int]], str | None]
"""Gives the place in a file of a path of keys."""


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, data: Any, code: str, locate: Locate | None = None) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as invalid:
            # A misspelt key also shows as a missing one, and is the better thing to report.
            problem = min(invalid.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        path = problem["loc"]
        where = ".".join(map(str, path)) or "The top level"
        if problem["type"] == "extra_forbidden":
            message, fix = (
                f"{where} is not a known key.",
                did_you_mean(str(path[-1]), _keys_at(cls, path[:-1])),
            )
        elif problem["type"] == "missing":
            message, fix = f"{where} is missing.", f"Add {path[-1]}."
        else:
            reason = problem["msg"].removeprefix("Value error, ").replace("Input should be", "Make it")
            message, fix = f"{where} cannot be {repr(problem['input'])[:80]}.", f"{reason.rstrip('.')}."
        raise Error(code, message, fix, place=locate(path) if locate else None)


def _keys_at(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for depth, key in enumerate(path):
        pending = [fields[key].annotation] if key in fields else []
        while pending:
            annotation = pending.pop()
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                return _keys_at(annotation, path[depth + 1 :])
            pending.extend(get_args(annotation))
    return list(fields)
