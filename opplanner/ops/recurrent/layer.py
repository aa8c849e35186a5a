"""What LSTM, GRU and RNN share: directions, layouts, lengths and activations around one loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from opplanner.ir import DType, Tensor, builder_of, concat, flipped, sliced, where
from opplanner.ir.regions import Iteration, scan_rows
from opplanner.ops.activations import softplus
from opplanner.shapes import Size, show_shape
from opplanner.support.errors import Error

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Function: TypeAlias = Callable[[Tensor], Tensor]

# With the defaults of the alpha and the beta that each takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (lambda x: x.maximum(0), ()),
    "tanh": (Tensor.tanh, ()),
    "sigmoid": (Tensor.sigmoid, ()),
    "affine": (lambda x, a, b: x * a + b, (1.0, 0.0)),
    "leakyrelu": (lambda x, a: where(x >= 0, x, x * a), (0.01,)),
    "thresholdedrelu": (lambda x, a: where(x > a, x, 0), (1.0,)),
    "scaledtanh": (lambda x, a, b: (x * b).tanh() * a, (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: (x * a + b).maximum(0).minimum(1), (0.2, 0.5)),
    "elu": (lambda x, a: where(x >= 0, x, (x.minimum(0).exp() - 1) * a), (1.0,)),
    "softsign": (lambda x: x / (abs(x) + 1), ()),
    "softplus": (softplus, ()),
}


class Weights(NamedTuple):
    """Of one direction."""

    direction: int
    recurrence: Tensor  # [hidden, gates · hidden]
    bias: Tensor | None  # that of the recurrence. The input's is added already
    functions: Sequence[Function]


Cell: TypeAlias = Callable[[Weights, Tensor, list[Tensor]], list[Tensor]]
"""The next states, from the projected input of one step and the last states. The first is the output."""


def with_parameters(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[tuple[str, list[float]]]:
    """Each activation uses up the next alpha and the next beta, if it takes them."""
    left = iter(alphas), iter(betas)
    for name in names:
        if name not in ACTIVATIONS:
            raise Error(
                "bad-attribute", f"There is no activation {name!r}.", f"Use {', '.join(ACTIVATIONS)}."
            )
        defaults = ACTIVATIONS[name][1]
        yield name, [next(given, float(np.float32(x))) for given, x in zip(left, defaults, strict=False)]


@dataclass(frozen=True)
class Layer:
    gates: int
    usual: tuple[str, ...]  # the activations of one direction
    hidden_size: int | None
    direction: Direction
    batch_first: bool
    activations: Sequence[str]
    alphas: Sequence[float]
    betas: Sequence[float]
    clip: float | None

    def run(
        self,
        cell: Cell,
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
        initial: Sequence[Tensor | None],
    ) -> list[Tensor]:
        """The output of every step, then the last states."""
        x = self._steps_first(shaped(x, "x", [None] * 3))
        steps, batch, width = x.shape
        reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[self.direction]
        count, hidden = len(reversals), self.hidden_size or shaped(r, "r", [None] * 3).shape[2]
        w = shaped(w, "w", [count, self.gates * hidden, width])
        r = shaped(r, "r", [count, self.gates * hidden, hidden])
        bias = None if bias is None else shaped(bias, "the bias", [count, 2 * self.gates * hidden])
        if lengths is not None:
            if not lengths.dtype.is_integer:
                raise Error("type-mismatch", f"The lengths are {lengths.dtype}.", "Cast them to i64.")
            lengths = shaped(lengths, "the lengths", [batch]).cast(DType.I64).reshape([batch, 1])
        state_shape = [batch, count, hidden] if self.batch_first else [count, batch, hidden]
        states = [
            x.constant(0).broadcast([count, batch, hidden])
            if state is None
            else self._steps_first(shaped(state, "a first state", state_shape))
            for state in initial
        ]
        passes = []
        for way, (is_reversed, functions) in enumerate(zip(reversals, self._functions(count), strict=True)):
            projected, own = x @ w[way].transpose([1, 0]), None
            if bias is not None:
                first, own = parts_of(bias[way], 2, self.gates * hidden)
                projected = projected + first
            step = partial(cell, Weights(way, r[way].transpose([1, 0]), own, functions))
            passes.append(_pass(step, projected, [state[way] for state in states], lengths, is_reversed))
        outputs, *last = zip(*passes, strict=True)
        y = concat([x.reshape([steps, 1, batch, hidden]) for x in outputs], 1)
        ends = (self._steps_first(concat([x.unsqueeze(0) for x in ways], 0)) for ways in last)
        return [y.transpose([2, 0, 1, 3]) if self.batch_first else y, *ends]

    def _steps_first(self, x: Tensor) -> Tensor:
        return x.transpose([1, 0, 2]) if self.batch_first else x

    def _functions(self, directions: int) -> list[list[Function]]:
        names, each = self.activations or self.usual * directions, len(self.usual)
        if len(names) not in (each * directions, 2 * each):
            message = f"There are {len(names)} activations, and {each * directions} are needed."
            raise Error("bad-attribute", message, f"Give {each} for each direction.")
        functions = [
            partial(_activated, ACTIVATIONS[name][0], parameters)
            for name, parameters in with_parameters(names, self.alphas, self.betas)
        ]
        return [list(functions[way * each :][:each]) for way in range(directions)]

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else x.maximum(-self.clip).minimum(self.clip)


def _activated(function: Callable[..., Tensor], parameters: Sequence[float], x: Tensor) -> Tensor:
    return function(x, *parameters)


def _pass(
    step: Callable[[Tensor, list[Tensor]], list[Tensor]],
    projected: Tensor,
    initial: Sequence[Tensor],
    lengths: Tensor | None,
    is_reversed: bool,
) -> list[Tensor]:
    steps = projected.shape[0]
    rows = flipped(projected, 0) if is_reversed else projected

    def body(index: Tensor, states: list[Tensor]) -> Iteration:
        after = step(rows.take(index, 0), states)
        if lengths is None:
            return Iteration(after, after[:1])
        is_inside = (-index + (steps - 1) if is_reversed else index) < lengths
        kept = [where(is_inside, new, old) for new, old in zip(after, states, strict=True)]
        return Iteration(kept, [where(is_inside, after[0], 0)])

    *last, outputs = scan_rows(projected, steps, initial, body)
    return [flipped(outputs, 0) if is_reversed else outputs, *last]


def parts_of(x: Tensor, count: int, size: Size) -> list[Tensor]:
    return [sliced(x, -1, place * size, size) for place in range(count)]


def shaped(x: Tensor, role: str, shape: Sequence[Size | None]) -> Tensor:
    """`x`, which must have these sizes. None stands for any."""
    wanted = show_shape("any" if size is None else size for size in shape)
    message = f"The shape of {role} is {show_shape(x.shape)}, and must be {wanted}"
    builder_of(x).require_equal(x.rank, len(shape), message, "Give it that shape.")
    for axis, size in enumerate(shape):
        if size is not None:
            builder_of(x).require_equal(x.shape[axis], size, message, "Give it that shape.")
            x = sliced(x, axis, 0, size)
    return x
