"""Branches and loops as C, around one routine for each straight piece of a program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from opplanner.backends.c.constants import Constant, WeightFile
from opplanner.backends.c.diagnosis import Errors, first_error
from opplanner.backends.c.routine import Block, Routine, Unit, parameters_of
from opplanner.backends.c.scalars import Statements
from opplanner.backends.c.syntax import commented, wrapped
from opplanner.backends.c.taint import MARK, Handed
from opplanner.ir import Prim, Program, Role, Var
from opplanner.ir.primitives import CONTROL
from opplanner.schedule import Guards, Schedule, schedule_of
from opplanner.schedule.parts import Branch, Part, Piece, Repeat, Return, parts_of, pieces_in
from opplanner.schedule.views import count_of
from opplanner.shapes import Size

_ERROR = Var(0, Prim.INPUT, (), MARK, (), "", False)  # the home of a diagnosis


class _Call(NamedTuple):
    routine: Routine
    homes: dict[str, Var]  # by the routine's parameters


class Script:
    """Has the methods of a `Routine`. It returns at the first piece that is flagged or finds an error."""

    def __init__(
        self,
        unit: Unit,
        name: str,
        parts: Sequence[Part],
        inputs: Mapping[Var, str],
        outputs: Sequence[str],
        call_of: Callable[[Piece, str], _Call],
    ) -> None:
        self.name, self._unit, self._parts = name, unit, parts
        self._calls = {x: call_of(x, f"{name}_part{number}") for number, x in enumerate(pieces_in(parts))}
        self.constants: dict[Constant, None] = {
            constant: None for call in self._calls.values() for constant in call.routine.constants
        }
        last = parts[-1]
        assert isinstance(last, Return)
        made = dict(zip(last.homes, outputs, strict=True)) | {_ERROR: "error"}
        self._parameters, self._names = parameters_of(inputs, made), {**inputs, **made}
        self._blocks: list[Block] = []
        self._passed: dict[Piece, list[str]] = {}

    def workspace(self) -> Size:
        """The homes, and after them room for the largest piece. It is known once `definition` has run."""
        largest: Size = 0
        for call in self._calls.values():
            largest = self._unit.bounds.maximum(largest, call.routine.workspace())
        return sum(block.bytes for block in self._blocks) + largest

    def definition(self, weights: WeightFile) -> tuple[str, list[str]]:
        texts, body = [], Statements(self._unit.library)
        for piece, call in self._calls.items():
            text, self._passed[piece] = call.routine.definition(weights)
            texts.append(text)
        self._write(body, self._parts)
        lines = [*self._unit.carved(self._blocks), *body.lines(), "return 0;"]
        text, names = self._unit.function(f"static int {self.name}", self._parameters, lines)
        return "\n\n".join([*texts, text]), names

    def _home(self, var: Var) -> str:
        if var not in self._names:
            self._blocks.append(Block(f"home{len(self._blocks)}", var.dtype, count_of(var.shape)))
            self._names[var] = self._blocks[-1].name
        return self._names[var]

    def _write(self, body: Statements, parts: Sequence[Part]) -> None:
        for part in parts:
            match part:
                case Piece():
                    routine, homes = self._calls[part]
                    passed = [self._home(homes[x]) if x in homes else x for x in self._passed[part]]
                    passed = ["next" if x == "workspace" else x for x in passed]
                    call = wrapped(f"{routine.name}(", passed, ")", " " * 12)
                    is_diagnosis = _ERROR in homes.values()
                    body.line(f"{call}; if (*error) return 1;" if is_diagnosis else f"if ({call}) return 1;")
                case Branch():
                    with body.block(f"if (*{self._home(part.condition)})"):
                        self._write(body, part.then)
                    with body.block("else"):
                        self._write(body, part.otherwise)
                case Repeat():
                    self._repeat(body, part)

    def _repeat(self, body: Statements, loop: Repeat) -> None:
        counter, count, going = (f"*{self._home(var)}" for var in (loop.counter, loop.count, loop.going))
        body.line(f"/* {commented(loop.counter.node)} */")
        with body.block(f"for ({counter} = 0; {going} && {counter} < {count}; ++{counter})"):
            self._write(body, loop.body)
            for moves, is_row in ((loop.copies, False), (loop.rows, True)):
                for source, target in moves:
                    length = self._unit.sizes.factor(count_of(source.shape))
                    element = f"{self._home(target)}[{f'{counter} * {length} + ' * is_row}i]"
                    body.line(f"for (int64_t i = 0; i < {length}; i++) {element} = {self._home(source)}[i];")


def before_control(program: Program) -> Program:
    """Without outputs, and with only the requirements and assumptions that need no branch or loop."""
    plain: dict[Var, None] = {}
    for var in program.vars:
        if var.prim not in CONTROL and not var.within and all(x in plain for x in var.operands):
            plain[var] = None
    checks = (x for x in program.checks if x.role is not Role.CLAIM and x.condition in plain)
    return replace(program, vars=tuple(plain), outputs={}, escapes=(), checks=tuple(checks))


def computing(
    unit: Unit, program: Program, guards: Guards, inputs: Mapping[Var, str], outputs: Sequence[str]
) -> Script:
    def call_of(piece: Piece, name: str) -> _Call:
        reads = dict(zip(piece.inputs, piece.reads, strict=True))
        return _call(unit, name, piece.schedule, reads, piece.writes, piece.guards.hazards)

    return Script(unit, "compute", parts_of(program, guards), inputs, outputs, call_of)


def diagnosing(
    unit: Unit,
    program: Program,
    guards: Guards,
    open_faults: Collection[Var],
    errors: Errors,
    inputs: Mapping[Var, str],
    outputs: Sequence[str],
) -> Script:
    """The whole run again. A value that one piece keeps for another takes its taint along."""
    needed = (x for x in program.checks if x.role in (Role.REQUIREMENT, Role.CLAIM))
    checks = tuple(x for x in needed if isinstance(x.condition, Var))
    plain = {var for var in program.vars if var.prim not in CONTROL}
    faults = {var.index for var in open_faults}  # a piece holds copies
    taints: dict[Var, Handed] = {}  # by home

    def call_of(piece: Piece, name: str) -> _Call:
        reads = dict(zip(piece.inputs, piece.reads, strict=True))
        arriving = {var: taints[home] for var, home in reads.items() if home in taints}
        reads |= {marks: marks for handed in arriving.values() for marks, _ in handed.values()}
        results = list(zip(piece.schedule.results, piece.writes, strict=True))
        kept = {home: var for var, home in results if home in plain}
        sinks = {str(place): var for place, (var, home) in enumerate(results) if home not in kept}
        own = replace(piece.program, outputs=sinks, checks=piece.guards.checks)
        faulting = {var for var in own.vars if var.index in faults and var.prim is not Prim.INPUT}
        error, leaving = first_error(own, piece.guards, faulting, errors, arriving, list(kept.values()))
        for home, handed in zip(kept, leaving, strict=True):
            taints[home] = {}
            for kind, (marks, possible) in handed.items():
                marks_home = Var(0, Prim.INPUT, (), MARK, home.shape, home.node, False)
                taints[home][kind] = marks_home, possible
                results.append((marks, marks_home))
        results.append((error, _ERROR))
        named = {str(place): var for place, (var, _) in enumerate(results)}
        schedule = schedule_of(replace(own, outputs=named), Guards())
        return _call(unit, name, schedule, reads, [home for _, home in results], is_cold=True)

    return Script(
        unit, "diagnose", parts_of(program, Guards(guards.hazards, checks)), inputs, outputs, call_of
    )


def _call(
    unit: Unit,
    name: str,
    schedule: Schedule,
    reads: Mapping[Var, Var],
    writes: Sequence[Var],
    watched: Collection[Var] = (),
    is_cold: bool = False,
) -> _Call:
    inputs = {var: f"in{place}" for place, var in enumerate(reads)}
    outputs = {f"out{place}": home for place, home in enumerate(writes)}
    routine = Routine(unit, name, schedule, inputs, list(outputs), watched=watched, is_cold=is_cold)
    return _Call(routine, {inputs[var]: home for var, home in reads.items()} | outputs)
