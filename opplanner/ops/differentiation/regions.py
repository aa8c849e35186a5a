"""Gradients through branches and loops. A block is computed again, and differentiated like any program."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from opplanner.ir import Builder, Prim, Tensor, Var, flipped, known_value, var_of
from opplanner.ir.data_sizes import size_from
from opplanner.ir.primitives import Block
from opplanner.ir.regions import Iteration, branch, repeat, scan_rows
from opplanner.ops.differentiation.rules import cotangent_dtype
from opplanner.shapes import Size, evaluate

Seeds: TypeAlias = Sequence[tuple[Var, Tensor]]
Backward: TypeAlias = Callable[[Seeds, set[Var], int], Mapping[Var, Tensor]]
"""The cotangents of some leaves, from those of some results, through the vars after an index."""


def pulled_back(
    builder: Builder, region: Var, given: Mapping[int, Tensor], active: Container[Var], backward: Backward
) -> Seeds:
    """The cotangents of the `active` vars that `region` reads, from those `given` for its results."""
    reads = [(x, user) for block in region.blocks for x, user in _reads(block) if x in active]
    if region.blocks[0].count:
        return _loop(builder, region.blocks[0], given, reads, backward)
    leaves = list(dict.fromkeys(x for x, _ in reads))

    def side(block: Block) -> list[Tensor]:
        start, copies = builder.last_index, _Copies(builder)
        found = backward(
            [(copies.of(block, block.results[k]), g) for k, g in given.items()], {*leaves}, start
        )
        return [_or_zero(builder, found.get(x), x) for x in leaves]

    then, otherwise = (partial(side, block) for block in region.blocks)
    return list(zip(leaves, branch(Tensor(builder, region.blocks[0].guard), then, otherwise), strict=True))


def _loop(
    builder: Builder,
    block: Block,
    given: Mapping[int, Tensor],
    reads: Sequence[tuple[Var, Var | None]],
    backward: Backward,
) -> Seeds:
    """Runs it again to keep the states of every iteration, and then goes through those from the last."""
    like, held = Tensor(builder, block.guard), len(block.states)
    initial = [Tensor(builder, state.operands[0]) for state in block.states]
    length = _length(builder, block, initial)

    def recorded(index: Tensor, states: list[Tensor]) -> Iteration:
        return Iteration(_Copies(builder).step(block, index, states).states, states)

    history = scan_rows(like, length, initial, recorded)[held:]
    floats = [place for place, state in enumerate(block.states) if state.dtype.is_float]
    # A row that an iteration picks by its counter has a cotangent of its own, and needs no sum.
    picks = [user for x, user in reads if user and _picks_row(user, block, length)]
    summed = list(dict.fromkeys(x for x, user in reads if user not in picks))

    def undone(index: Tensor, carried: list[Tensor]) -> Iteration:
        counter = -index + (length - 1)
        states = [rows.take(counter, 0) for rows in history]
        rows = [Tensor(builder, pick.operands[0]).take(counter, 0) for pick in picks]
        # Copies, since equal vars are shared, and each of these must get a cotangent of its own.
        own = [builder.copy(var_of(x)) for x in (*states, *rows)]
        copies = _Copies(builder, dict(zip((*block.states, *picks), own, strict=True)))
        copies.known[block.counter] = var_of(counter)
        cotangents = [
            *zip(floats, carried, strict=False),
            *((k, g.take(counter, 0)) for k, g in given.items() if k >= held),
        ]
        start = builder.last_index
        seeds = [(copies.of(block, block.results[k]), g) for k, g in cotangents]
        found = backward(seeds, {*(x for x in own if x.dtype.is_float), *summed}, start)
        sums = [
            total + found[x] if x in found else total
            for x, total in zip(summed, carried[len(floats) :], strict=True)
        ]
        earlier, picked = (
            [_or_zero(builder, found.get(x), x) for x in side]
            for side in ([own[k] for k in floats], own[held:])
        )
        return Iteration([*earlier, *sums], picked)

    last = [_or_zero(builder, given.get(k), block.states[k]) for k in floats]
    results = scan_rows(like, length, [*last, *(_or_zero(builder, None, x) for x in summed)], undone)
    targets = [*(var_of(initial[k]) for k in floats), *summed]
    tables = [
        (pick.operands[0], flipped(x, 0)) for pick, x in zip(picks, results[len(targets) :], strict=True)
    ]
    return [*zip(targets, results, strict=False), *tables]


def _picks_row(var: Var, block: Block, length: Size) -> bool:
    is_lookup = var.prim is Prim.GATHER and var.operands[1:] == (block.counter,)
    return is_lookup and var.within is block and var.operands[0].shape[0] == length


def _length(builder: Builder, block: Block, initial: Sequence[Tensor]) -> Size:
    """How many iterations it makes."""
    assert block.count is not None
    count, guard = Tensor(builder, block.count), Tensor(builder, block.guard)

    def counted(index: Tensor, states: list[Tensor]) -> Iteration:
        given = _Copies(builder).step(block, index, states[1:])
        return Iteration([index + 1, *given.states], (), given.proceed)

    if block.proceed or not known_value(guard):
        count = repeat(count, guard, [count.constant(0), *initial], counted)[0]
    return size_from(count, "the number of iterations")


def _or_zero(builder: Builder, cotangent: Tensor | None, var: Var) -> Tensor:
    if cotangent is not None:
        return cotangent
    return Tensor(builder, var).constant(0, cotangent_dtype(var.dtype)).broadcast(var.shape)


def _reads(block: Block) -> Iterator[tuple[Var, Var | None]]:
    """What it reads from outside, each time with the var that does. First states do not count."""
    own = set(block.vars)
    found: list[tuple[Var, Var | None]] = [(x, None) for x in block.results]
    for var in block.vars:
        for inner in var.blocks:
            found += [*_reads(inner), *((x, None) for x in inner.entry)]
        found += [] if var.blocks or var.prim is Prim.STATE else [(x, var) for x in var.operands]
    return ((x, user) for x, user in found if x not in own)


class _Copies:
    """Makes the vars of blocks again, in the place where the builder stands."""

    def __init__(self, builder: Builder, known: Mapping[Var, Var] | None = None) -> None:
        self.builder = builder
        self.known: dict[Var | None, Var] = dict((known or {}).items())
        self._results: dict[Var, list[Tensor]] = {}
        self._copied: set[Block] = set()

    def of(self, block: Block, var: Var) -> Var:
        """`var` as it is once `block` has run."""
        if block not in self._copied:
            self._copied.add(block)
            for member in (x for x in block.vars if x not in self.known):
                with self.builder.at(f"{self.builder.node.partition('/')[0]}/{member.node}"):
                    self.known[member] = self._copy(member)
        return self.known.get(var, var)

    def step(self, block: Block, index: Tensor, states: Sequence[Tensor]) -> Iteration:
        self.known.update(zip((block.counter, *block.states), map(var_of, (index, *states)), strict=True))
        results = self._given(block, block.results)
        proceed = self._given(block, [block.proceed])[0] if block.proceed else None
        return Iteration(results[: len(states)], results[len(states) :], proceed)

    def _given(self, block: Block, variables: Sequence[Var]) -> list[Tensor]:
        return [Tensor(self.builder, self.of(block, var)) for var in variables]

    def _copy(self, var: Var) -> Var:
        builder = self.builder
        if var.prim is Prim.RESULT:
            return var_of(self._results[var.operands[0]][evaluate(var.start, {})])
        if var.prim is Prim.CONSTANT:
            return builder.constant(var.array)
        if var.prim is Prim.SIZES:
            return builder.sizes(var.array, var.dtype)
        if var.blocks:
            self._results[var] = self._region(var)
            return var
        return builder.repeated(var, tuple(self.known.get(x, x) for x in var.operands))

    def _region(self, region: Var) -> list[Tensor]:
        first = region.blocks[0]
        guard, *entry = (Tensor(self.builder, self.known.get(x, x)) for x in first.entry)
        if first.count is None:
            then, otherwise = (partial(self._given, block, block.results) for block in region.blocks)
            return branch(guard, then, otherwise)
        rows = len(first.results) > len(first.states)
        length = size_from(entry[0], "the number of iterations") if rows else 0
        return repeat(entry[0], guard, entry[1:], partial(self.step, first), length)
