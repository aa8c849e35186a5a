"""Runs an executable whose products compute only some rows, and whose attentions use only some keys.

The kernels are the plain ones. Where each row starts, they look up in tables that a run passes as inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.compiler import library_of
from opplanner.backends.native.executable import BoundProgram, Executable
from opplanner.backends.native.launch import Launch, divide_up
from opplanner.backends.native.products.attention import AttentionLaunch
from opplanner.backends.native.products.block_matmul import BlockMatmulLaunch
from opplanner.backends.native.products.byte_matmul import ByteMatmulLaunch
from opplanner.backends.native.products.clearing import Clear, ClearLaunch
from opplanner.backends.native.products.matmul import MatmulLaunch
from opplanner.backends.native.products.packing import LISTED, listed_runs
from opplanner.ir import Array, DType, Prim, Var
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.steps import Epilogue, Extent, ProductStep
from opplanner.schedule.views import View
from opplanner.shapes import evaluate, evaluate_shape

_COUNT_BITS = 6  # a count of rows is rounded up to so many, so that like runs share a table of calls
_KEPT_COUNTS = 32

_Plain: TypeAlias = MatmulLaunch | BlockMatmulLaunch | ByteMatmulLaunch
_Product: TypeAlias = _Plain | AttentionLaunch


@dataclass(frozen=True)
class Choice:
    """What some steps compute in one run. Rows are counted through the whole batch."""

    rows: Array | None = None  # a bool for each; the others are set to 0
    first_keys: Array | None = None  # for each item of an attention's batch, where its keys start
    key_ends: Array | None = None  # and for each row, where they end

    @cached_property
    def computed(self) -> Array:
        assert self.rows is not None
        return np.flatnonzero(self.rows)

    @cached_property
    def listed(self) -> Array:
        """The last row fills the list up. It is then stored more than once, with the same bits."""
        count = len(self.computed)
        unit = 1 << max(count.bit_length() - _COUNT_BITS, 0)
        return np.append(self.computed, self.computed[-1:].repeat(divide_up(count, unit) * unit - count))


_Maker: TypeAlias = Callable[[Choice], Array]


def sparse_steps(executable: Executable) -> list[ProductStep]:
    """Those that can take a `Choice`."""
    return [launch.step for launch in map(_product, executable.launches) if launch]


def _product(launch: Launch) -> _Product | None:
    if isinstance(launch, _Plain):
        step = launch.step
        is_plain = step.right.is_shared and step.extent == Extent.of(step.product)
        return launch if is_plain and not step.right_tests and not step.guards_overflow else None
    return launch if isinstance(launch, AttentionLaunch) else None


class SparseProgram:
    """`groups` gives the steps that take a choice, by their product, and which one each takes.

    All runs must give the same fields of each choice.
    """

    def __init__(
        self, executable: Executable, sizes: Mapping[str, int], groups: Mapping[Var, int], target: Target
    ) -> None:
        self._executable, self._sizes, self._groups, self._target = executable, sizes, groups, target
        self._bound: dict[tuple[int, ...], tuple[BoundProgram, list[tuple[int, _Maker]]]] = {}

    def __call__(self, inputs: Sequence[Array], choices: Sequence[Choice]) -> tuple[list[Array], bool]:
        counts = tuple(len(choices[group].listed) for group in self._counted)
        if (bound := self._bound.get(counts)) is None:
            bound = self._bind(choices)
            self._bound = dict([*self._bound.items(), (counts, bound)][-_KEPT_COUNTS:])
        program, makers = bound
        return program([*inputs, *(make(choices[group]) for group, make in makers)])

    @cached_property
    def _counted(self) -> list[int]:
        """The groups of plain products, whose tasks depend on the count of rows."""
        plain = (x.step for x in self._executable.launches if isinstance(x, _Plain))
        return sorted({self._groups[step.product] for step in plain if step.product in self._groups})

    def _bind(self, choices: Sequence[Choice]) -> tuple[BoundProgram, list[tuple[int, _Maker]]]:
        executable, tables = self._executable, _Tables(self._sizes)
        launches: list[Launch] = []
        libraries = dict(executable.libraries)
        for launch in executable.launches:
            product = _product(launch)
            if product is None or (group := self._groups.get(product.step.product)) is None:
                launches.append(launch)
                continue
            if choices[group].rows is not None:
                launches.append(clear := tables.clearing(product.step, group))
                libraries[clear.kernel] = library_of(clear.kernel, self._target)
            launches.append(tables.choosing(product, group, choices[group]))
        inputs = [*executable.inputs, *(view.base for view in tables.views.values())]
        # A row that is listed twice would read its own result.
        apart = tuple(buffer._replace(over=None) for buffer in executable.schedule.buffers)
        schedule = replace(executable.schedule, buffers=apart)
        sparse = replace(executable, schedule=schedule, inputs=inputs, launches=launches, libraries=libraries)
        return sparse.bind(self._sizes), tables.makers


class _Tables:
    """Changes launches so that they read tables, and notes how a run makes each from its choice."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self.views: dict[Hashable, View] = {}
        self.makers: list[tuple[int, _Maker]] = []

    def clearing(self, step: ProductStep, group: int) -> ClearLaunch:
        result, (batch, m, _, n) = step.result, Extent.of(step.product)
        runs = self._runs(result)

        def left_out(choice: Choice) -> Array:
            assert choice.rows is not None
            starts = _starts(runs)[~choice.rows]
            return np.append(len(starts), starts)

        rows = self._table(group, ("left out", runs), left_out)
        return ClearLaunch(Clear(result.view.dtype.bits), (), result, rows, batch * m, n)

    def choosing(self, launch: _Product, group: int, choice: Choice) -> Launch:
        if isinstance(launch, AttentionLaunch):
            return self._attention(launch, group, choice)
        step, count = launch.step, len(choice.listed)
        left, result = (self._listed(x, group, count) for x in (step.left, step.result))
        epilogue, extent = self._epilogue(step.epilogue, group, count), step.extent._replace(batch=1, m=count)
        listed: Any = replace(step, extent=extent, left=left, epilogue=epilogue, result=result)
        return replace(launch, step=listed)

    def _attention(self, launch: AttentionLaunch, group: int, choice: Choice) -> Launch:
        step = launch.step
        batch, m = evaluate_shape(step.extent[:2], self._sizes)

        def item_starts(choice: Choice) -> Array:
            return np.searchsorted(choice.computed, np.arange(batch + 1) * m)

        def key_ends(choice: Choice) -> Array:
            assert choice.key_ends is not None
            return choice.key_ends if choice.rows is None else choice.key_ends[choice.computed]

        if choice.rows is not None:
            queries, result = (self._listed(x, group, batch * m) for x in (step.queries, step.result))
            rows, epilogue = (self._epilogue(x, group, batch * m) for x in (step.rows, step.epilogue))
            step = replace(step, queries=queries, rows=rows, epilogue=epilogue, result=result)
            launch = replace(launch, step=step, item_starts=self._table(group, ("items", m), item_starts))
        if choice.first_keys is not None:
            launch = replace(
                launch, first_keys=self._table(group, "first", lambda x: np.asarray(x.first_keys))
            )
        if choice.key_ends is not None:
            launch = replace(launch, key_ends=self._table(group, "ends", key_ends))
        return launch

    def _epilogue(self, epilogue: Epilogue, group: int, count: int) -> Epilogue:
        return replace(epilogue, reads=tuple(self._listed(x, group, count) for x in epilogue.reads))

    def _listed(self, matrices: Matrices, group: int, count: int) -> Matrices:
        runs = self._runs(matrices)
        if not any(stride for _, stride in runs):
            return matrices
        table = self._table(group, runs, lambda choice: np.append(LISTED, _starts(runs)[choice.listed]))
        return replace(matrices, batch=(), rows=listed_runs(count, table))

    def _runs(self, matrices: Matrices) -> tuple[tuple[int, int], ...]:
        sizes = self._sizes
        return tuple(
            (evaluate(n, sizes), evaluate(stride, sizes)) for n, stride in matrices.batch + matrices.rows
        )

    def _table(self, group: int, name: Hashable, make: _Maker) -> View:
        if (group, name) not in self.views:
            self.views[group, name] = View.of(Var(0, Prim.INPUT, (), DType.I64, (), "", False))
            self.makers.append((group, make))
        return self.views[group, name]


@lru_cache(maxsize=32)
def _starts(runs: tuple[tuple[int, int], ...]) -> Array:
    """Of each row."""
    starts = np.zeros(1, np.int64)
    for size, stride in runs:
        starts = np.add.outer(starts, np.arange(size) * stride).ravel()
    return starts
