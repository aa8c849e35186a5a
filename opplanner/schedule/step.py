"""One entry of a schedule."""

from dataclasses import dataclass

from opplanner.ir import Var
from opplanner.schedule.views import View


@dataclass(frozen=True, eq=False)
class Step:
    """A kernel, or a few that belong together. A subclass says what it computes."""

    kind: str
    vars: tuple[Var, ...]  # what it computes, in program order
    reads: tuple[View, ...]
    writes: tuple[View, ...]  # their bases get memory, which lives until the last step that names it
