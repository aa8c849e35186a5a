"""What `fix` prints: each change, then the verdict on the result."""

from collections.abc import Sequence

from opplanner.report import text
from opplanner.report.model import Report
from opplanner.report.terminal import Screen
from opplanner.report.wording import counted
from opplanner.transforms.fixes.formulas import Edit


def render(edits: Sequence[Edit], report: Report) -> str:
    screen = Screen()
    for edit in edits:
        kind = ("unsafe", "bold yellow") if edit.differs else ("equal", "bold green")
        place = f"  {edit.place}" if edit.place else ""
        screen.line(kind, " ", (edit.node, "bold"), f": {edit.rewrite}", (place, "dim"))
        screen.line((f"  - {edit.before}", "red"))
        screen.line((f"  + {edit.after}", "green"))
        if edit.differs:
            screen.paragraph(f"differs: only where {edit.differs}")
        if edit.witness:
            screen.paragraph(f"at the old witness: {edit.witness}")
        screen.line()
    unsafe = sum(edit.differs is not None for edit in edits)
    nature = f"{unsafe} of them unsafe" if unsafe else "equal in real arithmetic"
    screen.line(f"{counted(len(edits), 'change')}, {nature}." if edits else "Nothing is changed.")
    return f"{screen}\n\n{text.render(report)}"
