"""Near misses for the linear method: random formulas, with a claim that a real run just breaks."""

import random
from typing import NamedTuple
from unittest import mock

import numpy as np
from testkit.element_ranges import element_ranges

import opplanner as op
from opplanner import ops
from opplanner.analysis.linear import branching
from opplanner.analysis.linear.budget import SECOND, Effort
from opplanner.analysis.ranges import analyze
from opplanner.backends import reference
from opplanner.planner import program_of
from opplanner.planner.obligations import Assessment

SAMPLES = 20


def _weights(rng, *shape):
    return (rng.normal(size=shape) * (rng.random(shape) < 0.8)).astype(np.float32)


def _dense(rng, x, _):
    return x @ _weights(rng, x.shape[-1], x.shape[-1]) + _weights(rng, x.shape[-1])


def _convolved(rng, x, _):
    image = ops.conv(ops.reshape(x, [0, 1, -1]), _weights(rng, 2, 1, 3), _weights(rng, 2), pads=[1, 1])
    pool = (ops.max_pool, ops.average_pool)[rng.integers(2)]
    return ops.reduce_sum(pool(ops.relu(image), kernel=[3], pads=[1, 1]), axes=[1], keepdims=False)


STEPS = [
    *[_dense, lambda rng, x, _: ops.relu(_dense(rng, x, _))] * 3,
    _convolved,
    lambda _, x, y: x + y,
    lambda _, x, y: x - y,
    lambda _, x, y: (x + y) - y - x,
    lambda _, x, y: x * y,
    lambda _, x, y: x * x - y,
    lambda _, x, y: x / (ops.abs(y) + 0.5),
    lambda _, x, y: (x / 3) * 3 - x,
    lambda _, x, y: (x + 1000) - 1000 - x,
    lambda _, x, y: x * 1e-30 * 1e-15 * 1e30 * 1e15 - x,
    lambda _, x, y: ops.maximum(x, y),
    lambda _, x, y: ops.minimum(x, y) - y,
    lambda _, x, y: ops.where(x < y, x, y * 2),
    lambda _, x, y: ops.where(x < 0, x * 0.1, x),
    lambda _, x, y: ops.where(x > 0, x * 3, -x),
    lambda _, x, y: ops.tanh(x) - y,
    lambda _, x, y: ops.sigmoid(x) + ops.sigmoid(-x),
    lambda _, x, y: ops.log(ops.exp(ops.tanh(x))) - ops.tanh(x),
    lambda _, x, y: ops.sqrt(ops.abs(x)) - x,
    lambda _, x, y: ops.sin(x) - x,
    lambda _, x, y: ops.softplus(x) - x,
    lambda _, x, y: ops.floor(x) - x,
    lambda _, x, y: ops.cast(ops.cast(ops.tanh(x) * 9, "i32"), "f32") - y,
    lambda _, x, y: ops.cast(ops.cast(ops.tanh(x), "f16"), "f32") - ops.tanh(x),
    lambda _, x, y: ops.reduce_max(x, axes=[1]) - y,
    lambda _, x, y: x - ops.reduce_min(y, axes=[1]),
    lambda _, x, y: x - ops.reduce_mean(y, axes=[1]),
    lambda _, x, y: ops.cumsum(x, 1) - y,
    lambda _, x, y: x[:, ::-1] - y,
    lambda _, x, y: x - y[:1],
    lambda _, x, y: ops.concat(x[:, 1:], y[:, :1] * 2, axis=1) - y,
    lambda _, x, y: ops.reduce_sum(x * y, axes=[1]) - x,
    lambda _, x, y: ((big := ops.abs(x) * 1e7) + (ops.abs(y) + 1)) - ops.minimum(big, ops.abs(y) * 1e8),
    lambda _, x, y: ops.sqrt(ops.abs(x) + ops.abs(y)) - ops.sqrt(ops.abs(x)),
    lambda _, x, y: ops.maximum(x, y) * y - x * y,
    lambda _, x, y: ops.maximum(x, y)[:, ::-1] - x,
    lambda _, x, y: ops.reduce_max(x, axes=[1]) - y[:, :1] + x * 0,
]


class Outcome(NamedTuple):
    faults: list[str]
    gained: bool  # a claim with room was proved, and intervals leave it open


def fuzz(seed, steps=SECOND // 12):
    rng = np.random.default_rng(seed)
    pick = random.Random(seed).choice
    width, rows = pick([1, 2, 3, 16]), pick([2, "batch"])
    middle = rng.normal(size=width) * pick([0, 1, 30])
    radius = (np.abs(middle) + 1) * pick([1e-6, 1e-3, 0.1, 1])
    lo, hi = (middle - radius).astype(np.float32), (middle + radius).astype(np.float32)
    g = op.Graph()
    values = [g.input("x", "f32", [rows, width], range=(lo, hi))]
    for _ in range(pick([1, 2, 3, 5])):
        values.append(pick(STEPS)(rng, values[-1], pick(values)))
    g.output("y", values[-1])
    keys = {"runtime": pick(["own", "own", "portable"]), "precision": pick([None, None, None, "bf16"])}

    program = program_of(g, **keys)
    shares = np.clip(rng.uniform(-0.3, 1.3, (SAMPLES, 2, width)), 0, 1)
    samples = np.clip((lo + shares * (hi - lo)).astype(np.float32), lo, hi)
    traces = [reference.trace(program.vars, {"x": x}, {"batch": 2}) for x in samples]
    if any(trace.taints or trace.fault for trace in traces):
        return Outcome([], False)
    faults = []
    for var, (least, most) in element_ranges(program, analyze(program), program.vars, steps).items():
        seen = np.stack([trace.values[var] for trace in traces]).astype(float)
        if ((seen < least) | (seen > most)).any():
            faults.append(f"seed {seed}: {var} leaves its ends")

    outputs = np.stack([trace.values[program.outputs["y"]] for trace in traces])
    side, column = pick([1, -1]), pick(range(width))
    text = ("-" if side < 0 else "") + pick(["y", f"y[:, {column}]"])
    reached = side * (outputs if text.endswith("y") else outputs[..., column])
    sample, row = np.unravel_index(reached.argmax(), reached.shape)[:2]
    if pick([False, False, True]):  # an assumption that the extreme input just meets
        keys["assume"] = [
            f"x[:, 0] + x[:, -1] <= {float((samples[sample][:, 0] + samples[sample][:, -1]).max())!r}"
        ]
    top = reached.max()
    if _proves_less(g, text, top, keys, steps):
        faults.append(f"seed {seed}: {text} reaches {top!r} in row {row}, and less is proved")
    roomy = f"{text} <= {float(top) + float(np.ptp(reached)) + 1e-3!r}"
    return Outcome(faults, not _proves(g, roomy, keys, 0) and _proves(g, roomy, keys, steps))


def _first_layer(rng, pick, x):
    """16 inputs to 12 values, through the kinds of layer whose chords are tilted."""
    x = pick([x, x, (x - 0.3) / 0.7])
    scaled = pick([lambda z: z, lambda z: z * _weights(rng, *z.shape[1:]) + 0.1])
    if pick([True, False]):
        z = scaled(x @ _weights(rng, 16, 12) + _weights(rng, 12))
        return pick([ops.relu, ops.relu, ops.abs, lambda z: ops.where(z < 0, z * 0.1, z)])(z)
    image, filters = ops.reshape(x, [0, 1, 4, 4]), _weights(rng, 3, 1, 2, 2)
    z = scaled(ops.conv(image, filters, _weights(rng, 3), pads=[1, 1, 0, 0]))
    pool = pick([ops.max_pool, ops.average_pool])
    return ops.reshape(pool(pick([ops.relu(z), z]), kernel=[2, 2], strides=[2, 2]), [0, 12])


def fuzz_network(seed, steps=SECOND // 5):
    """Has too many inputs to split them. Its near miss comes from a search, so that little slack is left."""
    rng, pick = np.random.default_rng(seed), random.Random(seed).choice
    radius = pick([1e-6, 0.1, 0.5, 1])
    middle = rng.normal(size=16) * pick([0, 0.3])
    lo, hi = (middle - radius).astype(np.float32), (middle + radius).astype(np.float32)
    g = op.Graph()
    y = _first_layer(rng, pick, g.input("x", "f32", ["batch", 16], range=(lo, hi)))
    for _ in range(pick([0, 0, 1, 2])):
        y = pick([ops.relu, ops.relu, ops.relu, ops.tanh])(_dense(rng, y, None) * 0.4)
    g.output("y", y @ _weights(rng, 12, 1))
    keys = {"runtime": pick(["own", "own", "portable"])}

    program, shares = program_of(g, **keys), rng.integers(2, size=(96, 16)) * 1.0
    for _ in range(10):
        x = np.clip((lo + shares * (hi - lo)).astype(np.float32), lo, hi)
        reached = reference.trace(program.vars, {"x": x}, {"batch": len(x)}).values[program.outputs["y"]]
        best = shares[np.argsort(-reached[:, 0])[:8]]
        moves = (rng.random((88, 16)) < 0.12) * rng.normal(size=(88, 16)) * rng.choice([0.2, 9], (88, 1))
        shares = np.concatenate([best, np.clip(best.repeat(11, 0) + moves, 0, 1)])
    top = reached.max()
    faults = [f"network {seed}: y reaches {top!r}, and less is proved"] * _proves_less(
        g, "y", top, keys, steps
    )
    roomy = f"y <= {float(top) + 0.2 * float(np.ptp(reached)) + 1e-3!r}"
    return Outcome(faults, not _proves(g, roomy, keys, 0) and _proves(g, roomy, keys, steps))


def _proves_less(g, text, top, keys, steps):
    with mock.patch.object(branching._Search, "_is_blocked", return_value=False):  # or it stops the proof
        return _proves(g, f"{text} <= {float(np.nextafter(top, np.float32(-np.inf)))!r}", keys, steps)


def _proves(g, claim, keys, steps):
    assessment = Assessment(program_of(g, require=[claim], **keys), {}, Effort(steps))
    return all(o.status == "proved" for o in assessment.obligations if o.kind == "value-claim")
