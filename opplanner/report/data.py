"""The JSON report."""

import json
from typing import Any

from pydantic_core import to_jsonable_python

from opplanner.report.model import Report


def render(report: Report) -> str:
    return strict_json(report.to_dict())


def strict_json(data: Any) -> str:
    """ASCII alone, with null for what JSON has no number for."""
    return json.dumps(to_jsonable_python(data, inf_nan_mode="null"), indent=2, allow_nan=False)
