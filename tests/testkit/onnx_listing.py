"""Writes the table at the end of docs/onnx.md: `python tests/testkit/onnx_listing.py`."""

from pathlib import Path

from opplanner.formats.onnx.table import RULES
from opplanner.graph.operator import find_operator
from opplanner.ir import DType

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"
HEADER = "| ONNX | Read as | Dtypes |\n|---|---|---|\n"
GROUPS = {
    "all": set(DType),
    "integers": {dtype for dtype in DType if dtype.is_integer},
    "floats": {dtype for dtype in DType if dtype.is_float},
}


def dtypes_of(operator):
    left = {dtype for dtype in DType if find_operator(operator).contract.provision(dtype)}
    words = []
    for word, group in GROUPS.items():
        if group <= left:
            words.append(word)
            left -= group
    return ", ".join([*(dtype for dtype in DType if dtype in left), *words])


def current_page():
    rows = [
        f"| {name} | `{rule.operator}` | {dtypes_of(rule.operator)} |\n"
        if rule.operator
        else f"| {name} | a constant | all |\n"
        for domain, rules in sorted(RULES.items())
        for operator, rule in sorted(rules.items())
        for name in [f"{domain}.{operator}" if domain else operator]
    ]
    return PAGE.read_text("utf-8").partition(HEADER)[0] + HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
