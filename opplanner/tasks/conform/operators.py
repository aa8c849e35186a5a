"""Tries to falsify an operator's contract against its oracle, and holds the backends against each other."""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from opplanner.backends import reference
from opplanner.backends.reference.replay import measured
from opplanner.claims.contracts import Provision, dtype_names
from opplanner.claims.properties import property_claim
from opplanner.claims.syntax import parse
from opplanner.graph.operator import Operator
from opplanner.ir import Array, DType, Role, Var
from opplanner.runtime.interpreting import quick_matmul
from opplanner.runtime.runner import Runner, runner_for
from opplanner.shapes import evaluate_shape
from opplanner.support.errors import Error, GuardError
from opplanner.tasks.conform import claims, sweep
from opplanner.tasks.conform.cases import Case
from opplanner.tasks.conform.gradients import gradient_errors, is_differentiable
from opplanner.tasks.conform.outcome import Outcome

RUNS, SHAPES, BACKENDS, GRADIENT = "good samples run", "shapes", "backends agree", "gradient"
AXES = "pointwise axes"


def conform(operator: Operator, seed: int = 0, dtypes: Iterable[DType] = DType) -> list[Outcome]:
    """One outcome for each claim. One with no trials was reached by no sample.

    Samples are tried as they are, and then in each of `dtypes` that none of them has.
    """
    trial = _OperatorTest(operator, np.random.default_rng(seed))
    with trial.testing(RUNS, None):
        trial.run_all(dtypes)
    if not trial.outcomes[RUNS].trials:
        trial.note(RUNS, None, "no sample is a good one")
    return list(trial.outcomes.values())


def swept(
    operator: Operator, again: bool, record: bool, progress: Callable[[int, int], None] | None = None
) -> list[Outcome]:
    """What all 2³² inputs show: by a record of today's definition, or by sweeping `again`."""
    labels = [label for label, case in sweep.SWEPT.items() if case.operator == operator.name]
    if again:
        results = {label: sweep.sweep(label, progress) for label in labels}
        if record and results:
            sweep.record(results.values())
    else:
        stale = sweep.stale() if labels else []
        results = {label: result for label, result in sweep.recorded().items() if label not in stale}
    outcomes = []
    for label in labels:
        claim = f"all inputs of {label}" if again else f"recorded sweep of {label}"
        if result := results.get(label):
            outcomes.append(
                Outcome(claim, result.inputs if again else 1, "; ".join(result.violations()) or None)
            )
        else:
            fix = f"Run `opplanner conform {operator.name} --exhaustive --record`."
            outcomes.append(Outcome(claim, 1, f"The definition has changed since it was swept. {fix}"))
    return outcomes


def _of(provision: Provision, claim: str) -> str:
    return f"{dtype_names(provision.dtypes)}: {claim}"


def _accuracy(provision: Provision) -> str:
    return _of(provision, "approximate" if provision.approximate else "exact")


class _OperatorTest:
    def __init__(self, operator: Operator, rng: np.random.Generator) -> None:
        self.operator, self.contract, self.rng = operator, operator.contract, rng
        self.seen: set[DType] = set()
        names = [RUNS, SHAPES, BACKENDS]
        names += [f"raises {r.code}" for r in self.contract.requires if not property_claim(parse(r.that))]
        for provision in self.contract.provides:
            names += [_of(provision, "deterministic")] * bool(provision.deterministic)
            names += [_accuracy(provision), *(_of(provision, fact.that) for fact in provision.facts)]
        self.outcomes = {name: Outcome(name) for name in names}

    def note(self, claim: str, case: Case | None, problem: str | None) -> None:
        outcome = self.outcomes.setdefault(claim, Outcome(claim))
        outcome.trials += 1
        if problem and not outcome.failure:
            outcome.failure = f"On {case}, {problem}." if case else f"{problem[0].upper()}{problem[1:]}."

    @contextmanager
    def testing(self, claim: str, case: Case | None) -> Iterator[None]:
        """Definitions, oracles and samples are the code under test, so whatever they raise is a finding."""
        try:
            yield
        except Error as error:
            self.note(claim, case, f"it raised {error.code}: {error.message.rstrip('.')}")
        except Exception as failure:
            self.note(claim, case, f"it raised {type(failure).__name__}: {failure}")

    def run_all(self, dtypes: Iterable[DType]) -> None:
        good = []
        for number, sample in enumerate(self.operator.samples(self.rng), 1):
            case = Case.of(self.operator, sample, number)
            if sample.error:
                self.bad_sample(case, sample.error)
                continue
            with self.testing(RUNS, case):
                good.append(self.good_sample(case))
        for dtype in dtypes:
            if dtype not in self.seen and self.contract.provision(dtype):
                alike = sorted(good, key=lambda case: case.dtype.is_float != dtype.is_float)
                any(self.other_dtype(case.in_dtype(dtype)) for case in alike[:4])

    def bad_sample(self, case: Case, code: str) -> None:
        for backend in ("reference", "native"):
            with self.testing(f"raises {code}", case):
                try:
                    runner_for(case.graph(), backend=backend).run(case.inputs)
                    problem: str | None = f"the {backend} backend raised nothing"
                except Error as error:
                    problem = None if error.code == code else f"it raised {error.code} instead"
                self.note(f"raises {code}", case, problem)

    def good_sample(self, case: Case) -> Case:
        planned = runner_for(case.graph(), backend="reference")
        results = list(planned.run(case.inputs).values())
        self.note(RUNS, case, None)
        if planned.program.deferred:
            # The inputs that decide a shape become constants, so that the rest can be varied freely.
            first = next(iter(case.present))
            choices = [{p for p, x in case.present.items() if p != first and not DType.of(x).is_float}]
            for fixed in (*choices, case.present.keys() - {first}, case.present.keys()):
                case = replace(case, fixed=fixed)
                if not (planned := runner_for(case.graph(), backend="reference")).program.deferred:
                    break
            self.note(SHAPES, case, claims.difference(list(planned.run(case.inputs).values()), results))
        self.values(case, planned, results)
        with self.testing(SHAPES, case):
            self.named_sizes(case, results)
        if is_differentiable(case, results):
            self.outcomes.setdefault(GRADIENT, Outcome(GRADIENT))
            with self.testing(GRADIENT, case):
                for problem in gradient_errors(case, planned.program, results, self.rng):
                    self.note(GRADIENT, case, problem)
        return case

    def other_dtype(self, case: Case) -> bool:
        """Whether the sample is still a good one in this dtype."""
        with self.testing(RUNS, case):
            try:
                planned = runner_for(case.graph(), backend="reference")
                results = list(planned.run(case.inputs).values())
            except Error:
                return False
            self.values(case, planned, results)
        return True

    def values(self, case: Case, planned: Runner, results: list[Array]) -> None:
        scales = [planned.program.scales.get(name, 1) for name in planned.graph.outputs]
        native = runner_for(case.graph(), threads=1)
        self.against_oracle(case, results, scales)
        self.same_outcome(BACKENDS, case, results, native)
        rounds_a_size = bool(planned.program.data_sizes and case.provision and case.provision.approximate)
        for harder in case.harder(self.rng):
            outcome = _outcome(planned, harder)
            self.same_outcome(BACKENDS, harder, outcome, native)
            if not isinstance(outcome, str):
                # Where values decide a size, an underflow may change it.
                self.against_oracle(harder, outcome, scales, may_resize=rounds_a_size)
            elif (unguarded := _despite_hazards(planned, harder)) is not None:
                self.facts(harder, unguarded[0], scales[0])
        with self.testing(AXES, case):
            for axis in claims.pointwise_axes(case, results[0]) if 0 not in case.fixed else ():
                self.note(AXES, case, claims.mixing(case, results, axis, lambda c: _results(planned, c)))
        if case.dtype not in self.seen:
            self.seen.add(case.dtype)
            self.elsewhere(case, results)

    def against_oracle(
        self, case: Case, results: list[Array], scales: list[int], may_resize: bool = False
    ) -> None:
        provision = case.provision
        assert provision is not None
        with self.testing(_accuracy(provision), case):
            truth = case.truth()
            got, wanted = ([list(y.shape) for y in side] for side in (results, truth))
            if not may_resize:
                self.note(SHAPES, case, None if got == wanted else f"it gives {got}, and the oracle {wanted}")
            for y, scale, true in zip(results, scales, truth, strict=True) if got == wanted else ():
                problem = claims.inaccuracy(case, y, scale, true, provision.approximate)
                self.note(_accuracy(provision), case, problem)
        self.facts(case, results[0], scales[0])

    def facts(self, case: Case, y: Array, scale: int) -> None:
        assert case.provision is not None
        # A fact is about the result before it is rounded to a half type, and about finite inputs.
        if not case.dtype.is_half and all(np.isfinite(x).all() for x in case.present.values()):
            for fact in case.provision.facts:
                with self.testing(name := _of(case.provision, fact.that), case):
                    self.note(name, case, claims.broken_fact(case, y, scale, fact.that))

    def elsewhere(self, case: Case, results: list[Array]) -> None:
        """Unchecked, on more threads, on the oldest CPU and from another memory order."""
        assert case.provision is not None
        oldest = "x86-64" if platform.machine().lower() in ("x86_64", "amd64") else "generic"
        other = runner_for(case.graph(), checked=False, threads=3, cpu=oldest)
        turned = {place: np.array(x, order="F") for place, x in case.present.items()}
        claim = _of(case.provision, "deterministic") if case.provision.deterministic else BACKENDS
        self.same_outcome(claim, case.changed(turned, f"for the CPU {oldest}"), results, other)
        unchecked = runner_for(case.graph(), checked=False, backend="reference")
        for _ in range(3):
            extreme = case.extreme(self.rng)
            self.same_outcome(BACKENDS, extreme, _outcome(unchecked, extreme), other)

    def same_outcome(self, claim: str, case: Case, expected: list[Array] | str, native: Runner) -> None:
        with self.testing(claim, case):
            got = _outcome(native, case)
            if isinstance(got, str) or isinstance(expected, str):
                said = [x if isinstance(x, str) else "a result" for x in (got, expected)]
                problem = None if said[0] == said[1] else " against ".join(said)
            else:
                problem = claims.difference(got, expected)
            self.note(claim, case, problem and f"native and reference give {problem}")

    def named_sizes(self, case: Case, results: list[Array]) -> None:
        """An operator may insist on a constant size. Where it takes a named one, nothing may change."""
        try:
            planned = runner_for(case.graph(named_sizes=True), backend="reference")
        except Error:
            return
        self.note(SHAPES, case, claims.difference(list(planned.run(case.inputs).values()), results))
        sizes = measured(planned.program, case.inputs, planned.sizes_of(case.inputs))
        assert isinstance(sizes, dict)
        for var, y in zip(planned.program.outputs.values(), results, strict=False):
            inferred = evaluate_shape(var.shape, sizes)
            self.note(SHAPES, case, None if inferred == y.shape else f"it infers {inferred}, not {y.shape}")


def _outcome(planned: Runner, case: Case) -> list[Array] | str:
    """The results, or the code of the guard that fired."""
    try:
        return list(planned.run(case.inputs).values())
    except GuardError as error:
        return error.code


def _despite_hazards(planned: Runner, case: Case) -> list[Array] | None:
    """What an unchecked run gives, where the requirements hold: a fact makes no exception for an overflow."""
    program = planned.program
    required = [c for c in program.checks if c.role is Role.REQUIREMENT and isinstance(c.condition, Var)]
    if not (case.provision and case.provision.facts) or program.deferred or program.data_sizes:
        return None
    if reference.value_failures(required, case.inputs, {}, quick_matmul):
        return None
    return _results(runner_for(case.graph(), checked=False, backend="reference"), case)


def _results(planned: Runner, case: Case) -> list[Array] | None:
    with suppress(GuardError):
        return list(planned.run(case.inputs).values())
    return None
