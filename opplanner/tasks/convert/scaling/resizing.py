"""`resize` in fixed point: along each axis, a few gathers with constant weights."""

from functools import partial, reduce
from typing import Any

import numpy as np

from opplanner import ops
from opplanner.graph.builder import GraphBuilder
from opplanner.ir import Array
from opplanner.planner.programs import constant_value, program_of
from opplanner.shapes import Shape
from opplanner.tasks.convert.scaling.arithmetic import add, laid_out, multiply
from opplanner.tasks.convert.scaling.draft import Draft
from opplanner.tasks.convert.scaling.values import Fixed, Operand, Real

_WEIGHT_ERROR = 1e-12  # of the contract


def resized(
    draft: Draft, x: Operand, shape: Shape, scales: Array | None, axes: list[int] | None, **attributes: Any
) -> Fixed:
    """To `shape`. The `scales` are those of the node, if it has any."""
    if attributes["coordinates"] == "tf_crop_and_resize" or attributes["aspect"] != "stretch":
        raise draft.unsupported("A resize that crops or keeps the aspect ratio")
    y = draft.within(x)
    for place, axis in enumerate(range(len(shape)) if axes is None else axes):
        old, new, scale = x.shape[axis], shape[axis], None if scales is None else scales[place : place + 1]
        if old == new if scale is None else scale == 1:
            continue
        if not (isinstance(old, int) and isinstance(new, int) and old and new):
            raise draft.unsupported("A resize along a named size")
        weights = _weights(old, new, scale, attributes)
        taps = np.argsort(weights == 0, 1, stable=True)[:, : max(np.count_nonzero(weights, 1).max(), 1)]
        terms = [laid_out(draft, ops.gather, y, tap.tolist(), axis=axis) for tap in taps.T]
        if attributes["mode"] != "nearest":
            along = [-1] + [1] * (len(shape) - 1 - axis % len(shape))
            factors = np.take_along_axis(weights, taps, 1).T
            terms = [
                multiply(draft, term, Real(f"{draft.owner}/weight", factor.reshape(along), _WEIGHT_ERROR))
                for term, factor in zip(terms, factors, strict=True)
            ]
        y = reduce(partial(add, draft), terms)
    return y


def _weights(old: int, new: int, scale: Array | None, attributes: dict[str, Any]) -> Array:
    """[new, old]: what the operator itself makes of an identity matrix."""
    graph = GraphBuilder("weights")
    identity, sizes = graph.constant("identity", np.eye(old), "f64"), [new] if scale is None else None
    factor = None if scale is None else graph.constant("scale", scale)
    graph.output("y", ops.resize(identity, None, factor, sizes, axes=[0], **attributes))
    weights = constant_value(program_of(graph).outputs["y"])
    assert weights is not None
    return weights
