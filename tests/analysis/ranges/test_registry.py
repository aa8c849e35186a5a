"""Lemmas and kinds of fact can be added and left out, and each is argued in the manual."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from testkit.sketch import Sketch
from testkit.soundness import fuzz

from opplanner.analysis.ranges import Ranges, registry
from opplanner.analysis.ranges.facts.balls import Ball
from opplanner.analysis.ranges.facts.channels import Channels
from opplanner.analysis.ranges.facts.justification import Justification
from opplanner.analysis.ranges.facts.size_ends import SizeEnds
from opplanner.analysis.ranges.facts.value_set import Fact, point
from opplanner.analysis.ranges.registry import LEMMAS, Lemma, Stage
from opplanner.ir import DType, Prim, var_of, where
from opplanner.planner import obligations


def test_every_justification_has_its_heading_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs/proofs.md").read_text(encoding="utf-8")
    cited = [*vars(registry).values(), *registry.RULES.values(), *LEMMAS, *registry.OF_CHECKS.values()]
    cited += [kind.justification for kind in (Ball, Channels, SizeEnds)]
    headings = {x.heading for x in cited if isinstance(x, Justification)}
    assert headings <= set(re.findall(r"^#+ (.*)$", manual, re.MULTILINE))


@pytest.mark.parametrize("left_out", LEMMAS, ids=lambda lemma: lemma.name)
def test_the_prover_is_sound_without_a_lemma(left_out, monkeypatch):
    monkeypatch.setattr(
        obligations, "analyze", partial(Ranges, lemmas=[x for x in LEMMAS if x is not left_out])
    )
    first = 1000 + 12 * LEMMAS.index(left_out)
    assert not [text for seed in range(first, first + 12) for text in fuzz(seed).violations]


@dataclass(frozen=True)
class Even(Fact):
    justification = Justification("even", "Parity")
    is_positional = of_floats = False


def _doubled(state, transfer):
    if is_even := transfer.var.dtype.is_integer and transfer.operands[1].is_only(2):
        transfer.result = transfer.result._replace(value=transfer.result.value.with_fact(Even()))
    return is_even


def _halved(state, transfer):
    is_exact = Even.of(transfer.operands[0]) and transfer.operands[1].is_only(2)
    return transfer.limit_to(point(0) if is_exact else None)


def test_a_new_kind_of_fact_needs_only_its_lemmas():
    added = (
        Lemma("doubled", "Parity", Stage.AFTER, {Prim.MUL}, _doubled),
        Lemma("halved", "Parity", Stage.BEFORE, {Prim.REM, Prim.FLOOR_MOD}, _halved),
    )
    sketch = Sketch()
    k = sketch.input("k", [4], 0, 99, DType.I64)
    results = [x % 2 for x in ((k * 2).unsqueeze([0]), k * 2 + 1, where(k > 5, k * 2, k))]
    sketch.claim(results[0] == 0)
    program = sketch.program(*results)
    assert not Ranges(program).findings[-1].proved
    ranges = Ranges(program, LEMMAS + added)
    assert [ranges.interval(var_of(x)) for x in results] == [(0, 0), (0, 1), (0, 1)]
    assert {*added, Even.justification} <= set(ranges.derivation(ranges.findings[-1]).justifications)
