"""Plants mistakes in front of the public API, and prints whether the judge finds each."""

import json
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
from fuzz.generate import case_for
from fuzz.judge import first_fault

import opplanner as op

_plan, _check = op.plan, op.check


def drops_claims(graph, **spec):
    return _plan(graph, **spec | {"require": None})


def drops_guards(graph, **spec):
    return _plan(graph, **spec, checked=False)


def narrows_sizes(graph, **spec):
    return _plan(graph, **spec | {"dims": dict.fromkeys(spec.get("dims", ()), (1, 1))})


def halves_error_bounds(graph, **spec):
    report = _check(graph, **spec)
    y = report.outputs["y"]
    return replace(report, outputs={"y": replace(y, error_bound=y.error_bound and y.error_bound / 2)})


class OffByOne:
    def __init__(self, graph, **spec):
        self.plan = _plan(graph, **spec)
        self.obligations = self.plan.obligations

    def run(self, inputs):
        y = self.plan.run(inputs)["y"]
        return {"y": np.asarray(y ^ 1) if y.dtype.kind in "iu" else y}


MISTAKES = {
    "lost claim": ("plan", drops_claims),
    "ran outside the domain": ("plan", drops_guards),
    "refused inside the domain": ("plan", narrows_sizes),
    "wrong integers": ("plan", OffByOne),
    "beyond the error bound": ("check", halves_error_bounds),
}


def is_found(kind):
    with mock.patch.object(op, *MISTAKES[kind]):
        faults = (first_fault(case_for(seed)) for seed in range(300))
        return any(fault and fault.kind == kind for fault in faults)


if __name__ == "__main__":
    json.dump({kind: is_found(kind) for kind in MISTAKES}, sys.stdout)
