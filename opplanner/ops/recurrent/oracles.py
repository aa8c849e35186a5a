"""The recurrent operators in NumPy, one sequence and one step at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opplanner.ir import Array
from opplanner.ops.recurrent.layer import with_parameters

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "affine": lambda a, b, x: a * x + b,
    "leakyrelu": lambda a, x: np.where(x < 0, a * x, x),
    "thresholdedrelu": lambda a, x: x * (x > a),
    "scaledtanh": lambda a, b, x: a * np.tanh(b * x),
    "hardsigmoid": lambda a, b, x: np.clip(a * x + b, 0, 1),
    "elu": lambda a, x: np.where(x < 0, a * np.expm1(np.minimum(x, 0)), x),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "softplus": lambda x: np.logaddexp(0, x),
}


def _layer(
    cell: Callable[..., Sequence[Array]],
    usual: Sequence[str],
    operands: Sequence[Any],
    initial: Sequence[Array | None],
    given: dict[str, Any],
) -> list[Array]:
    x, w, r, bias, lengths = operands
    turned = partial(np.swapaxes, axis1=0, axis2=int(given["batch_first"]))
    x, (ways, _, hidden) = turned(x), r.shape
    names = with_parameters(given["activations"] or [*usual] * ways, given["alphas"], given["betas"])
    functions = [partial(_FUNCTIONS[name], *parameters) for name, parameters in names]
    limit = np.inf if given["clip"] is None else given["clip"]
    biases = np.zeros((ways, 2, w.shape[1])) if bias is None else bias.reshape(ways, 2, -1)
    states = [np.zeros((ways, x.shape[1], hidden)) if s is None else turned(s).copy() for s in initial]
    y = np.zeros((len(x), ways, x.shape[1], hidden))
    for way, row in np.ndindex(ways, x.shape[1]):
        order = range(len(x) if lengths is None else lengths[row])
        own = functions[way * len(usual) :]
        for t in reversed(order) if way or given["direction"] == "reverse" else order:
            terms = w[way] @ x[t, row] + biases[way, 0], r[way], biases[way, 1]
            after = cell(
                way, own, lambda z: np.clip(z, -limit, limit), *terms, *(s[way, row] for s in states)
            )
            for state, value in zip(states, after, strict=True):
                state[way, row] = value
            y[t, way, row] = after[0]
    return [np.moveaxis(y, 2, 0) if given["batch_first"] else y, *map(turned, states)]


def rnn(*operands: Any, **given: Any) -> list[Array]:
    def cell(_: int, fs: Any, clip: Any, xw: Array, r: Array, b: Array, h: Array) -> list[Array]:
        return [fs[0](clip(xw + r @ h + b))]

    return _layer(cell, ["tanh"], operands[:5], operands[5:], given)


def gru(*operands: Any, **given: Any) -> list[Array]:
    def cell(_: int, fs: Any, clip: Any, xw: Array, r: Array, b: Array, h: Array) -> list[Array]:
        (xz, xr, xh), (rz, rr, rh), (bz, br, bh) = (np.split(part, 3) for part in (xw, r, b))
        z, reset = fs[0](clip(xz + rz @ h + bz)), fs[0](clip(xr + rr @ h + br))
        past = reset * (rh @ h + bh) if given["linear_before_reset"] else rh @ (reset * h) + bh
        return [(1 - z) * fs[1](clip(xh + past)) + z * h]

    return _layer(cell, ["sigmoid", "tanh"], operands[:5], operands[5:], given)


def lstm(*operands: Any, **given: Any) -> list[Array]:
    def cell(way: int, fs: Any, clip: Any, xw: Array, r: Array, b: Array, h: Array, c: Array) -> list[Array]:
        i, o, f, g = np.split(xw + r @ h + b, 4)
        pi, po, pf = (0, 0, 0) if operands[7] is None else np.split(operands[7][way], 3)
        i = fs[0](clip(i + pi * c))
        c = (1 - i if given["input_forget"] else fs[0](clip(f + pf * c))) * c + i * fs[1](clip(g))
        return [fs[0](clip(o + po * c)) * fs[2](c), c]

    return _layer(cell, ["sigmoid", "tanh", "tanh"], operands[:5], operands[5:7], given)
