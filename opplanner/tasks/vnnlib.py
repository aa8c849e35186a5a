"""States a VNN-LIB property as a domain and claims, and keeps witnesses inside its real boxes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opplanner.backends import reference
from opplanner.claims.spec import Spec
from opplanner.claims.syntax import MAX_LENGTH, quoted
from opplanner.formats.vnnlib import Inequality, Variable, Violation
from opplanner.graph.lowering import size_names
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant
from opplanner.ir import Array, Check, DType, Var
from opplanner.numerics.rounding import rounded_down
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for
from opplanner.planner.verdicts import Obligation
from opplanner.runtime.interpreting import quick_matmul
from opplanner.search.witnesses.candidates import Witness
from opplanner.search.witnesses.trials import Trials
from opplanner.support.errors import Error

_SPELLED_OUT = 12  # ends of a box in an expression: more go into constants


class _Tensor(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    places: range  # among the X or the Y


class _Region(NamedTuple):
    lo: Array  # of each X
    hi: Array
    constraints: tuple[Inequality, ...]  # on several inputs at once
    cases: list[tuple[Inequality, ...]]  # on the outputs


class StatedProperty:
    """`graph` is a copy whose spec holds the property. Its boxes are rounded outward."""

    def __init__(self, graph: NodeGraph, violation: Violation) -> None:
        self.graph, self._path = graph.copy(), violation.path
        dims = dict.fromkeys(size_names(graph), (1, 1)) | graph.spec.dims
        self._sizes = {name: lo for name, (lo, _) in dims.items()}
        for name in (name for name, (lo, hi) in dims.items() if lo != hi):
            raise self._error(
                f"The size {name} has a range, and X_i need one shape.", f"Give --dim {name}=1."
            )
        program = program_for(graph, Spec(), sizes=self._sizes)
        if program.deferred:
            raise self._error("Only a run can tell the shapes of this graph.", "Export it with fixed shapes.")
        self._tensors = {"X": self._laid_out(program.inputs), "Y": self._laid_out(program.outputs)}
        for side, kind in (("X", "inputs"), ("Y", "outputs")):
            count = sum(len(tensor.places) for tensor in self._tensors[side])
            if count != violation.counts[side]:
                message = (
                    f"It declares {violation.counts[side]} {side}_i, and the {kind} have {count} elements."
                )
                raise self._error(
                    message, "Give the model that the property is about, and any size by --dim."
                )
        self._regions = _regions(violation)
        if not self._regions:
            raise self._error("No input meets its bounds.", "Put each lower bound below the upper one.")
        self._lo = np.min([region.lo for region in self._regions], 0)
        self._hi = np.max([region.hi for region in self._regions], 0)
        self._names = Names([*graph.values, *graph.outputs, *dims])
        insides = [self._inside(region) for region in self._regions]
        self._claims = list(self._claims_within(insides))
        keys = {
            "dims": dims,
            "ranges": {x.name: _outward(x, self._lo, self._hi) for x in self._tensors["X"]},
            "assume": [_any_of(insides)] if all(insides) else [],
            "require": self._claims,
        }
        self.is_inhabited = not graph.spec.assume and any(not region.constraints for region in self._regions)
        self.graph.spec = graph.spec.overridden_by(Spec.of(keys))

    def confined(self, witnesses: Mapping[str, Witness], trials: Trials) -> dict[str, Witness]:
        """Those that still fail once they are moved from the rounded boxes into a real one."""
        kept = {}
        for name, witness in witnesses.items():
            moved = sorted(
                (
                    {x.name: _inward(x, region, witness.inputs[x.name]) for x in self._tensors["X"]}
                    for region in self._regions
                ),
                key=lambda inputs: sum(np.sum(x != witness.inputs[key]) for key, x in inputs.items()),
            )
            if all(np.array_equal(x, witness.inputs[key]) for key, x in moved[0].items()):
                kept[name] = witness
            elif again := next(
                filter(None, (trials.run(x, self._sizes)[0].get(name) for x in moved[:8])), None
            ):
                kept[name] = again
        return kept

    def result(self, obligations: Sequence[Obligation], assessment: Assessment, is_late: bool) -> str:
        """As VNN-COMP's result files have it."""
        for obligation in obligations:
            about = assessment.findings[obligation.id][0].about if obligation.inputs else None
            if obligation.inputs and isinstance(about, Check) and about.text in self._claims:
                program = assessment.program
                outputs = reference.evaluate(
                    [*program.outputs.values()], obligation.inputs, self._sizes, quick_matmul
                )
                pairs = [
                    f"({side}_{place} {number!r})"
                    for side, arrays in (("X", map(obligation.inputs.get, program.inputs)), ("Y", outputs))
                    for place, number in enumerate(float(x) for array in arrays for x in np.ravel(array))  # type: ignore[arg-type]
                ]
                return "sat\n(" + "\n ".join(pairs) + ")"
        if all(obligation.status == "proved" for obligation in obligations):
            return "unsat"
        return "timeout" if is_late else "unknown"

    def _laid_out(self, variables: Mapping[str, Var]) -> list[_Tensor]:
        tensors, start = [], 0
        for name, var in variables.items():
            shape = tuple(size for size in var.shape if isinstance(size, int))
            if len(shape) < len(var.shape):
                raise self._error(f"The shape of {name} depends on data.", "Export it with fixed shapes.")
            tensors.append(_Tensor(name, var.dtype, shape, range(start, start := start + math.prod(shape))))
        return tensors

    def _claims_within(self, insides: list[str]) -> Iterator[str]:
        """That no case occurs, in as few claims as their length allows."""
        is_uniform = all(region.cases == self._regions[0].cases for region in self._regions)
        cases = [
            " and ".join(filter(None, ["" if is_uniform else inside, *map(self._text, case)]))
            for region, inside in zip(self._regions[: 1 if is_uniform else None], insides, strict=False)
            for case in region.cases
        ]
        if not all(cases):
            raise self._error(
                "It has a case with no condition on the outputs.", "Assert what must not happen."
            )
        group: list[str] = []
        for case in cases:
            if group and len(_any_of([*group, case])) > MAX_LENGTH - len("not ()"):
                yield f"not ({_any_of(group)})"
                group = []
            group.append(case)
        yield f"not ({_any_of(group)})"

    def _inside(self, region: _Region) -> str:
        """What sets the region apart from the box around all of them."""
        parts = list(map(self._text, region.constraints))
        for x in self._tensors["X"]:
            ends, hull = _outward(x, region.lo, region.hi), _outward(x, self._lo, self._hi)
            for end, outer, sign in zip(ends, hull, (">=", "<="), strict=True):
                places = np.flatnonzero(end != outer).tolist()
                if len(places) > _SPELLED_OUT:
                    self.graph.add(Constant(name := self._names.fresh("box"), end))
                    parts.append(f"all({quoted(x.name)} {sign} {name})")
                else:
                    parts += [f"{self._element(('X', x.places[i]))} {sign} {end.item(i)!r}" for i in places]
        return " and ".join(parts)

    def _text(self, inequality: Inequality) -> str:
        terms, limit, is_strict = inequality
        at_most, at_least = ("<", ">") if is_strict else ("<=", ">=")
        if not limit and sorted(factor for _, factor in terms) == [-1, 1]:
            (a, _), (b, _) = sorted(terms, key=lambda term: -term[1])
            return f"{self._element(a)} {at_most} {self._element(b)}"
        turn = math.copysign(1, terms[0][1])
        total = " + ".join(
            f"{'' if factor == turn else f'{factor * turn!r} * '}f64({self._element(x)})"
            for x, factor in terms
        )
        return f"{total} {at_most if turn > 0 else at_least} {limit * turn + 0.0!r}"

    def _element(self, variable: Variable) -> str:
        side, place = variable
        x = next(tensor for tensor in self._tensors[side] if place in tensor.places)
        index = ", ".join(map(str, np.unravel_index(place - x.places.start, x.shape)))
        return f"{quoted(x.name)}[{index}]" if index else quoted(x.name)

    def _error(self, message: str, fix: str) -> Error:
        return Error("bad-vnnlib", message, fix, place=str(self._path))


def _regions(violation: Violation) -> list[_Region]:
    whole = np.full(violation.counts["X"], np.inf)
    base = _narrowed(_Region(-whole, whole, (), [()]), violation.common)
    regions: dict[tuple[Inequality, ...], _Region] = {}
    for case in violation.cases:
        on_inputs = tuple(x for x in case if not x.reads_outputs)
        if on_inputs not in regions:
            regions[on_inputs] = _narrowed(base, on_inputs)._replace(cases=[])
        regions[on_inputs].cases.append((*base.cases[0], *(x for x in case if x.reads_outputs)))
    return [region for region in regions.values() if (region.lo <= region.hi).all()]


def _narrowed(region: _Region, inequalities: Iterable[Inequality]) -> _Region:
    lo, hi, constraints, outputs = region.lo.copy(), region.hi.copy(), list(region.constraints), []
    for inequality in inequalities:
        ((_, place), factor), *others = inequality.terms
        if inequality.reads_outputs:
            outputs.append(inequality)
        elif others:
            constraints.append(inequality)
        else:
            end = inequality.limit / factor + 0.0
            end = math.nextafter(end, -factor * math.inf) if inequality.is_strict else end
            if factor > 0:
                hi[place] = min(hi[place], end)
            else:
                lo[place] = max(lo[place], end)
    return _Region(lo, hi, tuple(constraints), [tuple(outputs)])


def _any_of(parts: Sequence[str]) -> str:
    return " or ".join(f"({part})" if len(parts) > 1 and " and " in part else part for part in parts)


def _outward(x: _Tensor, lo: Array, hi: Array) -> tuple[Array, Array]:
    lo, hi = (end[x.places.start : x.places.stop].reshape(x.shape) for end in (lo, hi))
    if not x.dtype.is_float:
        return np.ceil(lo), np.floor(hi)
    return np.asarray(rounded_down(lo, x.dtype)), np.asarray(0.0 - rounded_down(-hi, x.dtype))


def _inward(x: _Tensor, region: _Region, values: Array) -> Array:
    """Where no value of the dtype lies between the ends, the one nearest to them stands in."""
    lo, hi = (end[x.places.start : x.places.stop].reshape(x.shape) for end in (region.lo, region.hi))
    with np.errstate(over="ignore", invalid="ignore"):
        least, most = 0.0 - rounded_down(-lo, x.dtype), rounded_down(hi, x.dtype)
        return np.where(least <= most, np.clip(values.astype(float), least, most), lo).astype(values.dtype)
