"""A compiled program, and what it becomes at given sizes: its memory, and the table of calls to run."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from operator import call
from typing import NamedTuple

import numpy as np

from opplanner.backends.native.execution.jit import Library
from opplanner.backends.native.execution.memory import Recycler, out_of_memory, require_memory
from opplanner.backends.native.execution.pool import Address, Call, Revision, Table, aligned_bytes
from opplanner.backends.native.kernels import KERNEL_NAME
from opplanner.backends.native.launch import Kernel, Launch
from opplanner.backends.native.look_alikes import form_of
from opplanner.ir import Array, Prim, Var
from opplanner.schedule import Schedule
from opplanner.schedule.memory import bytes_of, has_crept, lay_out
from opplanner.schedule.views import View
from opplanner.shapes import Size, Sym, evaluate, evaluate_shape


@dataclass(frozen=True, eq=False)
class Executable:
    """Holds the code and the constants. Any number of threads may bind it and run it at once."""

    schedule: Schedule
    inputs: Sequence[Var]
    threads: int
    launches: Sequence[Launch]
    libraries: Mapping[Kernel, Library]
    constants: Mapping[Var, Array]
    is_flagged: bool  # by the constants, and so in every run
    recyclers: defaultdict[Var, Recycler] = field(default_factory=lambda: defaultdict(Recycler))
    arenas: list[Array] = field(default_factory=list)  # idle working memory
    # The last binding that was made in full, and the last sizes that were bound.
    latest: deque[tuple[BoundProgram, Mapping[str, int]]] = field(
        default_factory=lambda: deque(maxlen=1), init=False
    )

    def bind(self, sizes: Mapping[str, int]) -> BoundProgram:
        """Generating text binds for each token, so sizes that grew a little revise an earlier binding."""
        whole, before = self.latest[0] if self.latest else (None, {})
        if whole is None or not has_crept(before, sizes):
            whole = bound = BoundProgram(self, sizes)
        elif (revised := whole.revised(sizes)) is None:
            whole = bound = BoundProgram(self, sizes, before)
        else:
            bound = revised
        self.latest.append((whole, dict(sizes)))
        return bound

    @cached_property
    def look_alikes(self) -> list[list[int]]:
        """The places of the launches, by their form."""
        places: dict[Hashable, list[int]] = defaultdict(list)
        for place, launch in enumerate(self.launches):
            places[form_of(launch)].append(place)
        return list(places.values())


class _BoundLaunch(NamedTuple):
    call: Call
    names: Set[str]  # of the sizes that it depends on
    bases: Sequence[Var | None]  # of each argument that is a view of memory
    held: Sequence[Array]  # whose addresses it has


class _NotedSizes(Mapping[str, int]):
    """Notes which are looked at."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self.names: set[str] = set()

    def __getitem__(self, name: str) -> int:
        self.names.add(name)
        return self._sizes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)


class BoundProgram:
    """Maps input arrays to (outputs, flagged). The outputs of a flagged run mean nothing."""

    def __init__(
        self, executable: Executable, sizes: Mapping[str, int], before: Mapping[str, int] | None = None
    ) -> None:
        """What has grown since the sizes `before` gets room to grow further."""
        schedule = executable.schedule
        self._executable, self._sizes = executable, dict(sizes)
        self.layout = lay_out(schedule.buffers, sizes, before)
        # A run's buffers: the working memory, the inputs, the outputs.
        self._addresses = {var: Address(0, at) for var, at in self.layout.offsets.items()}
        for slot, var in enumerate([*executable.inputs, *schedule.outputs], 1):
            self._addresses[var] = Address(slot)
        self._launches = [self._bound(launch, sizes) for launch in executable.launches]
        self.calls = [x.call for x in self._launches if x.call.tasks]
        self._prepare_outputs(sizes, self.calls)
        self._table = Table(self.calls, executable.threads)

    def revised(self, sizes: Mapping[str, int]) -> BoundProgram | None:
        """For other sizes, if every buffer can stay where it is. One launch of each form is bound anew."""
        if not self.layout.holds(sizes):
            return None
        changed = {name for name, size in sizes.items() if self._sizes[name] != size}
        revisions, launches = [], []
        for first, steps in self._steps_by_form:
            if not changed.isdisjoint((old := self._launches[first]).names):
                launches.append(new := self._bound(self._executable.launches[first], sizes))
                if new.call.tasks and (not old.call.tasks or new.bases != old.bases):
                    return None
                revisions.append(
                    Revision(steps, old.call, new.call, [base is not None for base in new.bases])
                )
        result = copy(self)
        del result.calls  # it has only their table
        result._launches = [*self._launches, *launches]
        result._prepare_outputs(sizes, [x.call for x in result._launches])
        result._table = self._table.revised(revisions)
        return result

    @cached_property
    def _steps_by_form(self) -> list[tuple[int, Array]]:
        """The place of the first launch of each form, and the steps of the table that have this form."""
        has_work = np.array([x.call.tasks > 0 for x in self._launches], bool)
        steps = has_work.cumsum() - 1
        return [(places[0], steps[places][has_work[places]]) for places in self._executable.look_alikes]

    def _prepare_outputs(self, sizes: Mapping[str, int], calls: Sequence[Call]) -> None:
        executable, schedule = self._executable, self._executable.schedule
        self._output_makers = [
            executable.recyclers[home].maker(evaluate_shape(var.shape, sizes), var.dtype.numpy)
            for var, home in zip(schedule.results, schedule.outputs, strict=True)
        ]
        scratch = max((x.scratch_bytes for x in calls), default=0) * executable.threads
        require_memory(self.layout.total + scratch + sum(bytes_of(var, sizes) for var in schedule.results))

    def __call__(
        self, inputs: Sequence[Array], buffers: Sequence[Array | None] = ()
    ) -> tuple[list[Array], bool]:
        """`buffers` has, for each output, the memory to write it to, if the caller gives that."""
        arenas = self._executable.arenas
        try:
            arena = arenas.pop()
        except IndexError:
            arena = None
        try:
            if arena is None or len(arena) < self.layout.total:
                del arena
                arena = aligned_bytes(self.layout.total)
            if buffers:
                pairs = zip(buffers, self._output_makers, strict=True)
                outputs = [make() if buffer is None else buffer for buffer, make in pairs]
            else:
                outputs = list(map(call, self._output_makers))
            flagged = self._table.run(arena, *inputs, *outputs)
        except MemoryError:
            raise out_of_memory("The system has no more memory to give for this run.") from None
        arenas.append(arena)
        return outputs, flagged or self._executable.is_flagged

    def _bound(self, launch: Launch, values: Mapping[str, int]) -> _BoundLaunch:
        sizes, libraries = _NotedSizes(values), self._executable.libraries
        held: list[Array] = []

        def word(argument: View | Array | Size | Kernel) -> Address | int:
            if isinstance(argument, Sym):
                return evaluate(argument, sizes)
            if isinstance(argument, np.ndarray):
                held.append(argument)
                return argument.ctypes.data
            if not isinstance(argument, View):
                return argument if isinstance(argument, int) else libraries[argument][KERNEL_NAME]
            base, offset = argument.base, evaluate(argument.offset, sizes) * argument.dtype.bits // 8
            if start := self._addresses.get(base):
                return Address(start.slot, start.offset + offset)
            if base.prim is not Prim.SIZES:
                return self._executable.constants[base].ctypes.data + offset
            held.append(np.array(evaluate_shape(base.array.flat, sizes), object).astype(base.dtype.numpy))
            return held[-1].ctypes.data + offset

        work = launch.work(sizes, self._executable.threads)
        arguments = work.arguments if work.tasks else ()
        words = [x if type(x) is int else word(x) for x in arguments]
        bases = [x.base if isinstance(x, View) and x.base.prim is not Prim.SIZES else None for x in arguments]
        return _BoundLaunch(
            Call(libraries[launch.kernel][KERNEL_NAME], words, *work[1:]), sizes.names, bases, held
        )
