"""The parts of a report that describe the graph: its outputs, its nodes, and notes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from opplanner.analysis.roundoff import OutputBound
from opplanner.claims.spec import Spec
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import DType, Hazard, Prim, Role, Var
from opplanner.numerics import arrays
from opplanner.ops.differentiation import gradient
from opplanner.planner.obligations import Assessment
from opplanner.planner.verdicts import Obligation
from opplanner.report.model import NodeSummary, Output
from opplanner.search.witnesses.candidates import Candidates
from opplanner.support.errors import did_you_mean
from opplanner.support.places import RecordedPlace, source_line

_CONSTANTS_NAMED = 8


def with_source(obligation: Obligation, graph: NodeGraph) -> Obligation:
    """A step of a backward pass, GRAD/NODE, lies where that node does."""
    name = obligation.node
    while name and name not in graph.nodes and name not in graph.inputs:
        name = name.partition("/")[2]
    origin = graph.nodes.get(name) or graph.inputs.get(name)
    if not (place := obligation.place or (origin and origin.place)):
        return obligation
    module = place.module if isinstance(place, RecordedPlace) else ""
    source = None if obligation.status == "proved" else source_line(place)
    return replace(obligation, place=str(place), module=module or None, source=source)


def outputs_of(
    graph: NodeGraph, assessment: Assessment, errors: Mapping[str, OutputBound]
) -> dict[str, Output]:
    program, outputs = assessment.program, {}
    for name in graph.outputs:
        if name not in program.outputs:
            outputs[name] = Output(None, None)
            continue
        var, error = program.outputs[name], errors[name]
        scale, ends = program.scales.get(name, 1), _proved_range(assessment, var)
        node = assessment.dataflow.producers.get(graph.outputs[name])
        outputs[name] = Output(
            var.dtype.value, _shape(var), scale, ends, error.bound, list(error.contributors), node
        )
    return outputs


def nodes_of(
    graph: NodeGraph, assessment: Assessment, errors: Mapping[str, OutputBound]
) -> tuple[NodeSummary, ...]:
    program = assessment.program
    producers = assessment.dataflow.producers
    local = next((error.local for error in errors.values()), {})
    overflowing = {
        x.node: _untainted_range(assessment, x.about.operands[0])
        for x in assessment.open_findings
        if x.kind == Hazard.FLOAT_OVERFLOW and isinstance(x.about, Var) and x.about.prim is Prim.CAST
    }
    summaries = []
    for node in program.nodes.values():
        var = program.values[result := next(filter(None, node.outputs))]
        reads = dict.fromkeys(
            producers.get(name, name) for name in node.inputs if name and name not in graph.constants
        )
        ends = _proved_range(assessment, var)
        summaries.append(
            NodeSummary(
                node.name,
                node.operator.name,
                list(reads),
                var.dtype.value,
                _shape(var),
                ends,
                local.get(node.name),
                _untainted_range(assessment, var),
                program.scales.get(result, 1),
                overflowing.get(node.name),
            )
        )
    return tuple(summaries)


def notes_of(
    graph: NodeGraph,
    spec: Spec,
    assessment: Assessment,
    errors: Mapping[str, OutputBound],
    is_inhabited: bool = False,
) -> Iterator[str]:
    yield from _waiver_notes(spec, assessment)
    yield from _precision_notes(graph, spec, assessment)
    yield from _void_notes(assessment)
    yield from _torch_notes(graph, assessment)
    for name, error in errors.items():
        if error.assumes:
            yield (
                f"The error bound of {name} assumes the contract of {error.assumes}. "
                "`opplanner conform` tests that."
            )
    program = assessment.program
    for check in assessment.ranges.unused_assumptions if spec.assume else ():
        if check.text:
            yield f"No proof uses the assumption {check.text}. A run still tests it."
    is_inhabited = is_inhabited or not any(x.role is Role.ASSUMPTION for x in program.checks)
    if not is_inhabited and not Candidates(program).is_inhabited():
        yield (
            "No input was found that meets the assumptions. "
            "If there is none, what is proved is about nothing."
        )


def _waiver_notes(spec: Spec, assessment: Assessment) -> Iterator[str]:
    statuses = {obligation.id: obligation.status for obligation in assessment.obligations}
    others = [name for name, status in statuses.items() if status == "unknown"]
    statuses |= {obligation.fingerprint: obligation.status for obligation in assessment.obligations}
    for name in spec.waive:
        if name not in statuses and "@" not in name and "/" in name:
            # No near match is offered: a fingerprint that differs is that of another finding.
            yield f"The waiver {name} matches nothing: the finding that it pins has changed or is gone."
        elif name not in statuses:
            yield f"The waiver {name} matches nothing. {did_you_mean(name, others)}"
        elif statuses[name] == "proved":
            yield f"The waiver {name} matches nothing that is open: that obligation is proved."


def _torch_notes(graph: NodeGraph, assessment: Assessment) -> Iterator[str]:
    passes = (node for node in assessment.program.nodes.values() if node.operator is gradient)
    if assessment.is_settled and any(node.attributes.get("rules") != "torch" for node in passes):
        yield (
            "The gradient is proved under the exact rules. torch's may differ, as 0 × inf is NaN there: "
            'check it with --grad-rules torch, or rules="torch".'
        )
    at_zero = (o for o in assessment.obligations if o.kind in ("division-by-zero", "invalid-domain"))
    exported = (o for o in at_zero if o.status == "unknown" and isinstance(o.place, RecordedPlace))
    if graph.gradient_rules != "torch" and (first := next(exported, None)):
        yield (
            "torch's exporter deletes small constants, such as + 1e-8. If the module adds one before "
            f"{first.node}, export it with optimize=False, or use opplanner.from_torch."
        )


def _void_notes(assessment: Assessment) -> Iterator[str]:
    """Hazards that leave no element for the proofs after them to be about."""
    hazards = (finding.about for finding in assessment.open_findings if isinstance(finding.about, Var))
    if nodes := list(dict.fromkeys(var.node for var in hazards if assessment.ranges.is_void(var))):
        where = nodes[0] if len(nodes) == 1 else f"{nodes[0]} and {len(nodes) - 1} more"
        yield (
            f"Every element goes wrong at {where}, and later proofs leave those elements out. "
            "Check again once that is mended."
        )


def _precision_notes(graph: NodeGraph, spec: Spec, assessment: Assessment) -> Iterator[str]:
    """Constants that the precision turns into zero or infinity."""
    if spec.precision is None:
        return
    kept = set(spec.keep_f32)
    read = {
        name for node in assessment.program.nodes.values() if node.name not in kept for name in node.inputs
    }
    losses = []
    for name, constant in graph.constants.items():
        x = constant.array
        if name in read and DType.of(x).is_float:
            x = x.astype(np.float64 if x.itemsize == 8 else np.float32, copy=False)
            size = np.abs(x)
            extreme = x[((size > 0) & (size < 1e-7)) | ((size > 6e4) & (size < np.inf))]
            rounded = arrays.cast(arrays.cast(extreme, DType(spec.precision)), DType.F32)
            for lost, fate in ((np.isinf(rounded), "infinite"), (rounded == 0, "zero")):
                if lost.any():
                    losses.append(
                        (fate == "zero", -lost.sum() / x.size, _loss(name, extreme[lost], x.size, fate))
                    )
    for *_, text in sorted(losses)[:_CONSTANTS_NAMED]:
        yield f"In {spec.precision}, {text}."
    if rest := sorted(losses)[_CONSTANTS_NAMED:]:
        yield f"In {spec.precision}, {len(rest)} more constants hold values that become zero or infinite."


def _loss(name: str, lost: np.ndarray, size: int, fate: str) -> str:
    if size == 1:
        return f"the constant {name} ({lost[0]!s}) becomes {fate}"
    return f"{lost.size} of the {size} values of the constant {name} become {fate}"


def _shape(var: Var) -> list[int | str]:
    return [size if isinstance(size, int) else str(size) for size in var.shape]


def _proved_range(assessment: Assessment, var: Var) -> list[float] | None:
    """None where an element may not be finite."""
    ranges = assessment.ranges
    if (
        var not in assessment.analysed
        or ranges.may_be_tainted(var)
        or ranges.may_be_nan(var)
        or ranges.may_be_infinite(var)
    ):
        return None
    return _untainted_range(assessment, var)


def _untainted_range(assessment: Assessment, var: Var) -> list[float] | None:
    ends = assessment.ranges.interval(var) if var in assessment.analysed else None
    return None if ends is None else [float(end) if var.dtype.is_float else int(end) for end in ends]
