"""What a step of a proof appeals to."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Justification:
    """Every rule, lemma and kind of fact has one."""

    name: str
    heading: str  # in docs/proofs.md, where it is argued
