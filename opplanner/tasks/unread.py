"""Corrects the report on a graph in which inputs stand in for the results of nodes that could not be read.

A proof for all their values holds for the real ones. A witness, an error bound or a claim about how outputs
depend on inputs does not.
"""

import hashlib
from dataclasses import replace

from opplanner.claims.syntax import parse
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.unread import Unread
from opplanner.ir.program import CLAIM_CODES
from opplanner.planner.verdicts import Obligation
from opplanner.report.model import Output, Report

_KIND = "unsupported-operator"
_FIX = "Export the model with that operator spelled out in others, or leave it out with --only OUTPUT."


def with_unread(report: Report, graph: NodeGraph) -> Report:
    stand_ins = {name for unread in graph.unread for name in unread.results}
    values, nodes = set(stand_ins), set(stand_ins)
    for node in graph.dataflow.needed_for(graph.values):
        if values.intersection(node.inputs):
            values.update(filter(None, node.outputs))
            nodes.add(node.name)
    is_assumed = any(parse(text).names & values for text in report.spec.assume)
    claims = [text for text in report.spec.require if parse(text).names & values]
    properties = {code for kind, code in CLAIM_CODES.items() if kind != "value"}

    def corrected(o: Obligation) -> Obligation:
        is_nested = o.node not in graph.nodes and o.node not in graph.values  # perhaps in a loop behind
        is_behind = o.node in nodes or (is_nested and nodes != stand_ins)
        is_behind |= any(text in o.message for text in claims)
        if o.status == "refuted" and not (is_behind or is_assumed):
            return replace(
                o, inputs={name: x for name, x in (o.inputs or {}).items() if name not in stand_ins}
            )
        if o.status == "refuted":
            message = o.message.partition(" Witness: ")[0]
        elif o.status == "proved" and is_behind and o.kind in properties:
            message = "This claim cannot be judged."
        else:
            return o
        message += " That depends on an operator that could not be read."
        return _waived(
            replace(o, status="unknown", evidence=None, message=message, fix=_FIX, inputs=None), report
        )

    own = [_waived(_obligation(unread), report) for unread in graph.unread]
    sinks = {name for unread in graph.unread for name in unread.sinks}
    outputs: dict[str, Output] = {
        name: replace(output, error_bound=None, error_sources=[]) if name in values else output
        for name, output in report.outputs.items()
        if name not in sinks
    }
    answered = [key for o in own if o.waiver for key in (o.id, o.fingerprint)]
    notes = tuple(note for note in report.notes if not any(key in note for key in answered))
    obligations = (*own, *map(corrected, report.obligations))
    return replace(
        report, obligations=obligations, outputs=outputs, suggested_domain=None, keep_f32=None, notes=notes
    )


def _obligation(unread: Unread) -> Obligation:
    name, message = f"{_KIND}@{unread.name}", f"{unread.reason} Its results may be anything."
    mark = f"{_KIND}/{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return Obligation(name, _KIND, unread.name, "unknown", None, message, _FIX, fingerprint=mark)


def _waived(o: Obligation, report: Report) -> Obligation:
    reason = report.spec.waive.get(o.fingerprint) or report.spec.waive.get(o.id)
    return replace(o, status="waived", waiver=reason) if reason else o
