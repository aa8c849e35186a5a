"""Writes a file only if it is proved as it reads back, and tells what came of that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from opplanner.formats.saving import staged
from opplanner.graph.node_graph import NodeGraph
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for
from opplanner.planner.verdicts import Obligation
from opplanner.report.wording import counted, visible
from opplanner.support.errors import Error, GuardError

Announce: TypeAlias = Callable[[str], None]


class NodeScale(NamedTuple):
    scale: int
    bits: int  # that its proved range takes, with the sign
    share: float | None  # of the largest error bound, from 0 to 1


@dataclass(frozen=True, repr=False)
class Conversion:
    """What `convert` wrote. `str()` gives the text of the command."""

    path: Path
    obligations: tuple[Obligation, ...]  # of the file: each is proved or waived
    notes: tuple[str, ...] = ()
    half_share: float | None = None  # of the flops of matrix products and convolutions
    kept: Mapping[str, str] = field(default_factory=dict)  # the nodes that stay in f32, each with the reason
    # In i64: how far each output can be from the float graph's, and what became of each node and input.
    error_bounds: Mapping[str, float | None] = field(default_factory=dict)
    scales: Mapping[str, NodeScale] = field(default_factory=dict)

    def __repr__(self) -> str:
        waived = sum(obligation.status == "waived" for obligation in self.obligations)
        counts = counted(len(self.obligations), "obligation") + (f", {waived:,} waived" if waived else "")
        title = f"{'WAIVED' if waived else 'PROVED'}  wrote {self.path}: {counts}"
        return "\n".join(map(visible, (title, *self.notes)))


class NotProved(GuardError):
    nodes: tuple[str, ...] = ()  # those with an open obligation


def proved(graph: NodeGraph, what: str) -> Assessment:
    """Raises `NotProved` unless every obligation is proved or waived."""
    assessment = Assessment(program_for(graph, graph.spec), graph.spec.waive)
    for assumption in assessment.ranges.contradicted:
        message = f"{assumption.message}, and no input in the domain meets that."
        raise Error("bad-spec", message, "Correct the assumption, or widen the ranges.")
    if unknown := [x for x in assessment.obligations if x.status == "unknown"]:
        first, more = unknown[0], f" and {len(unknown) - 1:,} more" if unknown[1:] else ""
        message = f"{what} is not proved {_scope(graph)}, so nothing was written. Open: {first.id}{more}."
        flag = " --runtime portable" if graph.spec.runtime == "portable" else ""
        fix = f"Run `opplanner check{flag}` on the same domain to see each finding, and ways to a proof."
        error = NotProved("not-proved", f"{message} {first.message}", fix, first.node)
        error.nodes = tuple(x.node for x in unknown)
        raise error
    return assessment


def write_proved(graph: NodeGraph, path: Path, announce: Announce) -> Conversion:
    announce("Writing")
    with staged(graph, path) as (written, publish):
        announce("Proving what was written")
        obligations = proved(written, path.name).obligations
        publish()
    return Conversion(path, obligations, (f"The proof is of the file as it reads back, {_scope(graph)}.",))


def _scope(graph: NodeGraph) -> str:
    match graph.spec.runtime:
        case None | "own":
            return "in opplanner's arithmetic"
        case "portable":
            return "under the portable contract"
    return "under the given runtime's contract"
