"""`convert --precision i64`: a graph of integers alone, at scales that its proved ranges allow."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from opplanner import ops
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Program
from opplanner.planner.programs import program_for
from opplanner.report.wording import counted
from opplanner.support.errors import Error
from opplanner.tasks.convert.proof import Announce, Conversion, NodeScale, NotProved, write_proved
from opplanner.tasks.convert.scaling.kinks import with_kinks_summed
from opplanner.tasks.convert.scaling.masks import SATURATED
from opplanner.tasks.convert.scaling.preparation import with_norms_fused
from opplanner.tasks.convert.scaling.sample import Sample
from opplanner.tasks.convert.scaling.translation import Translation
from opplanner.tasks.convert.scaling.unrolling import unrolled
from opplanner.tasks.convert.scaling.values import Fixed, Site, either

_ATTEMPTS = 6
_FEW_WEIGHTS = 2**20  # with more, wide products cost too much to be made unasked
_MOST_MARGINS = 5
_UPWARD = Context(prec=3, rounding=ROUND_CEILING)


def to_integers(
    original: NodeGraph, path: Path, announce: Announce, error: float | None = None
) -> Conversion:
    if original.spec.precision or original.spec.keep_f32:
        message = "A graph of integers has no half precision, and keeps no node in f32."
        raise Error("bad-spec", message, "Leave out keep_f32, and any precision in the spec.")
    announce("Planning scales")
    original, program = unrolled(original, program_for(original, original.spec))
    if (summed := with_kinks_summed(original, program)) is not original:
        original, program = summed, program_for(summed, summed.spec)
    fused = with_norms_fused(original, program)
    if error is None:
        chosen, graph, stored, measured, far = _finest(fused, program)
    else:
        chosen = Translation(fused, program, {}, thrifty=False)
        if not chosen.bound <= error:
            raise _out_of_reach(chosen, error)
        chosen, graph, stored, measured, _ = _tried(_coarsest(chosen, error), Sample(fused, program))
        far = []
    conversion = write_proved(graph, path, announce)
    bounds = {
        name: bound if _is_useful(chosen, name) or error else None for name, bound in chosen.bounds.items()
    }
    scales = _scales(chosen, with_shares=None not in bounds.values())
    notes = (*conversion.notes, *_notes(chosen, graph, stored, bounds, measured, far), *_table(scales))
    return replace(conversion, notes=notes, error_bounds=bounds, scales=scales)


class _Trial(NamedTuple):
    translation: Translation
    graph: NodeGraph
    program: Program
    distances: dict[str, float]
    far: list[str]  # the outputs that have lost their digits on the sample


def _tried(translation: Translation, sample: Sample) -> _Trial:
    graph = translation.graph()
    stored = program_for(graph, graph.spec)
    for var in (var for var in stored.values.values() if var.dtype.is_float):
        fix = "Convert the part before it with --only VALUE."
        raise Error("unsupported-operator", "This has no form in fixed point.", fix, var.node)
    distances = sample.distances(stored)
    far = [x for x in graph.outputs if sample.is_far(distances, x)]
    return _Trial(translation, graph, stored, distances, far)


def _finest(original: NodeGraph, program: Program) -> _Trial:
    """Where worst cases multiply until no digit is left for the values that occur, sums are saturated."""
    thrifty = sum(x.array.size for x in original.constants.values()) > _FEW_WEIGHTS

    def tried(limits: Mapping[str, float]) -> _Trial:
        translation = Translation(original, program, {}, thrifty, limits)
        return _tried(translation, sample())

    sample = cache(partial(Sample, original, program))  # once the inputs are known to have ranges
    try:
        plain = tried({})
    except NotProved as refusal:
        if refusal.node in original.inputs or not (limits := sample().limits()):
            raise
        return tried(limits)
    if plain.far and len((saturated := tried(sample().limits())).far) < len(plain.far):
        return saturated
    return plain


def _coarsest(finest: Translation, error: float) -> Translation:
    """Spends the error by a linear model of the bound, and corrects the budget by what is proved."""
    best, budget, tried = finest, error, []
    for _ in range(_ATTEMPTS):
        if (caps := _spent(finest, budget)) in tried:
            break
        tried.append(caps)
        try:
            attempt = Translation(finest.draft.original, finest.draft.program, caps, thrifty=False)
        except NotProved:  # a scale so coarse that it widens a range
            budget /= 16
            continue
        if attempt.bound <= error and _digits(attempt) <= _digits(best):
            best = attempt
        if 0.8 * error <= attempt.bound <= error:
            break
        budget *= min(max(0.95 * error / attempt.bound, 1 / 256), 4) if attempt.bound else 4
    return best


def _digits(translation: Translation) -> int:
    return sum(rounding.exponent for rounding in translation.draft.roundings.values())


def _spent(finest: Translation, budget: float) -> dict[Site, int]:
    """Takes one bit after another from the site where that costs least."""
    gains, roundings = either(*finest.gains.values()), finest.draft.roundings
    caps = {site: roundings[site].exponent for site, gain in gains.items() if gain < math.inf}
    queue = [
        (gains[site] * math.ldexp(roundings[site].unit, 1 - exponent), place, site)
        for place, (site, exponent) in enumerate(caps.items())
    ]
    heapq.heapify(queue)
    left = budget - finest.bound
    while queue and queue[0][0] <= left:
        cost, place, site = heapq.heappop(queue)
        if caps[site]:
            caps[site], left = caps[site] - 1, left - cost
            heapq.heappush(queue, (gains[site] * math.ldexp(roundings[site].unit, -caps[site]), place, site))
    return caps


def _shares(translation: Translation) -> Counter[str]:
    """What each node adds to the bound of the output whose bound is largest."""
    worst = max(translation.bounds, key=translation.bounds.__getitem__)
    shares: dict[str, float] = {}
    for site, part in translation.draft.parts(translation.gains[worst]).items():
        shares[site.node] = shares.get(site.node, 0.0) + part
    return Counter(shares)


def _out_of_reach(finest: Translation, error: float) -> NotProved:
    output = max(finest.bounds, key=finest.bounds.__getitem__)
    draft, parts = finest.draft, finest.draft.parts(finest.gains[output])
    lost = [site.node for site in parts if draft.roundings[site].error == math.inf]
    node, part = (lost[0], math.inf) if lost else _shares(finest).most_common(1)[0]
    if finest.bound < math.inf:
        best = f"The best bound on {output} is {_shown(finest.bound)}, and {node} limits it, with {part:.2g}."
        fix = f"Ask for --error {_shown(finest.bound)} or more, or narrow the ranges of the inputs."
    else:
        best = (
            f"{output} has no bound: nothing limits what a rounding or a saturated mask at {node} does to it."
        )
        others = [f"--only {name}" for name, bound in finest.bounds.items() if bound <= error]
        fix = "Leave out --error" + (f", or keep what meets it with {' '.join(others)}." if others else ".")
    message = f"An error of {error:g} is not proved at any scales, so nothing was written. {best}"
    return NotProved("not-proved", message, fix, node)


def _is_useful(translation: Translation, output: str) -> bool:
    x = translation.output(output)
    return translation.bounds[output] <= (x.magnitude if x else 0)


def _scales(translation: Translation, with_shares: bool) -> dict[str, NodeScale]:
    original, shares = translation.draft.original, _shares(translation)
    scales = {}
    for value, x in translation.floats.items():
        node = original.dataflow.producers.get(value, value)
        if isinstance(x, Fixed) and node not in scales:
            share = shares[node] / (translation.bound or 1) if with_shares else None
            scales[node] = NodeScale(2**x.exponent, max(~x.lo, x.hi, 0).bit_length() + 1, share)
    return scales


def _shown(bound: float) -> str:
    return f"{float(_UPWARD.create_decimal(bound)):g}"


def _notes(
    translation: Translation,
    graph: NodeGraph,
    stored: Program,
    bounds: Mapping[str, float | None],
    measured: Mapping[str, float],
    far: Sequence[str],
) -> Iterator[str]:
    for name, bound in bounds.items():
        if bound is None:
            yield f"{name} has no useful proved bound on its distance from the float graph."
        else:
            yield f"Proved: {name} is within {_shown(bound)} of the float graph in real arithmetic."
    if None in bounds.values():
        for node, margin in islice(translation.draft.margins.items(), _MOST_MARGINS):
            near = f"values within {_shown(margin)} of each other"
            yield f"Proved: {node} chooses as the float graph in real arithmetic, except between {near}."
    for name, distance in measured.items():
        yield f"Measured on one random input, and no bound: {name} is {distance:.2g} from the float result."
    for name in far:
        yield f"Warning: {name} has lost most of its digits there."
    if limits := translation.saturated.values():
        sums = counted(len(limits), "sum")
        yield f"Saturated, as their proved ranges leave too few digits: {sums}, at ±{min(limits):g} or more."
        yield "Each limit is over 1,000 times the sum on that input. Beyond it, the two graphs part ways."
    for name, x in graph.inputs.items():
        if translation.draft.original.inputs[name].dtype.is_float:
            yield f"Pass round({name} * {x.scale})."
    for name in filter(translation.output, graph.outputs):
        yield f"Divide {name} by {stored.scales.get(name, 1)}."
    if wide := sum(node.operator is ops.wide_matmul for node in graph.nodes.values()):
        yield f"Kept wider than 64 bits: {counted(wide, 'product')}."
    for name in translation.masks.saturated:
        yield f"The mask {name} is saturated at {SATURATED:.3g}."
    for text in translation.dropped:
        rests = ", but the bound holds only where the float graph meets it" * (
            text in translation.draft.relied_on
        )
        yield f"The file does without the assumption {text}{rests}."


def _table(scales: Mapping[str, NodeScale]) -> Iterator[str]:
    width = max(map(len, ("node", *scales)))
    with_shares = any(x.share is not None for x in scales.values())
    yield ""
    yield f"  {'node':{width}}  scale  bits" + "  share of the bound" * with_shares
    for name, x in scales.items():
        share = "" if x.share is None else f"  {x.share:4.0%}"
        yield f"  {name:{width}}  2^{x.scale.bit_length() - 1:<3}  {x.bits:4}{share}"
