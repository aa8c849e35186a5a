"""Lays out a small graph, or a part of a large one, in layers from top to bottom."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from os.path import commonprefix
from statistics import fmean

import networkx as nx

from opplanner.report.wording import visible

WHOLE_UP_TO = 40
"""A graph with more boxes than this is drawn in parts."""

_WIDTH, _HEIGHT = 168, 40
_LANE, _GAP, _PITCH, _MARGIN = 4, 14, 62, 8  # a lane carries an edge through a layer
_UPSTREAM, _DOWNSTREAM, _A_STEP = 3, 2, 3
_STUB = 12
_LABEL = 22  # characters
_MOST_SOURCES = 2


@dataclass(frozen=True)
class Box:
    name: str
    detail: str
    status: (
        str  # an obligation's, `input`, `gap` for nodes left out, or `plain` for one with nothing to prove
    )
    reads: Sequence[str] = ()
    tip: str = ""


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: list[tuple[Box, int, int]]  # with the middle of its top side
    edges: list[str]  # SVG paths
    stubs: list[str]  # the same, of edges that leave the drawing
    labels: Mapping[str, str]  # by the names of the boxes
    box_size: tuple[int, int] = (_WIDTH, _HEIGHT)


class Diagram:
    """Boxes that may read one another, without a cycle."""

    def __init__(self, boxes: Iterable[Box]) -> None:
        self.boxes = {box.name: box for box in boxes}
        self._flow: nx.DiGraph[str] = nx.DiGraph()
        self._flow.add_nodes_from(self.boxes)
        for name, box in self.boxes.items():
            self._flow.add_edges_from((x, name) for x in box.reads if x in self.boxes and x != name)

    @property
    def is_small(self) -> bool:
        return len(self.boxes) <= WHOLE_UP_TO

    def whole(self) -> Drawing:
        return self._drawn(list(self.boxes))

    def around(self, name: str, sources: Iterable[str] = ()) -> Drawing:
        """What leads to `name` and what follows it, a few steps each way, and the way from `sources`."""
        near = {name: None}
        for neighbours, steps in ((self._flow.pred, _UPSTREAM), (self._flow.succ, _DOWNSTREAM)):
            front = [name]
            for _ in range(steps):
                reached = dict.fromkeys(
                    other for box in front for other in neighbours[box] if other not in near
                )
                front = list(reached)[:_A_STEP]
                near |= dict.fromkeys(front)
        gaps = []
        leading = (source for source in dict.fromkeys(sources) if nx.has_path(self._flow, source, name))
        for source in islice(leading, _MOST_SOURCES):
            path = nx.shortest_path(self._flow, source, name)
            missing = path[: min(map(path.index, near.keys() & set(path)))]
            if len(missing) > 3:
                between = Box(f"{len(missing) - 1} nodes from {source}", "not drawn", "gap", [source])
                gaps.append((between, path[len(missing)]))
                missing = [source]
            near |= dict.fromkeys(missing)
        return self._drawn(list(near), gaps)

    def _drawn(self, names: list[str], gaps: Sequence[tuple[Box, str]] = ()) -> Drawing:
        """Each of `gaps` stands for the nodes between what it reads and the box that is named with it."""
        boxes = {name: self.boxes[name] for name in names} | {gap.name: gap for gap, _ in gaps}
        shown = set(boxes)
        flow: nx.DiGraph[Hashable] = nx.DiGraph()
        flow.add_nodes_from(names)
        flow.add_edges_from((read, name) for name in names for read in self._flow.pred[name] if read in shown)
        for gap, reader in gaps:
            nx.add_path(flow, [*gap.reads, gap.name, reader])
        depth = _depths(flow)
        # A long edge gets a lane in each layer that it crosses, shared by the edges from one box.
        routes = [[a, *((a, level) for level in range(depth[a] + 1, depth[b])), b] for a, b in flow.edges]
        depth |= {stop: depth[route[0]] + i for route in routes for i, stop in enumerate(route)}
        flow.clear_edges()
        flow.add_edges_from(pair for route in routes for pair in pairwise(route))
        widths = {stop: _WIDTH if stop in shown else _LANE for stop in flow}
        x = _places(flow, depth, widths)
        y = {stop: _MARGIN + _STUB + level * _PITCH for stop, level in depth.items()}

        edges = [
            f"M{x[a]} {y[a] + _HEIGHT}C{x[a]} {y[b] - 6} {x[b]} {y[b] - 16} {x[b]} {y[b]}"
            + ("m-3.5 -5l3.5 5l3.5 -5" if b in shown else f"v{_HEIGHT}")
            for a, b in flow.edges
        ]
        stubs = [
            f"M{x[name] + _WIDTH // 4} {y[name] + offset}v{_STUB}"
            for name in names
            for neighbours, offset in ((self._flow.pred, -_STUB), (self._flow.succ, _HEIGHT))
            if not shown.issuperset(neighbours[name])
        ]
        width = max(x[stop] + widths[stop] // 2 for stop in flow) + _MARGIN
        height = max(y.values()) + _HEIGHT + _STUB + _MARGIN
        labels = _labels(names) | {gap.name: gap.name.partition(" from ")[0] for gap, _ in gaps}
        placed = [(box, x[name], y[name]) for name, box in boxes.items()]
        return Drawing(width, height, placed, edges, stubs, labels)


def _labels(names: Iterable[str]) -> dict[str, str]:
    """Exported names mostly differ at their ends. Those that do not also show where they first differ."""
    alike = defaultdict(list)
    for name in names:
        text = visible(name)
        alike[text if len(text) <= _LABEL else f"…{text[1 - _LABEL :]}"].append(name)
    labels: dict[str, str] = {}
    for tail, group in alike.items():
        start = max(len(commonprefix([visible(name) for name in group])) - 6, 0)  # noqa: RUF071  (no paths)
        for name in group:
            label = (
                tail if len(group) == 1 else f"{'…' * bool(start)}{visible(name)[start:][:9]}…{tail[-11:]}"
            )
            labels[name] = f"{label[-17:]} ({len(labels) + 1})" if label in labels.values() else label
    return labels


def _depths(flow: "nx.DiGraph[Hashable]") -> dict[Hashable, int]:
    """Each box as low as its consumers allow, which keeps an input beside its first use."""
    layers = list(nx.topological_generations(flow))
    depth = {box: level for level, layer in enumerate(layers) for box in layer}
    for layer in reversed(layers):
        for box in layer:
            depth[box] = min((depth[consumer] - 1 for consumer in flow.successors(box)), default=depth[box])
    return depth


def _places(
    flow: "nx.DiGraph[Hashable]", depth: Mapping[Hashable, int], widths: Mapping[Hashable, int]
) -> dict[Hashable, int]:
    """Sweeps down and up, moving each box towards the middle of its neighbours without overlap."""
    layers: list[list[Hashable]] = [[] for _ in range(max(depth.values()) + 1)]
    for stop in flow:
        layers[depth[stop]].append(stop)
    x = dict.fromkeys(flow, 0.0)
    for order, neighbours in [(layers, flow.pred), (layers[::-1], flow.succ)] * 3 + [(layers, flow.pred)]:
        for layer in order:
            wanted = {stop: fmean([x[other] for other in neighbours[stop]] or [x[stop]]) for stop in layer}
            layer.sort(key=wanted.__getitem__)
            x[layer[0]] = wanted[layer[0]]
            for left, right in pairwise(layer):
                x[right] = max(wanted[right], x[left] + (widths[left] + widths[right]) / 2 + _GAP)
            drift = fmean(x[stop] - wanted[stop] for stop in layer)
            x |= {stop: x[stop] - drift for stop in layer}
    edge = min(x[stop] - widths[stop] / 2 for stop in flow)
    return {stop: round(place - edge) + _MARGIN for stop, place in x.items()}
