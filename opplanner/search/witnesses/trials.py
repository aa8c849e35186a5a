"""Replays candidate inputs within a budget, and keeps those that refute an obligation."""

import math
import time
from collections.abc import Container, Iterable, Mapping

from opplanner.backends import reference
from opplanner.backends.reference.interpreter import Adjust, unadjusted
from opplanner.backends.reference.regions import TooManySteps, allowing
from opplanner.claims.spec import Spec
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array, Check, Property, Role, Var
from opplanner.planner.obligations import RUN_TIME_SHAPE, Assessment
from opplanner.runtime.execution import Options
from opplanner.runtime.interpreting import quick_matmul
from opplanner.runtime.specialising import Specialiser
from opplanner.search.witnesses.candidates import Candidates, Inputs, Recipe, Witness
from opplanner.search.witnesses.sizes import SECOND, SizeSpace
from opplanner.support.errors import Error

_SMALL_BUDGET, _LARGE_BUDGET = 2 * SECOND, 12 * SECOND
_FEWEST_RUNS, _AMPLE_RUNS = 4, 300
_PER_TRIAL, _PER_WATCHED = SECOND // 4000, SECOND // 20_000
_PER_LOOPED, _SHARES = SECOND // 25_000, 8  # no run's loops get more than a share of the budget


class Trials:
    def __init__(
        self, graph: NodeGraph, spec: Spec, assessment: Assessment, deadline: float | None = None
    ) -> None:
        self.program, self._specialiser = assessment.program, Specialiser(graph, spec, Options())
        self.adjust: Adjust = unadjusted  # set it to replay in another arithmetic
        self.candidates = Candidates(self.program)
        unknown = {o.id for o in assessment.obligations if o.status == "unknown"}
        self.targets = {
            name: [finding for finding in group if not finding.proved]
            for name, group in assessment.findings.items()
            if name in unknown and _can_fail(assessment, group[0].about)
        }
        self._deferred = [
            name for node in self.program.deferred if (name := f"{RUN_TIME_SHAPE}@{node}") in unknown
        ]
        self._ids = {(f.about, f.kind): name for name, group in self.targets.items() for f in group}
        self._watch = {f.about for f in assessment.open_findings if isinstance(f.about, Var)}
        self._memo: dict[Var, Array] = {}
        self.witnesses: dict[str, Witness] = {}
        least = self.candidates.sizes.cost(
            self.candidates.sizes.smallest or dict.fromkeys(self.candidates.sizes.ends, 1)
        )
        self.budget = max(min(max(_AMPLE_RUNS * least, _SMALL_BUDGET), _LARGE_BUDGET), _FEWEST_RUNS * least)
        self.shrinking_budget = self.budget
        self.spent = 0
        self._deadline, self._granted = deadline or math.inf, self.budget // 8
        if deadline is not None:
            self.budget = max(self.budget, int((deadline - time.monotonic()) * SECOND / 2))

    def narrow_to(self, names: Container[str]) -> None:
        """Leave the other obligations to another search."""
        self.targets = {name: group for name, group in self.targets.items() if name in names}
        self._deferred = [name for name in self._deferred if name in names]
        self._ids = {key: name for key, name in self._ids.items() if name in names}

    def should_continue(self, share: float = 1) -> bool:
        """Whether anything is left to refute, within this share of the budget."""
        if self.spent > self._granted and time.monotonic() > self._deadline:
            return False
        return self.spent < self.budget * share and len(self.witnesses) < len(self.targets) + len(
            self._deferred
        )

    def build(self, recipe: Recipe, sizes: Mapping[str, int]) -> Inputs | None:
        before = self.candidates.spent
        inputs = self.candidates.build(recipe, sizes)
        self.spent += self.candidates.spent - before + _PER_TRIAL
        return inputs

    def run(
        self, inputs: Inputs, sizes: Mapping[str, int], also: Iterable[Var] = ()
    ) -> tuple[dict[str, Witness], Mapping[Var, Array]]:
        """What these inputs refute, by obligation id, and the values of `also`. Nothing is recorded."""
        with allowing(self.budget // _SHARES // _PER_LOOPED) as allowance:
            try:
                return self._run(inputs, sizes, also)
            except TooManySteps:
                return {}, {}
            finally:
                self.spent += allowance.spent * _PER_LOOPED

    def _run(
        self, inputs: Inputs, sizes: Mapping[str, int], also: Iterable[Var]
    ) -> tuple[dict[str, Witness], Mapping[Var, Array]]:
        cost_at = self.candidates.sizes.cost
        replay = reference.replay(
            self.program,
            inputs,
            sizes,
            watch=self._watch,
            also=also,
            matmul=quick_matmul,
            memo=self._memo,
            adjust=self.adjust,
            admit=lambda found: cost_at(found) <= self.budget // 3,  # data may ask for any size
        )
        is_whole = replay.outputs is not None
        cost = cost_at(replay.sizes if is_whole else sizes) + _PER_WATCHED * len(self._watch)
        self.spent += _PER_TRIAL + (cost if is_whole or replay.sizes.keys() - sizes.keys() else cost // 8)
        if any(map(_is_outside, replay.failures)) or (
            replay.outputs is None and self.candidates.broken_assumptions(inputs, sizes)
        ):
            return {}, {}
        found = {
            self._ids[key]: _seen(f)
            for f in replay.failures
            if (key := (f.about, f.kind)) in self._ids and self._is_decided(f, inputs, replay.sizes)
        }
        if self.program.deferred:
            found = self._confirmed(found, inputs, sizes)
        return {name: Witness(inputs, message) for name, message in found.items()}, replay.values

    def _is_decided(self, failure: reference.Failure, inputs: Inputs, sizes: Mapping[str, int]) -> bool:
        """A claim whose integers are too large to evaluate fails its guard, but may be true."""
        if not isinstance(failure.about, Check) or not (provisos := failure.about.provisos):
            return True
        values = reference.trace(
            provisos, inputs, sizes, watch=(), matmul=quick_matmul, adjust=self.adjust
        ).values
        return all(var in values and values[var].all() for var in provisos)

    def record(self, found: Mapping[str, Witness]) -> None:
        for name, witness in found.items():
            self.witnesses.setdefault(name, witness)

    def _confirmed(
        self, found: Mapping[str, str], inputs: Inputs, sizes: Mapping[str, int]
    ) -> dict[str, str]:
        """What fails in the whole graph, once its shapes are known."""
        self.spent += SECOND // 50 + 4 * self.candidates.sizes.cost(sizes)
        try:
            program = self._specialiser.assess(inputs, sizes)[0].program
            if SizeSpace(program, ()).cost({}) > self.budget // 8:
                return {}
            failures = reference.replay(program, inputs, {}, matmul=quick_matmul).failures
            if any(map(_is_outside, failures)):
                return {}
            errors: list[Error] = [failure.error() for failure in failures]
        except Error as refusal:
            errors = [] if refusal.code in ("shape-overflow", "limit-exceeded") else [refusal]
        except MemoryError:
            return {}
        failed = {(error.code, error.node) for error in errors}
        kept = {
            name: text
            for name, text in found.items()
            if (self.targets[name][0].kind, self.targets[name][0].node) in failed
        }
        for error in errors:
            own = f"{RUN_TIME_SHAPE}@{error.node}"
            if error.node not in self.program.nodes and (own in self._deferred or len(self._deferred) == 1):
                kept[own if own in self._deferred else self._deferred[0]] = (
                    f"{error.code} at {error.node}: {error.message}"
                )
        return kept


def _can_fail(assessment: Assessment, about: Var | Check | Property) -> bool:
    """In a replay, where a tainted condition counts as an echo."""
    if isinstance(about, Check) and isinstance(about.condition, Var):
        return not assessment.ranges.is_void(about.condition)
    return not isinstance(about, Property)


def _is_outside(failure: reference.Failure) -> bool:
    return isinstance(failure.about, Check) and failure.about.role is Role.ASSUMPTION


def _seen(failure: reference.Failure) -> str:
    """What happened, without the words of the check, which its obligation has already."""
    if not isinstance(failure.about, Check):
        return failure.message
    rest = failure.message.removeprefix(failure.about.message)
    return "any input." if rest == "." else rest.removeprefix(", but ").replace(", which ", "it ", 1)
