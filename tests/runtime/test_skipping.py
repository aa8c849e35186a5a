"""Padded rows and masked keys are left out only where that keeps every bit and every error."""

import numpy as np
import pytest
from testkit.skipping import (
    ADDED,
    BOTH,
    POOL,
    TRIANGLE,
    WIDTH,
    Pair,
    attention,
    check_random_model,
    dense,
    masks,
    model,
    norm,
    values,
)

ENCODER = attention(ADDED, "x", "u") + norm("u", "v") + dense("v", "t") + norm("t", "h")
LAYER = dense("x", "u") + norm("u", "h")
CAUSAL = " y = Identity(h)"


def sample(batch=3, length=40, seed=0):
    rng = np.random.default_rng(seed)
    return values(rng, (batch, length, WIDTH)), masks(rng, batch, length)


def skipped(body, **spec):
    pair, (x, padded) = Pair(model(body), **spec), sample()
    return [pair.skips_rows(x, mask) for mask in padded]


@pytest.mark.parametrize("threads", [1, 2])
def test_an_encoder_computes_only_its_tokens(threads):
    pair = Pair(model(ENCODER + POOL), threads)
    for seed, (batch, length) in enumerate([(1, 5), (3, 40), (3, 40), (2, 150), (9, 17)]):
        x, padded = sample(batch, length, seed)
        for mask in padded:
            choices = pair.run(x, mask)
            assert len(choices) == 2
            assert all((choice.rows == mask.ravel()).all() for choice in choices)
            last = [np.flatnonzero(row)[-1] for row in mask]
            assert (choices[-1].key_ends.reshape(mask.shape) - 1 == np.c_[last]).all()
    assert not pair.run(x, np.ones_like(mask))
    mask[1] = 0
    assert pair.skips_rows(x, mask)


SIGN = (
    "z = Mul(h, weight)  {}  r = Div(one, d)  g = Greater(r, zero)  c = Cast<to=1>(g)  y = ReduceSum(c, a1)"
)
SHIFTED = "l = Pad(weight, before)  m = Slice(l, a0, last, a1)  z = Mul(h, m)  y = ReduceSum(z, a1)"
BY_LENGTH = "n = Cast<to=1>(length)  z = Mul(h, weight)  t = ReduceSum(z, a1)  y = Div(t, n)"
REVERSED = (
    "r = Slice(x, last, near, a1, last)  m = Slice(weight, last, near, a1, last)  d = {} "
    + norm("d", "h")
    + "z = Mul(h, m)  y = ReduceSum(z, a1)"
)
# A model that may skip, and one like it that must not.
NEAR_MISSES = {
    "pooling without the mask": (LAYER + POOL, LAYER + "y = ReduceSum(h, a1)"),
    "mask shifted by one": (LAYER + BY_LENGTH, LAYER + SHIFTED),
    "output for each token": (LAYER + "y = Where(keep, h, zero)", LAYER + "y = Where(keep, h, h)"),
    "mask in the product's kernel": (
        dense() + "y = Where(keep, h, zero)",
        dense() + "y = Where(keep, h, one)",
    ),
    "division that tells the sign": (
        LAYER + SIGN.format("d = Add(z, zero)"),
        LAYER + SIGN.format("d = Sub(z, zero)"),
    ),
    "other rows under the mask": (
        REVERSED.format("MatMul(r, w0)"),
        REVERSED.format("MatMul(x, w0)  g = Where(keep, d, r)").replace("(d, gain", "(g, gain"),
    ),
    "mild mask": (ENCODER + POOL, ENCODER.replace("big", "mild") + POOL),
    # The plain run's ranges do not hold where a 0 stands in: 1 / 0 is infinite, and 0 times that is NaN.
    "zero outside the range": (
        "d = MatMul(x, w0)  e = Sigmoid(d)  f = Add(e, one)  g = ReduceMax(f, a2)  h = Add(f, g)" + POOL,
        "d = MatMul(x, w0)  e = Sigmoid(d)  f = Add(e, one)  g = ReduceMax(f, a2)  h = Div(f, g)" + POOL,
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_skip_and_its_near_miss(name):
    right, wrong = NEAR_MISSES[name]
    assert all(skipped(right))
    assert not any(skipped(wrong))


def test_the_first_token_is_pooled_only_where_it_is_no_padding():
    assert skipped(ENCODER + "y = Gather<axis=1>(h, i0)") == [True, False, False]


def test_the_last_token_is_picked_only_where_it_is_no_padding():
    pick = "n = ReduceSum(column, a1)  j = Sub(n, {})  i = Expand(j, wide)  y = GatherElements<axis=1>(h, i)"
    assert skipped(ENCODER + pick.format("i1"))[:2] == [True, False]
    pair, (x, (mask, *_)) = Pair(model(ENCODER + pick.format("i0"))), sample()
    assert not pair.skips_rows(x, mask)
    mask[0] = 1
    pair.run(x, mask)
    assert pair.outcome[0] == "index-out-of-range"


def test_a_masked_product_keeps_its_negative_zeros():
    assert skipped(dense() + POOL) == [True] * 3
    for masked in ("Mul(h, weight)", "Where(keep, h, n)"):
        assert skipped(dense() + f"n = Neg(zero)  z = {masked}  y = ReduceMin(z, a2)") == [True, False, False]


def test_a_zero_whose_sign_may_change_is_never_returned():
    x, (mask, *_) = sample()
    pair = Pair(model(LAYER + "y = MatMul(open, h)"))
    assert [pair.skips_rows(x, mask) for _ in "12"] == [True, True]
    pair = Pair(model(LAYER + "z = Mul(h, weight)  y = ReduceMin(z, a2)"))
    assert [pair.skips_rows(x, mask) for _ in "12"] == [True, False]  # and the first was done again


SEEN_ROOT = (
    "d = MatMul(x, w0)  g = ReduceSum(d, a2)  e = Sqrt(g)  c = Greater(e, one)  h = Cast<to=1>(c)" + POOL
)
# The root's one test stands after the products.
LATE_TEST = (
    "e = Sqrt(x)  t = ReduceSum(e, a1)  d = MatMul(e, w0)  f = MatMul(d, w1)  g = ReduceMax(f, a2) "
    "z = Where(keep, g, zero)  p = ReduceSum(z, a1)  y = Add(p, t)"
)


@pytest.mark.parametrize(
    ("body", "claims", "code"),
    [
        (SEEN_ROOT, [], "invalid-domain"),
        (LATE_TEST, [], "invalid-domain"),
        (LAYER + POOL, ["h >= -1"], "value-claim"),
    ],
    ids=["hazard", "late test", "claim"],
)
def test_an_open_guard_still_sees_padded_positions(body, claims, code):
    pair, (x, (mask, *_)) = Pair(model(body), require=claims), sample()
    x[mask == 1] = 0
    pair.run(x, mask)
    assert pair.outcome[0] == code


def test_the_domain_is_tested_under_the_padding():
    pair, (x, (mask, *_)) = Pair(model(ENCODER + POOL), assume=["sum(mask, axis=1) >= 1"]), sample()
    for name, place, value in [("x", (0, -1, 0), np.nan), ("mask", (0, 0), 2), ("mask", 1, 0)]:
        inputs = {"x": x.copy(), "mask": mask.copy()}
        inputs[name][place] = value
        assert pair.skips_rows(**inputs)
        assert pair.outcome[:2] == ("outside-domain", name)


def test_a_guard_after_the_pooling_allows_a_skip():
    mean = "z = Mul(h, weight)  t = ReduceSum(z, a1)  n = ReduceSum(weight, a1)  y = Div(t, n)"
    pair, (x, (mask, *_)) = Pair(model(LAYER + mean)), sample()
    mask[1] = 0
    assert pair.skips_rows(x, mask)
    assert pair.outcome[0] == "division-by-zero"


def test_an_unchecked_run_skips_nothing():
    assert not any(skipped(LAYER + POOL, checked=False))


def test_a_float_mask_must_hold_only_0_and_1():
    pair, (x, (mask, *_)) = Pair(model(ENCODER + POOL, "float")), sample()
    mask = mask.astype(np.float32)
    assert pair.skips_rows(x, mask)
    mask[0] *= 1e-30
    assert not pair.skips_rows(x, mask)


def test_a_mask_may_mark_the_padding_or_be_the_ids():
    x, (mask, *_) = sample()
    pooling = "p = Equal(column, {})  z = Where(p, zero, h)  y = ReduceSum(z, a1)"
    assert Pair(model(LAYER + pooling.format("i1"))).skips_rows(x, 1 - mask)
    assert Pair(model(LAYER + pooling.format("i0")), ranges={"mask": (0, 9)}).skips_rows(x, mask * 7)


def key_ends(pair, x, mask):
    choices = pair.run(x, mask)
    return choices[-1].key_ends.reshape(mask.shape) if choices else None


def test_causal_attention_leaves_out_later_keys():
    x, padded = sample(2, 150)
    own = np.arange(1, 151)
    assert (key_ends(Pair(model(attention(TRIANGLE) + CAUSAL), 2), x, padded[0]) == own).all()
    pair = Pair(model(attention(BOTH) + CAUSAL))
    for mask in padded:  # a query whose keys are all masked attends to later ones too
        assert (key_ends(pair, x, mask) == np.where(mask, own, 150)).all()
    pair = Pair(model(attention(BOTH, "x", "u") + norm("u", "h") + POOL))
    for mask in padded:
        assert (key_ends(pair, x, mask) == own)[mask == 1].all()


@pytest.mark.parametrize(
    "masking",
    [
        TRIANGLE.replace("seen", "ahead"),
        TRIANGLE.replace("big", "mild"),
        "@a = ReduceMean(@s, a2)  @b = Sub(@s, @a)  @m = Where(seen, @b, big)",
    ],
)
def test_nearly_causal_attention_keeps_its_keys(masking):
    x, (mask, *_) = sample(1, 150)
    assert key_ends(Pair(model(attention(masking) + CAUSAL)), x, mask) is None


def test_a_sum_that_underflows_gets_the_sign_of_the_zeros_left_out():
    """−1e-45 times a weight below a half rounds to −0, and the last key's 0 · 1 makes that +0."""
    body = "t = Transpose<perm=[0, 2, 1]>(x)  s0 = MatMul(x, t)  m = Where(seen, s0, big)  p = Softmax(m) "
    pair, x = Pair(model(body + "y = MatMul(p, x)")), np.full((1, 150, WIDTH), -1e-45, np.float32)
    x[0, -1, 0] = 1
    assert key_ends(pair, x, np.ones((1, 150), np.int64)) is not None
    assert np.signbit(np.frombuffer(pair.outcome, np.float32)[20:22]).tolist() == [False, True]


def test_a_cache_of_keys_moves_the_diagonal():
    body = (
        "both = Concat<axis=1>(x, x)  t = Transpose<perm=[0, 2, 1]>(both)  s0 = MatMul(x, t) "
        "total = Add(length, length)  j = Range(i0, total, i1)  own = Add(q, length) "
        "sees = LessOrEqual(j, own)  m = Where(sees, s0, big)  p = Softmax(m)  y = MatMul(p, both)"
    )
    x, (mask, *_) = sample(2, 70)
    assert (key_ends(Pair(model(body)), x, mask) == np.arange(71, 141)).all()


def test_random_models_keep_their_bits():
    assert {check_random_model(seed) for seed in range(4)} == {True, False}
