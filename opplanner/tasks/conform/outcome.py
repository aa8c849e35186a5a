"""What came of trying to falsify one claim."""

from dataclasses import dataclass


@dataclass
class Outcome:
    claim: str
    trials: int = 0
    failure: str | None = None  # the first that was found
