"""Proved error bounds beside the worst error seen, and beside Gappa's bounds where `gappa` is on the path."""

import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from timing import header, row

import opplanner as op

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from testkit.roundoff_formulas import FORMULAS, evaluate, graph_of, worst_seen

SIGNS = {"Add": "+", "Sub": "-", "Mult": "*", "Div": "/"}


class Text(str):
    def __neg__(self):
        return Text(f"(-{self})")


def gappa_bound(formula, ranges):
    """What Gappa proves without hints, or None."""
    body = evaluate(
        formula,
        {name: Text(f"v_{name}") for name in ranges},
        lambda number: Text(float(number).hex()),
        lambda x: Text(f"sqrt({x})"),
        lambda sign, a, b: Text(f"({a} {SIGNS[sign.__name__]} {b})"),
    )
    domain = " /\\ ".join(
        f"v_{name} in [{float(np.float32(lo)).hex()}, {float(np.float32(hi)).hex()}]"
        for name, (lo, hi) in ranges.items()
    )
    script = "@rnd = float<ieee_32, ne>;\n" + "".join(f"v_{name} = rnd(r_{name});\n" for name in ranges)
    script += f"computed rnd= {body};\nreal = {body};\n{{ {domain} -> |computed - real| in ? }}\n"
    said = subprocess.run(["gappa"], input=script, capture_output=True, text=True, check=False).stderr
    found = re.search(r"\{([^,]+), [^}]*\}\]", said)
    return float(found[1]) if found else None


def formulas():
    header("Formula", "Bound", "Bound / seen", "Gappa / seen", "Bound / Gappa", "Seconds")
    ours, theirs = {}, {}
    for name, (formula, ranges) in FORMULAS.items():
        graph, start = graph_of(formula, ranges), time.perf_counter()
        bound = op.check(graph).outputs["out"].error_bound
        seconds, seen = time.perf_counter() - start, worst_seen(formula, ranges, 2_000_000)
        ours[name], beside = bound / seen, ["none", "none"]
        if shutil.which("gappa") and (gappa := gappa_bound(formula, ranges)):
            theirs[name], beside = gappa / seen, [f"{gappa / seen:.3g}", f"{bound / gappa:.3f}"]
        row(name, f"{bound:.3g}", f"{ours[name]:.2f}", *beside, f"{seconds:.2f}")
    row(
        f"geometric mean of all {len(ours)}",
        "",
        f"{statistics.geometric_mean(ours.values()):.2f}",
        "",
        "",
        "",
    )
    if fair := [name for name, ratio in theirs.items() if ratio < 100]:
        means = (f"{statistics.geometric_mean(side[name] for name in fair):.2f}" for side in (ours, theirs))
        row(f"of the {len(fair)} where Gappa is within 100×", "", *means, "", "")


if __name__ == "__main__":
    formulas()
