"""The integer graph as it grows: its nodes, their proved ranges, and each place that rounds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from math import inf, ldexp
from typing import Any

import numpy as np

from opplanner.analysis.ranges import Ranges
from opplanner.graph.expansion import Expansion
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Input, Node, result_names
from opplanner.graph.operator import Operator
from opplanner.ir import Array, Builder, DType, Prim, Program, Range, Tensor, var_of
from opplanner.ir.program import needed_for
from opplanner.ops.fixed_point import rescale
from opplanner.support.errors import Error
from opplanner.tasks.convert.proof import NotProved
from opplanner.tasks.convert.scaling.values import (
    OUTWARD,
    ROOM,
    Fixed,
    Gains,
    Operand,
    Real,
    Rounding,
    Site,
    combined,
    headroom,
)


class Draft:
    def __init__(
        self, original: NodeGraph, program: Program, caps: Mapping[Site, int], thrifty: bool
    ) -> None:
        """`caps` has the finest exponent that is of use at a site. `thrifty` avoids wide products."""
        self.original, self.program, self.caps, self.thrifty = original, program, caps, thrifty
        self.inputs: dict[str, Input] = {}
        self.constants: dict[str, Constant] = {}
        self.nodes: list[Node] = []
        self.roundings: dict[Site, Rounding] = {}
        self.margins: dict[str, float] = {}  # by node: values that lie further apart are compared rightly
        self.relied_on: set[str] = set()  # the assumptions that gains rest on
        self.owner = ""  # the node or input in hand
        self.place: str | None = None
        self._sites = Counter[str]()
        self._taken = {*original.values, *original.nodes, *original.outputs}
        self._stored: dict[tuple[Real, int], tuple[Fixed, float]] = {}

    def site(self) -> Site:
        self._sites[self.owner] += 1
        return Site(self.owner, self._sites[self.owner])

    def cap(self, site: Site) -> int:
        return self.caps.get(site, ROOM)

    def wanted(self, x: Operand, site: Site) -> int:
        """A finer exponent than this gains nothing."""
        return min(x.exponent, self.cap(site))

    def error(self, gains: Gains) -> float:
        return sum(self.parts(gains).values()) * OUTWARD

    def parts(self, gains: Gains) -> dict[Site, float]:
        return {site: gain * error for site, gain in gains.items() if (error := self.roundings[site].error)}

    def rounded(self, x: Fixed, site: Site, error: float, unit: float = 0.5) -> Fixed:
        self.roundings[site] = Rounding(x.exponent, error, unit)
        return replace(x, gains=combined((1, x.gains), (1, {site: 1.0})))

    def unbounded(self) -> Gains:
        """Of a result that the least error of an operand can change by any amount."""
        self.roundings[site := self.site()] = Rounding(0, inf)
        return {site: 1.0}

    def decided(self, gains: Gains) -> Gains:
        """Of a choice that is right only as long as its operands are exact."""
        return self.unbounded() if self.error(gains) else combined((inf, gains))

    def at(self, x: Operand, exponent: int, site: Site) -> Fixed:
        """`x` at the scale 2^exponent."""
        if exponent < 0 or exponent > headroom(x.magnitude):
            raise self.too_large(x.magnitude)
        if isinstance(x, Real):
            stored, error = self._constant(x, exponent)
            return self.rounded(stored, site, error)
        if exponent == x.exponent:
            return self.rounded(x, site, 0.0)
        lo, hi = (round(end * Fraction(2) ** (exponent - x.exponent)) for end in (x.lo, x.hi))
        name = self.emit(rescale, [x.name], {"scale": 2**exponent}).name
        error = ldexp(0.5, -exponent) if exponent < x.exponent else 0.0
        return self.rounded(Fixed(name, x.shape, exponent, lo, hi, x.gains), site, error)

    def within(self, x: Operand, finest: int = ROOM) -> Fixed:
        """`x` at its own scale, unless that is finer than `finest` or than is of use."""
        site = self.site()
        return self.at(x, min(self.wanted(x, site), finest, headroom(x.magnitude)), site)

    def aligned(self, operands: Sequence[Operand], magnitude: float) -> list[Fixed]:
        """At one scale, at which a result of that magnitude fits."""
        sites = [self.site() for _ in operands]
        finest = max(
            self.wanted(x, site) if isinstance(x, Real) else x.exponent
            for x, site in zip(operands, sites, strict=True)
        )
        if (exponent := min(finest, headroom(magnitude))) < 0:
            raise self.too_large(magnitude)
        return [self.at(x, exponent, site) for x, site in zip(operands, sites, strict=True)]

    def apply(
        self, operator: Operator, operands: Sequence[Fixed | str], gains: Gains, **attributes: Any
    ) -> Fixed:
        """Add a node, and prove its range from those of its operands. A name is that of a constant, or ''."""
        node = self.emit(operator, [x if isinstance(x, str) else x.name for x in operands], attributes)
        builder = Builder(self.program.bounds)
        expansion = Expansion(builder)
        inputs, ranges = {}, {}
        for name, x in dict(zip(node.inputs, operands, strict=True)).items():
            if constant := self.constants.get(name) or self.original.constants.get(name):
                expansion.add_constant(constant)
            elif isinstance(x, Fixed):
                inputs[name] = builder.emit(Prim.INPUT, (), DType.I64, x.shape, name=name)
                ranges[name] = Range(x.lo, x.hi)
                expansion.values[name] = Tensor(builder, inputs[name], 2**x.exponent)
        expansion.expand(node)
        y = expansion.values[node.name]
        checked = [
            x for check in builder.checks for x in (check.condition, check.subject) if hasattr(x, "prim")
        ]
        roots: list[Any] = [var_of(y), *inputs.values(), *checked]
        step = Program(
            needed_for(roots), inputs, {"y": var_of(y)}, ranges, builder.bounds, tuple(builder.checks)
        )
        lo, hi = Ranges(step, subdivides=False).interval(var_of(y)) or (0, 0)
        return Fixed(node.name, y.shape, y.scale.bit_length() - 1, int(lo), int(hi), gains)

    def emit(self, operator: Operator, inputs: Sequence[str], attributes: Mapping[str, Any]) -> Node:
        name = self.fresh(f"{self.owner}/{operator.name}")
        checked = operator.check_attributes(attributes)
        outputs = result_names(name, operator.results(checked))
        outputs = tuple(map(self.fresh, outputs)) if outputs[1:] else outputs
        self.nodes.append(Node(name, operator, tuple(inputs), outputs, checked, self.place))
        return self.nodes[-1]

    def add_constant(self, stem: str, array: Array, exponent: int = 0) -> str:
        """The first form of one of the original's constants keeps its name."""
        is_free = stem in self.original.constants and stem not in self.constants
        name = stem if is_free else self.fresh(stem)
        array.flags.writeable = False
        self.constants[name] = Constant(name, array, 2**exponent)
        return name

    def fresh(self, stem: str) -> str:
        name, number = stem, 1
        while name in self._taken:
            name, number = f"{stem}_{number + 1}", number + 1
        self._taken.add(name)
        return name

    def too_large(self, magnitude: float) -> NotProved:
        message = f"Values here may reach {magnitude:.3g}, and no scale makes room for that in i64."
        fix = (
            "Declare a narrower --range for each input and --dim for each size, or clip a value before this."
        )
        return NotProved("not-proved", f"{message} Nothing was written.", fix, self.owner, self.place)

    def unsupported(self, what: str) -> Error:
        fix = "Use the operators in docs/fixed-point.md, or convert the part before it with --only VALUE."
        return Error(
            "unsupported-operator", f"{what} has no form in fixed point.", fix, self.owner, self.place
        )

    def _constant(self, x: Real, exponent: int) -> tuple[Fixed, float]:
        if (x, exponent) not in self._stored:
            exact = np.asarray(x.array.astype(np.float64) * 2.0**exponent)
            stored = np.asarray(np.rint(exact).astype(np.int64))
            error = ldexp(float(abs(exact - stored).max(initial=0)), -exponent) + x.error
            lo, hi = (int(stored.min()), int(stored.max())) if stored.size else (0, 0)
            name = self.add_constant(x.name, stored, exponent)
            self._stored[x, exponent] = Fixed(name, x.shape, exponent, lo, hi), error
        return self._stored[x, exponent]
