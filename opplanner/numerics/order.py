"""The order of every float reduction. It depends only on each element's index along the reduced axis.

Element i of a tile goes to lane i mod LANES, and each lane is a chain from the identity. Lanes are folded
in halves: lane j with lane j + 8, then j + 4, j + 2, j + 1. Tiles are merged as a binary tree of neighbours:
(0, 1), (2, 3), ..., level by level, where a tile without a neighbour moves up unchanged.
"""

import numpy as np

from opplanner.ir import Array

LANES = 16
TILE = 4096
MOMENT_TILE = 256


def total(x: Array) -> Array:
    """The sum along the last axis of an f64 array."""
    return _reduce(np.add, x)


def product(x: Array) -> Array:
    return _reduce(np.multiply, x)


def squared_deviations(x: Array) -> Array:
    """Σ(x − mean)² along the last axis: two passes over each tile, then Welford's pairwise merge."""
    length = x.shape[-1]
    if not length:
        return np.zeros(x.shape[:-1])
    tiles = _tiled(x, MOMENT_TILE, 0.0)
    present = _tiled(np.ones(length), MOMENT_TILE, 0.0)
    count = present.sum(-1)
    mean = _fold_tiles(np.add, tiles) / count
    distance = np.where(present > 0, tiles - mean[..., None], 0.0)
    m2 = _fold_tiles(np.add, distance * distance)
    while len(count) > 1:
        paired = len(count) // 2 * 2
        left, right, odd = np.s_[..., 0:paired:2], np.s_[..., 1:paired:2], np.s_[..., paired:]
        both = count[left] + count[right]
        share = count[right] / both
        delta = mean[right] - mean[left]
        merged = (m2[left] + m2[right]) + (delta * delta) * (count[left] * share)
        m2 = np.concatenate([merged, m2[odd]], -1)
        mean = np.concatenate([mean[left] + delta * share, mean[odd]], -1)
        count = np.concatenate([both, count[odd]])
    return m2[..., 0]


def chain_depth(length: int) -> int:
    """The most roundings that any element passes through in `total`."""
    tiles = max(-(-length // TILE), 1)
    depth = -(-min(length, TILE) // LANES) - 1 + (LANES - 1).bit_length() + (tiles - 1).bit_length()
    return max(min(depth, length - 1), 0)


def _reduce(combine: np.ufunc, x: Array) -> Array:
    partial = _fold_tiles(combine, _tiled(x, TILE, combine.identity))
    while (count := partial.shape[-1]) > 1:
        paired = count // 2 * 2
        merged = combine(partial[..., 0:paired:2], partial[..., 1:paired:2])
        partial = np.concatenate([merged, partial[..., paired:]], -1)
    return partial[..., 0]


def _tiled(x: Array, tile: int, identity: float) -> Array:
    """[..., tiles, width], filled up with the identity, which changes no bit."""
    length = max(x.shape[-1], 1)
    width = min(tile, -(-length // LANES) * LANES)
    tiles = -(-length // width)
    padded = np.full((*x.shape[:-1], tiles * width), identity, np.float64)
    padded[..., : x.shape[-1]] = x
    return padded.reshape(*x.shape[:-1], tiles, width)


def _fold_tiles(combine: np.ufunc, tiles: Array) -> Array:
    lanes = np.full((*tiles.shape[:-1], LANES), combine.identity, np.float64)
    for start in range(0, tiles.shape[-1], LANES):
        combine(lanes, tiles[..., start : start + LANES], out=lanes)
    while (half := lanes.shape[-1] // 2) > 0:
        lanes = combine(lanes[..., :half], lanes[..., half:])
    return lanes[..., 0]
