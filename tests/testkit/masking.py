"""Small sequence models, and a test of the facts behind `ignores` and `causal` against pairs of real runs."""

import numpy as np
from testkit.onnx_models import graph_from

from opplanner.analysis.masking import Influence, Reach
from opplanner.analysis.ranges import analyze
from opplanner.backends import reference
from opplanner.planner import program_of

IGNORES, CAUSAL = "ignores(y, x, mask[:, :, None] == 0)", "causal(y, x, axis=1)"
CONSTANTS = """
    float zero = {0}, float one = {1}, float big = {-1e9}, float mild = {-30}, float ninf = {-inf},
    int64 i0 = {0}, int64 i1 = {1}, int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2},
    int64[1] last = {-1}, int64[1] far = {999}, int64[1] near = {-999}, int64[2] rows = {-1, 2},
    int64[6] before = {0, 1, 0, 0, 0, 0}, int64[6] after = {0, 0, 0, 0, 1, 0},
    float[2, 2] w = {0.5, -1, 0.25, 0.75},
    float[2, 2, 2] taps = {0.5, -0.5, 0.25, 0.5, -0.25, 0.5, 0.5, 0.125}
"""
MASKS = """
    column = Unsqueeze(mask, a2)  keep = Cast<to=9>(column)  weight = Cast<to=1>(column)
    row = Unsqueeze(mask, a1)  keys = Cast<to=9>(row)  open = Cast<to=1>(row)  shut = Sub(one, open)
    shape = Shape(x)  length = Gather(shape, i1)  lengths = Unsqueeze(length, a0)  k = Range(i0, length, i1)
    q = Unsqueeze(k, a1)  seen = LessOrEqual(k, q)  q1 = Add(q, i1)  ahead = LessOrEqual(k, q1)
"""


def sequence_model(body, constants=""):
    """`body` makes y from x [b, s, 2] and the names above."""
    head = f"(float[b, s, 2] x, int64[b, s] mask) => (float y) <{CONSTANTS}{constants}>"
    return graph_from(f"{head.replace('float y', 'y')} {{ {MASKS} {body} }}")


def spec_of(claim, assume=(), x=(-3, 3)):
    ranges = {"x": x, "mask": (0, 1)}
    return {"require": [claim], "assume": list(assume), "ranges": ranges, "dims": {"b": (1, 4), "s": (1, 6)}}


def attention(masking, x="{x}", y="{y}"):
    """`masking` makes {y}m from the scores {y}s."""
    return (
        f"{y}t = Transpose<perm=[0, 2, 1]>({x})  {y}s = MatMul({x}, {y}t)  {masking.replace('@', y)}  "
        f"{y}p = Softmax({y}m)  {y} = MatMul({y}p, {x})"
    )


def compare_runs(graph, spec, pairs, seed=0):
    """Asserts each value's facts. Returns whether the claim is proved, and whether a pair broke it."""
    program = program_of(graph, **spec)
    (claim,) = program.properties
    influence = Influence(program, analyze(program), claim)
    rng, is_broken, compared = np.random.default_rng(seed), False, 0
    for _ in range(50 * pairs):
        sizes = {"b": int(rng.integers(1, 3)), "s": int(rng.integers(1, 7))}
        mask, now = rng.integers(0, 2, (sizes["b"], sizes["s"])), rng.integers(sizes["s"])
        free = (mask == 0 if claim.condition else np.arange(sizes["s"])[None] > now)[..., None]
        x, other = (_values(rng, (*mask.shape, 2), spec["ranges"]["x"]) for _ in "12")
        runs = [
            reference.replay(
                program, {"x": v, "mask": mask}, sizes, watch=(), also=[*influence.reach, *claim.roots]
            )
            for v in (x, np.where(free, other, x))
        ]
        if any(run.failures for run in runs):
            continue
        for var, reach in influence.reach.items():
            if isinstance(reach, Reach):
                a, b = (np.asarray(run.values[var]) for run in runs)
                same = _equal(a, b) & (reach.signs | (np.signbit(a * 1.0) == np.signbit(b * 1.0)) | (a != a))
                for spot in reach.spots:
                    same = same | _covered(influence.positions, spot, a.shape, sizes, claim, mask, now)
                assert same.all(), f"{var} differs outside {reach}"
        a, b = (
            run.values[claim.var][:, : now + 1] if not claim.condition else run.values[claim.var]
            for run in runs
        )
        is_broken |= not _equal(a, b).all()
        if (compared := compared + 1) == pairs:
            break
    assert compared == pairs
    assert not (is_broken and influence.leak is None)
    return influence.leak is None, is_broken


def _values(rng, shape, ends):
    special = rng.choice([0.0, -0.0, 1e-45, -1e-45, *ends], shape)
    return np.where(rng.random(shape) < 0.4, special, rng.uniform(-3, 3, shape)).astype(np.float32)


def _equal(a, b):
    return (a == b) | ((a != a) & (b != b))


def _covered(positions, spot, shape, sizes, claim, mask, now):
    def number(formula):
        return positions.evaluated(formula, shape, sizes)

    index = [np.broadcast_to(number(x), shape) for x in spot.index]
    if not claim.condition:
        return index[0] > now
    inside = np.ones(shape, bool)
    for limit in spot.limits:
        inside = inside & (number(limit) >= 0)
    return inside & (mask[tuple(np.where(inside, i, 0) for i in index[:2])] == 0)
