"""Products by weights of four bits, against the same product by weights that NumPy has expanded."""

import numpy as np
import pytest
from testkit.fusion import Sketch, all_guards, assert_same_bits, expected, run
from testkit.matmul import CPUS

from opplanner.backends.native import compile_program
from opplanner.ir import DType, sliced
from opplanner.schedule import Guards, schedule_of


class Weights:
    """Too many to be folded into a constant."""

    def __init__(self, k, n, block, zeros, mask=15):
        rng, blocks = np.random.default_rng(k), -(-k // block)
        self.k, self.mask = k, mask
        self.bytes = rng.integers(0, 256, (n, blocks, block // 2, 1), np.uint8)
        self.scales = rng.standard_normal((n, blocks, 1), np.float32)
        self.scales[:3] = np.float32([0, -0.0, 1e-42])[:, None, None]
        self.zeros = np.float32(zeros) if zeros else rng.uniform(-1, 16, (n, blocks, 1)).astype(np.float32)

    def formed(self, x):
        fields = (x.constant(self.bytes, DType.U8) >> x.constant([0, 4], DType.U8)) & self.mask
        codes = fields.reshape((*self.bytes.shape[:2], 2 * self.bytes.shape[2])).cast(DType.F32)
        weights = (codes - x.constant(self.zeros)) * x.constant(self.scales)
        flat = weights.reshape((codes.shape[0], codes.shape[1] * codes.shape[2]))
        return sliced(flat, 1, 0, self.k).transpose((1, 0))

    def expanded(self, x):
        codes = ((self.bytes >> np.uint8([0, 4])) & self.mask).reshape(*self.bytes.shape[:2], -1)
        weights = (codes.astype(np.float32) - self.zeros) * self.scales
        return x.constant(weights.reshape(len(codes), -1)[:, : self.k].T)


def layer(k, right, *, turned=False):
    sketch = Sketch()
    x = sketch.input("f32", [k, "m"]).transpose((1, 0)) if turned else sketch.input("f32", ["m", k])
    return sketch.program(x @ right(x) + 1)


def forms_weights(program, guards):
    steps = schedule_of(program, guards, special_products=True).steps
    return any(getattr(step, "block_weights", None) for step in steps)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("k", "n", "zeros", "turned"), [(840, 131, 7.3, False), (520, 150, 8, False), (4200, 19, None, True)]
)
def test_same_bits_for_any_number_of_rows(cpu, k, n, zeros, turned):
    weights = Weights(k, n, 32, zeros)
    formed = compile_program(layer(k, weights.formed, turned=turned), Guards(), 2, cpu)
    plain = compile_program(layer(k, weights.expanded, turned=turned), Guards())
    assert len(formed.launches) == 1
    assert not formed.schedule.buffers
    for m in (0, 1, 2, 3, 4, 5, 13, 50):
        x = np.random.default_rng(m).standard_normal((k, m) if turned else (m, k), np.float32)
        assert_same_bits(formed.bind({"m": m})([x])[0], plain.bind({"m": m})([x])[0])


@pytest.mark.parametrize(
    ("k", "block", "mask", "is_formed"),
    [(256, 128, 3, True), (256, 32, 31, False), (252, 32, 15, False), (240, 12, 15, False)],
)
def test_other_forms_match_the_reference(k, block, mask, is_formed):
    program = layer(k, Weights(k, 300, block, 8, mask).formed)
    x = np.random.default_rng(0).standard_normal((2, k), np.float32)
    assert forms_weights(program, Guards()) == is_formed
    got, _ = compile_program(program, Guards()).bind({"m": 2})([x])
    assert_same_bits(got, expected(program, [x], {"m": 2}))


def test_weights_that_are_also_an_output_are_stored():
    sketch, weights = Sketch(), Weights(256, 300, 32, 8)
    x = sketch.input("f32", [1, 256])
    right = weights.formed(x)
    program, arrays = sketch.program(x @ right, right), [np.ones((1, 256), np.float32)]
    assert_same_bits(run(program, arrays)[0], expected(program, arrays))


def test_products_around_a_norm_are_no_attention():
    sketch, first, second = Sketch(), Weights(256, 320, 32, 8), Weights(320, 300, 32, 8)
    x = sketch.input("f32", [1, 256])
    hidden = x @ first.formed(x)
    program = sketch.program((hidden / hidden.max(1)) @ second.formed(x))
    steps = schedule_of(program, Guards(), special_products=True).steps
    assert [bool(getattr(step, "block_weights", None)) for step in steps] == [True, False, True]


def test_a_weight_that_overflows_raises_the_flag():
    weights = Weights(256, 300, 32, 8)
    weights.scales[299, 7] = 3e38
    program = layer(256, weights.formed)
    assert compile_program(program, all_guards(program)).bind({"m": 1})([np.zeros((1, 256), np.float32)])[1]
