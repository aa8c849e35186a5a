"""An obligation and its status."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from opplanner.ir import Array

Status: TypeAlias = Literal["refuted", "unknown", "waived", "proved"]
STATUSES: tuple[Status, ...] = ("refuted", "unknown", "waived", "proved")
OPEN: tuple[Status, ...] = ("refuted", "unknown")


@dataclass(frozen=True)
class Obligation:
    id: str
    kind: str
    node: str
    status: Status
    evidence: str | None  # the weakest that a proof rests on
    message: str
    fix: str | None = None
    witness: str | None = None  # the file that holds `inputs`
    waiver: str | None = None  # the reason given
    place: str | None = None  # file and line of the node
    inputs: Mapping[str, Array] | None = field(default=None, repr=False, compare=False)  # that refute it
    fingerprint: str = ""  # stays when nodes are renamed, and changes with what the obligation is about
    module: str | None = None  # the path of the torch module that the node came from
    source: str | None = None  # the text of the line at `place`, for what is not proved
    known: bool = False  # a baseline holds this finding
    conditional_on: str | None = None  # the id of an earlier finding that this proof needs not to occur


def worst(obligations: Iterable[Obligation]) -> Status:
    return min((obligation.status for obligation in obligations), key=STATUSES.index, default="proved")
