"""The operators that `grad` makes a backward graph of."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add, or_
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from opplanner.graph.operator import Sample, operator
from opplanner.ir import Array, Builder, Prim, Tensor, Var, builder_of, sliced, var_of
from opplanner.ir.kinks import Kink
from opplanner.ir.primitives import POINTWISE
from opplanner.ir.program import needed_for
from opplanner.ops.differentiation.regions import Seeds, pulled_back
from opplanner.ops.differentiation.rules import FLAT, RULES, Cotangent, Rule, cotangent_dtype
from opplanner.ops.differentiation.torch_rules import TORCH_RULES
from opplanner.shapes import evaluate, show_shape
from opplanner.support.errors import Error

_STOPPED = "(no gradient)"  # the name of a var that the backward pass does not enter


def _variable_samples(rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample([rng.standard_normal((3, 5), np.float32)])
    yield Sample([np.arange(3)], error="type-mismatch")


@operator(oracle=lambda x: x, samples=_variable_samples)
def variable(x: Tensor) -> Tensor:
    """Equal values are shared, constants are folded and views are merged. The result escapes all three."""
    return Tensor(builder_of(x), replace(var_of(x + -0.0), is_constant=False, name=builder_of(x).node))


def _stopped_samples(rng: np.random.Generator) -> Iterator[Sample]:
    """In f16, where `conform` takes no difference quotient, which is not this operator's gradient."""
    yield Sample([rng.standard_normal((3, 5)).astype(np.float16)])
    yield Sample([np.arange(3)], error="type-mismatch")


@operator(oracle=lambda x: x, samples=_stopped_samples)
def stop_gradient(x: Tensor) -> Tensor:
    return Tensor(builder_of(x), replace(var_of(x + -0.0), name=_STOPPED))


def _unrelated(result: Array, cotangent: Array, *wrt: Array, count: int, rules: str) -> list[Array]:
    """Separate inputs do not depend on one another. `conform` tests the gradient of every other operator."""
    return [np.zeros_like(x) for x in wrt]


def _gradient_samples(rng: np.random.Generator) -> Iterator[Sample]:
    result, cotangent = rng.standard_normal((2, 3), np.float32)
    yield Sample([result, cotangent, np.ones((2, 2), np.float32)])
    yield Sample([result, cotangent[1:], result], error="shape-mismatch")
    yield Sample([result, cotangent, np.arange(3)], error="type-mismatch")


@operator(oracle=_unrelated, samples=_gradient_samples, floats="stored", results=lambda given: given["count"])
def gradient(
    result: Tensor,
    cotangent: Tensor,
    *wrt: Tensor,
    count: Annotated[int, Field(ge=1, le=10**6)] = 1,
    rules: Literal["exact", "torch"] = "exact",
) -> list[Tensor]:
    """Each step belongs to `THIS/NODE`, after this node and the one whose derivative it is."""
    if count != len(wrt):
        raise Error(
            "bad-attribute", f"count is {count}, and wrt has {len(wrt)}.", f"Set count to {len(wrt)}."
        )
    if cotangent.dtype is not result.dtype or not all(x.dtype.is_float for x in wrt):
        message = "A gradient takes floats, and a cotangent of the result's dtype."
        raise Error("type-mismatch", message, "Cast them.")
    message = f"The cotangent must be {show_shape(result.shape)}, and is {show_shape(cotangent.shape)}"
    for given, wanted in zip((cotangent.rank, *cotangent.shape), (result.rank, *result.shape), strict=True):
        builder_of(result).require_equal(given, wanted, message, "Give it that shape.")
    for axis, size in enumerate(result.shape):
        cotangent = sliced(cotangent, axis, 0, size)
    leaves = [_leaf(x) for x in wrt]
    seeds = [(var_of(result), cotangent.cast(cotangent_dtype(result.dtype)))]
    found = _backward(builder_of(result), rules == "torch", seeds, set(leaves))
    return [
        found[leaf].cast(x.dtype) if leaf in found else x.constant(0).broadcast(x.shape)
        for x, leaf in zip(wrt, leaves, strict=True)
    ]


def _leaf(x: Tensor) -> Var:
    """The input or variable behind `x`, which a precision may have rounded."""
    var = var_of(x)
    while var.prim is Prim.CAST and var.operands[0].dtype.is_float:
        var = var.operands[0]
    if var.name in ("", _STOPPED, *Kink):
        message = "A gradient is taken with respect to inputs of the graph and results of `variable`."
        raise Error("bad-inputs", message, "Let opplanner.grad build the node.")
    return var


def _backward(
    builder: Builder, as_torch: bool, seeds: Seeds, leaves: set[Var], after: int = 0
) -> dict[Var, Tensor]:
    """The vars up to the index `after` are taken as they are: nothing is pulled back through them."""
    program = [var for var in needed_for(var for var, _ in seeds) if var.index > after or var in leaves]
    active = set(leaves)
    for var in program:
        is_flat = var.prim in FLAT or var.name == _STOPPED
        if (var.dtype.is_float or var.blocks) and not is_flat and not active.isdisjoint(var.operands):
            active.add(var)
    pending = defaultdict[Var, list[Cotangent]](list)
    for var, seed in seeds:
        pending[var].append(Cotangent(seed))
    by_region = defaultdict[Var, dict[int, Tensor]](dict)
    found = {}
    stem = builder.node if not after else builder.node.partition("/")[0]
    for var in reversed(program):
        if var not in active or not (var in pending or var in by_region):
            continue
        with builder.at(f"{stem}/{var.node.removeprefix(f'{stem}/') if after else var.node}"):
            if var.blocks:
                for x, share in pulled_back(
                    builder, var, by_region[var], active, partial(_backward, builder, as_torch)
                ):
                    pending[x].append(Cotangent(share))
                continue
            total = _total(pending.pop(var))
            if var in leaves:
                found[var] = total.dense()
            if var.index <= after:
                continue
            if var.prim is Prim.RESULT:
                by_region[var.operands[0]][evaluate(var.start, {})] = total.dense()
                continue
            tensors = [Tensor(builder, x) for x in (var, *var.operands)]
            for place, operand in enumerate(var.operands):
                if operand in active:
                    passed = _pullback(total, place, tensors, TORCH_RULES if as_torch else RULES)
                    # torch hands each operator plain zeros, which it then multiplies: 0 × inf is NaN.
                    is_dense = as_torch and operand.node != var.node
                    pending[operand].append(Cotangent(passed.dense()) if is_dense else passed)
    return found


def _pullback(
    total: Cotangent, place: int, tensors: Sequence[Tensor], rules: Mapping[Prim, Rule]
) -> Cotangent:
    prim = var_of(tensors[0]).prim
    g, live = (total.value, total.live) if prim in POINTWISE else (total.dense(), None)
    share = rules[prim](place, g, *tensors)
    if isinstance(share, Tensor):
        return Cotangent(share, live)
    return share if live is None or share.live is None else Cotangent(share.value, share.live & live)


def _total(shares: Sequence[Cotangent]) -> Cotangent:
    masks = {var_of(share.live): share.live for share in shares if share.live is not None}
    if any(share.live is None for share in shares):
        return Cotangent(reduce(add, (share.dense() for share in shares)))
    terms = (share.value if len(masks) == 1 else share.dense() for share in shares)
    return Cotangent(reduce(add, terms), reduce(or_, masks.values()))
