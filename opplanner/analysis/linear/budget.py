"""How much work the linear method may do, and what comes of it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from opplanner.analysis.ranges import Ranges
from opplanner.ir import Array

SECOND = 10**9  # steps: about what one core does in that time
PER_PRIMITIVE = 100_000  # steps that the range analysis takes


@dataclass(frozen=True)
class Effort:
    """Steps give the same answer on every machine. With a deadline, work goes on past them until then."""

    steps: int = SECOND
    deadline: float | None = None  # by `time.monotonic`
    announce: Callable[[str], None] = lambda _: None

    @property
    def is_overdue(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline - 0.1


@dataclass
class Sharpened:
    ranges: Ranges
    # Inputs at which something seems to go wrong, as f64 arrays that broadcast. Others may be anything.
    suspects: list[dict[str, Array]] = field(default_factory=list)
    spent: int = 0  # steps
    is_cut_short: bool = False  # splitting was under way when the budget ended
    useful: int = 0  # those of them that led to a sharper range


class Budget:
    def __init__(self, steps: float, deadline: float = math.inf, parent: "Budget | None" = None) -> None:
        self.steps, self.deadline, self.spent, self._parent = steps, deadline, 0, parent

    def charge(self, steps: float) -> None:
        self.spent += int(steps)
        if self._parent:
            self._parent.charge(steps)

    @property
    def is_timed(self) -> bool:
        return self.steps == math.inf and self.deadline < math.inf

    @property
    def left(self) -> float:
        return min(self.steps - self.spent, (self.deadline - time.monotonic()) * SECOND)

    def share(self, part: float) -> "Budget":
        """That part of what is left. What it spends is charged here too."""
        now = time.monotonic()
        deadline = now + (self.deadline - now) * part if self.is_timed else self.deadline
        return Budget((self.steps - self.spent) * part, deadline, self)

    def at_most(self, steps: float) -> "Budget":
        return Budget(min(self.steps - self.spent, steps), self.deadline, self)
