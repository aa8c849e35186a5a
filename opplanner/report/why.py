"""One obligation's derivation, for a terminal."""

from opplanner.report.model import Report, Step
from opplanner.report.terminal import Screen
from opplanner.support.errors import Error, did_you_mean

LEANED_ON = {
    "size": "Sizes",
    "input": "Inputs",
    "assumption": "Assumptions",
    "contract": "Contracts",
    "requirement": "Requirements, each proved or guarded",
}
"""The kinds of step that a derivation starts from, with their headings."""


def render(report: Report, name: str) -> str:
    """Of the obligation with this id or fingerprint."""
    obligation = next((o for o in report.obligations if name in (o.id, o.fingerprint)), None)
    if obligation is None:
        ids = [o.id for o in report.obligations]
        fix = did_you_mean(name, [o.id for o in report.obligations if o.node == name] or ids)
        raise Error("unknown-name", f"No obligation has the id {name!r}.", f"{fix} --format json lists all.")
    screen = Screen()
    screen.line((f"{obligation.status} {obligation.id}", "bold"), (f"  {obligation.place or ''}", "dim"))
    screen.paragraph(obligation.message)
    if obligation.conditional_on:
        screen.paragraph(f"conditional on: {obligation.conditional_on}")
    if not (derivations := report.derivations) or obligation.id not in derivations.goals:
        return str(screen)
    steps = derivations.behind(obligation.id)
    goals = {id(derivations.steps[number]) for number in derivations.goals[obligation.id]}
    sections: dict[str, list[Step]] = {title: [] for title in LEANED_ON.values()}
    chain = "Steps" if obligation.status == "proved" else "Steps, which do not prove it"
    for step in steps:
        title = chain if id(step) in goals else LEANED_ON.get(step.kind, chain)
        sections.setdefault(title, []).append(step)
    for title, group in sections.items():
        if group:
            screen.heading(title)
        for step in group:
            place = f"{step.node}: " if step.kind in ("contract", "requirement") else ""
            screen.line(
                f"  {place}{step.statement}", (f"  ({', '.join(step.rules)})" * (title == chain), "dim")
            )
    rules = dict.fromkeys(rule for step in steps for rule in step.rules)
    screen.line()
    screen.table(["rule", "argued in"], ([rule, derivations.rules[rule]] for rule in rules))
    return str(screen)
