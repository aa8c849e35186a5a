"""How a product is cut into blocks that stay in cache, and into tasks that keep every thread busy."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from opplanner.backends.native.launch import divide_up
from opplanner.backends.native.products.tiles import Tile
from opplanner.schedule.steps import FEW_ROWS

_TASKS_PER_THREAD = 4
_SMALLEST_TASK = 1 << 17  # multiply-adds: a few microseconds, beside a hand-off of about one
_MOST_ROWS = 768
_STRIP_WEIGHTS = 1 << 15  # elements that stay in the second-level cache, beside those of the next task
_LARGE_WEIGHTS = 1 << 21  # elements: too many to count on the last-level cache


class Blocks(NamedTuple):
    rows: int
    depth: int
    columns: int


# With 4-byte elements, what a task uses again and again takes about half of the second-level cache.
_PACKED = Blocks(48, 768, 384)
_PACKED_WIDE = Blocks(96, 384, 384)  # for AVX-512, whose panels are four times as wide
# Where the right operand is packed during the run, more rows share that work.
_UNPACKED = Blocks(516, 768, 64)
_IN_PLACE = Blocks(FEW_ROWS, 4096, 4096)


class Source(Enum):
    """Where the right operand is read."""

    WEIGHTS = auto()  # packed when the plan was made
    SCRATCH = auto()  # packed during the run
    IN_PLACE = auto()
    STRIPS = auto()  # as weights, for the whole of k at once


def evenly(size: int, count: int, unit: int) -> int:
    """The multiple of `unit` that cuts `size` into at most `count` parts, as equal as can be."""
    return max(divide_up(divide_up(size, max(count, 1)), unit), 1) * unit


def wanted_tasks(work: int, threads: int) -> int:
    return 1 if threads == 1 else max(min(threads * _TASKS_PER_THREAD, work // _SMALLEST_TASK), 1)


def goes_down_first(m: int, k: int, n: int) -> bool:
    """Whether neighbouring tasks should share columns, not rows, so that large weights are fetched once."""
    return n > m and k * n > _LARGE_WEIGHTS


def strips_pay(m: int, k: int, tile: Tile) -> bool:
    """They need the time to fetch the next task's weights, and room in the cache for a whole panel."""
    room = _STRIP_WEIGHTS * (3 if tile.width > 16 else 2)  # AVX-512 comes with a larger cache
    return m >= max(6 * tile.rows, k // 16) and k * tile.width <= room


def blocks_of(batch: int, m: int, k: int, n: int, tile: Tile, threads: int, source: Source) -> Blocks:
    most = _limits(m, k, n, tile, source)
    if source is Source.STRIPS and threads > 1 and m * (k + n) >= k * n:
        # Each thread keeps its part of an image from step to step. Short tasks even out what is left.
        columns = evenly(n, divide_up(n, most.columns), tile.width)
        down = min(wanted_tasks(batch * m * k * columns, threads) * 2, m // (2 * tile.rows))
        return Blocks(min(evenly(m, down, tile.rows), most.rows // tile.rows * tile.rows), k, columns)
    down, across = max(divide_up(m, most.rows), 1), max(divide_up(n, max(most.columns, tile.width)), 1)
    # Reading the right operand costs about as much as multiplying one tile of rows by it.
    wanted = wanted_tasks(batch * (m + tile.rows) * k * n, threads)
    if batch == 1 and m >= threads * most.rows:
        down = divide_up(down, threads) * threads  # each thread keeps its rows from step to step
    most_down, most_across = divide_up(m, tile.rows), divide_up(n, tile.width)
    while batch * down * across < wanted:
        if across < most_across and (n * down >= m * across or down >= most_down):
            across += 1
        elif down < most_down:
            down += 1
        else:
            break
    depth = evenly(k, divide_up(k, most.depth), 16)
    return Blocks(evenly(m, down, tile.rows), depth, evenly(n, across, tile.width))


def _limits(m: int, k: int, n: int, tile: Tile, source: Source) -> Blocks:
    if source is Source.STRIPS:
        columns = min(max(_STRIP_WEIGHTS // k // tile.width, 1) * tile.width, n)
        return Blocks(_MOST_ROWS if columns == n else max(_STRIP_WEIGHTS * 8 // k, 200), k, columns)
    if source is Source.WEIGHTS:
        most = _PACKED_WIDE if tile.width > 16 else _PACKED
        room = most.rows * (most.depth + most.columns)
        if n < most.columns:  # short rows: more of them fit, and tasks are fewer
            return most._replace(rows=min(room // (min(k, most.depth) + n + tile.width), _MOST_ROWS))
        return most
    return _IN_PLACE if source is Source.IN_PLACE else _UNPACKED
