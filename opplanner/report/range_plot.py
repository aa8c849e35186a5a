"""Places each node's proved range, and its dtype's limits, on one axis."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from opplanner.ir import DType
from opplanner.report.model import NodeSummary, Report
from opplanner.report.wording import brief_interval, in_real_units, rounded, tensor_type

_MOST_BARS = 2000
_TICKS = {"10": 10, "1e4": 1e4, "1e12": 1e12, "1e38": 1e38, "1e308": 1e308}
_TICK_ROOM = 11  # per cent of the axis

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
    overflow: Span | None  # before rounding, where that passes the limits
    remark: str

    @property
    def layers(self) -> list[tuple[str, Span]]:
        """From the back to the front."""
        spans = {"overflow": self.overflow, "limits": self.limits, "values": self.proved}
        return [(name, span) for name, span in spans.items() if span]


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
    dtypes = set(map(dtype_of, nodes))
    reaches = (abs(end) for node in nodes for end in node.overflow_range or ())
    end = max([1, *(dtype.highest for dtype in dtypes), *reaches])
    if any(node.overflow_range for node in nodes):
        end = max(end, 1e12)  # room for a bar to pass the limit of f16

    def place(value: float) -> float:
        return 50 + math.copysign(50 * min(_squeezed(value) / _squeezed(end), 1), value)

    def span(lo: float, hi: float) -> Span:
        return round(place(lo), 2), round(place(hi) - place(lo), 2)

    def remark(node: NodeSummary) -> str:
        if node.overflow_range:
            return f"{brief_interval(node.overflow_range)} before rounding"
        return "may overflow" if node.name in overflowing else in_real_units(node.untainted_range, node.scale)

    overflowing = {
        o.node for o in report.obligations if o.kind.endswith("-overflow") and o.status != "proved"
    }
    bars = [
        Bar(
            node.name,
            node.operator,
            statuses[node.name],
            dtype := dtype_of(node),
            tensor_type(dtype, node.shape, node.scale),
            brief_interval(node.untainted_range),
            "" if node.local_error is None else rounded(node.local_error, up=True, digits=2),
            span(dtype.lowest, dtype.highest),
            span(*node.untainted_range) if node.untainted_range else None,
            node.range is None,
            span(*node.overflow_range) if node.overflow_range else None,
            remark(node),
        )
        for node in nodes
    ]
    limits = sorted(dtype.highest for dtype in dtypes if dtype.is_float)
    marks = {f"{at:,.0f}" if at < 1e6 else f"{at:.1e}".replace("+", ""): at for at in limits} | _TICKS
    ticks = [("0", 50.0)]
    for label, at in marks.items():
        if at <= end and all(abs(place(at) - taken) >= _TICK_ROOM for _, taken in ticks):
            ticks += [(label, round(place(at), 2)), (f"-{label}", round(place(-at), 2))]
    return RangePlot(bars, ticks, len(report.nodes) - len(nodes))


def _squeezed(value: float) -> float:
    """A logarithm of a logarithm leaves room both for 0..1 and for the limit of f64."""
    return math.log1p(math.log10(1 + abs(value)))
