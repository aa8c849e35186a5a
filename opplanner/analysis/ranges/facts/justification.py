"""What a step of a proof appeals to."""

from dataclasses import dataclass, field

from opplanner.ir.freedoms import Freedom


@dataclass(frozen=True, eq=False)
class Justification:
    """Every rule, lemma and kind of fact has one."""

    name: str
    heading: str  # in docs/proofs.md, where it is argued
    # Of a rule or a lemma: the freedoms that it is argued to hold under. Under any other it is not used.
    tolerates: frozenset[Freedom] = field(default=frozenset(), kw_only=True)
