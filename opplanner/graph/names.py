"""New names for what a translation or a transform adds to a graph."""

from collections import Counter
from collections.abc import Iterable


class Names:
    """Hands out names that differ from each other and from the `reserved` ones."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._reserved = set(reserved)
        self._unclaimed = set(self._reserved)
        self._tries = Counter[str]()

    def claim(self, name: str) -> str:
        """A reserved name itself, for the first who asks."""
        if name not in self._unclaimed:
            return self.fresh(name)
        self._unclaimed.remove(name)
        return name

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._reserved:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem] + 1}"
        self._reserved.add(name)
        return name
