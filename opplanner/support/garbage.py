"""Graphs are many objects with few cycles, which the garbage collector would search again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

SELDOM = 200_000  # new objects between two searches


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Of calls that overlap, the one that raised the threshold puts it back."""
    before = gc.get_threshold()
    if raises := 0 < before[0] < SELDOM:
        gc.set_threshold(SELDOM)
    try:
        yield
    finally:
        if raises:
            gc.set_threshold(*before)
