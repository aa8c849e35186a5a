"""Runs a plan on a few rows at a time, where that is proved to give the bits of one whole run."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from typing import Any, Protocol

import numpy as np

from opplanner.analysis.dependence import Mixed, Rows, dependence
from opplanner.backends import reference
from opplanner.ir import Array, Check, Role, Var
from opplanner.runtime.inputs import plain, sizes_outside
from opplanner.runtime.interpreting import ieee_mode
from opplanner.runtime.runner import Runner
from opplanner.shapes import Size, evaluate, evaluate_shape
from opplanner.support.errors import Error, GuardError, did_you_mean

CHUNK_BYTES = 32 << 20  # of the largest tensor in a chunk's run
_SIZES_TRIED = 4096

Outcome = dict[str, Array] | Error
Index = tuple[slice, ...]


class Sliced(Protocol):
    """An array, or a tensor in a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, index: Index, /) -> Array: ...
    def __setitem__(self, index: Index, value: Array, /) -> None: ...


class Split:
    """The declared top of `dim` limits a chunk. All else in the domain is asked of the whole input."""

    def __init__(self, plan: Runner, dim: str, inputs: Mapping[str, Sliced], rows: int | None = None) -> None:
        self.plan, self.program, self.dim, self.inputs = plan, plan.program, dim, inputs
        self.sizes = plan.sizes_of(
            {k: np.broadcast_to(np.zeros((), x.dtype), x.shape) for k, x in inputs.items()}
        )
        if dim not in self.sizes:
            raise Error(
                "unknown-name", f"The graph has no size called {dim!r}.", did_you_mean(dim, self.sizes)
            )
        self.total = self.sizes[dim]
        self._top = self.program.bounds.range_of(dim)[1]
        with ieee_mode():
            states = dependence(self.program, plan.assessment.ranges, dim, self.program.vars)
        self._states = dict(zip(self.program.vars, states, strict=True))
        self._refuse_dependence()
        if plan.options.checked:
            if outside := sizes_outside(self.program, self._sizes_with(min(self.total, self._top))):
                raise outside
            for failure in reference.size_failures(self.program, self.sizes):
                raise failure.error()
        self.rows = self._chunk_rows(rows)

    @property
    def outputs(self) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
        """The shape and dtype of each whole output."""
        return {
            k: (evaluate_shape(x.shape, self.sizes), x.dtype.numpy) for k, x in self.program.outputs.items()
        }

    def run(
        self,
        outputs: Mapping[str, Sliced],
        scheduler: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """Fill `outputs`. With the address of a Dask `scheduler`, its workers run the chunks."""
        # Chunks have one size, which is known to be in the domain, so the last may overlap the one before.
        starts = [*range(0, self.total - self.rows, self.rows or 1), self.total - self.rows]
        chunks = map(self._chunk, starts)
        if scheduler is None:
            outcomes = (attempt(self.plan, chunk) for chunk in chunks)
        else:
            from opplanner.runtime.cluster import on_cluster

            outcomes = on_cluster(scheduler, attempt, self.plan, chunks)
        with closing(outcomes):
            for start, outcome in zip(starts, outcomes, strict=True):
                if isinstance(outcome, Error):
                    raise self._in_whole(outcome, start)
                for name, y in outcome.items():
                    for index, piece in self._pieces(self.program.outputs[name], y, start):
                        outputs[name][index] = piece
                if progress:
                    progress(start + self.rows, self.total)

    def _refuse_dependence(self) -> None:
        fix = "Run without --split, or make this node work on each row by itself."
        for node, purpose in self.program.deferred.items():
            raise self._refusal(node, f"only a run can tell {purpose}", "Give sizes and axes as constants.")
        for var in (*self.program.inputs.values(), *self.program.outputs.values()):
            if isinstance(state := self._states[var], Mixed):
                raise self._refusal(state.var.node, f"{state.var.node} {state.reason}", fix)
        # What is proved holds for the whole, too, if the whole lies in the domain.
        tested = self.plan.guards.checks if self.total <= self._top else self.program.checks
        for check in tested if self.plan.options.checked else ():
            if check.role is Role.FACT or not isinstance(check.condition, Var):
                continue
            if isinstance(state := self._states[check.condition], Mixed):
                reason = f"{check.message}, and testing that {state.reason}"
                raise self._refusal(check.node, reason, "State it for each row, or run without --split.")

    def _refusal(self, node: str, reason: str, fix: str) -> GuardError:
        message = f"The inputs cannot be split along {self.dim}: {reason}."
        return GuardError("batch-dependence", message, fix, node, self.plan.assessment.place_of(node))

    def _sizes_with(self, rows: int) -> dict[str, int]:
        return {**self.sizes, self.dim: rows}

    def _chunk_rows(self, asked: int | None) -> int:
        """The nearest number of rows that the domain allows."""
        if not self.total:
            return 0
        if asked is None:
            varying = [var for var, state in self._states.items() if isinstance(state, Rows)]
            one = self._sizes_with(1)
            widest = max(math.prod(evaluate_shape(var.shape, one)) * var.dtype.bits // 8 for var in varying)
            most = min(max(CHUNK_BYTES // max(widest, 1), 1), self._top)
            asked = -(-self.total // -(-self.total // most))
        hi = min(self._top, self.total)
        lo = max(self.program.bounds.range_of(self.dim)[0], 1)
        near = min(max(asked, lo), hi)
        for rows in chain(range(near, lo - 1, -1)[:_SIZES_TRIED], range(near + 1, hi + 1)[:_SIZES_TRIED]):
            if not reference.size_failures(self.program, self._sizes_with(rows)):
                return rows
        return hi

    def _chunk(self, start: int) -> dict[str, Array]:
        def index(var: Var) -> Index:
            state = self._states[var]
            return _along(state.axis, start, self.rows) if isinstance(state, Rows) else ()

        return {name: self.inputs[name][index(var)] for name, var in self.program.inputs.items()}

    def _inner(self, var: Var, state: Rows) -> int:
        """How many neighbours along the axis belong to one row."""
        inner: Size | None = state.inner
        return evaluate(var.shape[state.axis] if inner is None else inner, self._sizes_with(1))

    def _pieces(self, var: Var, y: Array, start: int) -> Iterator[tuple[Index, Array]]:
        state = self._states[var]
        if not isinstance(state, Rows):
            yield from [((), y)] if start == 0 else []
        elif y.size:
            inner = self._inner(var, state)
            run = self.rows * inner
            for lap in range(y.shape[state.axis] // run):
                target = _along(state.axis, (lap * self.total + start) * inner, run)
                yield target, y[_along(state.axis, lap * run, run)]

    def _in_whole(self, error: Error, start: int) -> Error:
        """`error`, which one chunk gave, with its position counted in the whole input."""
        found = re.search(r"^(.*) at position \[([0-9, ]+)\](.*)$", error.message, re.DOTALL)
        var = self._failing_var(error, start) if found else None
        state = self._states.get(var) if var else None
        if found and var and isinstance(state, Rows):
            position = [int(number) for number in found[2].split(",")]
            if state.axis < len(position):
                inner = self._inner(var, state)
                lap, offset = divmod(position[state.axis], self.rows * inner)
                position[state.axis] = (lap * self.total + start) * inner + offset
                row = f"That is row {start + offset // inner} along {self.dim}."
                error.message = f"{found[1]} at position {position}{found[3]} {row}"
        elif self.rows < self.total and (state is None or isinstance(state, Mixed)):
            error.message += f" That is in the chunk of rows {start} to {start + self.rows - 1}."
        return error

    def _failing_var(self, error: Error, start: int) -> Var | None:
        """The tensor in which the error gives a position."""
        if error.node and error.node in self.program.inputs and error.message.startswith("The input "):
            return self.program.inputs[error.node]
        with ieee_mode():
            chunk, sizes = plain(self._chunk(start), self.plan.graph), self._sizes_with(self.rows)
            replay = reference.replay(self.program, chunk, sizes, matmul=self.plan.options.matmul)
        about = next((failure.about for failure in replay.failures if failure.message == error.message), None)
        about = about.condition if isinstance(about, Check) and isinstance(about.condition, Var) else about
        return about if isinstance(about, Var) else None


def attempt(plan: Runner, chunk: Mapping[str, Array]) -> Outcome:
    """A refusal is an outcome like any other: a cluster must neither log nor retry it."""
    try:
        return plan.run(chunk)
    except Error as error:
        return error


def _along(axis: int, start: int, count: int) -> Index:
    return (*[slice(None)] * axis, slice(start, start + count))
