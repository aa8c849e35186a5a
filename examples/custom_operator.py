"""An operator of your own: `opplanner conform --operators examples/custom_operator.py`."""

import numpy as np

import opplanner as op

CONTRACT = {
    "equation": "y = x / (softness + |x|)",
    "axes": "pointwise",
    "requires": [{"that": "softness > 0", "code": "bad-attribute"}],
    "provides": [{"dtypes": "f32", "approximate": {"ulp": 2}, "facts": [{"that": "-1 <= y <= 1"}]}],
}


def samples(rng):
    yield op.Sample([rng.standard_normal((3, 40), np.float32)], {"softness": 0.5})
    yield op.Sample([np.ones(2, np.float32)], {"softness": 0}, error="bad-attribute")


@op.operator(contract=CONTRACT, samples=samples, oracle=lambda x, softness: x / (softness + np.abs(x)))
def squash(x: op.Tensor, softness: float = 1.0) -> op.Tensor:
    return x / (abs(x) + softness)
