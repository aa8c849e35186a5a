"""Finds a wide box of ranges that a test accepts, given that it accepts every box inside one that it does."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")
Ends = tuple[float, float]

# Float ends lie on a grid of four significant digits, to be read and pasted.
_MANTISSAS, _LEAST_EXPONENT = 9000, -48
_SEEDS = (1, 0, 0.5, 2, -1, math.inf, -math.inf, 100)
_ROUNDS = 3


def _on_grid(step: int) -> float:
    exponent, mantissa = divmod(abs(step) - 1, _MANTISSAS)
    return math.copysign(float(f"{mantissa + 1000}e{exponent + _LEAST_EXPONENT}"), step) if step else 0.0


def _grid_step(value: float) -> int:
    if not value:
        return 0
    mantissa, exponent = f"{abs(value):.3e}".replace(".", "").split("e")
    step = max((int(exponent) - 3 - _LEAST_EXPONENT) * _MANTISSAS + int(mantissa) - 999, 1)
    return step if value > 0 else -step


@dataclass
class Widening(Generic[Key]):
    """`limits` are the widest ends; those that are Python integers stay whole."""

    limits: Mapping[Key, Ends]
    accepts: Callable[[dict[Key, Ends]], bool]
    hints: Sequence[Mapping[Key, float]] = ()  # points to try first

    def widest(self) -> dict[Key, Ends] | None:
        best = None
        for seed in self._seeds():
            # A single range may have pieces, as on the two sides of a pole.
            if best is not None and (
                len(seed) > 1 or all(best[k][0] <= x <= best[k][1] for k, (x, _) in seed.items())
            ):
                continue
            if self.accepts(seed):
                box = self._widened(seed)
                best = box if best is None or _width(box) > 1.5 * _width(best) else best
        return best

    def _widened(self, box: dict[Key, Ends]) -> dict[Key, Ends]:
        ends = [(key, side) for key in box for side in (1, 0) if box[key][side] != self.limits[key][side]]
        box = self._together(box, ends) if len(ends) > 1 else box
        for key, side in ends:
            box = self._alone(box, key, side)
        return box

    def _seeds(self) -> Iterator[dict[Key, Ends]]:
        """Single points: all alike, then with one apart."""
        points: list[Mapping[Key, float]] = [
            *self.hints,
            *(dict.fromkeys(self.limits, seed) for seed in _SEEDS),
        ]
        points += [{key: (a + b) / 2 for key, (a, b) in self.limits.items()}]
        for common, apart in itertools.permutations(_SEEDS[:4], 2):
            points += [{**dict.fromkeys(self.limits, common), key: apart} for key in list(self.limits)[:6]]
        boxes = ({key: (self._inside(key, x),) * 2 for key, x in point.items()} for point in points)
        return iter({tuple(box.values()): box for box in boxes}.values())

    def _inside(self, key: Key, value: float) -> float:
        lo, hi = self.limits[key]
        if not lo < value < hi:
            return lo if value <= lo else hi
        return int(value) if isinstance(lo, int) else min(max(_on_grid(_grid_step(value)), lo), hi)

    def _moved(self, box: dict[Key, Ends], key: Key, side: int, value: float) -> dict[Key, Ends]:
        lo, hi = box[key]
        value = self._inside(key, value)
        return box | {key: (lo, max(hi, value)) if side else (min(lo, value), hi)}

    def _together(self, box: dict[Key, Ends], ends: list[tuple[Key, int]]) -> dict[Key, Ends]:
        """Grow all ends by one factor, so that no input takes the room of the others."""
        barred = set()  # ends that cannot get past zero, and so shrink towards it
        for key, side in ends:
            sign = 1 if side else -1
            if box[key][side] * sign <= 0 and (wider := self._moved(box, key, side, sign)) != box:
                if self.accepts(wider):
                    box = wider
                else:
                    barred.add((key, side))
                    box = wider if self.accepts(wider := self._moved(box, key, side, 0)) else box
        start, growing = box, list(ends)

        def grown(box: dict[Key, Ends], moving: list[tuple[Key, int]], step: int) -> dict[Key, Ends]:
            factor = _on_grid(step)
            for key, side in moving:
                value = start[key][side] / factor if (key, side) in barred else factor if side else -factor
                box = self._moved(box, key, side, value)
            return box

        level, top = _grid_step(1), _grid_step(1e46)
        for _ in range(_ROUNDS):
            level = _last(level, top, partial(grown, box, growing), self.accepts)
            box = grown(box, growing, level)
            further = {end: grown(box, [end], level + 1) for end in growing}
            free = [end for end, wider in further.items() if wider == box or self.accepts(wider)]
            if level == top or len(free) in (0, 1, len(growing)):
                break
            growing = free
        return box

    def _alone(self, box: dict[Key, Ends], key: Key, side: int) -> dict[Key, Ends]:
        sign, limit = 1 if side else -1, self.limits[key][side]
        whole = isinstance(limit, int)

        def at(step: int) -> dict[Key, Ends]:
            return self._moved(box, key, side, sign * step if whole else _on_grid(sign * step))

        now, last = (sign * (int(x) if whole else _grid_step(x)) for x in (box[key][side], limit))
        if box[key][side] == limit or not self.accepts(at(now + 1)):
            return box
        return at(_last(now + 1, last + 1, at, self.accepts))


def _width(box: Mapping[Key, Ends]) -> float:
    return sum(hi - lo for lo, hi in box.values())


def _last(good: int, limit: int, at: Callable[[int], T], accepts: Callable[[T], bool]) -> int:
    """The last step up to `limit` whose box is accepted, given that the one at `good` is."""
    if accepts(at(limit)):
        return limit
    while limit - good > 1:
        # Across many orders of magnitude, halve the exponent first.
        middle = math.isqrt(good * limit) if 0 < 4 * good < limit else (good + limit) // 2
        good, limit = (middle, limit) if accepts(at(middle)) else (good, middle)
    return good
