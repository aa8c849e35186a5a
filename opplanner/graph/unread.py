"""A node of a file that could not be read, and that the user allowed to stay unknown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unread:
    """In the graph, the results whose types the file declares are inputs that may hold anything."""

    name: str
    reason: str
    results: tuple[str, ...]
    sinks: tuple[str, ...]  # what it reads, made outputs of the graph so that their hazards count
