"""Works out a narrower domain, as wide as it can, under which every obligation is proved."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np

from opplanner.analysis.findings import Finding
from opplanner.claims.input_ranges import cut_to, hull, input_range, varies
from opplanner.claims.spec import Spec
from opplanner.claims.syntax import quoted
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Check, DType, Prim, Program, Property, Role, Var
from opplanner.ir.primitives import VIEWS
from opplanner.ir.program import needed_for
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for
from opplanner.search.boxes import Ends, Widening
from opplanner.search.cached_steps import CachedStep, table_length
from opplanner.search.witnesses.candidates import Candidates
from opplanner.shapes import MAX_ELEMENTS, Bounds, SizeCondition, symbols_of

Key: TypeAlias = tuple[Literal["dims", "ranges"], str]
Box: TypeAlias = dict[Key, Ends]

_SMALL_PROGRAM = 300  # primitives; a larger one is analysed only as far as the findings in hand
_SMALL_BUDGET, _LARGE_BUDGET = 24_000, 40_000  # in primitives analysed
_FEWEST_ANALYSES, _AMPLE_ANALYSES = 5, 12  # of the whole program
_CLAIM_COST = 40  # of bounding round-off, in analyses of ranges
_STEPS_A_PRIMITIVE = 100_000
_ROUNDS = 6
_LONGEST = 2**31 - 1  # ONNX holds the lengths of sequences in i32


def suggest_domain(graph: NodeGraph, spec: Spec, assessment: Assessment) -> dict[str, Any] | None:
    """The whole domain, with what `spec` already declares, in the form that `check` takes."""
    search, narrowed = _DomainSearch(graph, assessment), None
    if (step := CachedStep(spec, assessment.program)).caches:
        narrowed = search.from_guesses(step, spec, assessment)
    narrowed = narrowed or search.run(spec, assessment)
    if narrowed is None:
        return None
    return {
        "dims": {name: list(ends) for name, ends in narrowed.dims.items()},
        "ranges": {name: list(ends) for name, ends in narrowed.ranges.items()},
        "assume": list(narrowed.assume),
    }


class _DomainSearch:
    def __init__(self, graph: NodeGraph, assessment: Assessment) -> None:
        self._graph, self._waivers = graph, assessment.waivers
        self._effort = assessment.effort_for_variants
        whole = len(assessment.program.vars)
        self._budget = max(
            _SMALL_BUDGET, min(_AMPLE_ANALYSES * whole, _LARGE_BUDGET), _FEWEST_ANALYSES * whole
        )

    def from_guesses(self, step: CachedStep, spec: Spec, first: Assessment) -> Spec | None:
        """The widest guess; then with no position past its table; then with no padding."""
        guess, assessment = spec, first
        longest: int | None = None
        for is_padded in (True, True, False):
            if (candidate := step.guess(longest, is_padded)) != guess:
                tried = Assessment(program_for(self._graph, candidate), candidate.waive, self._effort)
                if Candidates(tried.program).is_inhabited():
                    if tried.is_settled:
                        return candidate
                    if is_padded:
                        guess, assessment = candidate, tried
            longest = longest or table_length(_unknown(assessment))
        return None if assessment is first else self.run(guess, assessment)

    def run(self, spec: Spec, assessment: Assessment) -> Spec | None:
        declared = {*(("dims", name) for name in spec.dims), *(("ranges", name) for name in spec.ranges)}
        for _ in range(_ROUNDS):
            findings = _unknown(assessment)
            hopeless = any(
                isinstance(f.about, Property) and f.about.kind not in ("error", "exact") for f in findings
            )
            # A shape may wait for a run only because a size can be 0, which narrowing sizes ends.
            if hopeless or (assessment.program.deferred and not _conditions_on_sizes(findings)):
                return None
            narrowed = self._narrowed(spec, assessment.program, findings, declared)
            if narrowed is None or narrowed == spec:
                return None
            spec, assessment = (
                narrowed,
                Assessment(program_for(self._graph, narrowed), spec.waive, self._effort),
            )
            if assessment.is_settled:
                return spec if Candidates(assessment.program).is_inhabited() else None
        return None

    def _narrowed(
        self, spec: Spec, program: Program, findings: list[Finding], declared: set[Any]
    ) -> Spec | None:
        """Sizes come first, since the program changes with them."""
        if on_sizes := _conditions_on_sizes(findings):
            return _for_sizes(spec, program, on_sizes)
        for finding, name, size in _lengths(program, findings):
            if ("ranges", name) not in declared:
                counted = _with_box(spec, {("ranges", name): (0, min(program.ranges[name].hi, _LONGEST))})
                if self._proves(
                    within := _with_assumption(counted, f"{quoted(name)} <= {quoted(size)}"), [finding]
                ):
                    return within
        groups = [findings] if len(program.vars) <= _SMALL_PROGRAM else _by_inputs(program, findings)
        for group in groups:
            narrowed = self._for_values(spec, program, group, declared)
            if narrowed is None:
                return None
            if narrowed.assume != spec.assume:
                return narrowed
            spec = narrowed
        return spec

    def _for_values(
        self, spec: Spec, program: Program, findings: list[Finding], declared: set[Any]
    ) -> Spec | None:
        """What the user has not declared is narrowed first, and an assumption is tried before the rest."""
        part = _without_array_ranges(_part_for(program, findings))
        cone = needed_for(var for finding in findings for var in _vars_of(finding))
        limits = _limits(_within(part, _box_of(spec, program)), cone)
        ranges = {key: ends for key, ends in limits.items() if key[0] == "ranges"}
        open_ranges = {key: ends for key, ends in ranges.items() if key not in declared}
        undeclared = {key: ends for key, ends in limits.items() if key not in declared}
        if box := self._widest(part, limits, open_ranges, undeclared):
            box = _conventional(program, box)
            return self._with_empty_rows_assumed_away(_with_box(spec, box), spec, program, findings)
        for assumption in _row_assumptions(program, [name for _, name in ranges]):
            if self._proves(assumed := _with_assumption(spec, assumption), findings):
                return assumed
        sizes = {key: ends for key, ends in limits.items() if key not in ranges}
        box = self._widest(part, limits, ranges, sizes, limits)
        return (
            self._with_empty_rows_assumed_away(_with_box(spec, box), spec, program, findings) if box else None
        )

    def _with_empty_rows_assumed_away(
        self, spec: Spec, wider: Spec, program: Program, findings: list[Finding]
    ) -> Spec:
        """A mask that had to lose its 0 gets it back where no row may be all 0."""
        for name, ends in spec.ranges.items():
            (lo, hi), (was, _) = hull(ends), hull(wider.ranges.get(name, (program.ranges[name].lo, 0)))
            for assumption in _row_assumptions(program, [name]) if was <= 0 < lo <= 1 <= hi else ():
                for top in dict.fromkeys((hi, 1) if name in wider.ranges else (1, hi)):
                    assumed = _with_assumption(_with_box(spec, {("ranges", name): (0, top)}), assumption)
                    if self._proves(assumed, findings):
                        return assumed
        return spec

    def _widest(self, part: Program, limits: Box, *choices: Box) -> Box | None:
        """The first of `choices` in which narrowing succeeds, with only the ranges that it changed."""
        for free in {tuple(choice): choice for choice in choices if choice}.values():
            box = Widening(free, lambda box: self._accepts(_within(part, limits | box))).widest()
            if box is not None:
                return {key: ends for key, ends in box.items() if ends != limits[key]}
        return None

    def _proves(self, spec: Spec, findings: Sequence[Finding]) -> bool:
        if self._budget < 0:
            return False
        assessment = Assessment(program_for(self._graph, spec), spec.waive, self._effort)
        left = {(finding.kind, finding.node) for finding in _unknown(assessment)}
        self._budget -= 2 * len(assessment.program.vars) + assessment.extra_cost
        return left.isdisjoint((finding.kind, finding.node) for finding in findings)

    def _accepts(self, program: Program) -> bool:
        self._budget -= (len(program.vars) + 8) * (_CLAIM_COST if program.properties else 1)
        if self._budget < 0:
            return False
        assessment = Assessment(program, self._waivers, self._effort)
        is_settled = assessment.is_settled
        self._budget -= assessment.extra_cost
        if not is_settled:
            return False
        if not any(check.role is Role.ASSUMPTION for check in program.checks):
            return True
        candidates = Candidates(program)
        inhabited = candidates.is_inhabited()
        self._budget -= candidates.spent // _STEPS_A_PRIMITIVE
        return inhabited


def _unknown(assessment: Assessment) -> list[Finding]:
    names = (o.id for o in assessment.obligations if o.status == "unknown")
    return [finding for name in names for finding in assessment.findings.get(name, ()) if not finding.proved]


def _conditions_on_sizes(findings: Iterable[Finding]) -> list[SizeCondition]:
    checks = (finding.about for finding in findings if isinstance(finding.about, Check))
    return [check.condition for check in checks if not isinstance(check.condition, Var)]


def _lengths(program: Program, findings: Iterable[Finding]) -> Iterator[tuple[Finding, str, str]]:
    """Requirements that set one integer input against named sizes, as an LSTM's does its lengths."""
    for finding in findings:
        if isinstance(finding.about, Check):
            cone = needed_for(_vars_of(finding))
            inputs = [var for var in cone if var.prim is Prim.INPUT]
            sizes = (size for var in cone if var.prim is Prim.SIZES for size in var.array.flat)
            if len(inputs) == 1 and inputs[0].dtype.is_integer and len(inputs[0].shape) < 2:
                names = {name for size in sizes for name in symbols_of(size)} - {*program.data_sizes}
                yield from ((finding, inputs[0].name, name) for name in sorted(names))


def _for_sizes(spec: Spec, program: Program, conditions: Sequence[SizeCondition]) -> Spec | None:
    names = sorted({name for condition in conditions for name in condition.symbols()})
    if not program.data_sizes.keys().isdisjoint(names):
        return None
    limits: Box = {("dims", name): program.bounds.range_of(name) for name in names}

    def accepts(box: Box) -> bool:
        bounds = Bounds(
            program.bounds.ranges | {name: (int(lo), int(hi)) for (_, name), (lo, hi) in box.items()}
        )
        return all(condition.decide(bounds) for condition in conditions)

    # Sizes that must agree are better tied together than each pinned to one value.
    for condition in conditions:
        alike = (dict.fromkeys(names, size) for size in (1, 2, 3, 5, 8, 1000))
        if len(condition.symbols()) == 2 and all(map(condition.holds, alike)):
            return _with_assumption(spec, " == ".join(map(quoted, sorted(condition.symbols()))))
    space = Candidates(program).sizes
    start = space.first(lambda sizes: space.fits(sizes) and all(c.holds(sizes) for c in conditions))
    box = Widening(limits, accepts, [{key: start[key[1]] for key in limits}] if start else []).widest()
    return (
        None
        if box is None
        else _with_box(spec, {key: ends for key, ends in box.items() if ends != limits[key]})
    )


def _conventional(program: Program, box: Box) -> Box:
    """Indices may count from the end, and a mask may survive a 2, but nobody means either."""
    indices = set()
    for index in (x for var in program.vars if var.prim is Prim.GATHER for x in var.operands[1:]):
        while index.prim in VIEWS or index.prim is Prim.CAST:
            index = index.operands[0]
        indices.add(index)
    narrowed = dict(box)
    for (kind, name), (lo, hi) in box.items():
        if kind == "ranges" and program.inputs[name].dtype.is_integer and lo <= 0 <= hi:
            if program.inputs[name] in indices:
                narrowed[kind, name] = 0, hi
            elif lo >= -1 and 1 <= hi <= 2:
                narrowed[kind, name] = 0, 1
    return narrowed


def _vars_of(finding: Finding) -> list[Var]:
    about = finding.about
    var = about.var if isinstance(about, Property) else about.condition if isinstance(about, Check) else about
    return [var] if isinstance(var, Var) else []


def _by_inputs(program: Program, findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings that depend on the same inputs, leaving out those that lie behind another group's inputs."""
    sources: dict[Var, frozenset[str]] = {}
    for var in program.vars:
        own = frozenset([var.name] if var.prim is Prim.INPUT else [])
        sources[var] = own.union(*(sources[operand] for operand in var.operands))
    groups: dict[frozenset[str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault(sources[_vars_of(finding)[0]], []).append(finding)
    return [group for names, group in groups.items() if not any(other < names for other in groups)]


def _part_for(program: Program, findings: Sequence[Finding]) -> Program:
    """Enough of the program to decide `findings`. Hazards in it count as soon as they reach one of those."""
    if len(program.vars) <= _SMALL_PROGRAM or any(isinstance(f.about, Property) for f in findings):
        return program
    roots = [var for finding in findings for var in _vars_of(finding)]
    nodes = {var.node for var in needed_for(roots)}
    subjects = {finding.about for finding in findings}
    checks = [
        check
        for check in program.checks
        if check in subjects
        or check.role is Role.ASSUMPTION
        or (check.role is Role.FACT and check.node in nodes)
    ]
    conditions = [check.condition for check in checks if isinstance(check.condition, Var)]
    outputs = {str(var.index): var for var in roots}
    cone = needed_for([*roots, *conditions, *program.inputs.values()])
    return replace(program, vars=cone, outputs=outputs, checks=tuple(checks), properties=(), stated=())


def _without_array_ranges(program: Program) -> Program:
    """Ranges are grown from one number, which few ranges with array ends hold in every element."""
    return replace(
        program, checks=tuple(x for x in program.checks if x.text or x.role is not Role.ASSUMPTION)
    )


def _limits(program: Program, cone: Iterable[Var]) -> Box:
    limits: Box = {}
    for var in cone:
        sizes = [*var.shape, *(var.array.flat if var.prim is Prim.SIZES else ())]
        for name in sorted({name for size in sizes for name in symbols_of(size)} - {*program.data_sizes}):
            limits["dims", name] = program.bounds.range_of(name)
        if var.prim is Prim.INPUT:
            lo, hi = program.ranges[var.name].lo, program.ranges[var.name].hi
            # The fewest digits that still round to these ends.
            limits["ranges", var.name] = (
                (float(str(np.float32(lo))), float(str(np.float32(hi))))
                if var.dtype is DType.F32
                else (lo, hi)
            )
    return limits


def _box_of(spec: Spec, program: Program) -> Box:
    """The spec's ends, inside those that the program was made for."""
    box: Box = {("ranges", name): hull(ends) for name, ends in spec.ranges.items()}
    for name, (lo, hi) in spec.dims.items():
        least, most = program.bounds.range_of(name)
        box["dims", name] = max(lo, least), min(hi, most)
    return box


def _within(program: Program, box: Box) -> Program:
    ranges, dims = dict(program.ranges), {}
    for (kind, name), (lo, hi) in box.items():
        if kind == "dims":
            dims[name] = int(lo), min(int(hi), MAX_ELEMENTS)
        else:
            ranges[name] = input_range(name, program.inputs[name].dtype, (lo, hi), ranges[name].finite)
    return replace(program, ranges=ranges, bounds=program.bounds.narrowed(dims))


def _with_box(spec: Spec, box: Box) -> Spec:
    keys: dict[str, dict[str, Any]] = {
        kind: {name: ends for (of, name), ends in box.items() if of == kind} for kind in ("dims", "ranges")
    }
    for name, ends in keys["ranges"].items():
        if varies(spec.ranges.get(name)):
            keys["ranges"][name] = cut_to(spec.ranges[name], *ends)
    return spec.overridden_by(Spec.of(keys))


def _with_assumption(spec: Spec, assumption: str) -> Spec:
    return spec.overridden_by(Spec.of({"assume": assumption}))


def _row_assumptions(program: Program, names: Iterable[str]) -> Iterator[str]:
    """That a mask has no empty row, for each input that may be a mask."""
    for name in names:
        var, allowed = program.inputs[name], program.ranges[name]
        if not var.dtype.is_float or (allowed.lo, allowed.hi) == (0, 1):
            axes = (axis for axis in reversed(range(len(var.shape))) if var.shape[axis] != 1)
            yield from (f"sum({quoted(name)}, axis={axis}) >= 1" for axis in axes)
