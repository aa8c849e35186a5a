"""Seeded programs and graphs give the reference's bits, or its first error, however they are compiled."""

import contextlib

import numpy as np
import pytest
from fuzz.forms import FORMS
from fuzz.generate import case_for
from testkit.c_programs import FAST, SANITIZED, Batch
from testkit.fusion import RandomProgram

import opplanner as op
from opplanner.graph.builder import contents

pytestmark = pytest.mark.tools


@pytest.mark.parametrize(
    ("compiler", "seeds"), [(SANITIZED, range(16)), (FAST, range(16, 24))], ids=["sanitized", "fast"]
)
def test_programs(compiler, seeds, tmp_path):
    batch = Batch(tmp_path)
    for seed in seeds:
        case = RandomProgram(seed)
        cases = [(sizes, case.arrays(sizes, wild)) for sizes in case.sizes for wild in (False, True, True)]
        batch.add_program(f"program{seed}", case.program, cases)
    assert len({bool(trial.error) for trial in batch.trials}) == 2
    batch.check(compiler)


def add_case(batch, seed):
    case = case_for(seed)
    graph, _ = FORMS["builder"](case)
    contents(graph).name = f"graph{seed}"
    # Some specs are refused by `plan` too, and some shapes are known only to a run.
    with contextlib.suppress(op.Error), np.errstate(all="ignore"):
        batch.add_graph(graph, case.trials, **case.spec)


@pytest.mark.parametrize(
    ("compiler", "seeds"), [(SANITIZED, range(30)), (FAST, range(30, 50))], ids=["sanitized", "fast"]
)
def test_graphs(compiler, seeds, tmp_path):
    batch = Batch(tmp_path)
    for seed in seeds:
        add_case(batch, seed)
    assert len({trial.name for trial in batch.trials}) > len(seeds) / 2
    batch.check(compiler)
