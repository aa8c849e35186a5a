"""The steps of a schedule. They are plain data with symbolic sizes, and all that a backend has to read."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple, TypeAlias

from opplanner.ir import Prim, Var
from opplanner.numerics.order import MOMENT_TILE, TILE
from opplanner.schedule.block_weights import BlockWeights
from opplanner.schedule.instructions import Instruction, Op
from opplanner.schedule.matmul_layout import Matrices, matrices_of
from opplanner.schedule.views import View, count_of
from opplanner.shapes import Shape, Size

SHARED_HEIGHT = 512
"""Columns at least this tall have room for a state for each lane, so that threads can share a tile."""

FEW_ROWS = 8
"""Up to here, packing a product's right operand costs more than it saves."""


class Kind(StrEnum):
    POINTWISE = auto()
    ROWS = auto()  # whole rows, in several passes: a reduction's result stays in a register for the next pass
    TILES = auto()  # rows so long that threads share them; a merge finishes the reductions
    COLUMNS = auto()  # vectors lie across the reduced axis; a merge finishes the reductions
    SCAN = auto()  # running sums across rows
    SORT = auto()
    SCATTER = auto()
    MATMUL = auto()
    ATTENTION = auto()


@dataclass(frozen=True, eq=False)
class Step:
    """One of the subclasses. It is done before the next one starts."""

    kind: Kind
    vars: tuple[Var, ...]  # what it computes, in program order
    reads: tuple[View, ...]
    writes: tuple[View, ...]  # their bases get memory, which lives until the last step that names it


@dataclass(frozen=True, eq=False)
class Loop(Step):
    """Each of `views` has the axes `outer`, `along`, `inner`, where `along` is reduced or scanned.

    A reduction with a slot leaves the states of its tiles there, as [tiles, fields, results]. A merge folds
    them into the first, which is then the result.
    """

    instrs: tuple[Instruction, ...]
    views: tuple[View, ...]
    outer: Shape
    along: Shape
    inner: Shape
    longest: int  # the most elements along


@dataclass(frozen=True, eq=False)
class OrderingStep(Step):
    """A sort or a scatter. It reads the operands and writes the result, each as [outer, along, inner]."""

    prim: Prim
    guards_overflow: bool  # of integers


def tile_of(prim: Prim | Op) -> int:
    return MOMENT_TILE if prim is Prim.REDUCE_M2 else TILE


def fields_of(prim: Prim | Op) -> int:
    """How many numbers make the state of a tile: M2, mean and count, or just the result."""
    return 3 if prim is Prim.REDUCE_M2 else 1


class Extent(NamedTuple):
    """[batch, m, k] by [batch, k, n]."""

    batch: Size
    m: Size
    k: Size
    n: Size

    @classmethod
    def of(cls, product: Var) -> Extent:
        *batch, m, n = product.shape
        return cls(count_of(tuple(batch)), m, product.operands[0].shape[-1], n)

    def cut(self, view: View) -> Matrices | None:
        """A view with an element for each product, or for each row, if vectors can walk its rows."""
        if count_of(view.shape) != self.batch * self.m * self.n:
            view = View(view.base, (*view.shape, self.n), (*view.strides, 0), view.offset)
        found = matrices_of(view, 1, self.batch * self.m, self.n)
        return None if found is None or found.column_stride is None else found


@dataclass(frozen=True)
class Epilogue:
    """The work fused after a product. Slot 0 is the product, and the other slots are `reads`."""

    instrs: tuple[Instruction, ...]
    reads: tuple[Matrices, ...]
    result: int  # the place of the value to store


@dataclass(frozen=True, eq=False)
class _Product(Step):
    @property
    def product(self) -> Var:
        """The one whose result the epilogue takes."""
        return next(var for var in reversed(self.vars) if var.prim is Prim.MATMUL)


@dataclass(frozen=True, eq=False)
class MatmulStep(_Product):
    """result = epilogue(left · right)."""

    extent: Extent
    left: Matrices
    right: Matrices
    epilogue: Epilogue
    result: Matrices
    guards_overflow: bool  # of integers: a wrapped sum does not show it, so the epilogue cannot test it
    block_weights: BlockWeights | None = None  # what `right` is formed from, if it has no memory
    right_tests: tuple[Instruction, ...] = ()  # of an input that is read in place: a load, and tests of it


@dataclass(frozen=True, eq=False)
class DepthwiseStep(MatmulStep):
    """A matrix times a vector for each channel. The operands' batch is the channels, which lie innermost.

    So they do in the result: the extent is (1, places, taps, channels), with a row for each place.
    """


@dataclass(frozen=True, eq=False)
class ByteStep(MatmulStep):
    """(left − zero) · right in i32, where `left` is bytes, and `right` a plain constant without memory."""

    zero: View | None = None  # one i32


@dataclass(frozen=True, eq=False)
class AttentionStep(_Product):
    """result = epilogue(rows(queries · keys) · values), where `rows` reduces along each row of scores."""

    extent: Extent  # of the scores
    longest: int  # the most scores that a row can have
    width: Size  # of the values
    queries: Matrices
    keys: Matrices
    rows: Epilogue
    values: Matrices
    epilogue: Epilogue
    result: Matrices


ProductStep: TypeAlias = MatmulStep | AttentionStep
