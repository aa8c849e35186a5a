"""LSTM, GRU and RNN in fixed point: one scan for each direction, whose states keep their scales."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opplanner import ops
from opplanner.graph.operator import Operator
from opplanner.tasks.convert.scaling import functions
from opplanner.tasks.convert.scaling.arithmetic import (
    add,
    clipped,
    laid_out,
    matmul,
    most,
    multiply,
    number,
    selecting,
    subtract,
)
from opplanner.tasks.convert.scaling.draft import Draft
from opplanner.tasks.convert.scaling.values import (
    OUTWARD,
    Fixed,
    Gains,
    Operand,
    Real,
    Rounding,
    Site,
    combined,
    either,
    headroom,
)

_STATE_BITS = 44  # no step computes more
_DRIFT = 2.0**-4  # a step is analysed for states that are off by at most this
_USUAL = {"rnn": ["tanh"], "gru": ["sigmoid", "tanh"], "lstm": ["sigmoid", "tanh", "tanh"]}
_GATES = {"rnn": 1, "gru": 3, "lstm": 4}

Step: TypeAlias = Callable[[Sequence[Fixed], Sequence[Fixed]], list[Fixed]]
"""The next states, from one row of each sequence and the last states. The first is the output."""


def recurrent(
    operator: Operator,
    draft: Draft,
    x: Operand,
    w: Operand,
    r: Operand,
    bias: Operand | None,
    lengths: str | None,
    *others: Operand | None,
    direction: str,
    batch_first: bool,
    activations: Sequence[str],
    **settings: Any,
) -> list[Fixed]:
    kind, initial, peepholes = operator.name, others[:2], others[2] if others[2:] else None
    if not all(p is None or isinstance(p, Real) for p in (w, r, bias, peepholes)):
        raise draft.unsupported(f"{kind} with weights that are no constants")
    if list(activations) not in ([], _USUAL[kind], _USUAL[kind] * 2):
        raise draft.unsupported(f"{kind} with other activations than the usual ones")

    def steps_first(y: Any) -> Any:
        return laid_out(draft, ops.transpose, y, perm=[1, 0, 2]) if batch_first else y

    def parts(p: Any, way: int, count: int) -> list[Real]:
        return (
            []
            if p is None
            else [replace(p, array=np.ascontiguousarray(y.T)) for y in np.split(p.array[way], count)]
        )

    x, passes = steps_first(draft.within(x) if isinstance(x, Real) else x), []
    inside = lengths and _inside(draft, x, lengths)
    for way, is_reversed in enumerate(
        [False, True] if direction == "bidirectional" else [direction == "reverse"]
    ):
        gates = _GATES[kind]
        biases = parts(bias, way, 2 * gates)
        sequences = [matmul(draft, x, part) for part in parts(w, way, gates)]
        if biases:
            sequences = [add(draft, y, part) for y, part in zip(sequences, biases, strict=False)]
        states = [
            _zeros(draft, sequences[0])
            if state is None
            else laid_out(draft, ops.gather, steps_first(state), way)
            for state in initial
        ]
        # In real arithmetic an output stays among those of tanh and the first one. A memory gains 1 a step.
        limits = [state.magnitude + min(draft.error(state.gains), _DRIFT) for state in states]
        limits = [max(limits[0], 1), *(limit + most(draft, x.shape[0]) for limit in limits[1:])]
        cell = _Cell(draft, parts(r, way, gates), biases[gates:], parts(peepholes, way, 3), settings)
        passes.append(_scanned(draft, getattr(cell, kind), sequences, states, limits, is_reversed, inside))

    def joined(ways: Sequence[Fixed], axis: int) -> Fixed:
        return selecting(
            ops.concat, draft, *(laid_out(draft, ops.unsqueeze, y, [axis]) for y in ways), axis=axis
        )

    outputs, *last = zip(*passes, strict=True)
    y = joined(outputs, 1)
    y = laid_out(draft, ops.transpose, y, perm=[2, 0, 1, 3]) if batch_first else y
    return [y, *(steps_first(joined(ways, 0)) for ways in last)]


class _Cell:
    """Each kind of `Step`, with ONNX's order of gates."""

    def __init__(
        self, draft: Draft, recurrences: list[Real], biases: list[Real], peepholes: list[Real], settings: Any
    ) -> None:
        self._draft, self._recurrences, self._biases = draft, recurrences, biases
        self._peepholes, self._settings = peepholes, settings
        self._plus, self._times = partial(add, draft), partial(multiply, draft)

    def rnn(self, inputs: Sequence[Fixed], states: Sequence[Fixed]) -> list[Fixed]:
        return [self._squashed(ops.tanh, inputs[0], self._recurred(states[0], 0))]

    def gru(self, inputs: Sequence[Fixed], states: Sequence[Fixed]) -> list[Fixed]:
        (last,) = states
        update, reset = (self._squashed(ops.sigmoid, inputs[n], self._recurred(last, n)) for n in (0, 1))
        if self._settings["linear_before_reset"]:
            kept = self._times(reset, self._recurred(last, 2))
        else:
            kept = self._recurred(self._times(reset, last), 2)
        new = self._squashed(ops.tanh, inputs[2], kept)
        return [self._plus(self._times(self._rest(update), new), self._times(update, last))]

    def lstm(self, inputs: Sequence[Fixed], states: Sequence[Fixed]) -> list[Fixed]:
        output, memory = states

        def gate(place: int, seen: Fixed) -> Fixed:
            past = self._recurred(output, place)
            if self._peepholes:
                past = self._plus(past, self._times(seen, self._peepholes[place]))
            return self._squashed(ops.sigmoid, inputs[place], past)

        admitted = gate(0, memory)
        kept = self._rest(admitted) if self._settings["input_forget"] else gate(2, memory)
        new = self._squashed(ops.tanh, inputs[3], self._recurred(output, 3))
        memory = self._plus(self._times(kept, memory), self._times(admitted, new))
        return [self._times(gate(1, memory), functions.activation(self._draft, ops.tanh, memory)), memory]

    def _recurred(self, h: Fixed, gate: int) -> Fixed:
        y = matmul(self._draft, h, self._recurrences[gate])
        return self._plus(y, self._biases[gate]) if self._biases else y

    def _squashed(self, operator: Operator, a: Fixed, b: Fixed) -> Fixed:
        x = self._plus(a, b)
        if (limit := self._settings["clip"]) is not None:
            x = clipped(self._draft, x, limit)
        return functions.activation(self._draft, operator, x)

    def _rest(self, share: Fixed) -> Fixed:
        return subtract(self._draft, number(self._draft, 1), share)


def _zeros(draft: Draft, sequence: Fixed) -> Fixed:
    """In the shape of one row."""
    zero = draft.add_constant(f"{draft.owner}/zero", np.array(0))
    shape = draft.emit(ops.shape_of, [sequence.name], {"start": 1}).name
    return Fixed(draft.emit(ops.expand, [zero, shape], {}).name, sequence.shape[1:], 0, 0, 0)


def _inside(draft: Draft, sequence: Fixed, lengths: str) -> str:
    """[steps, batch, 1]: whether each step is within the length of each row."""

    def emit(operator: Operator, *operands: str | int | list[int], **attributes: Any) -> str:
        stem = f"{draft.owner}/constant"
        names = [x if isinstance(x, str) else draft.add_constant(stem, np.array(x)) for x in operands]
        return draft.emit(operator, names, attributes).name

    steps = emit(ops.arange, 0, emit(ops.shape_of, sequence.name, end=1), 1)
    return emit(
        ops.less,
        emit(ops.unsqueeze, steps, [1, 2]),
        emit(ops.unsqueeze, emit(ops.cast, lengths, to="i64"), [1]),
    )


def _scanned(
    draft: Draft,
    step: Step,
    sequences: Sequence[Fixed],
    initial: Sequence[Fixed],
    limits: Sequence[float],
    is_reversed: bool,
    inside: str | None,
) -> list[Fixed]:
    """All outputs, then the last states. No real state passes its limit, so a clip there loses nothing."""
    first, states, sites, drifts = [], [], [], []
    for x, limit in zip(initial, limits, strict=True):
        sites.append(site := draft.site())
        exponent = min(headroom(limit + 1, _STATE_BITS), draft.cap(site))
        first.append(draft.at(x, exponent, draft.site()) if exponent >= 0 else x)
        if exponent < 0:
            raise draft.too_large(limit)
        drifts.append(drift := draft.site())
        draft.roundings[drift] = Rounding(0, _DRIFT)
        end = int(np.ceil(limit * OUTWARD)) << exponent
        states.append(Fixed(draft.fresh(f"{draft.owner}/state"), x.shape, exponent, -end, end, {drift: 1.0}))
    rows = [replace(x, name=draft.fresh(f"{draft.owner}/row"), shape=x.shape[1:]) for x in sequences]

    flags = {inside: draft.fresh(f"{draft.owner}/inside")} if inside else {}  # with the name of one row

    start, after = len(draft.nodes), []
    for new, old, site in zip(step(rows, states), states, sites, strict=True):
        ends = (
            draft.add_constant(f"{draft.owner}/limit", np.array(x), old.exponent) for x in (old.lo, old.hi)
        )
        stored = draft.at(new, old.exponent, site)
        stored = draft.apply(ops.clip, [stored, *ends], stored.gains)
        for flag in flags.values():
            name = draft.emit(ops.where, [flag, stored.name, old.name], {}).name
            stored = replace(old, name=name, gains=either(stored.gains, old.gains))
        after.append(stored)
    nodes, draft.nodes[start:] = draft.nodes[start:], []

    captured = list(dict.fromkeys(x for node in nodes for x in node.inputs if x in draft.constants))
    body = {
        "inputs": [*(x.name for x in (*states, *rows)), *flags.values(), *captured],
        "nodes": {
            x.name: {"op": x.operator.name, "inputs": x.inputs, "attributes": x.attributes} for x in nodes
        },
        "outputs": [x.name for x in (*after, after[0])],
    }
    attributes = {"body": body, "states": len(states), "scanned": len(rows) + len(flags)}
    attributes |= {
        "input_reversed": [is_reversed] * (len(rows) + len(flags)),
        "output_reversed": [is_reversed],
    }
    scan = draft.emit(ops.scan, [*(x.name for x in (*first, *sequences)), *flags, *captured], attributes)
    steps = sequences[0].shape[0]
    gains = _accumulated(draft, first, after, drifts, most(draft, steps))
    last = [
        replace(x, name=name, gains=each) for x, name, each in zip(states, scan.outputs, gains, strict=False)
    ]
    outputs = scan.outputs[-1]
    if inside:
        zero = draft.add_constant(f"{draft.owner}/zero", np.array(0), last[0].exponent)
        outputs = draft.emit(ops.where, [inside, outputs, zero], {}).name
    return [replace(last[0], name=outputs, shape=(steps, *last[0].shape)), *last]


def _accumulated(
    draft: Draft, first: Sequence[Fixed], after: Sequence[Fixed], drifts: Sequence[Site], steps: int
) -> list[Gains]:
    """Errors follow e' ≤ A·e + b, so none passes (1 + A + ... + A^steps)·(e₀ + b), up to _DRIFT."""
    count = len(first)
    growth = np.array([[x.gains.get(site, 0.0) for site in drifts] for x in after]) * OUTWARD
    blocks = np.block([[growth, np.eye(count)], [np.zeros((count, count)), np.eye(count)]])
    with np.errstate(all="ignore"):
        sums = np.linalg.matrix_power(blocks, steps + 1)[:count, count:]
    added = [
        combined((1, x.gains), (1, {site: gain for site, gain in y.gains.items() if site not in drifts}))
        for x, y in zip(first, after, strict=True)
    ]
    gains = [combined(*zip(row, added, strict=True)) for row in sums.tolist()]
    return gains if all(draft.error(each) <= _DRIFT for each in gains) else [draft.unbounded()] * count
