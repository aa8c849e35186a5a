"""`fix`: rewrites a graph until it is proved, and checks the very file that it writes."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opplanner.analysis.ranges.messages import shown
from opplanner.analysis.ranges.result import OUTSIDE_CONTRACT
from opplanner.backends import reference
from opplanner.claims.runtimes import Runtime
from opplanner.formats.saving import staged, suffix_to_write
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array, DType
from opplanner.report.model import Report
from opplanner.runtime.interpreting import ieee_mode, quick_matmul
from opplanner.search.mending import Mender, Step, Version
from opplanner.search.witnesses.hazards import find_witnesses
from opplanner.search.witnesses.trials import Trials
from opplanner.tasks.check import check_graph
from opplanner.transforms.fixes.formulas import Edit

_SMALL_BUDGET, _WHOLE_ANALYSES = 100_000, 100  # in primitives analysed
_REPLAYS_A_STEP = 8
_SHARE_OF_SEARCH = 4  # a witness only illustrates a change, and gets a quarter of the budget of `check`
_NOTICEABLE = 1e-3


def fix_graph(
    graph: NodeGraph,
    output: str | os.PathLike[str] | None,
    *,
    unsafe: bool,
    is_dry_run: bool = False,
    announce: Callable[[str], None] = lambda _: None,
) -> tuple[NodeGraph, tuple[Edit, ...], Report]:
    """The mended graph, what was changed, and the report on it. It is written whatever the verdict."""
    graph.require_whole()
    if output is not None and suffix_to_write(output) == ".onnx" and graph.spec.runtime is None:
        graph = _for_runtime(graph, "portable")
    with ieee_mode():
        announce("Trying rewrites")
        steps, last = _mended(graph, unsafe)
        if any(o.kind == OUTSIDE_CONTRACT for o in last.open):
            # Such a node may give anything there, so what follows it was mended for no reason.
            steps, last = _mended(_for_runtime(graph, None), unsafe)
        announce("Replaying the inputs that failed")
        edits = tuple(_edits(steps))
    mended = _for_runtime(last.graph, graph.spec.runtime)
    if output is None:
        return mended, edits, check_graph(mended, announce)
    with staged(mended, output) as (written, publish):
        report = check_graph(_for_runtime(written, graph.spec.runtime), announce)
        if not is_dry_run:
            publish()
    return mended, edits, report


def _mended(graph: NodeGraph, unsafe: bool) -> tuple[list[Step], Version]:
    original = Version.of(graph)
    budget = max(_SMALL_BUDGET, _WHOLE_ANALYSES * len(original.assessment.program.vars))
    steps = Mender(budget, unsafe).mend(original)
    return steps, steps[-1].after if steps else original


def _for_runtime(graph: NodeGraph, runtime: Runtime | None) -> NodeGraph:
    copy = graph.copy()
    copy.spec = graph.spec.model_copy(update={"runtime": runtime})
    return copy


def _edits(steps: Sequence[Step]) -> Iterator[Edit]:
    for step in steps:
        inputs = _witness(step)
        for place, change in enumerate(step.changes):
            edit, value = step.edit(change), next(filter(None, change.node.outputs))
            if inputs is not None and place < _REPLAYS_A_STEP:
                final = steps[-1].after if value in steps[-1].after.graph.values else step.after
                old, new = (_value(version, value, inputs) for version in (step.before, final))
                edit = replace(edit, witness=_movement(value, old, new, is_alone=len(step.changes) == 1))
            yield edit


def _witness(step: Step) -> Mapping[str, Array] | None:
    """Of the step's own hazard. One that fails in our own arithmetic is best, since the replay shows it."""
    versions = [step.before]
    if (spec := step.before.graph.spec).runtime not in (None, "own"):
        versions.insert(0, Version.of(_for_runtime(step.before.graph, None)))
    for version in versions:
        others = {
            o.id: "not searched for"
            for o in version.open
            if o not in version.hazards.get(step.targets[0], ())
        }
        assessment = (
            replace(version.assessment, waivers={**spec.waive, **others}) if others else version.assessment
        )
        trials = Trials(version.graph, version.graph.spec, assessment)
        trials.budget //= _SHARE_OF_SEARCH
        for witness in find_witnesses(trials).values() if trials.targets else ():
            return witness.inputs
    return None


def _movement(value: str, old: Array | None, new: Array | None, is_alone: bool) -> str | None:
    """Of the element that has moved most, or else the largest."""
    if new is None or not new.size:
        return None
    with np.errstate(all="ignore"):
        real = new.astype(np.float64)
        moved = np.nan_to_num(np.abs(real - (real if old is None else old.astype(np.float64))), nan=np.inf)
        has_moved = (moved > _NOTICEABLE * np.abs(real)).any()
    position = np.unravel_index((moved if has_moved else np.abs(real)).argmax(), new.shape)
    element = f"{value}[{', '.join(map(str, position))}]" if position else value
    now = shown(new[position], DType.of(new))
    if old is not None and has_moved:
        return f"{element} was {shown(old[position], DType.of(old))}, and is now {now}"
    return f"{element} is now {now}" if is_alone else None


def _value(version: Version, value: str, inputs: Mapping[str, Array]) -> Array | None:
    """None where the graph no longer computes it, or the run stops before it."""
    if (var := version.assessment.program.values.get(value)) is None:
        return None
    sizes = {
        size: length
        for name, source in version.graph.inputs.items()
        for size, length in zip(source.shape, inputs[name].shape, strict=True)
        if isinstance(size, str)
    }
    if reference.size_failures(version.assessment.program, sizes):
        return None
    return reference.trace([var], inputs, sizes, watch=(), matmul=quick_matmul).values.get(var)
