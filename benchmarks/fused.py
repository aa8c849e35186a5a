"""Times the fused kernels beside read bandwidth and beside unchecked runs: `python benchmarks/fused.py`."""

import numpy as np
from timing import header, race, row

import opplanner as op
from opplanner import ops

SHAPES = ((2048, 384), (16384, 1024))
REDUCTIONS = {
    "sum": ops.sum_all,
    "max": ops.max_all,
    "row mean": lambda x: ops.reduce_mean(x, [1]),
    "column mean": lambda x: ops.reduce_mean(x, [0]),
}
OTHERS = {
    "variance": ops.reduce_variance,
    "softmax": ops.softmax,
    "layer norm": ops.layer_norm,
    "gelu": ops.gelu,
}


def runner(build, x, checked=True):
    graph = op.Graph("case")
    graph.output("y", build(graph.input("x", x.dtype.name, ["rows", x.shape[1]])))
    plan, inputs = op.plan(graph, threads=1, checked=checked), {"x": x}
    return lambda: plan.run(inputs)


def bandwidth(x):
    """The quickest of two plain reads of `x`: NumPy's, and an unchecked integer maximum of our own."""
    words = x.view(np.int32)
    return {"numpy": words.max, "own": runner(ops.max_all, words, checked=False)}


def main():
    header("Kernel, one thread", "Shape", "Checked, ms", "Cost of checks", "GB/s read", "Of read bandwidth")
    for shape in SHAPES:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        for name, build in (REDUCTIONS | OTHERS).items():
            reads = bandwidth(x) if name in REDUCTIONS else {}
            times = race({"on": runner(build, x), "off": runner(build, x, checked=False), **reads}, rounds=16)
            on, fastest_read = times["on"], min((times[side] for side in reads), default=None)
            rates = (f"{x.nbytes / on / 1e9:.0f}", f"{fastest_read / on:.0%}") if fastest_read else ("", "")
            row(name, "{}×{}".format(*shape), f"{on * 1e3:.3f}", f"{on / times['off'] - 1:+.0%}", *rates)
    (tiny,) = race({"tiny": runner(ops.softmax, np.ones((2, 8), np.float32))}).values()
    print(f"\nA checked 2×8 softmax runs in {tiny * 1e6:.1f} µs.")


if __name__ == "__main__":
    main()
