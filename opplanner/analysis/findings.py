"""What an analysis says about one thing that can go wrong."""

from dataclasses import dataclass

from opplanner.ir import Check, Property, Var


@dataclass(frozen=True, eq=False)
class Finding:
    kind: str  # a Hazard, a check's code, or the kind of a lost claim
    node: str  # the user's node at the root cause
    about: Var | Check | Property  # a Var stands for its hazard or fault of this kind
    proved: bool
    message: str  # where not proved: the operand's range, and where that came from
    fix: str = ""  # never empty where not proved
    evidence: str = "derived"  # the weakest that the proof rests on
