"""How a product is cut into blocks that stay in cache, and into tasks that keep every thread busy."""

from __future__ import annotations

from typing import NamedTuple

from opplanner.native.launch import divide_up
from opplanner.native.matmul_tiles import Tile

# With 4-byte elements, a block of the left operand and one of sums take about half of a 512 KiB cache.
_DEPTH = 768
_ROWS = 48
_COLUMNS = 384
# Where the right operand is packed during the run, more rows share that work.
_ROWS_WHEN_PACKING = 256
_COLUMNS_WHEN_PACKING = 128
_TASKS_PER_THREAD = 4
_SMALLEST_TASK = 1 << 17  # multiply-adds: a few microseconds, beside a hand-off of about one


class Blocks(NamedTuple):
    rows: int
    depth: int
    columns: int


def evenly(size: int, count: int, unit: int) -> int:
    """The multiple of `unit` that cuts `size` into at most `count` parts, as equal as can be."""
    return max(divide_up(divide_up(size, max(count, 1)), unit), 1) * unit


def wanted_tasks(work: int, threads: int) -> int:
    return 1 if threads == 1 else max(min(threads * _TASKS_PER_THREAD, work // _SMALLEST_TASK), 1)


def blocks_of(batch: int, m: int, k: int, n: int, tile: Tile, threads: int, packs_right: bool) -> Blocks:
    most_rows, most_columns = (
        (_ROWS_WHEN_PACKING, _COLUMNS_WHEN_PACKING) if packs_right else (_ROWS, _COLUMNS)
    )
    down, across = max(divide_up(m, most_rows), 1), max(divide_up(n, most_columns), 1)
    # Reading the right operand costs about as much as multiplying one tile of rows by it.
    wanted = wanted_tasks(batch * (m + tile.rows) * k * n, threads)
    if threads > 1 and down > 1 and batch == 1 and m >= threads * most_rows // 2:
        down = divide_up(down, threads) * threads  # each thread keeps its rows from step to step
    while batch * down * across < wanted:
        if across < divide_up(n, tile.width) and (n * down >= m * across or down >= divide_up(m, tile.rows)):
            across += 1
        elif down < divide_up(m, tile.rows):
            down += 1
        else:
            break
    depth = evenly(k, divide_up(k, _DEPTH), 16)
    return Blocks(evenly(m, down, tile.rows), depth, evenly(n, across, tile.width))
