"""Tries to falsify a runtime's contract on the real thing."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from opplanner.analysis.leeway import LEAST_NORMAL, Leeway
from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ranges.facts.channels import by_channel
from opplanner.analysis.ranges.facts.loosening import flushed
from opplanner.analysis.ranges.interpreter import Learnt
from opplanner.analysis.ranges.rules.elementary import computed_ends
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.claims.runtimes import Runtime, arithmetic_of
from opplanner.claims.spec import Spec
from opplanner.formats.saving import save
from opplanner.graph.builder import GraphBuilder, contents
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.operator import Operator, registry
from opplanner.ir import Array, DType, Prim, Var
from opplanner.ir.freedoms import Freedom
from opplanner.numerics.functions import VALUES
from opplanner.planner.programs import program_for
from opplanner.shapes import Bounds
from opplanner.support.errors import Error
from opplanner.tasks.conform.cases import Case
from opplanner.tasks.conform.outcome import Outcome
from opplanner.tasks.conform.runtime_cases import EXPONENTS, FORMS, FUNCTIONS, swept_floats
from opplanner.tasks.peers import PEERS, Session

_SAMPLES = 3  # of each operator
_PIECES, _PIECE = 48, 2048  # of the sweep of an operator: each piece is narrow, and so takes one branch


def escape(ranges: Ranges, var: Var, result: Array) -> str | None:
    """How `result` leaves what is proved of `var`. Nothing is, of a value that a hazard may reach."""
    if ranges.may_be_tainted(var) or not result.size:
        return None
    y = result.astype(np.float64)
    lo, hi = (np.broadcast_to(end, y.shape) for end in ranges.channels(var))
    allowed = (
        (lo <= y) & (y <= hi)
        | np.isnan(y) & ranges.may_be_nan(var)
        | np.isinf(y) & ranges.may_be_infinite(var)
    )
    if allowed.all():
        return None
    place = np.unravel_index(allowed.argmin(), y.shape)
    ends = f"[{lo[place]:.9g}, {hi[place]:.9g}]"
    return f"element {list(map(int, place))} is {y[place]:.9g}, outside the proved {ends}"


class RuntimeTest:
    def __init__(self, runtime: Runtime, peer: str, seed: int = 0) -> None:
        self.runtime, self.arithmetic = runtime, arithmetic_of(runtime)
        self._open, self._rng = PEERS[peer], np.random.default_rng(seed)
        self._floats = swept_floats(self._rng)

    def claims(self, names: Collection[str] = ()) -> list[tuple[str, str, Callable[[Outcome], None]]]:
        """Subject, claim and test: of the functions and operators in `names`, or of all and of the forms."""
        fused = [x for name, x in sorted(registry().items()) if name in (names or self.arithmetic.operators)]
        return [
            *((x, "tolerance", partial(self._function, x)) for x in FUNCTIONS if not names or x in names),
            *((x.name, "proved ranges", partial(self._operator, x)) for x in fused),
            *((name, "proved ranges, fused", partial(self._form, name)) for name in FORMS if not names),
        ]

    def _session(self, graph: NodeGraph) -> Session | None:
        """None where ONNX, or this runtime, has no such graph."""
        with tempfile.TemporaryDirectory(prefix="opplanner-") as folder:
            try:
                save(graph, path := Path(folder, "trial.onnx"))
                return self._open(path)
            except Exception as refusal:  # a runtime's errors share no narrower base class
                if isinstance(refusal, Error) and refusal.code == "missing-dependency":
                    raise
                return None

    def _function(self, prim: Prim, outcome: Outcome) -> None:
        is_free = Freedom.FUNCTIONS in self.arithmetic.freedoms
        if is_free and prim not in self.arithmetic.tolerances:
            return
        freedoms = self.arithmetic.freedoms & {Freedom.FUNCTIONS, Freedom.FLUSH}
        leeway = Leeway(freedoms, function=self.arithmetic.tolerances[prim] if is_free else None)
        transfer = Transfer(Var(0, prim, (), DType.F32, (), "", False), Bounds(), leeway=leeway)
        x = self._floats
        for more in [[float(np.float32(power))] for power in EXPONENTS] if prim is Prim.POW else [[]]:
            builder = GraphBuilder(prim)
            builder.output("y", FUNCTIONS[prim](builder.input("x", "f32", ["n"]), *more))
            if session := self._session(contents(builder)):
                true, (y,) = VALUES[prim](x.astype(np.float64), *more), session({"x": x})
                lo, hi = computed_ends(transfer, true, true, *map(abs, more))
                wrong = np.isfinite(true) & ~((lo <= y) & (y <= hi))
                outcome.trials += x.size
                if wrong.any() and not outcome.failure:
                    at = np.where(wrong, np.nan_to_num(np.maximum(lo - y, y - hi), nan=np.inf), -1).argmax()
                    call = f"{prim}({', '.join(f'{number:.9g}' for number in (x[at], *more))})"
                    outcome.failure = f"{call} gives {y[at]:.9g}, outside [{lo[at]:.9g}, {hi[at]:.9g}]."

    def _operator(self, operator: Operator, outcome: Outcome) -> None:
        samples = (x for x in operator.samples(self._rng) if not x.error and not x.scales)
        cases = [Case.of(operator, sample, number) for number, sample in enumerate(samples, 1)]
        cases = [case for case in cases if case.dtype is DType.F32][:_SAMPLES]
        swept: list[Mapping[str, object]] = []
        for case in cases:
            # As in a model, all but the first input are weights, axes and sizes.
            case = replace(case, fixed=list(case.present)[1:])
            self._try(case.graph(), [x.inputs for x in (case, *case.harder(self._rng))], outcome)
            if (
                operator.contract.axes == "pointwise"
                and len(case.arrays) == 1
                and case.attributes not in swept
            ):
                swept.append(case.attributes)
                pieces = [{"x0": piece} for piece in self._pieces()]
                self._try(case.changed({0: pieces[0]["x0"]}, "swept").graph(), pieces, outcome)

    def _pieces(self) -> Iterator[Array]:
        ordered = np.sort(self._floats)
        for part in np.array_split(ordered, _PIECES):
            yield part[np.linspace(0, part.size - 1, _PIECE).astype(int)]

    def _form(self, name: str, outcome: Outcome) -> None:
        form = FORMS[name]
        self._try(form.graph(self._rng), [{"x": x} for x in form.inputs(self._rng)], outcome)

    def _just(self, x: Array) -> Learnt:
        value = by_channel(x.astype(np.float64), x.astype(np.float64))
        return Learnt(
            flushed(value, LEAST_NORMAL) if Freedom.FLUSH in self.arithmetic.freedoms else value, ()
        )

    def _try(self, graph: NodeGraph, runs: Sequence[Mapping[str, Array]], outcome: Outcome) -> None:
        """The domain of each run is its input alone, so what is proved of it is as narrow as can be."""
        if not (session := self._session(graph)):
            return
        program = program_for(graph, Spec.of({"runtime": self.runtime}))
        for inputs in runs:
            if not all(np.isfinite(x).all() and x.size for x in inputs.values()):
                continue
            results = []
            with suppress(Exception):  # as in `_session`
                results = session(inputs)
            ranges = Ranges(
                program, learnt={program.inputs[x]: self._just(inputs[x]) for x in inputs}, subdivides=False
            )
            for var, y in zip(program.outputs.values(), results, strict=False):
                outcome.trials += 0 if ranges.may_be_tainted(var) else y.size
                if not outcome.failure and (text := escape(ranges, var, y)):
                    given = ", ".join(
                        f"{name} in [{x.min():.9g}, {x.max():.9g}]" for name, x in inputs.items()
                    )
                    outcome.failure = f"For {given}, {text}."


def conform_runtime(
    runtime: Runtime, peer: str, names: Collection[str], seed: int, advance: Callable[[int, int], None]
) -> dict[str, list[Outcome]]:
    """By function, operator or form. An outcome with no trials is one that the runtime could not run."""
    found: dict[str, list[Outcome]] = {}
    with np.errstate(all="ignore"):
        claims = RuntimeTest(runtime, peer, seed).claims(names)
        for done, (subject, claim, test) in enumerate(claims):
            advance(done, len(claims))
            test(outcome := Outcome(claim))
            found.setdefault(str(subject), []).append(outcome)
    return found
