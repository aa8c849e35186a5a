"""The report as one page that needs nothing but a browser."""

import base64
import hashlib
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from opplanner.claims.input_ranges import hull
from opplanner.ops.differentiation import gradient
from opplanner.planner.verdicts import Obligation
from opplanner.report.codes import explanations
from opplanner.report.digest import NARROW, Digest
from opplanner.report.drawing import Box, Diagram
from opplanner.report.model import Report
from opplanner.report.range_plot import range_plot
from opplanner.report.why import LEANED_ON
from opplanner.report.witness import described, replay_commands
from opplanner.report.wording import brief_interval, counted, in_real_units, interval, tensor_type, visible

_STANDINGS = (
    "refuted",
    "unknown",
    "waived",
    "conditional",
    "proved",
)  # statuses, with conditional proofs apart
_MOST_STEPS = 50_000


def render(report: Report, arguments: Sequence[str] = ()) -> str:
    """`arguments` are the graph's file and flags, for the commands that replay a witness."""
    script, context = _asset("page.js"), report_context(report)
    present = set(map(_standing, report.obligations))
    return fill(
        "page.jinja",
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        standing=_standing,
        standings=[x for x in _STANDINGS if x in present],
        groups=_groups(context["digest"]),
        replays=replay_commands(report, arguments),
        derivations=_derivations(report),
        inputs_named=partial(_inputs_named, context["diagram"]),
        **context,
    )


def _standing(obligation: Obligation) -> str:
    return "conditional" if obligation.conditional_on else obligation.status


def _groups(digest: Digest) -> list[tuple[str, list[Obligation]]]:
    return [
        ("Not proved" if digest.report.gone is None else "New since the baseline", digest.new_findings),
        ("Known from the baseline", digest.known_findings),
        ("Waived", digest.by_status["waived"]),
    ]


def _derivations(report: Report) -> dict[str, Any] | None:
    if not report.derivations or len(report.derivations.steps) > _MOST_STEPS:
        return None
    steps = [
        vars(step) | {"node": visible(step.node), "statement": visible(step.statement)}
        for step in report.derivations.steps
    ]
    return {"rules": report.derivations.rules, "steps": steps, "headings": list(LEANED_ON.items())}


def _inputs_named(diagram: Diagram, obligation: Obligation) -> list[str]:
    """By its fix, and then by its message."""
    inputs = [name for name, box in diagram.boxes.items() if box.status == "input"]
    return [
        name
        for text in (obligation.fix or "", obligation.message)
        for name in inputs
        if name in text and re.search(rf"(?<![\w/.]){re.escape(name)}(?![\w/]|\.\w)", text)
    ]


def fill(template: str, **context: Any) -> str:
    return _templates().get_template(template).render(style=_asset("page.css"), **context)


def report_context(report: Report) -> dict[str, Any]:
    digest = Digest(report)
    box_of = _box_finder(report)
    obligations = sorted(report.obligations, key=lambda o: _STANDINGS.index(_standing(o)))
    worst = {box_of(o.node): _standing(o) for o in reversed(obligations)}
    statuses = {node.name: worst.get(node.name, "plain") for node in report.nodes}
    inputs = dict.fromkeys(read for node in report.nodes for read in node.reads if read not in statuses)
    boxes = [
        *(Box(name, _declared(report, name), "input") for name in inputs),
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
        "obligations": obligations,
        "box_of": box_of,
        "diagram": Diagram(boxes),
        "plot": range_plot(report, statuses),
    }


def _declared(report: Report, name: str) -> str:
    ends = brief_interval(hull(report.spec.ranges[name])) if name in report.spec.ranges else "input"
    return f"{ends} scale {report.input_scales[name]}" if name in report.input_scales else ends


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
    environment.filters |= {"counted": counted, "described": described, "in_real_units": in_real_units}
    environment.globals["narrow"] = NARROW
    return environment


def _asset(name: str) -> Markup:
    return Markup((resources.files("opplanner.report") / name).read_text("utf-8"))
