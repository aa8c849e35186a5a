"""Places each node's proved range, and its dtype's limits, on one axis."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from opplanner.ir import DType
from opplanner.report.model import NodeSummary, Report
from opplanner.report.wording import interval, rounded, tensor_type

_MOST_BARS = 2000
_TICKS = {"10": 10, "1e4": 1e4, "1e12": 1e12, "1e38": 1e38, "1e308": 1e308}

Span = tuple[float, float]
"""Start and length, in per cent of the axis."""


@dataclass(frozen=True)
class Bar:
    name: str
    operator: str
    status: str
    dtype: str
    type: str
    range: str
    local_error: str
    limits: Span
    proved: Span | None
    is_partial: bool  # some elements may be tainted or not finite, and lie outside


@dataclass(frozen=True)
class RangePlot:
    bars: list[Bar]  # in the order of the graph
    ticks: list[tuple[str, float]]
    left_out: int

    @property
    def is_capped(self) -> bool:
        return len(self.bars) == _MOST_BARS


def range_plot(report: Report, statuses: Mapping[str, str]) -> RangePlot:
    """Of a very large graph: the nodes with findings, then those that come nearest to their limits."""
    kept = set(report.spec.keep_f32)

    def dtype_of(node: NodeSummary) -> DType:
        narrowed = report.spec.precision if node.dtype == "f32" and node.name not in kept else None
        return DType(narrowed or node.dtype)

    def priority(node: NodeSummary) -> tuple[bool, float]:
        reach = max(map(abs, node.untainted_range or [0])) / dtype_of(node).highest
        return statuses[node.name] in ("refuted", "unknown", "waived"), reach

    plotted = (node for node in report.nodes if node.untainted_range or statuses[node.name] != "plain")
    chosen = {node.name for node in sorted(plotted, key=priority, reverse=True)[:_MOST_BARS]}
    nodes = [node for node in report.nodes if node.name in chosen]
    end = max((dtype_of(node).highest for node in nodes), default=1)

    def place(value: float) -> float:
        return 50 + math.copysign(50 * min(_squeezed(value) / _squeezed(end), 1), value)

    def span(lo: float, hi: float) -> Span:
        return round(place(lo), 2), round(place(hi) - place(lo), 2)

    bars = [
        Bar(
            node.name,
            node.operator,
            statuses[node.name],
            dtype := dtype_of(node),
            tensor_type(dtype, node.shape),
            interval([float(end) if abs(end) >= 1e9 else end for end in node.untainted_range or ()]),
            "" if node.local_error is None else rounded(node.local_error, up=True, digits=2),
            span(dtype.lowest, dtype.highest),
            span(*node.untainted_range) if node.untainted_range else None,
            node.range is None,
        )
        for node in nodes
    ]
    marks = {"0": 0.0} | {
        sign + label: float(f"{sign}{at}") for label, at in _TICKS.items() for sign in ("", "-")
    }
    ticks = [(label, round(place(at), 2)) for label, at in marks.items() if abs(at) <= end]
    return RangePlot(bars, ticks, len(report.nodes) - len(nodes))


def _squeezed(value: float) -> float:
    """A logarithm of a logarithm leaves room both for 0..1 and for the limit of f64."""
    return math.log1p(math.log10(1 + abs(value)))
