"""Cuts a program where control flow or a size from data interrupts it. Each piece is scheduled by itself.

Pieces hand values on through homes: vars that stand for memory, which outlives a piece's own buffers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from opplanner.ir import Prim, Program, Var, faults_of
from opplanner.ir.primitives import CONTROL, VIEWS, Block
from opplanner.ir.program import needed_for
from opplanner.schedule.guards import Guards
from opplanner.schedule.schedule import Schedule, faults_beside_outputs, schedule_of

_Moves: TypeAlias = list[tuple[Var, Var]]  # a value, and the home to write it to


@dataclass(frozen=True, eq=False)
class Piece:
    """Straight-line code."""

    program: Program
    guards: Guards
    schedule: Schedule
    inputs: tuple[Var, ...]  # as the schedule knows them
    reads: tuple[Var, ...]  # the home of each input
    writes: tuple[Var, ...]  # the home of each result


@dataclass(frozen=True, eq=False)
class Branch:
    condition: Var
    then: Sequence[Part]
    otherwise: Sequence[Part]


@dataclass(frozen=True, eq=False)
class Repeat:
    """Runs `body` while `counter`, from 0, is below `count` and `going` holds."""

    counter: Var
    count: Var
    going: Var
    body: Sequence[Part]
    copies: _Moves  # after each iteration
    rows: _Moves  # after each iteration, to the row that the counter gives


@dataclass(frozen=True, eq=False)
class Measure:
    """What follows needs the named size that `home` holds."""

    name: str
    home: Var


@dataclass(frozen=True, eq=False)
class Return:
    homes: tuple[Var, ...]


Part: TypeAlias = Piece | Branch | Repeat | Measure | Return


def has_parts(program: Program) -> bool:
    return bool(program.data_sizes) or any(var.blocks for var in program.vars)


def parts_of(program: Program, guards: Guards, *, special_products: bool = False) -> list[Part]:
    return _Cutter(program, guards, special_products).parts()


def pieces_in(parts: Sequence[Part]) -> Iterator[Piece]:
    for part in parts:
        match part:
            case Piece():
                yield part
            case Branch():
                yield from pieces_in([*part.then, *part.otherwise])
            case Repeat():
                yield from pieces_in(part.body)


class _Cutter:
    """Works backwards, so that each piece knows which of its values later ones read."""

    def __init__(self, program: Program, guards: Guards, special_products: bool) -> None:
        self._program, self._guards, self._special_products = program, guards, special_products
        self._names = {var: name for name, var in program.data_sizes.items()}
        hazards = guards.hazards | (faults_beside_outputs(program) if guards.ranges else set())
        conditions = [check.condition for check in guards.checks if isinstance(check.condition, Var)]
        order = needed_for([*program.outputs.values(), *self._names, *hazards, *conditions])
        self._hazards = hazards | {var for var in order if var.within and faults_of(var)}
        self._levels: dict[Block | None, list[Var]] = defaultdict(list)
        for var in order:
            self._levels[var.within].append(var)
        self._read: set[Var] = set()
        self._homes: dict[Var, Var] = {}  # of a loop's last states, which stay where they are
        for var in order:
            if var.prim is Prim.RESULT and isinstance(place := var.start, int):
                states = var.operands[0].blocks[0].states
                self._homes[var] = states[place] if place < len(states) else var

    def parts(self) -> list[Part]:
        moves = [(var, replace(var)) for var in self._program.outputs.values()]
        return [*self._sequence(None, moves), Return(tuple(home for _, home in moves))]

    def _sequence(self, block: Block | None, moves: _Moves) -> list[Part]:
        """The vars of `block`, and then `moves`."""
        parts: list[Part] = []
        members: set[Var] = set()
        is_last = block is None
        for var in reversed(self._levels[block]):
            if var.blocks or var in self._names:
                parts += self._piece(members, moves, is_last=is_last)
                members, is_last = set(), False
                part, moves = self._region(var) if var.blocks else self._measure(var)
                parts.append(part)
            members.add(var)
        parts += self._piece(members, moves, is_first=block is None, is_last=is_last)
        return parts[::-1]

    def _measure(self, var: Var) -> tuple[Part, _Moves]:
        home = replace(var)
        return Measure(self._names[var], home), [(var, home)]

    def _region(self, region: Var) -> tuple[Part, _Moves]:
        """With what the piece before it must write."""
        first = region.blocks[0]
        results = [x for x in self._homes if x.operands[0] is region and x in self._read]
        going = replace(first.guard)

        def given(block: Block) -> _Moves:
            return [(block.results[x.start], x) for x in results if isinstance(x.start, int)]

        if first.count is None or first.counter is None:
            then, otherwise = (self._sequence(block, given(block)) for block in region.blocks)
            return Branch(going, then, otherwise), [(first.guard, going)]
        count, proceed = replace(first.count), [(first.proceed, going)] if first.proceed else []
        changed = [
            (x, state) for x, state in zip(first.results, first.states, strict=False) if x is not state
        ]
        rows = [(x, home) for x, home in given(first) if self._homes[home] is home]
        buffers = {x: replace(x) for x, _ in (*changed, *rows)}
        body = self._sequence(first, [*buffers.items(), *proceed])
        copies, stacked = ([(buffers[x], home) for x, home in moves] for moves in (changed, rows))
        entry = [(first.guard, going), (first.count, count), *((x.operands[0], x) for x in first.states)]
        return Repeat(first.counter, count, going, body, copies, stacked), entry

    def _piece(
        self, members: set[Var], moves: _Moves, *, is_first: bool = False, is_last: bool = False
    ) -> list[Piece]:
        program, guards = self._program, self._guards
        kept = sorted((x for x in members & self._read if not _has_home(x)), key=lambda var: var.index)
        moves = [*moves, *((var, var) for var in kept)]
        hazards = self._hazards & members
        checks = [
            (check, x) for check in guards.checks if isinstance(x := check.condition, Var) and x in members
        ]
        ranges = guards.ranges if is_first else {}
        roots = [
            *(x for x, _ in moves),
            *hazards,
            *(x for _, x in checks),
            *map(program.inputs.__getitem__, ranges),
        ]
        if not roots:
            return []
        copies, outside = _standalone(roots, members)
        self._read.update(outside)
        outputs = {str(place): copies[var] for place, (var, _) in enumerate(moves)}
        never_nan = {copies[x] for x, _ in moves if not is_last or x in guards.never_nan}
        own = Guards(
            frozenset(map(copies.__getitem__, hazards)),
            tuple(replace(check, condition=copies[x], subject=None) for check, x in checks),
            ranges,
            frozenset(never_nan),
        )
        inputs = {copies[var].name: copies[var] for var in outside}
        alone = Program(tuple(copies.values()), inputs, outputs, {}, program.bounds)
        reads = tuple(self._homes.get(var, var) for var in outside)
        return [
            Piece(
                alone,
                own,
                schedule_of(alone, own, special_products=self._special_products),
                tuple(map(copies.__getitem__, outside)),
                reads,
                tuple(x for _, x in moves),
            )
        ]


def _has_home(var: Var) -> bool:
    return var.prim is Prim.INPUT or var.prim in CONTROL


def _standalone(roots: Sequence[Var], members: set[Var]) -> tuple[dict[Var, Var], list[Var]]:
    """Copies of what `roots` need, in which what is made outside `members` is an input. Then those.

    What costs no memory or is known before the run is made again: so weights are still packed once.
    """
    found, pending, outside = set(roots), list(dict.fromkeys(roots)), set()
    for var in pending:
        is_free = var.is_constant or var.prim in VIEWS or var.prim in (Prim.SIZES, Prim.IOTA)
        if _has_home(var) or not (var in members or is_free):
            outside.add(var)
        else:
            pending += [x for x in dict.fromkeys(var.operands) if x not in found]
            found.update(var.operands)
    copies: dict[Var, Var] = {}
    for var in sorted(found, key=lambda var: var.index):
        if var.prim is Prim.INPUT:
            copies[var] = var
        elif var in outside:
            copies[var] = Var(
                var.index, Prim.INPUT, (), var.dtype, var.shape, var.node, False, name=repr(var)
            )
        else:
            copies[var] = replace(var, operands=tuple(copies[x] for x in var.operands), within=None)
    return copies, [var for var in copies if var in outside]
