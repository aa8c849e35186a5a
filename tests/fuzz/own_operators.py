"""Operators such as users write. Each means its oracle, which its definition may only approximate."""

import numpy as np

import opplanner as op
from opplanner import ops

OWN = {}


def _own(provides, oracle, requires=(), axes="pointwise", **how):
    contract = {"equation": "the oracle", "axes": axes, "requires": list(requires), "provides": provides}

    def declare(define):
        OWN[define.__name__] = op.operator(contract=contract, samples=lambda rng: [], oracle=oracle, **how)(
            define
        )
        return OWN[define.__name__]

    return declare


@_own([{"dtypes": "float", "approximate": {"ulp": 1}}], lambda x, factor: x * factor)
def own_gain(x: op.Tensor, factor: float) -> op.Tensor:
    return x * factor


@_own([{"dtypes": "float", "approximate": {"ulp": 2}}], lambda x: x / (1 + abs(x)))
def own_squash(x: op.Tensor) -> op.Tensor:
    return x / (abs(x) + 1)


@_own([{"dtypes": "float", "approximate": {"absolute": 0.25}}], lambda x: np.tanh(x))
def own_hard_tanh(x: op.Tensor) -> op.Tensor:
    return x.maximum(-1).minimum(1)


@_own([{"dtypes": "float", "approximate": {"ulp": 1}}], np.sqrt, [{"that": "x >= 0", "code": "negative"}])
def own_root(x: op.Tensor) -> op.Tensor:
    return x.sqrt()


@_own(
    [{"dtypes": "i64", "approximate": {"absolute": 2}}],
    ops.softmax.oracle,
    axes={"global": "all"},
    scaled="own",
)
def own_softmax(x: op.Tensor, axis: int) -> op.Tensor:
    return ops.softmax(x, axis=axis)


# The contracts below are false, and no proof may rest on them.


@_own([{"dtypes": ["f32", "i64"], "exact": "derived"}], np.tanh, scaled="own")
def own_false_exact(x: op.Tensor) -> op.Tensor:
    return ops.tanh(x)


@_own([{"dtypes": "any", "exact": "derived", "facts": [{"that": "0 <= y <= 1"}]}], lambda x: x + x)
def own_false_fact(x: op.Tensor) -> op.Tensor:
    return x + x


def operator_called(name):
    return OWN.get(name) or getattr(ops, name)
