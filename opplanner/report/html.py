"""The report as one page that needs nothing but a browser."""

import base64
import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from opplanner.claims.input_ranges import hull
from opplanner.ops.differentiation import gradient
from opplanner.planner.verdicts import STATUSES
from opplanner.report.codes import explanations
from opplanner.report.digest import Digest
from opplanner.report.drawing import Box, Diagram
from opplanner.report.model import Report
from opplanner.report.range_plot import range_plot
from opplanner.report.wording import counted, interval, tensor_type, visible


def render(report: Report, arguments: Sequence[str] = ()) -> str:
    script = _asset("page.js")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return fill("page.jinja", script=script, script_hash=script_hash, **report_context(report))


def fill(template: str, **context: Any) -> str:
    return _templates().get_template(template).render(style=_asset("page.css"), **context)


def report_context(report: Report) -> dict[str, Any]:
    digest = Digest(report)
    box_of = _box_finder(report)
    worst = {box_of(o.node): status for status in reversed(STATUSES) for o in digest.by_status[status]}
    statuses = {node.name: worst.get(node.name, "plain") for node in report.nodes}
    inputs = dict.fromkeys(read for node in report.nodes for read in node.reads if read not in statuses)
    ranges = {name: hull(ends) for name, ends in report.spec.ranges.items()}
    boxes = [
        *(Box(name, interval(ranges[name]) if name in ranges else "input", "input") for name in inputs),
        *(
            Box(
                node.name,
                node.operator,
                statuses[node.name],
                node.reads,
                f"{tensor_type(node.dtype, node.shape)}, {interval(node.range)}",
            )
            for node in report.nodes
        ),
    ]
    return {
        "report": report,
        "digest": digest,
        "scope": digest.scope,
        "explanations": explanations(),
        "obligations": [obligation for group in digest.by_status.values() for obligation in group],
        "box_of": box_of,
        "diagram": Diagram(boxes),
        "plot": range_plot(report, statuses),
    }


def _box_finder(report: Report) -> Callable[[str], str]:
    """The steps of a backward pass answer for themselves, under the name of its one node."""
    names = {node.name for node in report.nodes}
    passes = [node.name for node in report.nodes if node.operator == gradient.name]
    return lambda name: name if name in names else next((p for p in passes if name.startswith(f"{p}/")), name)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opplanner.report", "."),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else visible(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "tail": _tail}
    return environment


def _tail(name: str, length: int) -> str:
    """Exported names differ at their ends."""
    name = visible(name)
    return name if len(name) <= length else f"…{name[1 - length :]}"


def _asset(name: str) -> Markup:
    return Markup((resources.files("opplanner.report") / name).read_text("utf-8"))
