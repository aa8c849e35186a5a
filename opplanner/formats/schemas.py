"""The JSON Schema of each kind of file."""

import dataclasses
import typing
from typing import Any, Literal

import pydantic

from opplanner.claims.contracts import ContractFile
from opplanner.formats.graph_files.model import GraphFile
from opplanner.formats.spec_file import SpecFile
from opplanner.planner.verdicts import Obligation, Status
from opplanner.report.model import SCHEMA, Report
from opplanner.support.errors import Error, did_you_mean

KINDS = ("graph", "spec", "contract", "report")


def schema(kind: str) -> dict[str, Any]:
    if kind not in KINDS:
        raise Error("bad-usage", f"There is no schema of {kind!r}.", did_you_mean(kind, KINDS))
    models: dict[str, type[pydantic.BaseModel]] = {
        "graph": GraphFile,
        "spec": SpecFile,
        "contract": ContractFile,
    }
    body = (models.get(kind) or _report_model()).model_json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **body, "title": f"opplanner {kind}"}


def _fields(record: Any, **replaced: Any) -> dict[str, Any]:
    """Those of a dataclass, all required. One that is replaced by None is left out."""
    hints = typing.get_type_hints(record) | replaced
    return {field.name: (hints[field.name], ...) for field in dataclasses.fields(record) if hints[field.name]}


def _report_model() -> type[pydantic.BaseModel]:
    """What `Report.to_dict` gives."""
    obligation: Any = pydantic.create_model("Obligation", **_fields(Obligation, inputs=None))
    fields: dict[str, Any] = {
        "schema_": (Literal[SCHEMA], pydantic.Field(alias="schema")),
        "arithmetic": (int, ...),
        "verdict": (Status, ...),
        **_fields(Report, obligations=list[obligation]),
    }
    model: type[pydantic.BaseModel] = pydantic.create_model("Report", __doc__=Report.__doc__, **fields)
    return model
