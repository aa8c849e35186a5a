"""What a run must test because it was not proved."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from opplanner.ir import Check, Range, Var


@dataclass(frozen=True)
class Guards:
    """A backend raises its flag whenever one of these, or any fault, may have fired.

    A flagged run is replayed with taint, so a needless flag costs time and a missing one is a defect.
    """

    hazards: frozenset[Var] = frozenset()  # whose `hazards_of` are not proved harmless
    checks: tuple[Check, ...] = ()  # each with a bool tensor as its condition
    ranges: Mapping[str, Range] = field(default_factory=dict)  # of the inputs to test, used or not
    never_nan: frozenset[Var] = frozenset()  # outputs that hold no NaN unless the flag is raised
