"""One pass over a float graph, which gives its integer form under given limits on the scales."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from opplanner import ops
from opplanner.analysis.ranges import Ranges
from opplanner.claims.spec import Spec
from opplanner.claims.syntax import parse
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.ir import DType, Program, Var
from opplanner.ir.program import needed_for
from opplanner.planner.obligations import Assessment
from opplanner.tasks.convert.scaling.arithmetic import at_least_a_unit, clipped, most, number, selecting
from opplanner.tasks.convert.scaling.domain import in_stored_units, stored_input
from opplanner.tasks.convert.scaling.draft import Draft
from opplanner.tasks.convert.scaling.functions import without_bound
from opplanner.tasks.convert.scaling.masks import SATURATED, Masks
from opplanner.tasks.convert.scaling.preparation import exact_constant, sums_to_one
from opplanner.tasks.convert.scaling.recurrence import recurrent
from opplanner.tasks.convert.scaling.resizing import resized
from opplanner.tasks.convert.scaling.rules import DECISIONS, MOVES, RULES
from opplanner.tasks.convert.scaling.values import (
    Fixed,
    Gains,
    Operand,
    Real,
    Site,
    combined,
    either,
    headroom,
)

_LAYOUTS = ("identity", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "slice", "concat")
_DELICATE = {"divide": 1, "reciprocal": 0, "rsqrt": 0, "sqrt": 0, "log": 0, "exp": 0}  # with that operand
_STEEP = 16  # the exp of more leaves few bits after the point


class Translation:
    def __init__(
        self,
        original: NodeGraph,
        program: Program,
        caps: Mapping[Site, int],
        thrifty: bool,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        """A value with one of the `limits` is clipped to it, if its range is wider."""
        self.saturated: dict[str, float] = {}
        self.draft = Draft(original, program, caps, thrifty)
        self.floats: dict[str, Operand] = {}  # what stands for each float value
        self.masks = Masks(original, program)
        self._unsure: dict[str, Gains] = {}  # other values, where a rounding may have changed them
        self._original, self._program = original, program
        for source in original.inputs.values():
            self._enter(source.name, source.place)
            self.draft.inputs[source.name] = source
            if source.dtype.is_float:
                self.draft.inputs[source.name], self.floats[source.name] = stored_input(self.draft, source)
        mentioned = {
            name for text in (*original.spec.require, *original.spec.assume) for name in parse(text).names
        }
        claimed = {name for text in original.spec.require for name in parse(text).names}
        kept = {name for name in mentioned & original.values if name in claimed or not self._is_float(name)}
        for node in original.dataflow.needed_for([*original.outputs.values(), *sorted(kept)]):
            self._enter(node.name, node.place)
            self._node(node)
            self._follow_masks(node)
            if limits and (name := node.outputs[0]) in limits:
                self._saturate(name, limits[name])
        self._results = {name: self._result(name, source) for name, source in original.outputs.items()}
        self._claimed = {name: self._result(name, name) for name in sorted(kept - self._results.keys())}
        self.gains = {
            name: x.gains if isinstance(x, Fixed) else self._unsure.get(x, {})
            for name, x in self._results.items()
        }
        self.bounds = {name: self.draft.error(gains) for name, gains in self.gains.items()}
        self.bound = max(self.bounds.values())

    def output(self, name: str) -> Fixed | None:
        return x if isinstance(x := self._results[name], Fixed) else None

    def graph(self) -> NodeGraph:
        draft, graph = self.draft, NodeGraph(self._original.name)
        results = self._results | self._claimed
        read = {name for node in draft.nodes for name in node.inputs} | set(map(_name, results.values()))
        constants = {**self._original.constants, **draft.constants}
        for source in draft.inputs.values():
            graph.add(source)
        for name in (name for name in constants if name in read):
            graph.add(constants[name])
        for node in draft.nodes:
            graph.add(node)
        graph.outputs = {name: _name(x) for name, x in self._results.items()}
        spec = self._original.spec
        graph.spec = Spec().model_copy(
            update={
                "dims": spec.dims,
                "ranges": {name: ends for name, ends in spec.ranges.items() if not self._is_float(name)},
                "assume": tuple(text for text in spec.assume if text not in self.dropped),
                "require": tuple(in_stored_units(text, results, self._results) for text in spec.require),
                "waive": spec.waive,
                "runtime": spec.runtime,
            }
        )
        return graph

    @property
    def dropped(self) -> list[str]:
        """The assumptions about floats, which a rounded input need not meet."""
        return [text for text in self._original.spec.assume if any(map(self._is_float, parse(text).names))]

    def _enter(self, name: str, place: str | None) -> None:
        self.draft.owner, self.draft.place = name, place

    def _is_float(self, name: str) -> bool:
        return name in self._program.values and self._program.values[name].dtype.is_float

    def _operand(self, name: str) -> Operand:
        if name not in self.floats:
            self.floats[name] = self._real(name, self._original.constants[name].array)
        return self.floats[name]

    def _real(self, name: str, array: Any) -> Real:
        x = Real(name, array if array.dtype.itemsize >= 4 else array.astype(np.float32))
        if np.isnan(x.array).any():
            raise self.draft.unsupported(f"The NaN in {name}")
        if x.magnitude > SATURATED and (saturated := self.masks.saturate(name, x.array)) is not None:
            return Real(name, saturated)
        if x.magnitude == math.inf:
            raise self.draft.unsupported(f"Except as the mask of a softmax, the infinity in {name}")
        return x

    def _result(self, name: str, source: str) -> Fixed | str:
        if not self._is_float(source):
            return source
        self._enter(name, None)
        x = self._operand(source)
        if source in self.masks:
            raise self.draft.unsupported(f"A claim about {name}, which holds a saturated mask,")
        return x if isinstance(x, Fixed) else self.draft.within(x)

    def _node(self, node: Node) -> None:
        draft, operator = self.draft, node.operator
        if not all(name in self._program.values for name in node.outputs if name):
            raise self._original.run_time_shape(next(filter(None, node.outputs)), self._program.deferred)
        doubts = combined(*((1, self._unsure.get(name, {})) for name in node.inputs))
        start, first = len(draft.nodes), node.outputs[0]
        if not any(map(self._is_float, (*node.inputs, *node.outputs))):
            draft.nodes.append(node)
            self._unsure |= dict.fromkeys(
                node.outputs, draft.unbounded() if self._approximates(node) else doubts
            )
        elif not operator.is_shipped:
            raise draft.unsupported(operator.name)
        elif operator in (ops.shape_of, ops.size_of):
            x = self._operand(node.inputs[0])
            draft.nodes.append(
                replace(node, inputs=((x if isinstance(x, Fixed) else draft.within(x, 0)).name,))
            )
            if self._program.data_sizes and isinstance(x, Fixed):
                self._unsure[first] = draft.decided(x.gains)
        elif operator in (ops.cast, ops.cast_like):
            self._cast(node, doubts)
        elif operator.name in MOVES and self._is_known(node):
            self.floats[first] = self._real(first, exact_constant(self._program, first))
        elif operator.name in MOVES | DECISIONS:
            self._move(node, doubts)
        elif operator is ops.dropout and self._is_idle(node):
            self.floats[first] = self._operand(node.inputs[0])
        elif operator is ops.masked_mean_pool:
            self._pool(node, doubts)
        elif operator is ops.walk_trees:
            self._trees(node, doubts)
        elif operator is ops.is_nan and (softmax := self._masked_softmax(node.inputs[0])):
            self._is_row_masked(node, softmax)
        elif operator in (ops.is_nan, ops.is_inf):
            self._never(node)
        elif operator is ops.resize:
            self._keep(node, start, self._resize(node))
        elif sums_to_one(self._original, self._program, node):
            self._keep(node, start, self._ones(node))
        elif operator in (ops.rnn, ops.gru, ops.lstm):
            given: list[Any] = [
                self._operand(x) if self._is_float(x) else x or None for x in _all_inputs(node)
            ]
            results = recurrent(operator, draft, *given, **self._attributes(node))
            self._keep(node, start, [replace(y, gains=combined((1, y.gains), (1, doubts))) for y in results])
        elif operator.name in RULES:
            self._keep(
                node, start, RULES[operator.name](draft, *self._arguments(node), **self._attributes(node))
            )
        else:
            raise draft.unsupported(operator.name)

    def _approximates(self, node: Node) -> bool:
        """Whether a node on integers stands for a real function that it only comes near."""
        if (terms := self._program.nodes[node.name].provision.approximate) is None:
            return False
        is_scaled = not self._program.scales.keys().isdisjoint((*node.inputs, *node.outputs))
        return is_scaled or terms.slope is not None or not node.operator.is_shipped

    def _follow_masks(self, node: Node) -> None:
        def error(name: str) -> float:
            return x.error if isinstance(x := self._operand(name), Real) else self.draft.error(x.gains)

        self.masks.follow(
            node,
            [name for name in node.inputs if name in self.floats],
            lambda name: self.floats[name].magnitude + error(name),
            lambda name: self.floats[name].exponent == 0 and not error(name),
        )
        if node.operator is ops.softmax and node.inputs[0] in self.masks:
            name = node.outputs[0]
            is_defined = math.inf not in self.masks.huge or not self._may_fail(self._program.values[name])
            if isinstance(y := self.floats[name], Fixed) and not (
                is_defined and self.masks.is_harmless(node.inputs[0])
            ):
                self.floats[name] = replace(y, gains=self.draft.unbounded())

    def _saturate(self, name: str, limit: float) -> None:
        if (x := self.floats[name]).magnitude > limit:
            self.floats[name] = without_bound(self.draft, clipped(self.draft, x, limit))
            self.saturated[name] = limit

    def _pool(self, node: Node, doubts: Gains) -> None:
        if self._is_float(mask := node.inputs[1]):
            raise self.draft.unsupported("masked_mean_pool with a mask of floats")
        hidden, name = self._operand(node.inputs[0]), node.outputs[0]
        x = self.draft.within(hidden, headroom(hidden.magnitude * most(self.draft, hidden.shape[1])))
        self.draft.nodes.append(replace(node, inputs=(x.name, mask)))
        gains = combined((1, x.gains), (1, doubts))
        y = Fixed(name, self._program.values[name].shape, x.exponent, x.lo, x.hi, gains)
        self.floats[name] = self.draft.rounded(y, self.draft.site(), math.ldexp(1, -x.exponent), unit=0)

    def _is_idle(self, dropout: Node) -> bool:
        modes = [exact_constant(self._program, name) for name in dropout.inputs[2:] if name]
        read = {name for node in self._original.nodes.values() for name in node.inputs if name}
        is_masked = not read.union(self._original.outputs.values()).isdisjoint(dropout.outputs[1:])
        return not is_masked and all(mode is not None and not mode.any() for mode in modes)

    def _is_known(self, node: Node) -> bool:
        """Whether it only lays out a constant, and makes it no larger."""
        source = node.inputs[0]
        is_constant = source in self._original.constants or isinstance(self.floats.get(source), Real)
        lays_out = node.operator.name in _LAYOUTS
        return lays_out and is_constant and exact_constant(self._program, node.outputs[0]) is not None

    def _arguments(self, node: Node) -> list[Any]:
        """Floats as operands, and axes or exponents as arrays."""
        arguments: list[Any] = []
        for name in _all_inputs(node):
            if not name or self._is_float(name):
                arguments.append(self._operand(name) if name else None)
            elif (array := exact_constant(self._program, name)) is not None:
                arguments.append(array)
            else:
                raise self.draft.unsupported(f"{node.operator.name} with {name}, which is no constant,")
        if (place := _DELICATE.get(node.operator.name)) is not None:
            arguments[place] = self._confined(node, node.inputs[place])
        return arguments

    def _confined(self, node: Node, name: str) -> Operand:
        """Where a plain interval is too wide for a function, the range proved of float runs may do."""
        draft, x = self.draft, self._operand(name)
        if isinstance(x, Real) or (x.ends[1] < _STEEP if node.operator is ops.exp else x.lo > 0 or x.hi < 0):
            return x
        var = self._program.values[name]
        lo, hi = self._float_ranges.interval(var) or (-math.inf, math.inf)
        if node.operator is ops.sqrt:  # the real operand is not negative either, so the bound stays
            return selecting(ops.relu, draft, x) if x.lo < 0 <= lo else x
        if node.operator is ops.exp and max(hi, 0) + 2 < x.ends[1]:
            return without_bound(draft, selecting(ops.minimum, draft, x, number(draft, max(hi, 0) + 1)))
        if node.operator is ops.divide and lo == x.lo == 0 and node.name not in self._open_nodes:
            return without_bound(draft, at_least_a_unit(draft, x))  # such a quotient is selected away
        if node.operator is not ops.exp and 0 < lo < math.inf:
            least = number(draft, max(2.0 ** math.floor(math.log2(lo) - 1), 2.0**-x.exponent))
            return without_bound(draft, selecting(ops.maximum, draft, x, least))
        return x

    def _attributes(self, node: Node) -> dict[str, Any]:
        attributes = node.operator.check_attributes(node.attributes)
        for key in ("epsilon", "clip"):
            if attributes.get(key) and self._program.values[node.inputs[0]].dtype is not DType.F64:
                attributes[key] = float(np.float32(attributes[key]))  # as it is stored
        return attributes

    def _move(self, node: Node, doubts: Gains) -> None:
        draft = self.draft
        names = list(dict.fromkeys(filter(self._is_float, node.inputs)))
        operands = [self._operand(name) for name in names]
        stored = draft.aligned(operands, max(x.magnitude for x in operands))
        renamed = {name: x.name for name, x in zip(names, stored, strict=True)}
        draft.nodes.append(replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs)))
        gains = combined((1, either(*(x.gains for x in stored))), (1, doubts))
        ends = [end for x in stored for end in (x.lo, x.hi)] + [0] * (
            node.operator in (ops.pad, ops.triangle)
        )
        for name in filter(None, node.outputs):
            if self._is_float(name):
                shape = self._program.values[name].shape
                self.floats[name] = Fixed(name, shape, stored[0].exponent, min(ends), max(ends), gains)
            else:
                self._unsure[name] = self._compared(node, stored, gains)

    def _compared(self, node: Node, operands: Sequence[Fixed], gains: Gains) -> Gains:
        """Of a result that depends on the order of the operands' elements."""
        margin = 2 * self.draft.error(gains)
        if node.operator.name in DECISIONS and len(operands) == 2:
            a, b = operands
            if math.ldexp(max(a.lo - b.hi, b.lo - a.hi), -a.exponent) > margin:
                return {}
        if 0 < margin < max(x.magnitude for x in operands) / 16:
            self.draft.margins[node.name] = margin
        return self.draft.decided(gains)

    def _trees(self, node: Node, doubts: Gains) -> None:
        """The thresholds are rounded inward, and so sort the stored values as the real ones do."""
        draft, inputs = self.draft, list(node.inputs)
        x = draft.within(self._operand(inputs[0]), 52)
        inputs[0], reach = x.name, 2.0 * max(-x.lo, x.hi, 1)
        for place, inward in ((4, np.floor), (5, np.ceil)):
            if any(inputs[place : place + 1]):
                ends = exact_constant(self._program, inputs[place])
                if ends is None or np.isnan(ends).any():
                    raise draft.unsupported("A tree whose thresholds are not constant numbers")
                with np.errstate(over="ignore"):
                    stored = inward(np.ldexp(ends.astype(np.float64), x.exponent)).clip(-reach, reach)
                stored = stored.clip(-(2.0**62), 2.0**62).astype(np.int64)
                inputs[place] = draft.add_constant(f"{node.name}/thresholds", stored, x.exponent)
        draft.nodes.append(replace(node, inputs=tuple(inputs)))
        self._unsure[node.outputs[0]] = self._compared(node, [x], combined((1, x.gains), (1, doubts)))

    def _masked_softmax(self, value: str) -> Node | None:
        node = self._original.dataflow.producer(value)
        is_masked = node and node.operator is ops.softmax and node.inputs[0] in self.masks
        may_fail = is_masked and self._may_fail(self._program.values[value])
        return node if may_fail and self.masks.huge == {math.inf} else None

    def _is_row_masked(self, node: Node, softmax: Node) -> None:
        """Such a row is NaN, which PyTorch's attention tests for."""
        draft, scores = self.draft, self._operand(softmax.inputs[0])
        top = selecting(ops.reduce_max, draft, scores, axes=[softmax.attributes["axis"]])
        spread = selecting(ops.maximum, draft, scores, top)
        limit = draft.at(number(draft, -SATURATED / 2), spread.exponent, draft.site())
        draft.nodes.append(replace(node, operator=ops.less, inputs=(spread.name, limit.name)))
        self._unsure[node.outputs[0]] = draft.unbounded()

    def _never(self, node: Node) -> None:
        """A test for NaN or infinity, where the float graph has none either."""
        var = self._program.values[node.inputs[0]]
        if self._may_fail(var) or self._float_ranges.may_be_infinite(var):
            raise self.draft.unsupported(f"{node.operator.name} of a value that is not proved finite")
        x = self.draft.within(self._operand(node.inputs[0]))
        self.draft.nodes.append(replace(node, operator=ops.less, inputs=(x.name, x.name), attributes={}))

    def _resize(self, node: Node) -> Fixed:
        factors = node.inputs[2] if node.inputs[2:] else ""
        scales = exact_constant(self._program, factors) if factors else np.zeros(0)
        shape = self._program.values[node.outputs[0]].shape
        if scales is None or not self._is_float(node.inputs[0]):
            raise self.draft.unsupported("A resize of integers, or by scales that are no constants,")
        x = self._operand(node.inputs[0])
        return resized(self.draft, x, shape, scales if scales.size else None, **node.attributes)

    def _ones(self, node: Node) -> Fixed:
        """In the shape of the reduction's result."""
        x = self.draft.within(self._operand(node.inputs[0]), 0)
        total = self.draft.emit(node.operator, [x.name, *node.inputs[1:]], node.attributes).name
        one = self.draft.add_constant(f"{node.name}/one", np.array(1))
        name = self.draft.emit(ops.clip, [total, one, one], {}).name
        gains = {} if self.draft.error(x.gains) < math.inf else x.gains  # the softmax may be undefined
        return Fixed(name, self._program.values[node.outputs[0]].shape, 0, 1, 1, gains)

    def _keep(self, node: Node, start: int, results: Operand | list[Fixed]) -> None:
        """`start` is the place of the first node that was drafted for it."""
        nodes = self.draft.nodes
        for name, y in zip(node.outputs, results if isinstance(results, list) else [results], strict=False):
            if isinstance(y, Fixed) and name in self._original.outputs.values():
                y = self.draft.within(y)
            if isinstance(y, Fixed) and not node.outputs[1:] and nodes[start:] and y.name == nodes[-1].name:
                nodes[-1] = replace(nodes[-1], name=node.name, outputs=(name,))
                y = replace(y, name=name)
            if name:
                self.floats[name] = y

    def _cast(self, node: Node, doubts: Gains) -> None:
        draft, source, name = self.draft, node.inputs[0], node.outputs[0]
        var, to = self._program.values[source], self._program.values[name].dtype
        if var.dtype.is_float and to.is_float:
            self.floats[name] = self._operand(source)
            return
        if var.dtype.is_float:
            x = draft.within(self._operand(source))
            self._unsure[name], source = draft.decided(x.gains), x.name
            if to is not DType.BOOL and x.exponent:  # toward 0, which leaves nothing to round
                one = draft.add_constant(f"{node.name}/one", np.array(2**x.exponent), x.exponent)
                fraction = draft.emit(ops.remainder, [source, one], {"truncate": True}).name
                whole = draft.emit(ops.subtract, [source, fraction], {}).name
                source = draft.emit(ops.rescale, [whole], {"scale": 1}).name
        elif (scale := self._program.scales.get(source, 1)).bit_count() > 1:
            raise draft.unsupported(f"A cast to float from the scale {scale}, which is no power of two,")
        else:
            lo, hi = (0, 1) if var.dtype is DType.BOOL else self._ends(var)
            if var.dtype is not DType.BOOL and self._unsure.get(source):  # its ends are those of float runs
                doubts = draft.unbounded()
            self.floats[name] = Fixed(name, var.shape, scale.bit_length() - 1, int(lo), int(hi), doubts)
            to = DType.I64
        draft.nodes.append(replace(node, operator=ops.cast, inputs=(source,), attributes={"to": to.value}))

    def _may_fail(self, var: Var) -> bool:
        ranges = self._float_ranges
        return ranges.may_be_nan(var) or ranges.may_be_tainted(var)

    @cached_property
    def _float_ranges(self) -> Ranges:
        return Ranges(self._program, subdivides=False)

    @cached_property
    def _open_nodes(self) -> set[str]:
        return {
            x.node
            for x in Assessment(self._program, {}).obligations
            if x.kind == "division-by-zero" and x.status != "proved"
        }

    def _ends(self, var: Var) -> tuple[float, float]:
        program = self._program
        cone = needed_for([var, *program.inputs.values()])
        part = Program(cone, program.inputs, {"y": var}, program.ranges, program.bounds)
        return Ranges(part, subdivides=False).interval(var) or (0, 0)


def _all_inputs(node: Node) -> list[str]:
    return [*node.inputs, *[""] * (len(node.operator.inputs) - len(node.inputs))]


def _name(x: Fixed | str) -> str:
    return x if isinstance(x, str) else x.name
