"""Writes a graph as C: what can be proved is, and the rest is guarded as in a plan."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from opplanner.backends import reference
from opplanner.backends.c import Export, export_program, main_source
from opplanner.graph.lowering import size_names
from opplanner.graph.node_graph import NodeGraph, run_time_shape_fix
from opplanner.ir import Program, Var, faults_of
from opplanner.planner.verdicts import Obligation
from opplanner.report.wording import capped, counted
from opplanner.runtime.interpreting import ieee_mode, quick_matmul
from opplanner.runtime.runner import runner_for
from opplanner.search.witnesses.candidates import Candidates
from opplanner.support.atomic import atomic_file
from opplanner.support.errors import Error, GuardError
from opplanner.support.file_errors import file_errors

_TRIED_CASES = 32
_NODES_SHOWN = 4


@dataclass(frozen=True)
class Exported:
    paths: list[Path]
    obligations: tuple[Obligation, ...]


def export_graph(graph: NodeGraph, folder: str | os.PathLike[str], main: bool = False) -> Exported:
    planned = runner_for(graph, backend="reference")  # which refuses a claim that no guard can test
    program, assessment = planned.program, planned.assessment
    for node, purpose in program.deferred.items():
        message = f"Only a run can tell {purpose}, and C code cannot plan again."
        raise Error("run-time-shape", message, run_time_shape_fix(purpose), node, assessment.place_of(node))
    with ieee_mode():
        open_vars = (finding.about for finding in assessment.open_findings if isinstance(finding.about, Var))
        faults, notes = set(filter(faults_of, open_vars)), list(_notes(planned.obligations, program))
        try:
            export = export_program(
                graph.name, program, size_names(graph), planned.guards, faults, notes, quick_matmul
            )
        except Error as error:
            error.place = error.place or assessment.place_of(error.node or "")
            raise
        files: dict[str, Iterable[bytes]] = {".h": [export.header.encode()], ".c": [export.source.encode()]}
        if export.weights:
            files[".weights"] = export.weights.chunks()
        if main:
            files["_main.c"] = [_main_program(export, program).encode()]
    paths = {Path(folder, export.name + suffix): chunks for suffix, chunks in files.items()}
    _write(Path(folder), paths)
    return Exported(list(paths), planned.obligations)


def _notes(obligations: Iterable[Obligation], program: Program) -> Iterator[str]:
    """For the header: what was proved, by kind, and each thing that was not."""
    proved: defaultdict[str, list[Obligation]] = defaultdict(list)
    others: list[Obligation] = []
    for obligation in obligations:
        (proved[obligation.kind] if obligation.status == "proved" else others).append(obligation)
    if program.stated:
        yield from ("", "Required", *(f"  {text}" for text in program.stated))
    yield from ("", "Proved for every input in the domain" + ": nothing" * (not proved))
    for kind, group in proved.items():
        nodes = list(dict.fromkeys(obligation.node for obligation in group))
        yield f"  {kind}: {counted(len(group), 'obligation')}, at {capped(nodes, _NODES_SHOWN)}"
    yield from ("", "Not proved" + ": nothing" * (not others))
    for obligation in others:
        yield f"  {obligation.id}: " + (f"waived ({obligation.waiver})" if obligation.waiver else "guarded")


def _main_program(export: Export, program: Program) -> str:
    """Its stored case is the first seeded input that runs without an error."""
    candidates = Candidates(program)
    choices = sorted(candidates.sizes.small(), key=lambda sizes: [abs(size - 3) for size in sizes.values()])
    for recipe in itertools.islice(candidates.recipes(), _TRIED_CASES):
        for sizes in choices[:2]:
            if (inputs := candidates.build(recipe, sizes)) is not None:
                replay = reference.replay(program, inputs, sizes, matmul=quick_matmul)
                if replay.outputs is not None and not replay.failures:
                    return main_source(export, program, sizes, inputs, replay.outputs)
    message = "The program needs a stored case, and no input that was tried runs without an error."
    raise GuardError("outside-domain", message, "Narrow the domain as `check` suggests, or leave out --main.")


def _write(folder: Path, files: Mapping[Path, Iterable[bytes]]) -> None:
    """No file takes its place until all are written."""
    with file_errors(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as drafts:
        for path, chunks in files.items():
            file = drafts.enter_context(atomic_file(path))
            file.writelines(chunks)
            file.flush()
