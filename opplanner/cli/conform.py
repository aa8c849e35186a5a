"""`opplanner conform`."""

from typing import TYPE_CHECKING, Annotated

import typer

from opplanner.cli.flags import Operators, load_operators, one_of
from opplanner.cli.ops import Names, named_operators
from opplanner.cli.streams import emit, progress_bar
from opplanner.support.errors import Error

if TYPE_CHECKING:
    from opplanner.graph.operator import Operator
    from opplanner.tasks.conform.outcome import Outcome


def conform(
    names: Names = None,
    operators: Operators = None,
    seed: Annotated[int, typer.Option("--seed", min=0, metavar="N", help="Draw other samples.")] = 0,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Also try all 2³² inputs of each unary f32 function.")
    ] = False,
    record: Annotated[
        bool, typer.Option("--record", help="With --exhaustive, store the outcome as the package's evidence.")
    ] = False,
    runtime: Annotated[
        str | None,
        typer.Option("--runtime", metavar="portable|FILE", help="Test this runtime's contract instead."),
    ] = None,
    against: Annotated[
        str | None,
        one_of("--against", ("onnxruntime", "openvino"), "With --runtime, the real runtime to try."),
    ] = None,
) -> None:
    """Try to falsify the operators' contracts.

    Tests each claim against the operator's oracle, and the backends against each other. With --operators
    and no NAME, tests only the operators in those files. With --against, runs functions, hard
    sums and fused forms on that runtime. Exits with 1 if a claim fails.
    """
    if record and not exhaustive:
        raise Error("bad-usage", "--record goes with --exhaustive.", "Add --exhaustive.")
    load_operators(operators)
    chosen = [x for x in named_operators(names) if names or not operators or not x.is_shipped]
    if against or (runtime or "own").lower() != "own":
        if not against or exhaustive:
            message = "A runtime's contract is tested against a real runtime, by sampling."
            raise Error("bad-usage", message, "Give --against onnxruntime or openvino, and no --exhaustive.")
        found = _of_runtime(runtime or "portable", against, [x.name for x in chosen if names], seed)
    else:
        found = _of_operators(chosen, seed, exhaustive, record)
    emit(_report(found, detailed=len(found) == 1 or bool(names)))
    if any(outcome.failure for outcomes in found.values() for outcome in outcomes):
        raise typer.Exit(1)


def _of_operators(
    chosen: "list[Operator]", seed: int, exhaustive: bool, record: bool
) -> "dict[str, list[Outcome]]":
    from opplanner.tasks.conform import operators as conformance

    found = {}
    for done, operator in enumerate(chosen):
        with progress_bar(operator.name) as advance:
            advance(done, len(chosen))
            found[operator.name] = conformance.conform(operator, seed)
            found[operator.name] += conformance.swept(operator, exhaustive, record, advance)
    return found


def _of_runtime(runtime: str, peer: str, names: list[str], seed: int) -> "dict[str, list[Outcome]]":
    from opplanner.claims.spec import Spec
    from opplanner.tasks.conform.runtimes import conform_runtime

    contract = Spec.of({"runtime": runtime}).runtime
    assert contract is not None
    with progress_bar(peer) as advance:
        return conform_runtime(contract, peer, names, seed, advance)


def _report(found: "dict[str, list[Outcome]]", detailed: bool) -> str:
    from opplanner.report.terminal import Cell, Screen
    from opplanner.report.wording import counted

    def status(outcome: "Outcome") -> Cell:
        return ("FAILS", "red") if outcome.failure else ("holds", "green") if outcome.trials else "not tried"

    screen = Screen()
    every = [(name, outcome) for name, outcomes in found.items() for outcome in outcomes]
    failed = [(name, outcome) for name, outcome in every if outcome.failure]
    verdict = (
        (f"{counted(len(failed), 'claim')} falsified", "bold red") if failed else ("conforms", "bold green")
    )
    trials = sum(outcome.trials for _, outcome in every)
    screen.line(
        verdict, f": {counted(len(found), 'operator')}, {counted(len(every), 'claim')}, {trials:,} trials"
    )
    if shown := [(name, o) for name, o in every if detailed or o.failure or not o.trials]:
        screen.line()
        rows = ([name, outcome.claim, f"{outcome.trials:,}", status(outcome)] for name, outcome in shown)
        screen.table(["operator", "claim", "trials", "outcome"], rows, numeric=["trials"])
    for name, outcome in failed:
        screen.heading(f"{name}, {outcome.claim}")
        screen.line(f"  {outcome.failure}")
    return str(screen)
