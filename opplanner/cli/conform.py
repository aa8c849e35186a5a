"""`opplanner conform`."""

from typing import TYPE_CHECKING, Annotated

import typer

from opplanner.cli.flags import Operators, load_operators
from opplanner.cli.ops import Names, named_operators
from opplanner.cli.streams import emit, progress_bar
from opplanner.support.errors import Error

if TYPE_CHECKING:
    from opplanner.tasks.conform.operators import Outcome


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
) -> None:
    """Try to falsify the operators' contracts.

    Tests each claim against the operator's oracle, and the backends against each other. With --operators
    and no NAME, tests only the operators in those files. Exits with 1 if a claim fails.
    """
    from opplanner.tasks.conform import operators as conformance

    if record and not exhaustive:
        raise Error("bad-usage", "--record goes with --exhaustive.", "Add --exhaustive.")
    load_operators(operators)
    chosen = [x for x in named_operators(names) if names or not operators or not x.is_shipped]
    found = {}
    for done, operator in enumerate(chosen):
        with progress_bar(operator.name) as advance:
            advance(done, len(chosen))
            found[operator.name] = conformance.conform(operator, seed)
            found[operator.name] += conformance.swept(operator, exhaustive, record, advance)
    emit(_report(found, detailed=len(found) == 1 or bool(names)))
    if any(outcome.failure for outcomes in found.values() for outcome in outcomes):
        raise typer.Exit(1)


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
