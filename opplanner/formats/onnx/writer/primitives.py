"""Writes a node that has no ONNX counterpart from the primitives that define it."""

import math
from collections.abc import Callable, Sequence

from onnx import GraphProto, ValueInfoProto, helper

from opplanner.formats.onnx.writer import integers
from opplanner.formats.onnx.writer.counterparts import takes
from opplanner.formats.onnx.writer.draft import Draft, NotInOpset, element_type
from opplanner.formats.onnx.writer.peer_gaps import NO_WHERE
from opplanner.formats.onnx.writer.sizes import Sizes
from opplanner.ir import DType, Prim, Var
from opplanner.ir.primitives import POINTWISE, SCATTERS
from opplanner.ir.program import needed_for
from opplanner.shapes import Bounds, Shape, Size

_SAME = {
    Prim.ADD: "Add",
    Prim.SUB: "Sub",
    Prim.MUL: "Mul",
    Prim.DIV: "Div",
    Prim.EQ: "Equal",
    Prim.LT: "Less",
    Prim.LE: "LessOrEqual",
    Prim.IS_NAN: "IsNaN",
    Prim.MATMUL: "MatMul",
}
"""Besides these, a pointwise primitive is the ONNX operator of its own name."""

_SCATTER_MAX_OPSET = 18
_REDUCTIONS = {
    Prim.REDUCE_SUM: "ReduceSum",
    Prim.REDUCE_PROD: "ReduceProd",
    Prim.REDUCE_MAX: "ReduceMax",
    Prim.REDUCE_MIN: "ReduceMin",
}


class Primitives:
    """A definition may reach behind its node's inputs, as a gradient does. What has no name is recomputed."""

    def __init__(self, draft: Draft, bounds: Bounds) -> None:
        self.draft, self.sizes = draft, Sizes(draft, bounds)
        self.needs_f64 = False  # whether the node in hand has such a result
        self.results: dict[Var, list[str]] = {}  # of each region
        self._names: dict[Var, str] = {}

    def note(self, name: str, var: Var) -> None:
        """The file has this value from here on."""
        self._names.setdefault(var, name)
        self.sizes.note(name, var.shape)

    def rename(self, var: Var, name: str) -> bool:
        """Unless the value is a size too, which later nodes may share under its present name."""
        if var.prim is not Prim.SIZES:
            self._names[var] = name
        return var.prim is not Prim.SIZES

    def name_of(self, var: Var) -> str:
        pending = [var]
        while pending:
            if (x := pending[-1]) in self._names:
                pending.pop()
            elif missing := [a for a in self._operands(x) if a not in self._names]:
                pending += reversed(missing)
            else:
                self._names[x] = self._write(x, [self._names[a] for a in self._operands(x)])
        return self._names[var]

    def _operands(self, var: Var) -> list[Var]:
        """ONNX broadcasts by itself, so long as one operand has the whole shape."""
        if var.prim is Prim.REGION:
            return _read_from_outside(var)
        if var.prim not in POINTWISE or len(var.operands) < 2:
            return list(var.operands)
        bare = [_unbroadcast(x) for x in var.operands]
        return bare if any(x.shape == var.shape for x in bare) else [var.operands[0], *bare[1:]]

    def _write(self, var: Var, operands: list[str]) -> str:
        out, prim = self.draft, var.prim
        if prim in integers.RULES and var.dtype.is_integer:
            return integers.RULES[prim](out, var, *operands)
        if prim in _RULES:
            return _RULES[prim](self, var, *operands)
        if prim not in (*POINTWISE, *_SAME, *_REDUCTIONS):
            raise NotInOpset(f"counterpart to its step {prim}")
        op_type = _SAME.get(prim) or _REDUCTIONS.get(prim) or prim.value.title()
        if not takes(op_type, out.opset, [x.dtype for x in var.operands]):
            raise NotInOpset(f"{op_type} of {var.operands[-1].dtype}")
        return out.step(op_type, *operands, **({"axes": [var.axis]} if prim in _REDUCTIONS else {}))

    def subgraph(self, inputs: Sequence[Var | None], outputs: Sequence[Var | None]) -> GraphProto:
        """None stands for a loop's condition where nothing reads it, or nothing changes it."""
        draft, outer = self.draft, (self.draft.nodes, self._names, self.sizes)
        draft.nodes, self._names, self.sizes = [], dict(self._names), self.sizes.copy()
        formals = [draft.names.fresh(f"{draft.stem}/input") for _ in inputs]
        self._names |= {var: name for var, name in zip(inputs, formals, strict=True) if var}
        results = [draft.step("Identity", self.name_of(var) if var else formals[1]) for var in outputs]
        taken, given = list(map(_declared, formals, inputs)), list(map(_declared, results, outputs))
        graph: GraphProto = helper.make_graph(
            draft.nodes, draft.names.fresh(f"{draft.stem}/body"), taken, given
        )
        draft.nodes, self._names, self.sizes = outer
        return graph

    def reshaped(self, x: str, shape: Shape) -> str:
        literal_zero = {"allowzero": 1} if self.draft.opset >= 14 or 0 in shape else {}
        return self.draft.step("Reshape", x, self.sizes.list_of(shape), **literal_zero)

    def steps(self, count: Size, start: Size = 0, step: int = 1) -> str:
        if step < 0:  # ONNX Runtime turns a Gather by a Range into a Slice, where an end of -1 is the last
            return self.draft.step("Sub", self.sizes.scalar(start), self.steps(count, 0, -step))
        ends = (self.sizes.scalar(size) for size in (start, start + count * step, step))
        return self.draft.step("Range", *ends)


def _unbroadcast(var: Var) -> Var:
    while var.prim is Prim.BROADCAST or (
        var.prim is Prim.RESHAPE
        and var.shape == (1,) * (len(var.shape) - len(var.operands[0].shape)) + var.operands[0].shape
    ):
        var = var.operands[0]
    return var


def _sizes(out: Primitives, var: Var) -> str:
    sizes = out.sizes.list_of(var.array.flat)
    sizes = sizes if len(var.shape) == 1 else out.reshaped(sizes, var.shape)
    return sizes if var.dtype is DType.I64 else out.draft.cast(sizes, var.dtype)


def _slice(out: Primitives, var: Var, x: str) -> str:
    count = var.shape[var.axis]
    if var.step != 1:
        return out.draft.step("Gather", x, out.steps(count, var.start, var.step), axis=var.axis)
    bounds = (out.sizes.one(size) for size in (var.start, var.start + count, var.axis))
    return out.draft.step("Slice", x, *bounds)


def _window(out: Primitives, var: Var, x: str) -> str:
    step, axis, rank = out.draft.step, var.axis, len(var.shape)
    starts = step("Unsqueeze", out.steps(var.shape[axis], step=var.step), axes=[1])
    windows = step("Gather", x, step("Add", starts, out.steps(var.shape[-1], step=var.dilation)), axis=axis)
    return step("Transpose", windows, perm=[*range(axis + 1), *range(axis + 2, rank), axis + 1])


def _gather(out: Primitives, var: Var, x: str, *indices: str) -> str:
    step = out.draft.step
    if len(indices) == 1:
        return step("Gather", x, *indices)
    last = len(var.operands[1].shape)
    return step(
        "GatherND", x, step("Concat", *(step("Unsqueeze", i, axes=[last]) for i in indices), axis=last)
    )


def _squared_deviations(out: Primitives, var: Var, x: str) -> str:
    step = out.draft.step
    deviations = step("Sub", x, step("ReduceMean", x, axes=[var.axis]))
    return step("ReduceSum", step("Mul", deviations, deviations), axes=[var.axis])


def _select(out: Primitives, var: Var, condition: str, a: str, b: str) -> str:
    step, cast = out.draft.step, out.draft.cast
    if var.dtype not in NO_WHERE:
        return step("Where", condition, a, b)
    otherwise = step("Not", condition)
    if var.dtype is DType.BOOL:
        return step("Or", step("And", condition, a), step("And", otherwise, b))
    return step("Add", step("Mul", cast(condition, var.dtype), a), step("Mul", cast(otherwise, var.dtype), b))


def _beside_one(out: Primitives, var: Var, x: str) -> str:
    """expm1 or log1p, to f32's precision: the operand itself where it is tiny, and elsewhere through f64."""
    draft, step, is_single = out.draft, out.draft.step, var.dtype is DType.F32
    wide, one = draft.cast(x, DType.F64) if is_single else x, draft.constant(1, DType.F64)
    y = step("Sub", step("Exp", wide), one) if var.prim is Prim.EXPM1 else step("Log", step("Add", wide, one))
    is_tiny = step("Less", step("Abs", x), draft.constant(2.0**-26, var.dtype))
    return step("Where", is_tiny, x, draft.cast(y, DType.F32) if is_single else y)


def _atan(out: Primitives, var: Var, x: str) -> str:
    """ONNX Runtime has it in f32 alone, which will do for a node that rounds its result to that."""
    draft = out.draft
    if var.dtype is DType.F32 or out.needs_f64:
        return draft.step("Atan", x)
    flat = draft.step("Clip", x, *(draft.constant(end, DType.F64) for end in (-1e30, 1e30)))
    return draft.cast(draft.step("Atan", draft.cast(flat, DType.F32)), DType.F64)


def _argsort(out: Primitives, var: Var, x: str) -> str:
    draft, count = out.draft, out.sizes.one(var.shape[var.axis])
    values, order = (draft.names.fresh(f"{draft.stem}/TopK") for _ in range(2))
    draft.nodes.append(
        draft.node("TopK", order, [x, count], [values, order], {"axis": var.axis, "largest": 0})
    )
    return order


def _scatter(out: Primitives, var: Var, updates: str, positions: str) -> str:
    """Updates from outside the axis go to a spare place after its end."""
    step, constant, size = out.draft.step, out.draft.constant, var.shape[var.axis]
    lowest = -math.inf if var.dtype.is_float else var.dtype.lowest
    reduction, identity = {
        Prim.SCATTER_SUM: ("add", 0),
        Prim.SCATTER_PROD: ("mul", 1),
        Prim.SCATTER_MAX: ("max", lowest),
    }[var.prim]
    if out.draft.opset < _SCATTER_MAX_OPSET and reduction == "max":
        raise NotInOpset(f"ScatterElements with {reduction}")
    spare, shape = out.sizes.scalar(size), (*var.shape[: var.axis], size + 1, *var.shape[var.axis + 1 :])
    positions = step("Where", step("Less", positions, constant(0)), spare, step("Min", positions, spare))
    start = step("Expand", constant(identity, var.dtype), out.sizes.list_of(shape))
    whole = step("ScatterElements", start, positions, updates, axis=var.axis, reduction=reduction)
    return step("Slice", whole, constant([0]), constant([-1]), constant([var.axis]))


def _read_from_outside(region: Var) -> list[Var]:
    """These come before the region, or a loop would compute them in each iteration."""
    around, block = [region.within], region.within
    while block and block.region:
        around.append(block := block.region.within)
    inside = [x for x in needed_for(region.operands) if x.within not in around]
    return [x for var in (region, *inside) for x in var.operands if x.within in around]


def _declared(name: str, var: Var | None) -> ValueInfoProto:
    shape = [size if isinstance(size, int) else None for size in var.shape] if var else []
    return helper.make_tensor_value_info(name, element_type(var.dtype if var else DType.BOOL), shape)


def _region(out: Primitives, var: Var, *_: str) -> str:
    draft, first = out.draft, var.blocks[0]
    if first.count is None:
        op_type, inputs = "If", [first.guard]
        then, otherwise = (out.subgraph([], block.results) for block in var.blocks)
        graphs = {"then_branch": then, "else_branch": otherwise}
    else:
        op_type, inputs = "Loop", [first.count, first.guard, *(state.operands[0] for state in first.states)]
        graphs = {"body": out.subgraph([first.counter, None, *first.states], [first.proceed, *first.results])}
    names = list(map(out.name_of, inputs))
    out.results[var] = [draft.names.fresh(f"{draft.stem}/{op_type}") for _ in first.results]
    draft.nodes.append(draft.node(op_type, out.results[var][0], names, out.results[var], graphs))
    return ""


_RULES: dict[Prim, Callable[..., str]] = {
    Prim.CONSTANT: lambda out, var: out.draft.constant(var.array, None),
    Prim.SIZES: _sizes,
    Prim.IOTA: lambda out, var: out.steps(var.shape[0]),
    Prim.REM: lambda out, _, a, b: out.draft.step("Mod", a, b, fmod=1),
    Prim.CAST: lambda out, var, x: out.draft.cast(x, var.dtype),
    Prim.REDUCE_M2: _squared_deviations,
    Prim.CUMSUM: lambda out, var, x: out.draft.step("CumSum", x, out.draft.constant(var.axis)),
    Prim.RESHAPE: lambda out, var, x: out.reshaped(x, var.shape),
    Prim.TRANSPOSE: lambda out, var, x: out.draft.step("Transpose", x, perm=list(var.perm)),
    Prim.BROADCAST: lambda out, var, x: out.draft.step("Expand", x, out.sizes.list_of(var.shape)),
    Prim.SLICE: _slice,
    Prim.WINDOW: _window,
    Prim.CONCAT: lambda out, var, *parts: out.draft.step("Concat", *parts, axis=var.axis),
    Prim.GATHER: _gather,
    Prim.REGION: _region,
    Prim.RESULT: lambda out, var, _: out.reshaped(out.results[var.operands[0]][var.start], var.shape),
    Prim.SELECT: _select,
    Prim.ATAN: _atan,
    Prim.EXPM1: _beside_one,
    Prim.LOG1P: _beside_one,
    Prim.ARGSORT: _argsort,
    **dict.fromkeys(SCATTERS, _scatter),
}
