"""Indices against sizes that are named."""

import pytest
from testkit.ranges import verdict

from opplanner.ir import concat, gathered, sliced, where


def position(x):
    return x.iota(x.shape, 1)


def coordinates(x, first, second):
    pairs = concat([x.iota(x.shape, axis).unsqueeze([2]) for axis in (first, second)], 2)
    return gathered(x, *(sliced(pairs, 2, axis, 1).squeeze(2) for axis in (0, 1)))


def indexed(x, index):
    return x.take(index, 1)


# Each is in range for `past` = 0, and not for 1.
INDICES = {
    "position": lambda past: lambda x: indexed(x, position(x) + past),
    "from the back": lambda past: lambda x: indexed(x, -position(x) - 1 - past),
    "flat": lambda past: (
        lambda x: gathered(x.reshape([x.count()]), x.iota(x.shape, 0) * x.shape[1] + position(x) + past)
    ),
    "clamped": lambda past: lambda x, k: indexed(x, k.maximum(0).minimum(x.shape[1] - 1 + past)),
    "modulo": lambda past: lambda x, k: indexed(x, k % (x.shape[1] + past)),
    "selected": lambda past: lambda x, k: indexed(x, where((k >= 0) & (k < x.shape[1] + past), k, 0)),
    "running sum of a mask": lambda past: lambda x, m: indexed(x, m.cumsum(1) - 1 + past),
    "arg max": lambda past: lambda x: indexed(x, where(x == x.max(1 - past), position(x), x.shape[1]).min(1)),
    "coordinates": lambda past: lambda x: coordinates(x, past, 1),
    "table of positions": lambda past: (
        lambda x: gathered(
            x.constant([0.0] * 64), sliced(position(x).constant(list(range(99))), 0, past, x.shape[1])
        )
    ),
}


@pytest.mark.parametrize("name", INDICES)
def test_index(name):
    assert not verdict(INDICES[name](0), shape=(3, "n")).unproved
    assert verdict(INDICES[name](1), shape=(3, "n")).unproved == {"index-out-of-range"}
