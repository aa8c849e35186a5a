"""LSTM, GRU and RNN, with ONNX's layouts and order of gates. Each direction is one loop."""

from typing import Annotated, Any

from pydantic import Field

from opplanner.graph.operator import operator
from opplanner.graph.sampling import Samples, bad, cases, good, integers, reals
from opplanner.ir import Tensor, sliced
from opplanner.ops.recurrent import oracles
from opplanner.ops.recurrent.layer import Direction, Layer, Weights, parts_of, shaped

Hidden = Annotated[int, Field(ge=1)] | None
Clip = Annotated[float, Field(gt=0)] | None


def _samples(gates: int, states: int, *more: Any, **attributes: Any) -> Samples:
    def weights(ways: int) -> list[Any]:
        shapes = (ways, gates * 3, 2), (ways, gates * 3, 3), (ways, gates * 6)
        return [reals(*shape, lo=-0.7, hi=0.7) for shape in shapes]

    x, lengths, first = reals(5, 4, 2), integers(4, lo=1, hi=5), [reals(2, 4, 3, lo=-1, hi=1)] * states
    return cases(
        good(x, *weights(1)[:2]),
        good(x, *weights(1), direction="reverse", batch_first=True, clip=0.75),
        good(x, *weights(2), lengths, *first, *more, direction="bidirectional", **attributes),
        bad("shape-mismatch", x, *weights(2)),
        bad("index-out-of-range", x, *weights(1), [1, 2, 6, 1]),
    )


def _recurred(weights: Weights, h: Tensor) -> Tensor:
    product = h @ weights.recurrence
    return product if weights.bias is None else product + weights.bias


@operator(
    oracle=oracles.rnn, samples=_samples(1, 1, activations=["softsign", "elu"], alphas=[0.5]), results=2
)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    hidden_size: Hidden = None,
    direction: Direction = "forward",
    batch_first: bool = False,
    activations: tuple[str, ...] = (),
    alphas: tuple[float, ...] = (),
    betas: tuple[float, ...] = (),
    clip: Clip = None,
) -> list[Tensor]:
    layer = Layer(1, ("tanh",), hidden_size, direction, batch_first, activations, alphas, betas, clip)

    def cell(weights: Weights, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        return [weights.functions[0](layer.clipped(_recurred(weights, states[0]) + projected))]

    return layer.run(cell, x, w, r, bias, lengths, [h])


@operator(oracle=oracles.gru, samples=_samples(3, 1, linear_before_reset=True), results=2)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    hidden_size: Hidden = None,
    direction: Direction = "forward",
    batch_first: bool = False,
    activations: tuple[str, ...] = (),
    alphas: tuple[float, ...] = (),
    betas: tuple[float, ...] = (),
    clip: Clip = None,
    linear_before_reset: bool = False,
) -> list[Tensor]:
    usual = ("sigmoid", "tanh")
    layer = Layer(3, usual, hidden_size, direction, batch_first, activations, alphas, betas, clip)
    is_average = all(name in ("sigmoid", "hardsigmoid") for name in activations[::2])

    def cell(weights: Weights, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        (f, g), (last,) = weights.functions, states
        size = last.shape[1]

        def recurred(h: Tensor, first: int, count: int) -> list[Tensor]:
            matrix, bias = weights.recurrence, weights.bias
            bias = None if bias is None else sliced(bias, 0, first * size, count * size)
            part = weights._replace(recurrence=sliced(matrix, 1, first * size, count * size), bias=bias)
            return parts_of(_recurred(part, h), count, size)

        inputs, past = parts_of(projected, 3, size), recurred(last, 0, 3 if linear_before_reset else 2)
        update, reset = (f(layer.clipped(a + b)) for a, b in zip(inputs[:2], past, strict=False))
        kept = reset * past[2] if linear_before_reset else recurred(reset * last, 2, 1)[0]
        new = g(layer.clipped(inputs[2] + kept))
        mixed = (1 - update) * new + update * last
        # An average lies between its terms. Rounded, it could creep outwards with every step.
        return [mixed.maximum(new.minimum(last)).minimum(new.maximum(last)) if is_average else mixed]

    return layer.run(cell, x, w, r, bias, lengths, [h])


@operator(oracle=oracles.lstm, samples=_samples(4, 2, reals(2, 9, lo=-1, hi=1), input_forget=True), results=3)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    hidden_size: Hidden = None,
    direction: Direction = "forward",
    batch_first: bool = False,
    activations: tuple[str, ...] = (),
    alphas: tuple[float, ...] = (),
    betas: tuple[float, ...] = (),
    clip: Clip = None,
    input_forget: bool = False,
) -> list[Tensor]:
    usual = ("sigmoid", "tanh", "tanh")
    layer = Layer(4, usual, hidden_size, direction, batch_first, activations, alphas, betas, clip)
    if peepholes is not None:
        size = hidden_size or shaped(r, "r", [None] * 3).shape[2]
        peepholes = shaped(peepholes, "the peepholes", [1 + (direction == "bidirectional"), 3 * size])

    def cell(weights: Weights, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        (f, g, squash), (output, memory) = weights.functions, states
        size = output.shape[1]
        sums = parts_of(_recurred(weights, output) + projected, 4, size)

        def gate(place: int, seen: Tensor) -> Tensor:
            if peepholes is None:
                return f(layer.clipped(sums[place]))
            return f(
                layer.clipped(sums[place] + parts_of(peepholes[weights.direction], 3, size)[place] * seen)
            )

        admitted = gate(0, memory)
        kept = 1 - admitted if input_forget else gate(2, memory)
        memory = kept * memory + admitted * g(layer.clipped(sums[3]))
        return [gate(1, memory) * squash(memory), memory]

    return layer.run(cell, x, w, r, bias, lengths, [h, c])
