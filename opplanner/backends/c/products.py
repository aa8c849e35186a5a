"""Matrix products and attention as C: a block of rows times a panel of columns, then the fused work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from opplanner.backends.c.instructions import Row, Slot, write_element, write_row
from opplanner.backends.c.kernel import FLAG, Kernel
from opplanner.backends.c.scalars import use_fma
from opplanner.backends.c.syntax import literal
from opplanner.ir import Array, DType
from opplanner.schedule.instructions import Instruction, Op
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.steps import AttentionStep, Epilogue, Extent, MatmulStep
from opplanner.schedule.views import View
from opplanner.shapes import Size, evaluate, evaluate_shape

_BLOCK_ROWS = 96  # a multiple of every tile's height, and few enough to stay in cache
_FLOAT_PANEL, _INTEGER_PANEL = 32, 8
_ROW = "(top + i)"


class _Rows(NamedTuple):
    """The current block of the left operand, each row contiguous."""

    start: str
    pitch: Size


class _Panels(NamedTuple):
    """The right operand as [panels, depth, width], filled up with zeros."""

    pointer: str
    dtype: DType
    depth: Size
    columns: Size
    width: int


def write_matmul(kernel: Kernel, step: MatmulStep) -> None:
    extent, is_shared = step.extent, step.right.is_shared
    panels = _panels(kernel, step.right, extent.k, extent.n) if is_shared else None
    left = step.left
    if is_shared and extent.batch != 1:  # one tall matrix fills the tiles better than many short ones
        left = Matrices(left.view, (), _joined(left), left.columns)
        extent = Extent(1, extent.batch * extent.m, extent.k, extent.n)
    with kernel.loops(*_batches(extent)):
        panels = panels or _panels(kernel, step.right, extent.k, extent.n)
        with _blocks(kernel, extent.m):
            rows = _rows(kernel, left, extent)
            _finish(kernel, rows, panels, extent, step.epilogue, step.result, step.guards_overflow)


def write_attention(kernel: Kernel, step: AttentionStep) -> None:
    extent, dtype = step.extent, step.queries.view.dtype
    with kernel.loops(*_batches(extent)):
        keys = _panels(kernel, step.keys, extent.k, extent.n)
        values = _panels(kernel, step.values, extent.n, step.width)
        pitch = _padded(extent.n, keys.width)
        scores, weights = (
            kernel.scratch(role, dtype, _height(extent) * pitch) for role in ("scores", "weights")
        )
        with _blocks(kernel, extent.m):
            queries = _rows(kernel, step.queries, extent)
            with kernel.loop("left", extent.n, keys.width):
                _multiply(kernel, queries, keys, f"{scores} + left", pitch)
            with kernel.loop("i", "rows"):
                at = kernel.index(0, ("i", pitch), ("j", 1))
                reads = [_slot(kernel, x, extent, "j") for x in step.rows.reads]
                row = Row(lambda: kernel.loop("j", extent.n), "j", extent.n)
                write_row(kernel, _stored(step.rows), [Slot(scores, at), *reads, Slot(weights, at)], row)
            _finish(kernel, _Rows(weights, pitch), values, extent, step.epilogue, step.result, False)


def _joined(matrices: Matrices) -> tuple[tuple[Size, Size], ...]:
    runs = matrices.batch + matrices.rows
    shape, strides = tuple(size for size, _ in runs), tuple(stride for _, stride in runs)
    return View(matrices.view.base, shape, strides).runs()


def _batches(extent: Extent) -> tuple[list[str], tuple[Size, ...]]:
    return (["b"], (extent.batch,)) if extent.batch != 1 else ([], ())


def _height(extent: Extent) -> int:
    return min(extent.m, _BLOCK_ROWS) if isinstance(extent.m, int) else _BLOCK_ROWS


def _padded(columns: Size, width: int) -> Size:
    return (columns + (width - 1)) // width * width


def _rest(kernel: Kernel, total: Size, done: str, most: int) -> str:
    if isinstance(total, int) and (total <= most or total % most == 0):
        return str(min(total, most))
    return f"{kernel.library.use('min', DType.I64)}({kernel.sizes.text(total)} - {done}, {most})"


@contextmanager
def _blocks(kernel: Kernel, rows: Size) -> Iterator[None]:
    with kernel.loop("top", rows, _BLOCK_ROWS):
        kernel.line(f"const int64_t rows = {_rest(kernel, rows, 'top', _BLOCK_ROWS)};")
        yield


def _index(kernel: Kernel, x: Matrices, row: str, column: str) -> str:
    terms = [*kernel.walk("b", x.batch), *kernel.walk(row, x.rows), *kernel.walk(column, x.columns)]
    return kernel.index(x.view.offset, *terms)


def _slot(kernel: Kernel, x: Matrices, extent: Extent, column: str) -> Slot:
    """Of an epilogue, whose rows count through the whole batch."""
    row = _ROW if extent.batch == 1 else f"({kernel.index(0, ('b', extent.m))} + top + i)"
    base = x.view.base
    return Slot(
        kernel.pointer(base), _index(kernel, x, row, column), x.column_stride != 0, base in kernel.outputs
    )


def _stored(epilogue: Epilogue) -> list[Instruction]:
    """Its instructions, and a store to the slot after its reads."""
    dtype = epilogue.instrs[epilogue.result].dtype
    return [*epilogue.instrs, Instruction(Op.STORE, dtype, (epilogue.result,), len(epilogue.reads) + 1)]


def _rows(kernel: Kernel, left: Matrices, extent: Extent) -> _Rows:
    source = kernel.pointer(left.view.base)
    if left.column_stride == 1 and left.row_stride is not None:
        start = kernel.index(left.view.offset, *kernel.walk("b", left.batch), *kernel.walk("top", left.rows))
        return _Rows(source if start == "0" else f"{source} + ({start})", left.row_stride)
    copy = kernel.scratch("block", left.view.dtype, _height(extent) * extent.k)
    with kernel.loop("i", "rows"), kernel.loop("k", extent.k):
        target = kernel.index(0, ("i", extent.k), ("k", 1))
        kernel.line(f"{copy}[{target}] = {source}[{_index(kernel, left, _ROW, 'k')}];")
    return _Rows(copy, extent.k)


def _panels(kernel: Kernel, right: Matrices, depth: Size, columns: Size) -> _Panels:
    """Weights are packed now, and anything else when it is needed."""
    dtype, base = right.view.dtype, right.view.base
    width = _FLOAT_PANEL if dtype.is_float else _INTEGER_PANEL
    if isinstance(columns, int):
        width = min(width, 1 << (columns - 1).bit_length())
    if (matrix := _known(kernel, right)) is not None:
        filled = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % width)])
        packed = filled.reshape(len(filled), -1, width).transpose(1, 0, 2)
        constant = kernel.constants.add(packed, f"{base.node}, in panels of {width} columns")
        return _Panels(kernel.pointer(constant, "panels"), dtype, depth, columns, width)
    panels = kernel.scratch("panels", dtype, depth * _padded(columns, width))
    with kernel.loop("left", columns, width), kernel.loop("k", depth):
        target = f"{panels}[{kernel.index(0, ('left', depth), ('k', width), ('j', 1))}]"
        kernel.line(f"const int64_t columns = {_rest(kernel, columns, 'left', width)};")
        with kernel.loop("j", "columns"):
            kernel.line(f"{target} = {kernel.pointer(base)}[{_index(kernel, right, 'k', '(left + j)')}];")
        if columns % width != 0:
            kernel.line(f"for (int64_t j = columns; j < {width}; j++) {target} = 0;")
    return _Panels(panels, dtype, depth, columns, width)


def _known(kernel: Kernel, x: Matrices) -> Array | None:
    """The one matrix, if it is the same in every run."""
    runs, elements = x.rows + x.columns, kernel.constants.elements(x.view.base)
    is_fixed = all(isinstance(size, int) for run in (*runs, (x.view.offset,)) for size in run)
    if elements is None or not (x.is_shared and is_fixed):
        return None
    shape = evaluate_shape((size for size, _ in runs), {})
    strides = [evaluate(stride, {}) * elements.itemsize for _, stride in runs]
    spread = np.lib.stride_tricks.as_strided(elements[evaluate(x.view.offset, {}) :], shape, strides)
    return spread.reshape(int(np.prod(shape[: len(x.rows)])), -1)


def _panel(kernel: Kernel, panels: _Panels) -> str:
    return f"{panels.pointer} + {kernel.index(0, ('left', panels.depth))}"


def _multiply(kernel: Kernel, rows: _Rows, panels: _Panels, target: str, pitch: Size) -> None:
    if panels.dtype.is_float:
        use_fma(kernel.library)
    function, text = kernel.library.use("multiply", panels.dtype, panels.width), kernel.sizes.text
    operands = f"{rows.start}, {text(rows.pitch)}, {_panel(kernel, panels)}"
    kernel.line(f"{function}(rows, {text(panels.depth)}, {operands}, {target}, {text(pitch)});")


def _finish(
    kernel: Kernel,
    rows: _Rows,
    panels: _Panels,
    extent: Extent,
    epilogue: Epilogue,
    result: Matrices,
    guards_overflow: bool,
) -> None:
    """The product of the current block, with its epilogue."""
    dtype, width = panels.dtype, panels.width
    products = kernel.scratch("products", dtype, _height(extent) * width)
    with kernel.loop("left", panels.columns, width):
        _multiply(kernel, rows, panels, products, width)
        if guards_overflow:
            _flag_large_terms(kernel, rows, panels)
        slots = [_slot(kernel, x, extent, "(left + j)") for x in (*epilogue.reads, result)]
        kernel.line(f"const int64_t columns = {_rest(kernel, panels.columns, 'left', width)};")
        with kernel.loop("i", "rows"), kernel.loop("j", "columns"):
            product = Slot(products, kernel.index(0, ("i", width), ("j", 1)))
            write_element(kernel, _stored(epilogue), [product, *slots])


def _flag_large_terms(kernel: Kernel, rows: _Rows, panels: _Panels) -> None:
    """Wherever the largest terms could add up to an overflow."""
    largest, depth = kernel.library.use("largest", panels.dtype), kernel.sizes.text(panels.depth)
    left = f"{largest}(rows, {depth}, {rows.start}, {kernel.sizes.text(rows.pitch)})"
    right = f"{largest}({depth}, {panels.width}, {_panel(kernel, panels)}, {panels.width})"
    room = f"{literal(panels.dtype.highest, DType.U64)} / {left} / {right}"
    kernel.line(f"{FLAG} |= (uint64_t)({depth}) > {room};")
