"""Decision trees as flat tables, from either of the two forms in which ONNX lists their nodes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from opplanner.ir import Array
from opplanner.support.errors import Error

MAX_DEPTH = 2000
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(8)
_MODES = {f"BRANCH_{name}": code for code, name in enumerate(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])} | {
    "LEAF": LEAF
}


@dataclass(frozen=True)
class Forest:
    """A row of each table is a node. A leaf is its own child."""

    roots: Array
    modes: Array
    features: Array
    splits: Array
    children: Array  # where the test holds, where it fails, and where the value is missing
    votes: tuple[Array, Array, Array]  # each one's leaf, target and weight

    @classmethod
    def by_ids(cls, given: dict[str, Any], role: str) -> Self:
        """Nodes and votes name their tree and their id in it. The votes' attributes start with `role`."""
        trees, ids = _whole(given, "nodes_treeids"), _whole(given, "nodes_nodeids")
        span = int(ids.max()) + 1
        keys = trees * span + ids
        order = np.argsort(keys)

        def place(tree: Array, node: Array) -> Array:
            found = order[np.searchsorted(keys[order], tree * span + node)]
            if (trees[found] != tree).any() or (ids[found] != node).any():
                raise ValueError("a node is named that does not exist")
            return np.asarray(found)

        modes = np.array([_MODES[mode] for mode in given["nodes_modes"]])
        sides = [_whole(given, f"nodes_{side}nodeids") for side in ("true", "false")]
        yes, no = (place(trees, np.where(modes == LEAF, ids, side)) for side in sides)
        leaves = place(_whole(given, f"{role}_treeids"), _whole(given, f"{role}_nodeids"))
        return cls(
            np.sort(np.unique(trees, return_index=True)[1]),
            modes,
            np.where(modes == LEAF, 0, _whole(given, "nodes_featureids")),
            reals(given, "nodes_values").reshape(modes.shape),
            _children(given, yes, no),
            (
                leaves,
                _whole(given, f"{role}_ids").reshape(leaves.shape),
                reals(given, f"{role}_weights").reshape(leaves.shape),
            ),
        )

    @classmethod
    def by_places(cls, given: dict[str, Any]) -> Self:
        """Branches and leaves are in lists of their own."""
        modes, splits = np.asarray(given["nodes_modes"], np.int64), np.asarray(given["nodes_splits"])
        weights, count = np.asarray(given["leaf_weights"]), len(modes)
        leaves = count + np.arange(len(weights))
        yes, no = (
            np.append(
                _whole(given, f"nodes_{side}nodeids") + count * _whole(given, f"nodes_{side}leafs"), leaves
            )
            for side in ("true", "false")
        )
        blank = np.zeros(len(leaves), np.int64)
        forest = cls(
            _whole(given, "tree_roots"),
            np.append(modes, blank + LEAF),
            np.append(_whole(given, "nodes_featureids").reshape(count), blank),
            np.append(splits.reshape(count), blank.astype(splits.dtype)),
            _children(given, yes, no, count),
            (leaves, _whole(given, "leaf_targetids").reshape(leaves.shape), weights),
        )
        if modes.max() > MEMBER or forest.children.max() >= len(forest.modes):
            raise ValueError("a mode or a child does not exist")
        return forest._without_sets(np.asarray(given.get("membership_values", [np.nan]), splits.dtype))

    def _without_sets(self, members: Array) -> Self:
        """A test for membership becomes a chain of tests for equality. In `members`, NaN ends each set."""
        modes, features, splits, children = (
            x.tolist() for x in (self.modes, self.features, self.splits, self.children)
        )
        sets = np.split(members, np.flatnonzero(np.isnan(members)))
        for number, node in enumerate(np.flatnonzero(self.modes == MEMBER)):
            first, *others = sets[number][~np.isnan(sets[number])]
            modes[node], splits[node] = EQ, first
            for member in others:
                modes.append(EQ)
                features.append(features[node])
                splits.append(member)
                children.append(list(children[node]))
                children[node][1] = len(modes) - 1
        tables = np.array(modes), np.array(features), np.array(splits, self.splits.dtype), np.array(children)
        return type(self)(self.roots, *tables, self.votes)

    def intervals(self, dtype: Any) -> tuple[Array, Array, Array | None]:
        """Each test as `lower <= value <= upper`: the children, upper, and lower if any test needs it."""
        splits, modes = self.splits.astype(dtype), self.modes
        upper = np.where(np.isin(modes, (LT, GTE)), np.nextafter(splits, splits.dtype.type(-np.inf)), splits)
        lower = np.where(np.isin(modes, (EQ, NEQ)), splits, -np.inf).astype(dtype)
        children = np.where(
            np.isin(modes, (GTE, GT, NEQ))[:, None], self.children[:, [1, 0, 2]], self.children
        )
        # Nothing is less than -inf, and no test of a NaN holds.
        never = np.isnan(splits) | (np.isin(modes, (LT, GTE)) & (splits == -np.inf))
        children[never, 0], upper[never], lower[never] = children[never, 1], 0, -np.inf
        unordered = np.isnan(splits) & np.isin(modes, (GTE, GT))
        children[unordered, :2] = self.children[unordered, 1:2]
        if (children[:, 1] == children[:, 2]).all():
            children = children[:, :2]
        return np.ascontiguousarray(children), upper, lower if (lower > -np.inf).any() else None

    def walked(self) -> tuple[int, Array, Array]:
        """The greatest depth, and each leaf that a tree reaches, with that tree."""
        trees, nodes, found = np.arange(len(self.roots)), self.roots, []
        for depth in range(MAX_DEPTH + 1):
            is_leaf = self.modes[nodes] == LEAF
            found.append((trees[is_leaf], nodes[is_leaf]))
            if is_leaf.all():
                reached_trees, leaves = map(np.concatenate, zip(*found, strict=True))
                return depth, reached_trees, leaves
            below = trees[~is_leaf, None] * len(self.modes) + self.children[nodes[~is_leaf], :2]
            trees, nodes = np.divmod(np.unique(below), len(self.modes))
        raise Error("limit-exceeded", f"A tree is more than {MAX_DEPTH} deep, or has a cycle.", "Prune it.")


def reals(given: dict[str, Any], name: str) -> Array:
    """Given as a list of f32, or as a tensor."""
    tensor = given.get(f"{name}_as_tensor")
    return np.asarray(given.get(name, []), np.float32) if tensor is None else np.ravel(tensor)


def _whole(given: dict[str, Any], name: str) -> Array:
    numbers = np.asarray(given[name]).astype(np.int64, casting="safe")
    if numbers.ndim != 1 or numbers.min() < 0:
        raise ValueError(f"{name} must list numbers from 0")
    return numbers


def _children(given: dict[str, Any], yes: Array, no: Array, count: int | None = None) -> Array:
    missing = np.zeros(len(yes), bool)
    missing[:count] = given.get("nodes_missing_value_tracks_true") or False
    return np.stack([yes, no, np.where(missing, yes, no)], 1)
